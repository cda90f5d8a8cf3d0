"""The stock layers and their settings. Each writer takes those that it has."""

from zoo.kit import Spec as L


def varied(base, *changes):
    return [base, *(base.but(**change) for change in changes)]


ACTIVATIONS = [
    "linear",
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "selu",
    "celu",
    "gelu",
    "silu",
    "swish",
    "mish",
    "hard_silu",
    "hard_swish",
    "sigmoid",
    "hard_sigmoid",
    "log_sigmoid",
    "tanh",
    "hard_tanh",
    "tanh_shrink",
    "soft_shrink",
    "hard_shrink",
    "softplus",
    "softsign",
    "softmax",
    "log_softmax",
    "exponential",
    "glu",
    "squareplus",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "softmax_v2",
]

SAME, FIRST = {"padding": "same"}, {"data_format": "channels_first"}
WINDOWS = (SAME, {"strides": 2}, {**SAME, "strides": 2}, {**SAME, "strides": 3}, FIRST)
DILATED = ({"dilation_rate": 2}, {**SAME, "dilation_rate": 2})
CAUSAL = {"padding": "causal"}
PADDED_OUTPUT = ({"strides": 2, "output_padding": 1}, {**SAME, "strides": 2, "output_padding": 1})

# Each list is one class. Its first is also tried behind a mask.
ON_STEPS = [
    varied(L("Dense", 3), {"use_bias": False}, {"activation": "hard_sigmoid"}, {"lora_rank": 2}, {"dtype": "float64"}),
    [L("TernaryDense", 3)],
    varied(L("EinsumDense", "abc,cd->abd", (6, 3)), {"bias_axes": "bd", "activation": "relu"}),
    [L("Activation", "tanh")],
    [L("ActivityRegularization", l1=0.1)],
    [L("Identity")],
    varied(L("Masking"), {"mask_value": 1.5}),
    varied(L("ReLU"), {"max_value": 2.0}, {"negative_slope": 0.25},
           {"max_value": 2.0, "negative_slope": 0.25, "threshold": 0.75}),
    [L("LeakyReLU"), L("LeakyReLU", 0.125)],
    varied(L("PReLU"), {"shared_axes": [1]}),
    [L("ELU"), L("ELU", 0.5)],
    [L("ThresholdedReLU"), L("ThresholdedReLU", 0.25)],
    [L("Softmax"), L("Softmax", axis=1), L("Softmax", axis=[1, 2])],
    varied(L("Dropout", 0.5), {"noise_shape": (3, 1, 4)}),
    *([L(kind, 0.5)] for kind in ("SpatialDropout1D", "GaussianDropout", "GaussianNoise", "AlphaDropout")),
    varied(L("BatchNormalization"), {"axis": 1}, {"center": False}, {"scale": False}, {"epsilon": 1e-6},
           {"renorm": True}),
    varied(L("LayerNormalization"), {"axis": [1, 2]}, {"axis": 1}, {"center": False}, {"scale": False},
           {"epsilon": 0.5}, {"rms_scaling": True}),
    varied(L("GroupNormalization", 2), {"axis": 1}, {"center": False, "scale": False}),
    varied(L("UnitNormalization"), {"axis": 1}),
    varied(L("RMSNormalization"), {"epsilon": 0.5}),
    [L("SpectralNormalization", L("Dense", 3))],
    [*varied(L("Normalization", mean=1.0, variance=4.0), {"invert": True}, {"axis": None}), L("Normalization")],
    [L("Rescaling", 0.5, offset=1.0), L("Rescaling", [1.0, 2.0, 3.0, 4.0])],
    varied(L("Conv1D", 3, 3, **SAME), CAUSAL, {**CAUSAL, "dilation_rate": 2}, {"strides": 2}, {"use_bias": False}),
    varied(L("Conv1D", 2, 2), *WINDOWS, *DILATED, CAUSAL, {**CAUSAL, "strides": 2}, {"groups": 2}),
    varied(L("Conv1D", 2, 4, **SAME), {"strides": 2}, {"dilation_rate": 3}),
    varied(L("SeparableConv1D", 2, 3, **SAME), {"strides": 2}, {"depth_multiplier": 2}, CAUSAL),
    varied(L("SeparableConv1D", 2, 2), SAME, *DILATED, FIRST),
    varied(L("DepthwiseConv1D", 2, **SAME), {"strides": 2}, {"depth_multiplier": 2}, {"dilation_rate": 2}),
    varied(L("Conv1DTranspose", 2, 3, **SAME), {"strides": 2}, {"padding": "valid"}, *PADDED_OUTPUT),
    varied(L("Conv1DTranspose", 2, 2), {**SAME, "strides": 3}, {"strides": 3}, *DILATED),
    varied(L("LocallyConnected1D", 2, 2), {"strides": 2}, {"implementation": 2}, {"implementation": 3}, FIRST),
    *(varied(L(kind, 3, strides=1, **SAME), {"strides": 2}) for kind in ("MaxPooling1D", "AveragePooling1D")),
    *(varied(L(kind, 2), {**SAME, "strides": 1},
           {"strides": 3}, FIRST) for kind in ("MaxPooling1D", "AveragePooling1D")),
    *([L(kind, 4, **SAME)] for kind in ("MaxPooling1D", "AveragePooling1D")),
    *(varied(L(kind), FIRST, {"keepdims": True}) for kind in ("GlobalMaxPooling1D", "GlobalAveragePooling1D")),
    *([L(kind, 3), L(kind, 4)] for kind in ("AdaptiveMaxPooling1D", "AdaptiveAveragePooling1D")),
    [L("ZeroPadding1D", 1), L("ZeroPadding1D", (0, 2))],
    [L("Cropping1D", (1, 2)), L("Cropping1D", (1, 0))],
    [L("UpSampling1D", 2)],
    varied(L("Flatten"), FIRST),
    [L("Reshape", (6, 4)), L("Reshape", (-1, 2))],
    [L("Permute", (1, 2)), L("Permute", (2, 1))],
    [L("TimeDistributed", L("Dense", 3, activation="softmax"))],
    [L("TimeDistributed", L("BatchNormalization"))],
    [L("TimeDistributed", L("Softmax"))],
    [L("TimeDistributed", L("RepeatVector", 2))],
    [L("Pipeline", [L("Rescaling", 2.0), L("Dense", 3)])],
    *([L(kind, 3, return_sequences=True)] for kind in ("SimpleRNN", "GRU", "LSTM")),
    *([L(kind, 3)] for kind in ("SimpleRNN", "GRU", "LSTM")),
    [L("RNN", L("GRUCell", 3), return_sequences=True)],
    [L("Bidirectional", L("LSTM", 2, return_sequences=True))],
    [L("Bidirectional", L("GRU", 2))],
]  # fmt: skip

