"""Layer normalisation over the last axis, as Keras and tf.nn.batch_normalization write it."""

from rewriter.patterns import Expr, Tensor, onnx_op, op, rule


def _scales_the_last_axis(x: Tensor, scale: Tensor, offset: Tensor, epsilon: Tensor) -> bool:
    width = x.shape[-1] if x.shape else None
    is_per_column = width is not None and scale.shape == offset.shape == (width,)
    return is_per_column and epsilon.shape == () and x.dtype == "float32"


@rule(opset=17, where=_scales_the_last_axis)
def layer_norm(x: Expr, scale: Expr, offset: Expr, epsilon: Expr) -> tuple[list[Expr], Expr]:
    def average(values: Expr) -> Expr:
        return op.Mean(values, axes=[-1], keep_dims=True)

    mean = average(x)
    centred = x - mean
    variances = (
        average(op.SquaredDifference(x, mean)),
        average(op.Square(centred)),
        op.Maximum(average(op.Square(centred)) - op.Square(average(centred)), 0),  # corrected for rounding
    )
    forms = []
    for inverse in (op.Rsqrt(variance + epsilon) for variance in variances):
        factor = inverse * scale
        forms += [
            x * factor + (offset - mean * factor),
            x * factor + (-mean * factor + offset),
            centred * factor + offset,
            centred * inverse * scale + offset,
        ]
    return forms, onnx_op.LayerNormalization(x, scale, offset, axis=-1, epsilon=epsilon)
