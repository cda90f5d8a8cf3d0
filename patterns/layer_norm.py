"""Layer normalisation over the last axis, as Keras, tf.contrib and tf.nn.batch_normalization write it.

A scale of ones or an offset of zeros is gone from the graph like one that was never there, hence the four rules.
"""

import numpy as np

from rewriter.patterns import Expr, Tensor, onnx_op, op, rule


def _is_per_column(x: Tensor, epsilon: Tensor, *vectors: Tensor) -> bool:
    width = x.shape[-1] if x.shape else None
    fit = width is not None and all(vector.shape == (width,) for vector in vectors)
    return fit and epsilon.shape == () and x.dtype == "float32"


def _ones(x: Tensor) -> object:
    assert x.shape and x.shape[-1] is not None
    return np.ones(x.shape[-1])


def _average(values: Expr) -> Expr:
    return op.Mean(values, axes=[-1], keep_dims=True)


def _forms(x: Expr, epsilon: Expr, scale: Expr | None = None, offset: Expr | None = None) -> list[Expr]:
    def scaled(values: Expr) -> Expr:
        return values if scale is None else values * scale

    def shifted(values: Expr) -> Expr:
        return values if offset is None else values + offset

    mean = _average(x)
    centred = x - mean
    variances = (
        _average(op.SquaredDifference(x, mean)),
        _average(op.Square(centred)),
        op.Maximum(_average(op.Square(centred)) - op.Square(_average(centred)), 0),  # corrected for rounding
    )
    forms = []
    for inverse in (op.Rsqrt(variance + epsilon) for variance in variances):
        factor = scaled(inverse)
        forms += [x * factor + shifted(-mean * factor), shifted(centred * factor)]
        if offset is not None:
            forms.append(x * factor + (offset - mean * factor))
        if scale is not None:
            forms.append(shifted(centred * inverse * scale))
    return forms


@rule(opset=17, where=_is_per_column)
def layer_norm(x: Expr, epsilon: Expr, scale: Expr, offset: Expr) -> tuple[list[Expr], Expr]:
    return _forms(x, epsilon, scale, offset), onnx_op.LayerNormalization(x, scale, offset, axis=-1, epsilon=epsilon)


@rule(opset=17, where=_is_per_column)
def layer_norm_without_offset(x: Expr, epsilon: Expr, scale: Expr) -> tuple[list[Expr], Expr]:
    return _forms(x, epsilon, scale), onnx_op.LayerNormalization(x, scale, axis=-1, epsilon=epsilon)


@rule(opset=17, where=_is_per_column)
def layer_norm_without_scale(x: Expr, epsilon: Expr, offset: Expr) -> tuple[list[Expr], Expr]:
    return _forms(x, epsilon, offset=offset), onnx_op.LayerNormalization(x, _ones, offset, axis=-1, epsilon=epsilon)


@rule(opset=17, where=_is_per_column)
def layer_norm_without_weights(x: Expr, epsilon: Expr) -> tuple[list[Expr], Expr]:
    return _forms(x, epsilon), onnx_op.LayerNormalization(x, _ones, axis=-1, epsilon=epsilon)
