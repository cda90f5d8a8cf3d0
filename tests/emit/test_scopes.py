"""What lies in a branch or a loop stays there."""

import numpy as np
import pytest

import rewriter
from support import assert_agrees, graph, normal, output, placeholder, run_onnx, save, tf

pytestmark = pytest.mark.parametrize("as_functions", [True, False])


def converted(made, folder):
    return rewriter.convert(save(made, folder / "m.pb"), folder / "m.onnx")


def test_a_conditional_with_several_results_is_one_if(tmp_path, as_functions):
    with graph(as_functions) as made:
        x, index = placeholder("x", None, 3), placeholder("n", dtype="int32")

        def inside():
            row = tf.gather(x, index)
            return row + 1.0, row * 2.0, tf.constant(1)

        is_valid = (index >= 0) & (index < tf.shape(x)[0])
        for name, result in zip("abc", tf.cond(is_valid, inside, lambda: (tf.zeros(3), tf.ones(3), tf.constant(0)))):
            output(result, name)
    report = converted(made, tmp_path)
    assert report.onnx_ops["If"] == 1
    assert_agrees(report, made, *({"x:0": normal(4, 3), "n:0": index} for index in (2, 4, -9)))


def test_noise_is_drawn_anew_in_each_step(tmp_path, as_functions):
    with graph(as_functions) as made:
        output(tf.map_fn(lambda row: row + tf.random.normal([50]), placeholder("x", None, 50)))
    noise = run_onnx(converted(made, tmp_path).target, {"x:0": np.zeros((20, 50), np.float32)})["y:0"]
    assert len(np.unique(noise, axis=0)) == 20 and 0.8 < noise.std() < 1.2


def test_noise_in_a_branch_is_one_draw_for_all_its_results(tmp_path, as_functions):
    with graph(as_functions) as made:
        x = placeholder("x", 50)

        def noisy():
            noise = tf.random.uniform([50])
            return x + noise, x - noise

        for name, result in zip("ab", tf.cond(x[0] >= 0, noisy, lambda: (x, x))):
            output(result, name)
    results = run_onnx(converted(made, tmp_path).target, {"x:0": np.zeros(50, np.float32)})
    assert results["a:0"].std() > 0.1 and (results["a:0"] == -results["b:0"]).all()


def test_an_index_out_of_range_takes_the_last_case(tmp_path, as_functions):
    with graph(as_functions) as made:
        x = placeholder("x", 3)
        output(tf.switch_case(placeholder("n", dtype="int32"), [lambda k=k: x * float(k) for k in range(2, 7)]))
    assert_agrees(converted(made, tmp_path), made, *({"x:0": normal(3), "n:0": index} for index in range(-2, 8)))


def test_a_loop_with_a_negative_bound_leaves_its_list_alone(tmp_path, as_functions):
    with graph(as_functions) as made:
        x = placeholder("x", 1, 4, 3)
        items = tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, x[0])
        items = tf.while_loop(lambda k, _: k < 0, lambda k, items: (k + 1, items.write(k, -x[k])), (1, items))[1]
        output(items.concat())
    assert_agrees(converted(made, tmp_path), made, {"x:0": normal(1, 4, 3)})


def test_a_list_grows_and_shrinks_like_a_stack(tmp_path, as_functions):
    with graph(as_functions) as made:
        x, raw = placeholder("x", None, 3), tf.raw_ops
        empty = raw.EmptyTensorList(element_shape=[3], max_num_elements=-1, element_dtype=tf.float32)

        def step(k, items):
            return k + 1, tf.cond(
                x[k, 0] > 0, lambda: raw.TensorListPushBack(input_handle=items, tensor=x[k]), lambda: items
            )

        items = tf.while_loop(lambda k, _: k < tf.shape(x)[0], step, (0, empty))[1]
        items = raw.TensorListPushBack(input_handle=items, tensor=tf.reduce_sum(x, 0))
        rest, top = raw.TensorListPopBack(input_handle=items, element_shape=[3], element_dtype=tf.float32)
        output(raw.TensorListStack(input_handle=rest, element_shape=[3], element_dtype=tf.float32) + top)
    assert_agrees(converted(made, tmp_path), made, {"x:0": normal(7, 3)}, {"x:0": -np.ones((2, 3))})


def test_a_list_is_read_back_before_any_write_tells_its_rank(tmp_path, as_functions):
    with graph(as_functions) as made:
        x, kernel = placeholder("x", None, 2, 3), tf.constant(normal(3, 3))
        empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False, infer_shape=False)

        def step(k, items):
            item = tf.cond(k < 1, lambda: x[k], lambda: items.read(k // 2) @ kernel + x[k])
            return k + 1, items.write(k, item)

        output(tf.while_loop(lambda k, _: k < tf.shape(x)[0], step, (0, empty))[1].concat())
    assert_agrees(converted(made, tmp_path), made, {"x:0": normal(6, 2, 3)})


def test_a_placeholder_without_a_shape_that_decides_a_branch_is_a_scalar(tmp_path, as_functions):
    with graph(as_functions) as made:
        x, limit = placeholder("x", 3), tf.compat.v1.placeholder(tf.float32, None, "limit")
        output(tf.cond(tf.reduce_sum(x) < limit, lambda: x + 1.0, lambda: -x))
    report = converted(made, tmp_path)
    assert {info.name: info.shape for info in report.inputs}["limit:0"] == ()
    assert_agrees(report, made, *({"x:0": np.ones(3), "limit:0": limit} for limit in (2, 4)))


def test_an_item_of_a_list_that_stayed_empty_has_the_shape_that_its_reader_declares(tmp_path, as_functions):
    with graph(as_functions) as made:
        x, count, raw = placeholder("x", 4, 3), placeholder("n", dtype="int32"), tf.raw_ops

        def step(k, items):
            return k + 1, raw.TensorListSetItem(input_handle=items, index=(k + 1) % 4, item=x[k])

        empty = raw.TensorListReserve(element_shape=-1, num_elements=4, element_dtype=tf.float32)
        items = tf.while_loop(lambda k, _: k < tf.minimum(count, 4), step, (0, empty))[1]
        output(raw.TensorListGetItem(input_handle=items, index=1, element_shape=[3], element_dtype=tf.float32))
    assert_agrees(converted(made, tmp_path), made, *({"x:0": normal(4, 3), "n:0": n} for n in (0, 2)))
