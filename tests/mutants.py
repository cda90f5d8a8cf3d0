"""Faults put into a converted file, and what `verify` says of them. benchmarks/mutations.py uses this too."""

import numpy as np
import onnx
import onnxruntime

import rewriter
from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._verify.structure import all_nodes
from rewriter.runtime import Stream

GATES = {"LSTM": 4, "GRU": 3, "RNN": 2}  # an RNN has one gate, which is halved


def _blocks(model, random):
    """Some weights, their contents, and views of their blocks: the gates of a cell, or else quarters of an axis."""
    cells = {
        name: node.op_type
        for node in all_nodes(model.graph.node)
        for name in node.input[1:4]
        if node.op_type in RECURRENT_OPS
    }
    floats = [
        each for each in model.graph.initializer if each.data_type == each.FLOAT and max(each.dims, default=0) > 1
    ]
    of_cells = [each for each in floats if each.name in cells]
    choices = of_cells if of_cells and random.random() < 0.6 else floats
    if not choices:
        return None, None, []
    tensor = choices[random.integers(len(choices))]
    array = onnx.numpy_helper.to_array(tensor).copy()
    if tensor.name in cells:
        part, axis, count = array[random.integers(len(array))], 0, GATES[cells[tensor.name]]
        part = part[: len(part) // 2] if part.ndim == 1 else part
    else:
        part, axis, count = array, random.choice(np.flatnonzero(np.array(array.shape) > 1)), 4
    size = max(part.shape[axis] // count, 1)
    starts = random.permutation(part.shape[axis] // size) * size
    return tensor, array, [np.moveaxis(part, axis, 0)[start : start + size] for start in starts]


def zeroed_block(model, random):
    tensor, array, blocks = _blocks(model, random)
    if not blocks:
        return None
    blocks[0][...] = 0
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return tensor.name


def swapped_blocks(model, random):
    tensor, array, blocks = _blocks(model, random)
    if len(blocks) < 2:
        return None
    blocks[0][...], blocks[1][...] = blocks[1].copy(), blocks[0].copy()
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return tensor.name


def reversed_direction(model, random):
    """The two directions of one node trade their weights."""
    nodes = [node for node in model.graph.node if node.op_type in RECURRENT_OPS]
    if not nodes:
        return None
    node = nodes[random.integers(len(nodes))]
    direction = next((each for each in node.attribute if each.name == "direction"), None)
    if direction is None:
        node.attribute.append(onnx.helper.make_attribute("direction", "reverse"))
    elif direction.s == b"reverse":
        direction.s = b"forward"
    else:
        for tensor in (each for each in model.graph.initializer if each.name in node.input[1:4]):
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)[::-1], tensor.name))
    return node.name


def swapped_outputs(model, random):
    outputs = model.graph.output
    pairs = [(a.name, b.name) for a in outputs for b in outputs if a.name < b.name and a.type == b.type]
    if not pairs:
        return None
    first, second = pairs[random.integers(len(pairs))]
    other = {first: second, second: first}
    for node in all_nodes(model.graph.node):
        node.input[:], node.output[:] = ([other.get(name, name) for name in side] for side in (node.input, node.output))
    return f"{first} and {second}"


def missing_output(model, random):
    outputs = model.graph.output
    return outputs.pop(int(random.integers(len(outputs)))).name if len(outputs) > 1 else None


KINDS = [zeroed_block, swapped_blocks, reversed_direction, swapped_outputs, missing_output]


def results(path, calls):
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level = 4
    stream, found = Stream(path, sess_options=quiet), []
    for feed in calls:
        try:
            found.append(stream(feed))
        except rewriter.UsageError:  # a call with another batch size starts anew
            stream.reset()
            found.append(stream(feed))
    return found


def changes_a_result(mutant, calls, right):
    try:
        got = results(mutant, calls)
    except Exception:  # onnxruntime's errors share no base
        return True
    for ours, theirs in zip(got, right):
        for name, expected in theirs.items():
            if name not in ours or ours[name].shape != expected.shape:
                return True
            if expected.dtype.kind != "f" and not np.array_equal(ours[name], expected):
                return True
            if expected.dtype.kind == "f" and not np.allclose(ours[name], expected, 1e-4, 2e-5, equal_nan=True):
                return True
    return False


def verdicts(source, converted, calls, seed, kinds=KINDS, **options):
    """For each mutant that changes a result in these calls: its kind, its place, and "caught" or verify's status."""
    random, right = np.random.default_rng(seed), results(converted, calls)
    mutant = converted.with_name("mutant.onnx")
    for kind in kinds:
        model = onnx.load(converted)
        if place := kind(model, random):
            onnx.save(model, mutant)
            if changes_a_result(mutant, calls, right):
                try:
                    yield kind.__name__, place, rewriter.verify(source, mutant, **options).status
                except rewriter.RewriterError:
                    yield kind.__name__, place, "caught"


def drawn_calls(report, seed):
    """For the fixtures, which take standard normal numbers, small ids and lengths."""
    random, states = np.random.default_rng(seed), {pair.input for pair in report.states}

    def draw(info):
        shape = [size if isinstance(size, int) else 3 if str(size).startswith("batch") else 2000 for size in info.shape]
        return (random.normal(size=shape) if "float" in info.dtype else random.integers(1, 4, shape)).astype(info.dtype)

    return [{info.name: draw(info) for info in report.inputs if info.name not in states} for _ in range(3)]
