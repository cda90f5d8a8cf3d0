"""TensorFlow's ops and attributes in the words of `_source/kinds.py`."""

from __future__ import annotations

import functools
import re

from rewriter._front.tensorflow.ops import families
from rewriter._source import kinds

_OWN_NAMES = (kinds.ELEMENTWISE - {"Where", "Clip"}) | kinds.REDUCTIONS | kinds.CONVOLUTIONS | kinds.POOLS | {
    "ArgMax", "ArgMin", "AudioSpectrogram", "BroadcastTo", "Complex", "Concat", "Cumsum", "DynamicPartition",
    "EditDistance", "Einsum", "EnsureShape", "ExpandDims", "FFT", "Fill", "Gather", "GatherNd", "IFFT", "IRFFT",
    "Identity", "L2Loss", "LogSoftmax", "MatMul", "Mfcc", "MirrorPad", "Multinomial", "OneHot", "OnesLike", "Pad",
    "RFFT", "Range", "Rank", "Reshape", "Reverse", "ReverseSequence", "Shape", "Size", "Slice", "Softmax",
    "SparseToDense", "Split", "Squeeze", "StridedSlice", "Tile", "Transpose", "TruncatedNormal", "ZerosLike",
    "BroadcastArgs", "CumulativeLogsumexp", "Real", "Imag", "Conj", "ComplexAbs", "Angle",
}  # fmt: skip

# For each other kind, a pattern for its ops. The first that fits counts.
_PATTERNS = {
    "Constant": "Const",
    "Input": "Placeholder(V2)?",
    "InputWithDefault": "PlaceholderWithDefault",
    "Copies": "IdentityN|RefIdentity",
    "Unchanged": "StopGradient|Snapshot|PreventGradient|CheckNumerics|GuaranteeConst|Print",
    "Wait": "NoOp",
    "Call": "(Stateful)?PartitionedCall",
    "If": "(Stateless)?If",
    "Case": "(Stateless)?Case",
    "While": "(Stateless)?While",
    # `load/frames.py` turns these into bodies.
    "Switch": "(Ref)?Switch",
    "Merge": "(Ref)?Merge",
    "Enter": "(Ref)?Enter",
    "Exit": "(Ref)?Exit",
    "NextIteration": "(Ref)?NextIteration",
    "LoopCondition": "LoopCond",
    # Arithmetic and layout
    "Add": "AddV2",
    "Div": "RealDiv",
    "Reciprocal": "Inv",
    "Mod": "TruncateMod",
    "Clip": "ClipByValue",
    "Where": "Select(V2)?",
    "Coordinates": "Where",
    "Shape": "ShapeN",
    "TopK": "TopK(V2)?",
    "Stack": "Pack",
    "Unstack": "Unpack",
    "Concat": "ConcatV2",
    "SplitBySizes": "SplitV",
    "Gather": "GatherV2",
    "Reverse": "ReverseV2",
    "Pad": "PadV2",
    "FakeQuantise": "FakeQuantWithMinMax(Args|Vars|VarsPerChannel)",
    "RandomUniform": "|".join(sorted(families.UNIFORM)),
    "RandomNormal": "|".join(sorted(families.NORMAL)),
    "OtherDraw": "|".join(sorted(families.RANDOM)),
    # Training and data
    "Optimiser": r"(Resource)?(Sparse)?Apply\w*",
    "CountUp": "(Resource)?CountUpTo",
    "TransposedConvolution": r"\w*BackpropInput(V2)?",
    "Gradient": r"\w*Grad(V\d)?|\w*Backprop\w*|BroadcastGradientArgs|ConcatOffset",
    "Loss": "(Sparse)?SoftmaxCrossEntropyWithLogits|CTCLoss|InTopK(V2)?",
    "Save": "Save(V2|Slices?)?|MergeV2Checkpoints|ShardedFilename",
    "Restore": "Restore(V2|Slice)?",
    "TensorSummary": "HistogramSummary|ImageSummary|AudioSummaryV2",
    "Summary": r"\w*Summary\w*",
    "Chore": "Assert|PrintV2",
    "Dequeue": "QueueDequeue(Many|UpTo)?(V2)?",
    "Fetch": (
        "IteratorGetNext(Sync)?|OptionalGetValue|MultiDeviceIteratorGetNextFromShard|DatasetToSingleElement"
        "|(Map|OrderedMap)?Unstage(NoKey)?|Parse(Single)?(Sequence)?Example(V2)?|ParseTensor"
        "|Decode(Wav|Audio(V2)?|CSV|Raw|Image|Jpeg|Png|Bmp|Gif)"
    ),
    # Layers
    "BatchMatMul": "BatchMatMul(V2|V3)?",
    "BatchNorm": "FusedBatchNorm(V2|V3)?",
    "Cell": r"LSTMBlockCell|GRUBlockCell|Cudnn\w*",
    "BoundedCell": "BlockLSTM(V2)?",
    "GreedyDecoder": "CTCGreedyDecoder",
    "BeamSearch": "CTCBeamSearchDecoder",
    # Lists and tables
    "NewList": "TensorArrayV3|TensorListReserve",
    "ListLength": "TensorArraySizeV3|TensorListLength",
    "ListStack": "TensorArrayGatherV3|TensorListStack",
    "ListRead": r"Tensor(Array|List)(Gather|Concat|GetItem|Read)\w*",
    "ListWrite": r"Tensor(Array|List)\w*",
    "Table": "(Mutable)?HashTable(V2)?",
    "FillTable": "(InitializeTable|LookupTableImport)(V2)?",
    "FillTableFromFile": "InitializeTableFromTextFile(V2)?",
    "ChangeTable": "LookupTable(Insert|Remove)(V2)?",
    "Lookup": "LookupTableFind(V2)?",
    "TableSize": "LookupTableSize(V2)?",
}

KEYWORDS = {
    **dict.fromkeys(("DstT", "out_type", "output_type", "output_dtype"), "dtype"),
    **dict.fromkeys(("num", "num_split", "num_partitions", "dct_coefficient_count"), "count"),
    "T": "operand_type",
    "squeeze_dims": "axes",
    "adj_x": "transpose_a",
    "adj_y": "transpose_b",
    "min": "low",
    "max": "high",
    "num_bits": "bits",
    "narrow_range": "is_narrow",
    "filterbank_channel_count": "bands",
    "lower_frequency_limit": "low",
    "upper_frequency_limit": "high",
}


@functools.lru_cache(4096)
def kind_of(op: str) -> str:
    if op in _OWN_NAMES:
        return op
    return next((kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, op)), "Other")
