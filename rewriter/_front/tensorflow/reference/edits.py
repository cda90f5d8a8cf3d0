"""Changes to a copy of the saved graph, so that TensorFlow can feed, fetch and run what the check needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rewriter._base import limits
from rewriter._front.tensorflow.reference.repair import node_of
from rewriter._front.tensorflow.tf_import import op_definition, tensorflow
from rewriter._ir.value import Array
from rewriter._source.places import Site
from rewriter._source.reference import UnavailableError

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
READ, NEW, WRITE = "/checked_read", "/checked_value", "/checked_write"  # after the name of a variable


def functions_of(graph_def: Any) -> dict[str, Any]:
    return {function.signature.name: function for function in graph_def.library.function}


def respell(body: Any, function: Any, spellings: Mapping[str, str]) -> None:
    """Make nodes read other tensors. `function` is the one that they lie in, if any."""
    for node in body:
        node.input[:] = [spellings.get(name, name) for name in node.input]
    if function:
        function.ret.update({key: spellings.get(name, name) for key, name in function.ret.items()})


def cut(graph_def: Any, fed: Mapping[str, Any], places: Mapping[str, tuple[Site, int]]) -> dict[str, str]:
    """Make a placeholder of any shape for each fed tensor, and return its name."""
    tf, nodes = tensorflow(), {node.name: node for node in graph_def.node}
    feeds = {}
    for tensor, dtype in fed.items():
        site, number = places[tensor]
        if site.callers or site.name not in nodes:
            raise UnavailableError(f"TensorFlow cannot feed '{tensor}', which lies inside a loop or a branch")
        node = nodes[site.name]
        if not node.op.startswith(("Placeholder", "Const")):
            spellings = [f"{site.name}:{number}"] if number else [f"{site.name}:0", site.name]
            node = graph_def.node.add(name=f"{site.name}_{number}/fed")
            respell(graph_def.node, None, dict.fromkeys(spellings, node.name))
        name = node.name
        node.Clear()
        node.name, node.op = name, "Placeholder"
        node.attr["dtype"].type = tf.as_dtype(dtype).as_datatype_enum
        feeds[tensor] = f"{name}:0"
    return feeds


def restore_weights(graph_def: Any, weights: Mapping[str, Array]) -> dict[str, Array]:
    """Returns those that are now placeholders. TensorFlow would copy a constant five times, and copies a feed once."""
    fed = {}
    for node in (node for node in graph_def.node if node.name in weights and node.op == "Const"):
        if node.input:  # it lies in a loop or a branch
            node.attr["value"].tensor.tensor_content = weights[node.name].tobytes()
        else:
            node.op, fed[node.name] = "Placeholder", weights[node.name]
            node.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
            del node.attr["value"]
    return fed


def add_accessors(graph_def: Any, variable: Any) -> None:
    """A node that reads the variable, a placeholder, and a node that writes that to it."""
    name, is_resource = variable.name, variable.op == "VarHandleOp"
    read = graph_def.node.add(name=name + READ, op="ReadVariableOp" if is_resource else "DeepCopy", input=[name])
    op = "AssignVariableOp" if is_resource else "Assign"
    write = graph_def.node.add(name=name + WRITE, op=op, input=[name, name + NEW])
    graph_def.node.add(name=name + NEW, op="Placeholder").attr["dtype"].CopyFrom(variable.attr["dtype"])
    for node in (read, write):
        node.attr["dtype" if is_resource else "T"].CopyFrom(variable.attr["dtype"])
    if not is_resource:
        write.attr["validate_shape"].b = False


def fill_in(node: Any) -> None:
    """Freezing leaves placeholders that a loop takes and never reads. If one does matter, the results will differ."""
    tf = tensorflow()
    dtype = tf.as_dtype(node.attr["dtype"].type)
    shape = [max(dim.size, 1) for dim in node.attr["shape"].shape.dim]
    limits.check_constant(shape, 8, node.name)
    if dtype == tf.resource:
        node.op, node.attr["dtype"].type = "VarHandleOp", tf.float32.as_datatype_enum
        node.attr["shared_name"].s = node.name.encode()
    elif dtype.is_floating or dtype.is_integer or dtype.is_bool:
        node.op = "Const"
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(True if dtype.is_bool else 3, dtype, shape))
        del node.attr["shape"]


def fill_operands(graph_def: Any, numbers: Mapping[tuple[Site, int], int]) -> None:
    """Put zeros or ones in the place of some operands."""
    bodies = {function.signature.name: function.node_def for function in graph_def.library.function}
    bodies[""] = graph_def.node
    unique = {(site.function, site.name, position): number for (site, position), number in numbers.items()}
    nodes = {(owner, node.name): node for owner in {key[0] for key in unique} for node in bodies[owner]}
    for (owner, name, position), number in unique.items():
        node = nodes[owner, name]
        filler = bodies[owner].add(name=f"{name}/filled_{position}", op="OnesLike" if number else "ZerosLike")
        filler.input.append(node.input[position])
        filler.attr["T"].CopyFrom(node.attr["T"])
        node.input[position] = f"{filler.name}:y:0" if owner else filler.name


def expose(graph_def: Any, wanted: Mapping[str, tuple[Site, int]]) -> dict[str, str]:
    """The name by which each tensor can be fetched. One inside called functions becomes a further result of them."""
    functions, top = functions_of(graph_def), {node.name: node for node in graph_def.node}
    copies: dict[tuple[str, ...], Any] = {}  # a function may have several callers, so each gets its own

    def called(path: tuple[str, ...], call: Any) -> Any:
        if path not in copies:
            copies[path] = graph_def.library.function.add()
            copies[path].CopyFrom(functions[call.attr["f"].func.name])
            call.attr["f"].func.name = copies[path].signature.name = f"{call.attr['f'].func.name}_shown_{len(copies)}"
        return copies[path]

    found = {}
    for tensor, (site, number) in wanted.items():
        node, chain = top.get(site.top), []
        for depth, name in enumerate((*site.callers, site.name)[1:], start=1):
            if node is None or node.op not in CALLS:
                break
            chain.append((node, called(site.callers[:depth], node)))
            node = next((inner for inner in chain[-1][1].node_def if inner.name == name), None)
        if node is None or len(chain) < len(site.callers) or (chain and node.op in functions):
            continue
        for call, function in reversed(chain):
            spelled, dtype = results_of(node, op_definition(node.op))[number]
            result = function.signature.output_arg.add(name=f"shown_{len(function.ret)}", type=dtype)
            function.ret[result.name] = spelled
            call.attr["Tout"].list.type.append(dtype)
            node, number = call, len(function.signature.output_arg) - 1
        found[tensor] = f"{node.name}:{number}"
    return found


def results_of(node: Any, definition: Any) -> list[tuple[str, int]]:
    """How a function spells each result of a node, and its type."""
    attrs = {attr.name: attr.default_value for attr in definition.attr} | dict(node.attr)
    results = []
    for argument in definition.output_arg:
        types = [attrs[argument.type_attr].type if argument.type_attr else argument.type]
        if argument.type_list_attr:
            types = list(attrs[argument.type_list_attr].list.type)
        elif argument.number_attr:
            types *= attrs[argument.number_attr].i
        results += [(f"{node.name}:{argument.name}:{index}", dtype) for index, dtype in enumerate(types)]
    return results


def pin(graph_def: Any, site: Site, number: int, value: Array) -> None:
    """Nothing can be fed inside a loop or a branch, so there a pinned tensor becomes a constant."""
    tf = tensorflow()
    function = functions_of(graph_def).get(site.function)
    body = function.node_def if function else graph_def.node
    old = next(node for node in body if node.name == site.name)
    spellings = [f"{old.name}:{number}", *([] if number else [old.name])]
    if function:
        spellings = [results_of(old, op_definition(old.op))[number][0]]
    new = f"{old.name}/pinned_{number}" + (":output:0" if function else "")
    respell(body, function, dict.fromkeys(spellings, new))
    constant = body.add(name=node_of(new), op="Const", input=[f"^{old.name}"])
    constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    constant.attr["dtype"].type = constant.attr["value"].tensor.dtype
