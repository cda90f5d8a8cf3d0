"""Families of ops that the stages treat alike."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PREDICATES = _names("""
    Less LessEqual Greater GreaterEqual Equal NotEqual LogicalAnd LogicalOr LogicalNot IsNan IsInf IsFinite
""")
ELEMENTWISE = PREDICATES | _names("""
    Add Sub Mul Div TruncateDiv DivNoNan MulNoNan FloorDiv FloorMod Mod Pow Maximum Minimum SquaredDifference
    Atan2 Where AddN Cast Neg Abs Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Floor Ceil Round
    Rint Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Erf Erfc Sigmoid Tanh Relu Relu6 LeakyRelu Elu
    Selu Softplus Softsign
""")
COMMUTATIVE = _names("Add Mul Maximum Minimum SquaredDifference Equal NotEqual LogicalAnd LogicalOr")
REDUCTIONS = _names("Sum Mean Max Min Prod Any All")
ALONG_LAST_AXIS = _names("Softmax LogSoftmax")

# These only move the elements of their first input.
MOVEMENTS = _names("Take Narrow Transpose Reverse Reshape ExpandDims Squeeze Tile BroadcastTo Assume")

# These treat each index of their first input's first axis on its own.
CONVOLUTIONS = _names("Conv2D Conv3D DepthwiseConv2dNative")
POOLS = _names("MaxPool AvgPool MaxPool3D AvgPool3D")

UNIFORM = _names("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
RANDOM = _names("""
    RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal ParameterizedTruncatedNormal
    Multinomial RandomShuffle RandomGamma RandomPoisson RandomPoissonV2
""")
