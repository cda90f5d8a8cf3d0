import numpy as np
import pytest

import rewriter
from support import assert_close, graph, normal, output, placeholder, run_onnx, tf, v1

X = np.float32([[1, -2, 3], [0.5, 0, 1]])
V1 = v1.train.SaverDef.V1


def dense(resource=False):
    kernel = v1.Variable(normal(3, 4), name="kernel", use_resource=resource)
    with tf.device("/cpu:0"):  # a shard of its own
        bias = v1.Variable(normal(4), name="bias", use_resource=resource)
    output(placeholder("x", None, 3) @ kernel + bias)
    return kernel, bias


def assert_restored(convert, source, expected):
    report = convert(source, outputs="y")
    assert_close(run_onnx(report.target, {"x:0": X})["y:0"], expected)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("own", [0, 1])
def test_only_the_meta_graphs_own_saver_counts(convert, tmp_path, resource, own):
    with graph(), v1.Session() as session:
        kernel, bias = dense(resource)
        average = v1.Variable(normal(3, 4), name="average", use_resource=resource)
        makers = [lambda: v1.train.Saver({"average": kernel, "bias": bias})]
        makers.insert(own, lambda: v1.train.Saver([kernel, bias, average]))
        savers = [make() for make in makers]
        session.run(v1.global_variables_initializer())
        savers[own].save(session, str(tmp_path / "model"))
        expected = session.run("y:0", {"x:0": X})
    assert_restored(convert, tmp_path / "model.meta", expected)


def test_savers_that_disagree_are_refused_if_the_meta_graph_names_none(convert, tmp_path):
    with graph(), v1.Session() as session:
        kernel, bias = dense()
        saver, _ = v1.train.Saver(), v1.train.Saver({"average": kernel, "bias": bias})
        session.run(v1.global_variables_initializer())
        saver.save(session, str(tmp_path / "model"))
        v1.train.export_meta_graph(str(tmp_path / "model.meta"))
    with pytest.raises(rewriter.LoadError, match="both 'average' and 'kernel'"):
        convert(tmp_path / "model.meta", outputs="y")


@pytest.mark.parametrize("resource", [False, True])
def test_a_reshaping_saver(convert, tmp_path, resource):
    with graph(), v1.Session() as session:
        variables = [v1.Variable(normal(12), name="kernel"), v1.Variable(normal(2, 2), name="bias")]
        session.run(v1.global_variables_initializer())
        v1.train.Saver(variables).save(session, str(tmp_path / "model"))
    with graph(), v1.Session() as session:
        dense(resource)
        saver = v1.train.Saver(reshape=True)
        saver.export_meta_graph(str(tmp_path / "model.meta"))
        saver.restore(session, str(tmp_path / "model"))
        expected = session.run("y:0", {"x:0": X})
    assert_restored(convert, tmp_path / "model.meta", expected)


def saved(prefix, **options):
    with graph(), v1.Session() as session:
        dense()
        session.run(v1.global_variables_initializer())
        v1.train.Saver(**options).save(session, str(prefix))
        return session.run("y:0", {"x:0": X})


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"sharded": True}, "model.ckpt.meta"),
        ({"write_version": V1}, "model.ckpt.meta"),
        ({"write_version": V1}, "model.ckpt"),
        ({"write_version": V1, "sharded": True}, "model.ckpt-00001-of-00002"),
    ],
)
def test_sharded_and_single_file_checkpoints(convert, tmp_path, options, name):
    expected = saved(tmp_path / "model.ckpt", **options)
    assert_restored(convert, tmp_path / name, expected)


def test_a_single_file_checkpoint_is_never_overwritten(tmp_path):
    saved(tmp_path / "model.ckpt", write_version=V1)
    with pytest.raises(rewriter.UsageError, match="would overwrite"):
        rewriter.convert(tmp_path / "model.ckpt.meta", tmp_path / "model.ckpt")


@pytest.mark.parametrize("op", ["Restore", "RestoreSlice"])
def test_the_restore_ops_of_early_releases(convert, tmp_path, op):
    expected = saved(tmp_path / "model", write_version=V1)
    with graph():
        variables, path = dense(), tf.constant("model", name="path")
        more = {"shape_and_slice": ""} if op == "RestoreSlice" else {}
        reads = [
            getattr(tf.raw_ops, op)(file_pattern=path, tensor_name=v.op.name, dt="float32", **more) for v in variables
        ]
        restore = tf.group([variable.assign(read) for variable, read in zip(variables, reads)])
        saver = v1.train.SaverDef(filename_tensor_name=path.name, restore_op_name=restore.name)
        v1.train.export_meta_graph(str(tmp_path / "model.meta"), saver_def=saver)
    assert_restored(convert, tmp_path / "model.meta", expected)


def test_a_saver_that_also_restores_a_table(convert, tmp_path):
    with graph(), v1.Session() as session:
        dense()
        tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = session.run("y:0", {"x:0": X})
    assert_restored(convert, tmp_path / "model.meta", expected)


def checkpoint_of_this_graph(path):
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        return f"{v1.train.Saver().save(session, str(path))}.meta"


def test_a_variable_that_holds_one_text(tmp_path):
    with graph():
        output(tf.where(placeholder("x", 2) > 0, v1.Variable("yes"), "no"))
        report = rewriter.convert(checkpoint_of_this_graph(tmp_path / "model"), tmp_path / "out.onnx")
    assert run_onnx(report.target, {"x:0": np.float32([1, -1])})["y:0"].tolist() == ["yes", "no"]


def test_text_is_refused_as_a_state(tmp_path):
    with graph():
        words = v1.Variable(["a", "bc"], name="words")
        with tf.control_dependencies([v1.assign(words, tf.reverse(words, [0]))]):
            output(tf.gather(words, placeholder("x", 1, dtype="int32")))
        with pytest.raises(rewriter.ConversionError, match="'words' cannot become a state: it holds text"):
            rewriter.convert(checkpoint_of_this_graph(tmp_path / "model"), tmp_path / "out.onnx", verify=False)