_AUGMENTATIONS = [
    "AugMix",
    "AutoContrast",
    "CutMix",
    "Equalization",
    "MixUp",
    "Mosaic",
    "RandAugment",
    "RandomColorJitter",
    "RandomElasticTransform",
    "RandomErasing",
    "RandomFlip",
    "RandomGaussianBlur",
    "RandomGrayscale",
    "RandomInvert",
    "RandomPerspective",
    "RandomShear",
    "Solarization",
    "ContrastLimitedAdaptiveHistogramEqualization",
]
_BY_A_FACTOR = [
    "RandomBrightness",
    "RandomColorDegeneration",
    "RandomContrast",
    "RandomHeight",
    "RandomHue",
    "RandomRotation",
    "RandomSaturation",
    "RandomSharpness",
    "RandomWidth",
    "RandomZoom",
]
_POOLS = ("MaxPooling", "AveragePooling")

# By the data that they take.
ON_OTHER_DATA = {
    "vector": [L("RepeatVector", 3), L("Discretization", [-0.5, 0.0, 0.5]), L("BatchNormalization"), L("Flatten")],
    "words": [
        *varied(L("Embedding", 8, 3), {"mask_zero": True}, {"input_length": 6}, {"lora_rank": 2}),
        *varied(L("ReversibleEmbedding", 8, 3), {"tie_weights": False}),
        *varied(L("IntegerLookup", vocabulary=[5, 2, 7]), {"mask_token": 0}, {"num_oov_indices": 2},
               {"output_mode": "count"}),
        *(L("CategoryEncoding", 8, output_mode=mode) for mode in ("multi_hot", "count", "one_hot")),
        *varied(L("Hashing", 5), {"mask_value": 0}),
    ],
    "tokens": varied(L("StringLookup", vocabulary=["the", "cat"]), {"mask_token": ""}, {"output_mode": "multi_hot"}),
    "text": varied(
        L("TextVectorization", vocabulary=["the", "cat", "a", "t"], output_sequence_length=4),
        {"standardize": None}, {"split": "character"}, {"ngrams": 2},
    ),
    "sound": varied(L("MelSpectrogram", 16, 8, num_mel_bins=3, sampling_rate=800), {"power_to_db": False}),
    "channel of sound": [L("STFTSpectrogram", mode, 8, 4, 8) for mode in ("log", "magnitude", "real")],
    "image": [
        *varied(L("Conv2D", 2, (2, 3)), *WINDOWS, *DILATED),
        L("Conv2D", 3, 2, groups=3),
        *varied(L("SeparableConv2D", 2, (2, 3)), SAME, {**SAME, "strides": 2}, {"depth_multiplier": 2}, *DILATED),
        *varied(L("DepthwiseConv2D", (2, 3)), SAME, {**SAME, "strides": 2}, {"depth_multiplier": 2}, *DILATED),
        *varied(L("Conv2DTranspose", 1, (2, 3)), *WINDOWS[:4], *DILATED, *PADDED_OUTPUT),
        L("Conv2DTranspose", 1, 3, strides=2, **SAME),
        *varied(L("LocallyConnected2D", 1, (2, 3)), {"strides": 2}, FIRST),
        *(each for pool in _POOLS for each in varied(L(pool + "2D", (2, 3)), SAME, {**SAME, "strides": 1}, FIRST)),
        *(each for pool in _POOLS for each in varied(L("Global" + pool + "2D"), FIRST, {"keepdims": True})),
        *(L("Adaptive" + pool + "2D", (2, 3)) for pool in _POOLS),
        *varied(L("UpSampling2D", (2, 1)), FIRST, {"interpolation": "bilinear"}, {"interpolation": "bicubic"}),
        L("UpSampling2D", 2, interpolation="bilinear", **FIRST),
        L("UpSampling2D", 3),
        *varied(L("ZeroPadding2D", ((1, 0), (0, 1))), FIRST),
        *varied(L("Cropping2D", ((1, 0), (1, 1))), FIRST),
        *varied(L("Resizing", 3, 8), {"interpolation": "nearest"}, {"crop_to_aspect_ratio": True}),
        L("CenterCrop", 2, 3),
        L("RandomCrop", 2, 3),
        L("SpatialDropout2D", 0.5),
        *varied(L("Flatten"), FIRST),
        *varied(L("BatchNormalization"), {"epsilon": 1e-6}, {"axis": 1}),
        L("Activation", "softmax"),
        L("Dense", 2),
        L("TimeDistributed", L("Conv1D", 2, 2, **SAME)),
        L("TimeDistributed", L("GRU", 2)),
        *varied(L("ConvLSTM1D", 2, 2), SAME, {"return_sequences": True, "go_backwards": True}),
    ],
    "colours": [
        *(L(kind) for kind in _AUGMENTATIONS),
        *(L(kind, 0.25) for kind in _BY_A_FACTOR),
        L("RandomTranslation", 0.25, 0.25),
        L("RandomPosterization", 4),
    ],
    "volume": [
        *varied(L("Conv3D", 1, (2, 2, 3)), SAME, {**SAME, "strides": 2}, {"dilation_rate": (2, 1, 1)}),
        *varied(L("Conv3DTranspose", 1, 2), SAME, {**SAME, "strides": (1, 2, 1)}),
        *(each for pool in _POOLS for each in varied(L(pool + "3D", 2), SAME, {**SAME, "strides": (1, 2, 2)})),
        *(L("Global" + pool + "3D") for pool in _POOLS),
        L("AdaptiveAveragePooling3D", (1, 2, 2)),
        L("UpSampling3D", (2, 1, 1)),
        L("ZeroPadding3D", ((1, 0), (0, 0), (0, 0))),
        L("Cropping3D", ((1, 0), (1, 1), (0, 2))),
        L("SpatialDropout3D", 0.5),
    ],
    "frames": [
        *varied(L("ConvLSTM2D", 1, (2, 3)), *WINDOWS[:3], *DILATED, {"use_bias": False}, {"return_state": True}),
        L("ConvLSTM2D", 1, 3, return_sequences=True, go_backwards=True, **SAME),
        L("ConvLSTM2D", 1, 2, **FIRST),
        L("Bidirectional", L("ConvLSTM2D", 1, 3, return_sequences=True)),
        *(L("TimeDistributed", each) for each in (L("Conv2D", 1, 2, **SAME), L("MaxPooling2D"), L("Flatten"))),
    ],
    "volumes": varied(L("ConvLSTM3D", 1, 2), SAME),
}  # fmt: skip

