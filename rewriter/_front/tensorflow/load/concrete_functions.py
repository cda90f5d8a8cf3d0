"""The traced functions of a TensorFlow 2 SavedModel. One is called by adding nodes: none of the model's code runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rewriter._base.errors import LoadError, UsageError
from rewriter._base.names import claimed
from rewriter._front.tensorflow.load.attributes import dtype_of, shape_of
from rewriter._source.graph import malformed
from rewriter._source.places import Port

_SAVE_AGAIN = "Load it, and save it again with tf.saved_model.save(model, path, signatures=FUNCTION)."
_PLAIN_VALUES = ("bool_value", "int64_value", "float64_value", "string_value")


class ConcreteFunction(NamedTuple):
    method: str
    name: str  # in the graph's library
    saved: Any
    parameters: Sequence[str]  # the names of the positional ones

    def arguments(self) -> dict[str, Any]:
        parts = self.saved.canonicalized_input_signature.tuple_value.values
        if len(parts) != 2:
            return {}
        names = dict(enumerate(self.parameters))
        positional = {names.get(k, f"args_{k}"): value for k, value in enumerate(parts[0].tuple_value.values)}
        return positional | dict(sorted(parts[1].dict_value.fields.items()))

    @property
    def trains(self) -> bool:
        return any(value.bool_value for name, value in self.arguments().items() if name in ("training", "is_training"))

    def __str__(self) -> str:
        texts = {name: ", ".join(filter(None, map(_text, _leaves(value)))) for name, value in self.arguments().items()}
        return f"{self.method}({', '.join(f'{name}={text}' for name, text in texts.items() if text)})"


def concrete_functions(meta: Any) -> list[ConcreteFunction]:
    """Those of `__call__`, in tf2onnx's order. A model that has none offers those of its other methods."""
    objects = meta.object_graph_def
    found = []
    for method, node in sorted(_children(objects, 0).items()):
        spec = {field.key: field.value for field in node.function.function_spec.fullargspec.named_tuple_value.values}
        parameters = [value.string_value for value in _leaves(spec["args"])] if "args" in spec else []
        if node.function.function_spec.is_method:
            parameters = parameters[1:]
        for name in (*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name):
            if name in objects.concrete_functions:
                found.append(ConcreteFunction(method, name, objects.concrete_functions[name], parameters))
    return [function for function in found if function.method == "__call__"] or found


def by_index(functions: Sequence[ConcreteFunction], index: int) -> ConcreteFunction:
    if not 0 <= index < len(functions):
        hint = _choices(functions) if functions else "Leave --concrete_function out."
        raise UsageError(f"The model has no concrete function {index}.", hint)
    return functions[index]


def obvious_index(functions: Sequence[ConcreteFunction], folder: str) -> int:
    """For a model without a signature: its one function that has results and is not traced for training."""
    fitting = [k for k, each in enumerate(functions) if _specs(each.saved.output_signature) and not each.trains]
    if len(fitting) != 1:
        raise LoadError(
            f"The SavedModel '{folder}' has no signature, so it does not say what to compute.",
            _choices(functions) if functions else _SAVE_AGAIN,
            [{"concrete_function": index} for index in fitting],
        )
    return fitting[0]


def _choices(functions: Sequence[ConcreteFunction]) -> str:
    return f"Give {'; or '.join(f'--concrete_function {k} for {each}' for k, each in enumerate(functions))}."


