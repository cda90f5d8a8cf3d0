"""Making a half-frozen graph importable again, for the reference run alone.

This works on the saved protobuf and on purpose shares nothing with state lifting, whose faults it must expose.
"""

from __future__ import annotations

import re
from typing import Any

from rewriter._front.tensorflow.tf_import import tensorflow

_RESOURCE = 20
_ON_RESOURCE = re.compile(r"Assign\w*VariableOp|ReadVariableOp|Resource(Gather|Scatter|StridedSlice)")
_ON_REFERENCE = re.compile(r"(Assign(Add|Sub)?|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|StridedSliceAssign)$")


def node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def _resource_inputs(node: Any) -> list[int]:
    if _ON_RESOURCE.match(node.op):
        return [0]
    if not node.op.endswith(("Call", "While", "If", "Case", "IdentityN")):
        return []
    listed: Any = next((node.attr[key].list.type for key in ("Tin", "T") if key in node.attr), [])
    offset = node.op.endswith(("If", "Case"))
    return [position + offset for position, dtype in enumerate(listed) if dtype == _RESOURCE]


def repair(graph_def: Any) -> dict[str, Any]:
    """Returns the saved value of each constant that became a variable again."""
    tf = tensorflow()
    nodes = {node.name: node for node in graph_def.node}
    handles = {name for name, node in nodes.items() if node.op == "VarHandleOp"}
    saved, types = {}, {name: nodes[name].attr["dtype"].type for name in handles}
    for node in graph_def.node:
        by_reference = _ON_REFERENCE.match(node.op)
        for position in [0] if by_reference else _resource_inputs(node):
            path = [nodes[node_of(node.input[position])]]
            while path[-1].op == "Identity" or (path[-1].op in ("Enter", "Switch") and not by_reference):
                path.append(nodes[node_of(path[-1].input[0])])
            slot = path[-1]
            if slot.op == "Const":
                saved[slot.name] = tf.make_ndarray(slot.attr["value"].tensor)
                slot.op = "VariableV2" if by_reference else "VarHandleOp"
                slot.attr["shape"].shape.CopyFrom(slot.attr["value"].tensor.tensor_shape)
                slot.attr["shared_name"].s = slot.name.encode()
                del slot.attr["value"]
            if slot.op == "VarHandleOp":
                for link in path:
                    handles.add(link.name)
                    types[link.name] = slot.attr["dtype"].type
                for copy in path[:-1]:
                    copy.attr["T"].type = _RESOURCE
    for node in list(graph_def.node) if handles else ():
        takes_handles = "T" in node.attr and node.attr["T"].type == _RESOURCE
        if takes_handles or node.op.startswith(("Resource", "VarIs", "VariableShape", "DisableCopy")):
            continue
        for position, tensor in enumerate(node.input):
            if not tensor.startswith("^") and node_of(tensor) in handles and position not in _resource_inputs(node):
                controls = [name for name in node.input if name.startswith("^")]
                read = graph_def.node.add(
                    name=f"{node.name}/repaired_{position}", op="ReadVariableOp", input=[tensor, *controls]
                )
                read.attr["dtype"].type = types[node_of(tensor)]
                node.input[position] = read.name
    return saved