# They take a list of two sequences.
JOINS = [
    *(L(kind) for kind in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")),
    L("Concatenate", axis=1),
    *varied(L("Dot", axes=2), {"normalize": True}, {"axes": 1}),
    L("Dot", axes=(2, 2)),
    *(L("Merge", mode=mode) for mode in ("sum", "mul", "ave", "max", "concat", "dot", "cos")),
    L("Merge", mode="concat", concat_axis=1),
    L("Merge", mode="dot", dot_axes=(1, 1)),
    *varied(L("Attention"), {"use_scale": True}, {"causal": True}, {"score_mode": "concat"}),
    *varied(L("AdditiveAttention"), {"use_scale": False}, {"causal": True}),
]

# They take a query and a value.
ATTENTIONS = [
    *varied(
        L("MultiHeadAttention", 2, 2),
        {"value_dim": 3, "use_bias": False},
        {"output_shape": 3},
        {"use_gate": True},
        {"dropout": 0.5},
    ),
    *varied(L("GroupQueryAttention", 2, 2, 1), {"dropout": 0.5}),
]

# As Python, of the sequences x and y. `ops` is keras.ops.
OPERATORS = """
    x+y;x-y;x*y;x/(y*y+1);-x;abs(x);x**2;2-x;x//2;x%2;x[:,-1];x[:,1:4];x[...,:2];x[:,::-1];x[:,None,0];x[:,::2,1]
""".strip().split(";")
_ELEMENTWISE = [
    "abs",
    "ceil",
    "cos",
    "elu",
    "exp",
    "expm1",
    "floor",
    "gelu",
    "hard_sigmoid",
    "hard_silu",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "negative",
    "relu",
    "relu6",
    "round",
    "selu",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "softsign",
    "square",
    "stop_gradient",
    "tanh",
    "zeros_like",
    "ones_like",
    "erf",
    "isnan",
]
_ALONG_AN_AXIS = [
    "sum",
    "mean",
    "max",
    "min",
    "amax",
    "amin",
    "prod",
    "std",
    "var",
    "cumsum",
    "flip",
    "softmax",
    "log_softmax",
    "logsumexp",
    "norm",
    "normalize",
    "expand_dims",
    "sort",
    "argmax",
    "argmin",
]
KERAS_OPS = [
    *(f"ops.{name}(x)" for name in _ELEMENTWISE),
    *(f"ops.{name}(x*x+1)" for name in ("log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal")),
    *(f"ops.{name}(x,axis=1)" for name in _ALONG_AN_AXIS),
    *(f"ops.{name}(x,y)" for name in ["add", "subtract", "multiply", "maximum", "minimum"]),
    *(f"ops.{name}(x,y)" for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]),
    *(f"ops.{name}(x>0,y>0)" for name in ("logical_and", "logical_or", "logical_xor")),
    *"""
    ops.divide(x,y*y+1);ops.true_divide(x,2);ops.power(x,2);ops.divide_no_nan(x,y);ops.logical_not(x>0)
    ops.any(x>0,axis=1)
    ops.all(x>0,axis=-1);ops.mean(x,axis=-1,keepdims=True);ops.clip(x,-1,1);ops.where(x>0,x,y);ops.cast(x,'int32')
    ops.concatenate([x,y],axis=-1);ops.stack([x,y],axis=1);ops.split(x,2,axis=-1)[1];ops.unstack(x,axis=1)[2]
    ops.transpose(x,(0,2,1));ops.swapaxes(x,1,2);ops.moveaxis(x,1,2);ops.reshape(x,(-1,3,8));ops.squeeze(x[:,:1],axis=1)
    ops.tile(x,(1,2,1));ops.repeat(x,2,axis=1);ops.roll(x,1,axis=1);ops.pad(x,((0,0),(1,0),(0,0)));ops.take(x,2,axis=1)
    ops.matmul(x,ops.transpose(y,(0,2,1)));ops.einsum('btf,bsf->bts',x,y);ops.broadcast_to(x[:,:1],(3,6,4));ops.tril(x)
    ops.triu(x);ops.one_hot(ops.argmax(x,axis=-1),4);ops.top_k(x,2)[0];ops.convert_to_tensor(x);ops.diff(x,axis=1)
    ops.slice(x,(0,1,0),(3,2,4))
    """.replace(";", " ").split(),
]
TENSORFLOW_OPS = """
    tf.exp(x);tf.nn.relu(x);tf.nn.softmax(x,axis=1);tf.reduce_sum(x,axis=1);tf.reduce_mean(x,axis=-1,keepdims=True)
    tf.concat([x,y],axis=-1);tf.stack([x,y],axis=1);tf.split(x,2,axis=-1)[1];tf.transpose(x,(0,2,1))
    tf.reshape(x,(-1,3,8))
    tf.expand_dims(x,1);tf.matmul(x,y,transpose_b=True);tf.clip_by_value(x,-1,1);tf.cast(x,'int32');tf.where(x>0,x,y)
    tf.pad(x,((0,0),(1,0),(0,0)));tf.nn.l2_normalize(x,-1);tf.reshape(x,(tf.shape(x)[0],24));tf.identity(x)
    tf.nn.leaky_relu(x)
""".replace(";", " ").split()
