"""What a node does, in words that all formats share. A format's table gives each of its ops one of these kinds.

The graph's own structure:

    Constant, Input         Their attributes are `value`, or `dtype` and `shape`.
    InputWithDefault        Its operand is what it holds unless it is fed.
    Identity                A copy, by which an author may name a tensor.
    Copies                  Each result is a copy of the operand of that number. It is plumbing, and names nothing.
    Wait                    It has no result, and only orders other nodes.
    Condition               The gate of a branch, and a copy of its predicate.
    Choose                  Of that gate, the value on side 0, and the value on side 1.
    LoopCondition           The gate of a loop. It lies in the loop's test.
    Carried                 A loop's variable: of its first value and its next. It lies in the test too.
    Last                    Of a Carried node and the loop's gate: the value after the loop.

A reader hands over Call, If, Case and While nodes, and `functions.py` turns them into those.

Each kind in `_lower/common` has a rule there, which also tells its operands and keywords. Any other kind only tells
what a node is for, and its format lowers it. An op that is like none of them is Other.
"""

from rewriter._ir import ops

INPUTS = ("Input", "InputWithDefault")
GATES = ("Condition", "LoopCondition")
JOINTS = ("Choose", "Carried")  # where two values become one
COPIES = frozenset({"Identity", "Copies", "Unchanged", *JOINTS})
VIEWS = COPIES | {"Cast", "Squeeze", "ExpandDims", "Reshape", "Tile", "BroadcastTo"}

ELEMENTWISE = frozenset({*(op.name for op in ops.ELEMENTWISE), "Clip"})
REDUCTIONS = frozenset(op.name for op in ops.REDUCTIONS)
CONVOLUTIONS = frozenset(op.name for op in ops.CONVOLUTIONS)
POOLS = frozenset(op.name for op in ops.POOLS)
SHAPE_ONLY = ("Shape", "Size", "Rank", "ZerosLike", "OnesLike")
DRAWS = ("RandomUniform", "RandomNormal", "TruncatedNormal", "Multinomial", "OtherDraw")

# A Cell is a fused recurrent op whose first operand is its data. That of a BoundedCell limits its steps.
WITH_WEIGHTS = frozenset(
    {"MatMul", "BatchMatMul", "Einsum", "Cell", "BoundedCell", "TransposedConvolution", *CONVOLUTIONS}
)
LISTS = ("NewList", "ListLength", "ListWrite", "ListRead", "ListStack")

# What an unpruned graph holds besides its model.
TRAINING = ("Gradient", "Optimiser")
SAVING = ("Save", "Restore")
FETCHERS = ("Fetch", "Dequeue")
CHORES = ("Wait", "Chore", "Summary", "TensorSummary")
