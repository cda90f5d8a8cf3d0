"""Customers' files are not trusted: an op that could reach outside the process is never handed to TensorFlow."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from rewriter._front.tensorflow.ops import families
from rewriter._front.tensorflow.tf_import import op_definition

# TensorFlow marks most ops with outside effects as stateful. These stateful ones stay inside the process.
_CONTAINED = re.compile(
    r"Assert|If|While|Case|StatefulPartitionedCall|Variable(V2|Shape)?|VarHandleOp|VarIsInitializedOp"
    r"|IsVariableInitialized|ReadVariableOp|DisableCopyOnRead|Assign(Add|Sub)?VariableOp|ResourceGather(Nd)?"
    r"|ResourceScatter\w+|ResourceStridedSliceAssign|TensorArray\w*|Stack(Push|Pop)?V2|CheckNumerics(V2)?"
    r"|CudnnRNN(V2|V3)?|DeepCopy|GuaranteeConst"
    r"|(Mutable)?HashTable(V2)?|LookupTable(Find|Size|Import|Export|Insert|Remove)(V2)?|InitializeTable(V2)?"
)
# These reach outside although they are not marked.
_REACHING_OUT = re.compile(
    r"File|PyFunc|Dataset|Iterator|Reader|Debug|Print|ImmutableConst|Proto|Rpc|Remote|Send|Recv|Collective|Nccl"
    r"|Save|Restore|Checkpoint|Vocab|LoadAnd|Summary|Abort|Xla|TPU|SessionHandle|SessionTensor"
)


def functions_named(node: Any) -> list[str]:
    """All that a NodeDef's attributes name, at any depth. TensorFlow calls an op of such a name too."""
    names, pending = [], list(node.attr.values())
    while pending:
        attribute = pending.pop()
        for function in (attribute.func, *attribute.list.func):
            if function.name:
                names.append(function.name)
            pending += function.attr.values()
    return names


def calls_functions(op: str) -> bool:
    return any("func" in attribute.type for attribute in op_definition(op).attr)


def danger_of(op: str, definition_of: Callable[[str], Any] = op_definition) -> str | None:
    """Why this op must not or cannot be run. By default, TensorFlow is asked in this process."""
    definition = definition_of(op)
    if definition is None:
        return "is not an op of the installed TensorFlow"
    is_contained = not definition.is_stateful or op in families.RANDOM or _CONTAINED.fullmatch(op)
    if not is_contained or _REACHING_OUT.search(op):
        return "could reach files, the network or Python, so it is never run"
    return None
