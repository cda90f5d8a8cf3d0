import numpy as np
import pytest

import rewriter
from rewriter.runtime import Stream
from support import FIXTURES, assert_close, graph, normal, output, placeholder, python


@pytest.fixture(scope="module", params=[None, 3])
def path(request, tmp_path_factory):
    target = tmp_path_factory.mktemp("stream") / "model.onnx"
    rewriter.convert(FIXTURES / "classifier.pb", target, expose_state=True, dynamic_time=True, batch_size=request.param)
    return target


def test_reset_of_some_rows_and_of_all(path):
    stream, x = Stream(path), normal(3, 2, 6)
    first, second = (stream(x)["scores:0"] for _ in "ab")
    stream.reset()
    assert list(stream({"x:0": x})) == ["scores:0"]
    stream.reset([1])
    assert_close(stream(x)["scores:0"], [second[0], first[1], second[2]])
    assert not np.allclose(first, second)


def test_save_and_restore_through_a_file(path, tmp_path):
    stream, other, x = Stream(path), Stream(path), normal(3, 2, 6)
    stream(x)
    np.savez(tmp_path / "state.npz", **stream.save())
    other.restore(np.load(tmp_path / "state.npz"))
    assert np.array_equal(other(x)["scores:0"], stream(x)["scores:0"])
    with pytest.raises(rewriter.UsageError, match="Restore what save"):
        other.restore({"lstm1_h": normal(3, 16)})


@pytest.mark.parametrize("shape", [(0, 2, 6), (3, 0, 6), (2, 2, 6), (3, 6)])
def test_a_bad_chunk_is_refused_and_the_state_is_kept(path, shape):
    stream = Stream(path)
    stream(normal(3, 1, 6))
    before = stream.save()
    with pytest.raises(rewriter.UsageError):
        stream(normal(*shape))
    assert all(np.array_equal(before[name], value) for name, value in stream.save().items())


def test_a_ragged_chunk_is_refused(path):
    with pytest.raises(rewriter.UsageError, match="rows of different lengths"):
        Stream(path)([[[1] * 6], [[1] * 5]])


def test_it_imports_only_numpy_and_onnxruntime():
    heavy = "{'tensorflow', 'tf2onnx', 'onnx', 'networkx', 'rich', 'google'}"
    assert python("-c", f"import sys, rewriter.runtime; print(sorted({heavy} & set(sys.modules)))").stdout == "[]\n"


def test_a_state_that_the_caller_gives_replaces_the_carried_one(path):
    stream, other, x = Stream(path), Stream(path), normal(3, 2, 6)
    stream(x)
    given = {"lstm1_c": normal(3, 16)}
    other.restore(stream.save() | given)
    assert np.array_equal(stream({"x:0": x} | given)["scores:0"], other(x)["scores:0"])
    with pytest.raises(rewriter.UsageError, match="typo"):
        stream({"x:0": x, "typo": x})


def test_an_array_is_never_ignored(convert):
    with graph() as made:
        output(placeholder("a", 1) * 2), output(placeholder("b", 1) + 1, "z")
    stream = Stream(convert(made, state="a=y", outputs="y").target)
    assert [stream([3.0])["y:0"].tolist(), stream()["y:0"].tolist()] == [[6], [12]]
    with pytest.raises(rewriter.UsageError, match="got one array"):
        Stream(convert(made, state="a=y,b=z").target)([3.0])


ALONE = """
import sys

class OnlyTheseTwo:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in {"numpy", "onnxruntime", "rewriter", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyTheseTwo())
from rewriter.runtime import Stream
print(Stream(sys.argv[1])([[[1.0] * 6]])["scores:0"].shape)
"""


def test_a_stream_needs_only_numpy_and_onnxruntime(convert):
    report = convert(FIXTURES / "classifier.pb", "skipped", expose_state=True, dynamic_time=True, verify=False)
    assert python("-c", ALONE, report.target).stdout == "(1, 4)\n"


def test_a_call_that_is_unlike_the_last_is_checked_again(convert):
    report = convert(FIXTURES / "classifier.pb", "skipped", expose_state=True, dynamic_time=True, verify=False)
    stream, x = Stream(report.target), np.ones((2, 1, 6), "float32")
    first = [stream(x)["scores:0"] for _ in range(2)]
    for wrong, message in ((x[:1], "batch size changed"), (x[:, :0], "at least one row")):
        with pytest.raises(rewriter.UsageError, match=message):
            stream(wrong)
    stream.reset()
    assert np.array_equal([stream(x)["scores:0"], stream(x.astype(float))["scores:0"]], first)
