"""Padding rules for arithmetic: the padding is made neutral wherever it would be read."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from .._operators.normalisation import softmax_axes
from .._values import Value, along, cast, is_float, upload, widened
from .lengths import Length, NoRuleError, on_device
from .shapes import transpose
from .tensors import (
    Call,
    Padded,
    agreed,
    aligned,
    filled,
    has_lengths,
    raw,
    replaced,
    require_fixed,
    rule,
    sizes,
)


@rule("elementwise")
def elementwise(call: Call, *inputs: Value, **_: Any) -> Value:
    arrays, shape = aligned(inputs)
    return call.padded(call(*arrays), shape)


@rule("CastLike", "RandomNormalLike", "RandomUniformLike")
def alike(call: Call, x: Value, *rest: Value, **_: Any) -> Value:
    return call.padded(call(x, *rest), x.shape)


@rule("Trilu")
def _(call: Call, x: Value, k: Value = None, *, upper: int = 1) -> Value:
    if not has_lengths(k):
        return alike(call, x, *([] if k is None else [k]))
    array = upload(raw(x), call.device)
    rows, columns = map(call.positions, array.shape[-2:])
    ahead, diagonal = columns - rows[:, None], on_device(sizes(k)[0])
    kept = ahead >= diagonal if upper else ahead <= diagonal
    return call.padded(cm.where(kept, array, array.dtype.type(0)), x.shape)


@rule("QuantizeLinear", "DequantizeLinear")
def _(call: Call, x: Value, *rest: Value, axis: int = 1, **_: Any) -> Value:
    require_fixed(x, [axis] if fixed(rest[0]).size > 1 else [])
    return alike(call, x, *map(fixed, rest))


@rule("rowwise", "linear", "mlp", "dynamic_linear", "add_own_bias")
def _(call: Call, *inputs: Value, **_: Any) -> Value:
    rows = [x for x in inputs if isinstance(x, Padded)]
    for x in rows:
        require_fixed(x, [-1])
        agreed(x.shape[:-1], inputs[0].shape[:-1])
    # One would report an overflow in the padding, and the other count it in its range.
    reads_all = call.node.op in ("mlp", "dynamic_linear")
    arrays, shape = aligned([call.masked(x) if reads_all else x for x in rows], [-1])
    results = call(*(arrays.pop(0) if isinstance(x, Padded) else x for x in inputs))
    return tuple(
        y if y is None else call.padded(y, [*y.shape[: -len(shape)], *shape[:-1], y.shape[-1]])
        for y in (results if isinstance(results, tuple) else [results])
    )


@rule("normalise")
def _(call: Call, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    require_fixed(x, axes)
    return alike(call, x)


@rule("LayerNormalization", "RMSNormalization")
def _(call: Call, x: Value, *weights: Value, axis: int = -1, outputs: int = 1, **_: Any) -> Value:
    require_fixed(x, range(axis % x.ndim if outputs == 1 else 0, x.ndim))
    return alike(call, x, *map(fixed, weights))


@rule("InstanceNormalization")
def _(call: Call, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    require_fixed(x, [1])
    axes, wide = tuple(range(2, x.ndim)), Padded(widened(raw(x)), x.shape, False)
    centred = Padded(wide.array - _mean(call, wide, axes), x.shape, False)
    variance = _mean(call, Padded(centred.array * centred.array, x.shape, False), axes)
    factor = along(fixed(scale), 1, x.ndim) / cm.sqrt(variance + epsilon)
    return call.padded(
        cast(centred.array * factor + along(fixed(bias), 1, x.ndim), x.dtype), x.shape
    )


def fixed(x: Value) -> Value:
    if isinstance(x, Padded):
        raise NoRuleError("a weight's length changes")
    return x


def _mean(call: Call, x: Padded, axes: tuple[int, ...]) -> Value:
    total = cm.sum(widened(raw(call.masked(x, 0, axes))), axes, keepdims=True)
    count = on_device(math.prod(x.shape[axis] for axis in axes))
    return total / cm.asarray(count, total.dtype, device=call.device)


def _lowest(x: Value) -> Any:
    return -math.inf if is_float(x.dtype) else x.dtype != bool and np.iinfo(x.dtype).min


@rule("Softmax", "LogSoftmax")
def _(call: Call, x: Value, *, axis: int | None = None, opset: int) -> Value:
    return alike(call, call.masked(x, -math.inf, softmax_axes(x, axis, opset)))


@rule("ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean")
def _(
    call: Call, x: Value, axes: Value = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    chosen = [] if axes is None else [normalize_axis_index(int(n), x.ndim) for n in sizes(axes)]
    chosen = chosen or ([] if noop_with_empty_axes else [*range(x.ndim)])
    shape = [1 if a in chosen else n for a, n in enumerate(x.shape) if keepdims or a not in chosen]
    if call.node.op != "ReduceMean" or not any(isinstance(x.shape[a], Length) for a in chosen):
        fill = _lowest(x) if call.node.op == "ReduceMax" else 0
        return call.padded(call(call.masked(x, fill, chosen), axes), shape)
    if not is_float(x.dtype):
        raise NoRuleError("the mean of integers has no rule for padding")
    y = cast(_mean(call, x, (*{*chosen},)), x.dtype)
    return call.padded(y if keepdims else y.squeeze((*{*chosen},)), shape)


@rule("ArgMax")
def _(call: Call, x: Value, *, axis: int = 0, keepdims: int = 1, **_: Any) -> Value:
    require_fixed(x, [axis])
    shape = [1 if a == axis % x.ndim else n for a, n in enumerate(x.shape)]
    return call.padded(call(x), [n for a, n in enumerate(shape) if keepdims or a != axis % x.ndim])


@rule("CumSum")
def _(call: Call, x: Value, axis: Value, *, reverse: int = 0, **_: Any) -> Value:
    return alike(call, call.masked(x) if reverse else x, axis)


@rule("DynamicQuantizeLinear")
def _(call: Call, x: Value) -> Value:
    y, *rest = call(call.masked(x))  # The range includes zero anyway.
    return call.padded(y, x.shape), *rest


@rule("MatMul")
def _(call: Call, a: Value, b: Value, **_: Any) -> Value:
    if min(a.ndim, b.ndim) < 2:
        raise NoRuleError("a product with a vector has no rule for padding")
    agreed(a.shape[-1], b.shape[-2])
    factors = call.masked(a, 0, [a.ndim - 1]), call.masked(b, 0, [b.ndim - 2])
    (left, right), shape = aligned(factors, [-2, -1])
    inner = min(left.shape[-1], right.shape[-2])
    y = call(left[..., :inner], right[..., :inner, :])
    return call.padded(y, [*shape[:-2], a.shape[-2], b.shape[-1]])


@rule("LSTM", "GRU", "RNN", "com.microsoft.DynamicQuantizeLSTM")
def _(call: Call, x: Value, *inputs: Value, layout: int = 0, **_: Any) -> Value:
    require_fixed(x, [1 - layout, 2])
    w, r, bias, lengths, *rest = map(fixed, filled(inputs, 4))
    steps = x.shape[layout]
    lengths = raw(np.array([steps] * x.shape[1 - layout], object) if lengths is None else lengths)
    lengths = cm.where(upload(lengths, call.device) <= on_device(steps), lengths, -1)
    y, *states = call(x, w, r, bias, lengths, *rest)
    return call.padded(y, replaced(y.shape, layout, steps)), *states


@rule("Conv", "ConvTranspose", "dynamic_conv")
def _(call: Call, x: Value, weight: Value, *rest: Value, **options: Any) -> Value:
    require_fixed(x, [1])
    if options.get("auto_pad", "NOTSET") != "NOTSET" or options.get("output_shape"):
        raise NoRuleError(f"{call.node.op} with automatic padding has no rule for padding")
    size = [fixed(weight).shape[a] for a in options.get("weight_axes") or range(weight.ndim)][2:]
    count, lengths = len(size), []
    pads, extra = (
        options.get("pads") or [0] * 2 * count,
        options.get("output_padding") or [0] * count,
    )
    strides, dilations = (options.get(name) or [1] * count for name in ("strides", "dilations"))
    for a, n in enumerate(x.shape[2:]):
        lost = (size[a] - 1) * dilations[a] - pads[a] - pads[count + a]
        if call.node.op != "ConvTranspose":
            lengths.append(n - lost if strides[a] == 1 else (n - lost - 1) // strides[a] + 1)
        else:
            lengths.append(n * strides[a] + (lost + extra[a] + 1 - strides[a]))
    if any(n < 1 for n in lengths):
        raise NoRuleError(f"the result of {call.node.op} is empty")
    array = raw(x)
    if isinstance(x, Padded) and (call.node.op != "Conv" or any(pads[count:])):
        # The masked copy has its channels last, which spares the convolution a copy of its own.
        rows = transpose(call, x, perm=[0, *range(2, x.ndim), 1])
        array = cm.moveaxis(raw(call.masked(rows)), -1, 1)
    y = call(array, weight, *map(fixed, rest))
    return call.padded(y, [x.shape[0], y.shape[1], *lengths])
