import gzip
import os
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import rewriter
from rewriter._base import limits
from rewriter._front.tensorflow.load.attributes import array_of
from support import (
    FIXTURES,
    Lstm,
    graph,
    imported,
    normal,
    output,
    placeholder,
    run_onnx,
    run_tensorflow,
    save,
    simple_model,
    tf,
    unroll,
    v1,
)

MUTATIONS = int(os.environ.get("REWRITER_EXAMPLES", "60"))
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr_with_a_comment": lambda text: f"# exporté\n{text}".replace("\n", "\r").encode("cp1252"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "utf16_without_bom": lambda text: text.encode("utf-16-be"),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_text_graph_gives_the_bytes_of_the_binary_one(convert, tmp_path, how):
    made = simple_model()
    convert(made, verify=False, status="skipped")
    expected = (tmp_path / "model.onnx").read_bytes()
    (source := tmp_path / "mön modèle.dat").write_bytes(SAVED_AS[how](text_format.MessageToString(made.as_graph_def())))
    convert(source, verify=False, status="skipped")
    assert (tmp_path / "model.onnx").read_bytes() == expected


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A checkpoint and a SavedModel that still hold their training ops."""
    folder = tmp_path_factory.mktemp("trained") / "é and spaces"
    (folder / "checkpoint").mkdir(parents=True)
    with graph() as made, v1.Session(graph=made) as session:
        x, cell = placeholder("x", None, 4, 3), Lstm()
        halves = v1.fixed_size_partitioner(2)
        cell.kernel = tf.convert_to_tensor(v1.get_variable("kernel", [7, 16], partitioner=halves))
        cell.bias = v1.Variable(np.zeros(16, "f"), name="bias", use_resource=False)
        y = output(unroll(cell, x)[1][0])
        step = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum((y - placeholder("labels", None, 4)) ** 2))
        session.run(v1.global_variables_initializer())
        session.run(step, {x: normal(2, 4, 3), "labels:0": normal(2, 4)})
        v1.train.Saver().save(session, str(folder / "checkpoint" / "model.ckpt"))
        builder = v1.saved_model.Builder(str(folder / "saved"))
        signatures = {
            name: v1.saved_model.predict_signature_def({"features": x}, {name: tensor})
            for name, tensor in (("scores", y), ("doubled", y * 2))
        }
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(["serve", "cpu"], signatures)
        builder.save()
        save(made, folder / "unfrozen.pb")
    return folder


@pytest.mark.parametrize("name", ["", "model.ckpt", "model.ckpt.meta", "model.ckpt.index"])
def test_a_checkpoint_by_any_of_its_names(convert, trained, name):
    report = convert(trained / "checkpoint" / name, outputs="y")
    assert (len(report.layers), report.states, [info.name for info in report.inputs]) == (1, (), ["x:0"])


@pytest.mark.parametrize("name", ["", "saved_model.pb"])
def test_a_saved_model_keeps_its_signatures_names(convert, trained, name):
    report = convert(trained / "saved" / name, tag="cpu,serve", signature_def="scores")
    assert (report.inputs[0].name, report.outputs[0].name, len(report.layers)) == ("features", "scores", 1)
    assert rewriter.verify(trained / "saved", report.target).status == "passed"


def test_tags_and_signatures_are_listed_when_one_must_be_chosen(trained, convert):
    with pytest.raises(rewriter.UsageError, match="--tag one of: train; cpu,serve"):
        convert(trained / "saved")
    with pytest.raises(rewriter.UsageError, match="--signature_def one of: doubled; scores"):
        convert(trained / "saved", tag="serve,cpu")


@pytest.mark.parametrize(
    ("model", "lost", "message"),
    [
        ("unfrozen.pb", "nothing", "not frozen"),
        ("saved", "saved/variables/*", "lacks its variables folder"),
        ("checkpoint/model.ckpt.meta", "checkpoint/*.index", "data is missing"),
        ("checkpoint/model.ckpt.meta", "checkpoint/*.data*", "Copy the checkpoint again"),
        ("checkpoint/model.ckpt.index", "checkpoint/*.meta", "weights but no graph"),
    ],
)
def test_missing_weights(trained, tmp_path, model, lost, message):
    copy = shutil.copytree(trained, tmp_path / "copy")
    for path in copy.glob(lost):
        path.unlink()
    with pytest.raises(rewriter.LoadError, match=message):
        rewriter.inspect(copy / model, outputs="y", tag="train" if model == "saved" else None)


def zipped(path, member):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "{}")


OTHER_FILES = [
    (b"", "is empty"),
    ((FIXTURES / "classifier.pb").read_bytes()[:5001], "truncated"),
    (b'node {\n name: "x"\n op: "Pla', "truncated"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    (b"\n\n<!DOCTYPE html><html>", "web page"),
    ("<html>".encode("utf-16"), "web page"),
    (b"\x1c\0\0\0TFL3\0\0", "TFLite model that is truncated or damaged"),
    (b"\x89HDF\r\n\x1a\n", "truncated or damaged"),
    (gzip.compress(b"x"), "not a TensorFlow model"),
    (lambda path: zipped(path, "config.json"), "lacks 'model.weights.h5'"),
    (b"Dear team, the model is attached.", "not a TensorFlow model"),
    (lambda path: path.mkdir(), "no saved_model.pb"),
    (lambda path: None, "No such file"),
]


@pytest.mark.parametrize(("contents", "message"), OTHER_FILES, ids=[message for _, message in OTHER_FILES])
def test_any_other_file_is_refused_with_its_cause(cli, tmp_path, contents, message):
    source = tmp_path / "model.pb"
    contents(source) if callable(contents) else source.write_bytes(contents)
    result = cli(source, tmp_path / "out.onnx")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert len(result.err.splitlines()) == 2


def text_graph(tmp_path, text):
    start = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } '
    start += 'attr { key: "shape" value { shape { dim { size: 1 } } } } }'
    (path := tmp_path / "graph.pbtxt").write_text(start + text)
    return path


def const(name, dtype, values, shape=""):
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {shape} }} {values} }}"
    return f'node {{ name: "{name}" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}'


TRILLION = "dim { size: 1000000 } dim { size: 1000000 }"
ADD = 'node { name: "y" op: "AddV2" input: "x" input: "big" }'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('node { name: "y" op: "Neg" input: "gone" }', "'y' reads 'gone'"),
        ('node { name: "x" op: "NoOp" }', "two nodes are named 'x'"),
        (
            'node { name: "a" op: "AddV2" input: "x" input: "b" } node { name: "b" op: "Neg" input: "a" }',
            "'a' lies on a cycle",
        ),
        (const("big", "DT_FLOAT", "float_val: 2", TRILLION) + ADD, "'big' has shape"),
        (const("big", "DT_FLOAT", 'tensor_content: "abc"', "dim { size: 1 }") + ADD, "'big' is damaged"),
        (
            const("n", "DT_INT32", "int_val: 1000000", "dim { size: 2 }")
            + const("v", "DT_FLOAT", "float_val: 2")
            + 'node { name: "big" op: "Fill" input: "n" input: "v" }'
            + ADD,
            "'big' has shape",
        ),
        (
            'node { name: "y" op: "Unpack" input: "x" attr { key: "num" value { i: 1000000000000 } } }',
            "'y' has 1,000,000,000,000 results",
        ),
    ],
)
def test_malformed_and_oversized_graphs_are_refused_by_name(tmp_path, text, message):
    with pytest.raises(rewriter.LoadError, match=message):
        rewriter.convert(text_graph(tmp_path, text), tmp_path / "out.onnx")


@pytest.mark.parametrize(("depth", "calls", "message"), [(70, 1, "nested more than 64"), (40, 2, "2,000,000 nodes")])
def test_functions_are_measured_before_they_are_inlined(tmp_path, depth, calls, message):
    functions = ""
    for level in range(depth):
        callee = f"f{level + 1}" if level + 1 < depth else "Neg"
        body = "".join(f'node_def {{ name: "n{k}" op: "{callee}" input: "a" }}' for k in range(calls))
        signature = f'signature {{ name: "f{level}" input_arg {{ name: "a" }} output_arg {{ name: "b" }} }}'
        functions += f'function {{ {signature} {body} ret {{ key: "b" value: "n0:b:0" }} }}'
    with pytest.raises(rewriter.LoadError, match=message):
        rewriter.inspect(text_graph(tmp_path, f'node {{ name: "y" op: "f0" input: "x" }} library {{ {functions} }}'))


def test_a_huge_constant_that_only_tf2onnx_would_compute_is_refused(convert):
    with graph() as made:
        output(placeholder("x", 1) + tf.raw_ops.LinSpace(start=0.0, stop=1.0, num=2_000_000_000, name="big"))
    with pytest.raises(rewriter.LoadError, match="'big' has shape"):
        convert(made)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (path := tmp_path / "huge.pb").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(rewriter.LoadError, match="larger than 2 GiB"):
        rewriter.inspect(path)


def test_strings_packed_into_tensor_content(convert):
    words = [b"", "é".encode(), b"long" * 50, b"z"]
    with graph() as made:
        output(tf.gather(tf.constant(words, name="words"), placeholder("ids", None, dtype="int32")))
    graph_def = made.as_graph_def()
    tensor = next(node for node in graph_def.node if node.name == "words").attr["value"].tensor
    tensor.ClearField("string_val")
    tensor.tensor_content = b"\x00\x02\xc8\x01\x01" + b"".join(words)  # the lengths come first, as varints
    report, feed = convert(graph_def), {"ids:0": np.int32([3, 2, 1, 0])}
    expected = run_tensorflow(imported(Path(report.source)), "y:0", feed)
    assert [word.encode() for word in run_onnx(report.target, feed)["y:0"]] == expected.tolist() == words[::-1]


@pytest.mark.parametrize("content", [r"\001\005ab", r"\001", r"\377\377"])
def test_packed_strings_that_are_cut_short_are_refused(tmp_path, content):
    words = const("words", "DT_STRING", f'tensor_content: "{content}"', "dim { size: 2 }")
    with pytest.raises(rewriter.LoadError, match="'words' is damaged"):
        rewriter.inspect(text_graph(tmp_path, words + 'node { name: "y" op: "Identity" input: "words" }'), outputs="y")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("dtype: DT_FLOAT float_val: [1, 2]", [1, 2, 2]),
        ("dtype: DT_FLOAT", [0, 0, 0]),
        ("dtype: DT_HALF half_val: [15360, 49152]", [1, -2, -2]),
        ("dtype: DT_INT8 int_val: -3", [-3, -3, -3]),
    ],
)
def test_short_lists_of_elements(fields, expected):
    tensor = text_format.Parse(fields + " tensor_shape { dim { size: 3 } }", tf.make_tensor_proto(0).__class__())
    assert array_of(tensor, "c").tolist() == expected


def flip_bytes(data, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        data[draw.randrange(len(data))] = draw.randrange(256)
    return bytes(data[: draw.choice([None, None, draw.randrange(len(data))])])


def mangle_nodes(data, draw):
    graph_def = v1.GraphDef.FromString(data)
    for _ in range(draw.randint(1, 2)):
        node, other = draw.choices(graph_def.node, k=2)
        match draw.randrange(6):
            case 0:
                node.op = other.op
            case 1:
                del node.input[-1:]
            case 2:
                node.input.insert(0, other.name + draw.choice(["", ":1", ":9"]))
            case 3:
                node.attr.clear()
            case 4 if node.attr:
                node.attr[draw.choice(sorted(node.attr))].i = draw.choice([-7, 0, 2, 10**12])
            case _ if node.input:
                node.input[draw.randrange(len(node.input))] = other.name
    return graph_def.SerializeToString()


GRAPHS = ["stateful.pb", "tf1/dynamic_variational_dropout.pb", "tf1/static_lengths.pb", "tf1/block_cells.pb"]
FUZZED = [
    *((mutate, name) for mutate in (flip_bytes, mangle_nodes) for name in GRAPHS),
    *((flip_bytes, name) for name in ("tflite/fused.tflite", "tflite/loop.tflite", "tflite/variables.tflite")),
]


@pytest.mark.slow
@pytest.mark.parametrize(("mutate", "name"), FUZZED)
def test_a_mutated_fixture_ends_in_a_result_or_a_typed_error(tmp_path, mutate, name):
    data, refused = (FIXTURES / name).read_bytes(), 0
    for seed in range(MUTATIONS):
        (tmp_path / "model.pb").write_bytes(mutate(data, random.Random(seed)))
        try:
            rewriter.inspect(tmp_path / "model.pb")
        except rewriter.RewriterError:
            refused += 1
    assert 0 < refused < MUTATIONS


def test_a_loop_whose_body_is_a_dead_branch_is_refused(tmp_path):
    with graph(control_flow_v2=False) as made:
        output(
            tf.nest.flatten(
                tf.while_loop(
                    lambda x: x < 9.0, lambda x: [tf.raw_ops.Switch(data=x, pred=False)[1]], [placeholder("x")]
                )
            )[0]
        )
    with pytest.raises(rewriter.LoadError, match="can never reach its next iteration"):
        rewriter.inspect(save(made, tmp_path / "model.pb"))


def test_a_saved_model_without_a_signature_is_never_converted_from_its_variable_reads(convert, tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable([2.0])
    tf.saved_model.save(module, tmp_path / "saved")
    with pytest.raises(rewriter.LoadError, match="has no signature"):
        convert(tmp_path / "saved")


def test_an_elementwise_op_with_an_operand_too_many_is_refused(tmp_path):
    extra = 'node { name: "t" op: "Tanh" input: "c" input: "c" } node { name: "y" op: "Mul" input: "x" input: "t" }'
    with pytest.raises(rewriter.ConversionError, match="Tanh does not take 2 operands"):
        rewriter.convert(text_graph(tmp_path, const("c", "DT_FLOAT", "float_val: 1") + extra), tmp_path / "out.onnx")
