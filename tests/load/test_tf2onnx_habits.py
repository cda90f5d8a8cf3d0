import json
import shlex
import shutil

import numpy as np
import onnx
import pytest

import rewriter
from rewriter.runtime import Stream
from support import (
    FIXTURES,
    Lstm,
    assert_close,
    graph,
    normal,
    output,
    placeholder,
    python,
    run_onnx,
    run_tensorflow,
    save,
    tf,
    unroll,
    v1,
    weights,
)

NCHW = (0, 3, 1, 2)


class Pair(tf.Module):
    """Its variables share one name, which is also that of an input."""

    def __init__(self):
        self.second, self.first = (tf.Variable(normal(3, 3), name="x") for _ in range(2))
        self.offset = tf.constant(normal(3))

    @tf.function
    def __call__(self, x, State, training=False):
        following = tf.tanh(x @ self.first + State @ self.second + self.offset)
        return following * (5.0 if training else 2.0), following


def traced(folder, flags, signature=False):
    module, specs = Pair(), [tf.TensorSpec([None, 3], name=name) for name in ("x", "State")]
    functions = [module.__call__.get_concrete_function(*specs, training=flag) for flag in flags]
    tf.saved_model.save(module, folder, signatures=functions[0] if signature else {})
    return module


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return traced(folder, [False, True], signature=True), folder


@pytest.mark.parametrize("state", ["State:0", "state:0"])
def test_tf2onnx_names_for_a_signatures_tensors(convert, pair, state):
    module, folder = pair
    report = convert(folder, inputs=f"x:0[2,3],{state}[2,3]", outputs="Identity:0", state=f"{state}=Identity_1:0")
    assert [(each.input, each.output) for each in report.states] == [("State", "output_1")]
    assert report.inputs[0].shape == (2, 3)
    feed = {"x": normal(2, 3), "State": normal(2, 3)}
    for got, expected in zip(run_onnx(report.target, feed).values(), module(**feed), strict=True):
        assert_close(got, expected)


@pytest.mark.slow
def test_a_file_that_tf2onnx_wrote_is_verified(pair, tmp_path):
    folder, target = pair[1], tmp_path / "theirs.onnx"
    names = ["--inputs", "x:0,state:0", "--outputs", "Identity:0,Identity_1:0"]
    done = python("-m", "tf2onnx.convert", "--saved-model", folder, "--output", target, *names)
    assert done.returncode == 0, done.stderr
    assert rewriter.verify(folder, target).status == "passed"
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(folder, target, concrete_function=1)


@pytest.mark.parametrize("index", [0, 1])
def test_a_concrete_function_by_its_index(convert, pair, index):
    folder, feed = pair[1], {"x": normal(2, 3), "state": normal(2, 3)}
    function = (loaded := tf.saved_model.load(folder)).__call__.concrete_functions[index]
    expected = loaded(*feed.values(), function.structured_input_signature[0][2])
    report = convert(folder, concrete_function=index)
    assert_close(run_onnx(report.target, feed)["Identity:0"], expected[0])
    assert rewriter.verify(folder, report.target).status == "passed"


def test_without_a_signature_the_one_inference_function_is_taken(convert, tmp_path):
    module, feed = traced(tmp_path / "saved", [True, False]), {"x": normal(2, 3), "state": normal(2, 3)}
    report = convert(tmp_path / "saved")
    assert "training=False" in report.notes[0]
    assert_close(run_onnx(report.target, feed)["Identity:0"], module(*feed.values())[0])
    assert rewriter.verify(tmp_path / "saved", report.target).status == "passed"
    shutil.rmtree(tmp_path / "saved" / "variables")
    with pytest.raises(rewriter.LoadError, match="'variables' folder"):
        convert(tmp_path / "saved")


def test_without_a_signature_several_functions_are_listed(cli, convert, tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0])
    module.add = tf.function(lambda parts: {"sum": module.total.assign_add(parts["b"] - parts["a"])})
    module.scale = tf.function(lambda x: x * module.total)
    module.add.get_concrete_function({key: tf.TensorSpec([2], name=key) for key in "ba"})
    module.scale.get_concrete_function(tf.TensorSpec([None, 2]))
    tf.saved_model.save(module, tmp_path / "saved", signatures={})
    with pytest.raises(rewriter.LoadError, match=r"--concrete_function 1 for scale\(x=float32\[-1,2\]\)"):
        convert(tmp_path / "saved")
    assert cli("inspect", tmp_path / "saved").out.count(".onnx --concrete_function") == 2
    stream, feed = Stream(convert(tmp_path / "saved", concrete_function=0).target), {"a": normal(2), "b": normal(2)}
    for _ in range(2):
        assert_close(stream(feed)["sum"], module.add(feed)["sum"])


def test_the_command_that_inspect_suggests_keeps_the_flags(cli, pair, tmp_path):
    def suggested(*arguments):
        return shlex.split(json.loads(cli("inspect", *arguments, "--json").out)["command"])[3:]

    assert suggested(pair[1], "--tag", "", "--concrete_function", 0) == ["--tag", "", "--concrete_function", "0"]
    source = save(images(1, 5, 6, 3), tmp_path / "images.pb")
    assert suggested(source, "--inputs-as-nchw", "x") == ["--inputs-as-nchw", "x"]


def test_a_concrete_function_that_is_not_there(convert, pair):
    with pytest.raises(rewriter.UsageError, match="--concrete_function 1 for __call__"):
        convert(pair[1], concrete_function=2)
    with pytest.raises(rewriter.UsageError, match="offers no such choice"):
        convert(FIXTURES / "classifier.pb", concrete_function=0)