class Caller:
    """Adds to `graph_def` what TensorFlow adds for a signature: placeholders, and a call."""

    def __init__(self, graph_def: Any, meta: Any, variables: Mapping[int, str]) -> None:
        self._graph_def, self._meta, self._variables = graph_def, meta, variables
        self._taken = {node.name for node in graph_def.node}
        self._library = {function.signature.name: function.signature for function in graph_def.library.function}

    def call(self, function: ConcreteFunction) -> tuple[dict[str, Port], dict[str, Port]]:
        """Returns the inputs and the outputs, under the names that tf2onnx gives them."""
        saved, signature = function.saved, self._signature(function.name)
        specs = _specs(saved.canonicalized_input_signature)
        if len(specs) + len(saved.bound_inputs) != len(signature.input_arg):
            raise LoadError(f"The function {function} takes more than dense tensors.", _SAVE_AGAIN)
        inputs: dict[str, Port] = {}
        for spec, argument in zip(specs, signature.input_arg):
            node = self._add(f"call_{argument.name}", "Placeholder")
            node.attr["dtype"].type = argument.type
            node.attr["shape"].shape.CopyFrom(spec.shape)
            is_unique = spec.name and sum(other.name == spec.name for other in specs) == 1
            inputs[spec.name if is_unique and spec.name not in inputs else f"{argument.name}:0"] = Port(node.name)
        operands = [port.node for port in inputs.values()] + [self._bound(k, function) for k in saved.bound_inputs]
        call = self._call("call", function.name, operands)
        keys = sorted(saved.output_signature.dict_value.fields)
        if not signature.output_arg:
            raise UsageError(f"The function {function} has no result.", "Choose another with --concrete_function.")
        if len(keys) != len(signature.output_arg) or len(_specs(saved.output_signature)) != len(keys):
            keys = [f"Identity_{k}:0" if k else "Identity:0" for k in range(len(signature.output_arg))]
        return inputs, {key: Port(call, number) for number, key in enumerate(keys)}

    def _signature(self, name: str) -> Any:
        if name not in self._library:
            raise malformed(f"the function '{name}' is listed but not defined")
        return self._library[name]

    def _add(self, name: str, op: str) -> Any:
        return self._graph_def.node.add(name=claimed(name, self._taken), op=op)

    def _call(self, name: str, function: str, operands: Sequence[str]) -> str:
        node, signature = self._add(name, "StatefulPartitionedCall"), self._signature(function)
        node.input.extend(operands)
        node.attr["f"].func.name = function
        for key, arguments in (("Tin", signature.input_arg), ("Tout", signature.output_arg)):
            node.attr[key].list.SetInParent()
            node.attr[key].list.type.extend(argument.type for argument in arguments)
        return node.name

    def _bound(self, number: int, function: ConcreteFunction) -> str:
        """The tensor for an object that the function captured."""
        objects, assets = self._meta.object_graph_def, self._meta.asset_file_def
        if number in self._variables:
            return self._variables[number]
        if not 0 <= number < len(objects.nodes):
            raise malformed(f"the function '{function.name}' captures an object that does not exist")
        node = objects.nodes[number]
        kind = node.WhichOneof("kind")
        if kind == "constant":
            return node.constant.operation
        if kind == "asset" and 0 <= node.asset.asset_file_def_index < len(assets):
            return assets[node.asset.asset_file_def_index].tensor_info.name
        if kind == "resource" and (creator := _children(objects, number).get("_create_resource")):
            for name in creator.function.concrete_functions:
                return self._call("call_resource", name, [])
        if kind == "variable":
            raise LoadError(
                f"The variable '{node.variable.name}' has no value: the SavedModel's variables folder lacks it.",
                "Copy the SavedModel again, with its 'variables' folder.",
            )
        raise LoadError(f"The function {function} captures an object that is not in the graph.", _SAVE_AGAIN)


def _children(objects: Any, number: int) -> dict[str, Any]:
    children = objects.nodes[number].children if objects.nodes else ()
    return {each.local_name: objects.nodes[each.node_id] for each in children if 0 <= each.node_id < len(objects.nodes)}


def _leaves(value: Any) -> Iterator[Any]:
    """In the order of tf.nest.flatten, which is that of the function's operands."""
    kind = value.WhichOneof("kind")
    if kind in ("list_value", "tuple_value"):
        parts = list(getattr(value, kind).values)
    elif kind == "dict_value":
        parts = [value.dict_value.fields[key] for key in sorted(value.dict_value.fields)]
    elif kind == "named_tuple_value":
        parts = [field.value for field in value.named_tuple_value.values]
    else:
        yield value
        return
    for part in parts:
        yield from _leaves(part)


def _specs(value: Any) -> list[Any]:
    return [leaf.tensor_spec_value for leaf in _leaves(value) if leaf.HasField("tensor_spec_value")]


def _text(leaf: Any) -> str:
    kind = leaf.WhichOneof("kind")
    if kind != "tensor_spec_value":
        return repr(getattr(leaf, kind)) if kind in _PLAIN_VALUES else ""
    dtype, shape = dtype_of(leaf.tensor_spec_value.dtype), shape_of(leaf.tensor_spec_value.shape)
    name = getattr(dtype, "name", "tensor").replace("object", "string")
    return name if shape is None else f"{name}[{','.join(str(-1 if size is None else size) for size in shape)}]"
