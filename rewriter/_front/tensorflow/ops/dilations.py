"""TensorFlow writes a dilated convolution as a plain one between SpaceToBatchND and BatchToSpaceND."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter._base.errors import ConversionError
from rewriter._ir import build, ops
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Array, Value
from rewriter._lower.translator import Translator
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")


def restore_dilations(graph: SourceGraph) -> None:
    lasts = {node.name for node in graph.where(lambda node: node.op == "BatchToSpaceND") if len(node.inputs) == 3}
    translator = Translator(graph)  # in order, so that it meets none that is still to be restored
    for name in [name for name in graph.order() if name in lasts] if lasts else []:
        _restore(graph, graph[name], translator)


def _restore(graph: SourceGraph, last: Node, translator: Translator) -> None:
    def before(node: Node) -> Node:
        return graph[graph.origin(node.inputs[0]).node] if node.inputs else node

    def constant(port: Port) -> list[Any] | None:
        is_plain = len(graph.upstream([port.node], controls=False)) < 64
        array = Translator(graph).constant(port) if is_plain else None
        return None if array is None else array.tolist()

    def new(op: str, *inputs: Port, **attrs: Any) -> Port:
        return graph.add_op(last, op, *inputs, **attrs)

    def integers(numbers: object) -> Port:
        return new("Const", value=np.array(numbers, "int32"))

    def on_every_axis(margins: Port) -> Port:
        return new("Pad", new("Cast", margins, DstT=np.dtype("int32")), integers([[1, 1], [0, 0]]))

    is_1d = before(last).op == "Squeeze"
    convolution = before(before(last)) if is_1d else before(last)
    first = before(before(convolution)) if is_1d else before(convolution)
    if first.op != "SpaceToBatchND" or len(first.inputs) != 3 or not _is_plain(convolution):
        return
    block = constant(first.inputs[1])
    if block is None or block != constant(last.inputs[1]) or len(block) != 2 - is_1d:
        return
    if is_1d and not _adds_and_drops_the_height(before(convolution), before(last), constant):
        return
    net = _net_margins(translator, first.inputs[2], last.inputs[2])
    if net is not None and net.shape == (len(block), 2) and net.min() >= 0:  # so nothing is padded only to be cropped
        padding, cropping = integers([[0, 0], *net, [0, 0]]), None
    else:
        padding, cropping = on_every_axis(first.inputs[2]), on_every_axis(last.inputs[2])
    x = new("Pad", first.inputs[0], padding)
    x = new("ExpandDims", x, integers(1)) if is_1d else x
    dilations = (1, 1, *block, 1) if is_1d else (1, *block, 1)
    y = new(convolution.op, x, convolution.inputs[1], **convolution.attrs | {"dilations": dilations})
    y = new("Squeeze", y, squeeze_dims=(1,)) if is_1d else y
    if cropping:
        cut = new("Unpack", cropping, num=2, axis=1)
        ends = new("Sub", new("Shape", y), Port(cut.node, 1))
        y = new("Slice", y, cut, new("Sub", ends, cut))
    graph.forward(last, y)


def _net_margins(translator: Translator, padding: Port, cropping: Port) -> Array | None:
    try:
        return _difference(translator.value(padding), translator.value(cropping))
    except ConversionError:
        return None


def _difference(margins: Value, crops: Value) -> Array | None:
    """At a free length, both hold what rounds that length up to the dilation: base + extra, and extra."""
    shape = [size or 0 for size in fixed_part(margins.shape or ())]
    if margins.shape is None or margins.shape != crops.shape or 0 in shape:
        return None
    if margins is crops:
        return np.zeros(shape, int)
    if margins.const is not None and crops.const is not None:
        return margins.const - crops.const
    if margins.op is ops.Add and crops in margins.inputs:
        base = margins.other_operand(crops).const
        return None if base is None else np.broadcast_to(base, shape)
    if margins.op is crops.op is ops.Take and margins.attrs == crops.attrs:
        whole = _difference(margins.inputs[0], crops.inputs[0]) if margins.inputs[0].op is ops.Add else None
        return None if whole is None else whole.take(margins.attrs["index"], margins.attrs["axis"])
    if not shape or margins.op is ops.Add:
        return None
    axis = margins.attrs["axis"] if margins.op is ops.Stack else 0
    parts = [_difference(build.take(margins, axis, k), build.take(crops, axis, k)) for k in range(shape[axis])]
    known = [part for part in parts if part is not None]
    return np.stack(known, axis) if len(known) == len(parts) else None


def _is_plain(convolution: Node) -> bool:
    attrs = convolution.attrs
    steps = {*attrs.get("strides", ()), *attrs.get("dilations", ())}
    layout = attrs.get("padding"), attrs.get("data_format", b"NHWC")
    return convolution.op in _CONVOLUTIONS and steps == {1} and layout == (b"VALID", b"NHWC")


def _adds_and_drops_the_height(expand: Node, squeeze: Node, constant: Callable[[Port], object]) -> bool:
    is_added = expand.op == "ExpandDims" and constant(expand.inputs[1]) in (1, -3)
    return is_added and squeeze.attrs.get("squeeze_dims") in ((1,), (-3,))