def test_an_empty_tag_is_the_graph_without_tags(cli, convert, pair, tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "saved"))
    for tags, factor in ((["serve"], 2.0), ([], 3.0)):
        with graph(), v1.Session() as session:
            x = placeholder("in", 2)
            signatures = {"default": v1.saved_model.predict_signature_def({"x": x}, {"y": x * factor})}
            if tags:
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()
    assert cli("--saved-model", tmp_path / "saved", "--output", tmp_path / "a.onnx", "--tag", "").status == 0
    assert run_onnx(tmp_path / "a.onnx", {"x": np.float32([1, 2])})["y"].tolist() == [3, 6]
    assert cli("verify", tmp_path / "saved", tmp_path / "a.onnx").status == 0
    report = convert(tmp_path / "saved", inputs="x:0")
    assert cli("verify", tmp_path / "saved", report.target, "--tag", "").status == 1
    convert(pair[1], tag="")


def test_missing_folders_are_made_unless_the_conversion_fails(cli, tmp_path):
    target = tmp_path / "new" / "deeper" / "model.onnx"
    assert cli(FIXTURES / "classifier.pb", target, "--samples", tmp_path / "none.npz").status == 2
    assert not list(tmp_path.iterdir())
    assert cli(FIXTURES / "classifier.pb", target, "--html", tmp_path / "pages" / "model.html").status == 0
    assert target.is_file()
    assert (tmp_path / "pages" / "model.html").is_file()


def images(*shape):
    with graph() as made:
        x = placeholder("x", *shape) / 2.0 - weights(3)
        output(tf.nn.relu(tf.nn.conv2d(x, weights(2, 2, 3, 4), 1, "SAME") + weights(4)))
    return made


@pytest.mark.parametrize("shape", [(None, 5, 6, 3), (None, 3, 3, 3), (None, None, None, 3)])
def test_channels_first_on_both_sides_needs_no_transpose(convert, shape):
    made = images(*shape)
    report, x = convert(made, inputs_as_nchw="x:0", outputs_as_nchw="y"), normal(*(size or 4 for size in shape))
    assert "Transpose" not in report.onnx_ops
    expected = run_tensorflow(made, "y:0", {"x:0": x})
    assert_close(run_onnx(report.target, {"x:0": x.transpose(NCHW)})["y:0"], expected.transpose(NCHW))
    assert rewriter.verify(report.source, report.target).status == "passed"


def test_another_converters_channels_first_file_is_verified_with_the_flags(convert):
    report = convert(images(None, 3, 3, 3), inputs_as_nchw="x")
    model = onnx.load(report.target)
    del model.metadata_props[:]
    onnx.save(model, report.target)
    assert rewriter.verify(report.source, report.target, inputs_as_nchw="x:0").status == "passed"
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(report.source, report.target)


def test_channels_first_before_a_layer_whose_time_is_freed(convert):
    with graph() as made:
        features = tf.nn.conv2d(placeholder("x", None, 6, 2, 5), weights(1, 2, 5, 3), 1, "VALID")
        output(tf.stack(unroll(Lstm(), tf.squeeze(features, 2))[0], 1))
    report = convert(made, inputs_as_nchw="x", rename_inputs="image", dynamic_time=True, expose_state=True)
    assert (report.inputs[0].shape, len(report.layers)) == (("batch", 5, "time", 2), 1)
    x = normal(2, 6, 2, 5)
    assert_close(Stream(report.target)({"image": x.transpose(NCHW)})["y:0"], run_tensorflow(made, "y:0", {"x:0": x}))
    assert rewriter.verify(report.source, report.target).status == "passed"


def test_a_state_is_turned_on_both_sides_or_on_neither(convert):
    with graph() as made:
        output(tf.tanh(placeholder("x", None, 2, 4, 3) + placeholder("h", None, 2, 4, 3)))
    with pytest.raises(rewriter.UsageError, match="would differ in layout"):
        convert(made, state="h=y", inputs_as_nchw="h")
    report, x, h = convert(made, state="h=y", inputs_as_nchw="h", outputs_as_nchw="y"), *normal(2, 1, 2, 4, 3)
    expected = run_tensorflow(made, "y:0", {"x:0": x, "h:0": h})
    assert_close(run_onnx(report.target, {"x:0": x, "h:0": h.transpose(NCHW)})["y:0"], expected.transpose(NCHW))


@pytest.mark.parametrize(("name", "message"), [("x", "has rank 3"), ("scores", "is no input")])
def test_channels_first_where_it_cannot_take_effect(convert, name, message):
    with pytest.raises(rewriter.UsageError, match=message):
        convert(FIXTURES / "classifier.pb", inputs_as_nchw=name)


@pytest.mark.slow
def test_the_flags_in_a_manifest(cli, pair, tmp_path):
    save(images(1, 5, 6, 3), tmp_path / "images.pb")
    shutil.copytree(pair[1], tmp_path / "pair")
    flags = {"images.pb": "--inputs-as-nchw x:0 --outputs-as-nchw y:0", "pair": "--tag '' --concrete_function 0"}
    (tmp_path / "flags.json").write_text(json.dumps({"files": flags}))
    out = tmp_path / "out"
    assert cli("batch", tmp_path, "--out-dir", out, "--manifest", tmp_path / "flags.json", "-j", 1).status == 0
    assert run_onnx(out / "images.onnx", {"x:0": normal(1, 3, 5, 6)})["y:0"].shape == (1, 4, 5, 6)
    assert onnx.load(out / "pair.onnx").graph.output[0].name == "Identity:0"
