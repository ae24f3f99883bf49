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
from .tensors import Call, Padded, agreed, aligned, raw, require_fixed, rule, sizes


@rule("elementwise")
def elementwise(call: Call, *inputs: Value, **_: Any) -> Value:
    arrays, shape = aligned(inputs)
    return call.padded(call(*arrays), shape)


@rule("Trilu", "CastLike", "RandomNormalLike", "RandomUniformLike")
def alike(call: Call, x: Value, *rest: Value, **_: Any) -> Value:
    return call.padded(call(x, *rest), x.shape)


@rule("rowwise", "linear", "mlp")
def _(call: Call, *inputs: Value, **_: Any) -> Value:
    first = next(x for x in inputs if x is not None)
    rows = [x for x in inputs if isinstance(x, Padded)]
    for x in rows:
        require_fixed(x, [-1])
        agreed(x.shape[:-1], first.shape[:-1])
    # A float16 network would report an overflow in the padding.
    arrays, shape = aligned([call.masked(x) if call.node.op == "mlp" else x for x in rows], [-1])
    results = call(*(arrays.pop(0) if isinstance(x, Padded) else x for x in inputs))
    return [
        y if y is None else call.padded(y, [*y.shape[: -len(shape)], *shape[:-1], y.shape[-1]])
        for y in (results if isinstance(results, list | tuple) else [results])
    ]


@rule("normalise")
def _(call: Call, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    require_fixed(x, axes)
    return alike(call, x)


@rule("LayerNormalization", "RMSNormalization")
def _(call: Call, x: Value, *weights: Value, axis: int = -1, outputs: int = 1, **_: Any) -> Value:
    require_fixed(x, range(axis % x.ndim if outputs == 1 else 0, x.ndim))
    return alike(call, x, *map(_fixed, weights))


@rule("InstanceNormalization")
def _(call: Call, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    axes, wide = tuple(range(2, x.ndim)), Padded(widened(raw(x)), x.shape, False)
    centred = Padded(wide.array - _mean(call, wide, axes), x.shape, False)
    variance = _mean(call, Padded(centred.array * centred.array, x.shape, False), axes)
    factor = along(_fixed(scale), 1, x.ndim) / cm.sqrt(variance + epsilon)
    return call.padded(
        cast(centred.array * factor + along(_fixed(bias), 1, x.ndim), x.dtype), x.shape
    )


def _fixed(x: Value) -> Value:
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


@rule("poison_empty_rows")
def _(call: Call, x: Value) -> Value:
    return alike(call, call.masked(x, -math.inf, [x.ndim - 1]))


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
    return [call.padded(y, x.shape), *rest]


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


@rule("attention")
def _(call: Call, q: Value, k: Value, v: Value, mask: Value, *rest: Value, **options: Any) -> Value:
    """`k` is transposed. The last of `rest` may be a second form of the mask."""
    if min(q.ndim, k.ndim, v.ndim) < 2 or softmax_axes(q, options["axis"], options["opset"]) != (
        q.ndim - 1,
    ):
        raise NoRuleError("a product and a softmax are not attention")
    require_fixed(q, [-1])
    keys = agreed(k.shape[-1], v.shape[-2])
    masks = [_hiding(call, each, keys, k) for each in (mask, *rest[4:])]
    k, v = call.masked(k, 0, [k.ndim - 1]), call.masked(v, 0, [v.ndim - 2])
    (_, k_array, v_array, *_), _ = aligned([q, k, v, *masks], [-2, -1])
    (q_array, *mask_arrays), shape = aligned([q, *masks], [-1])
    room = min(
        k_array.shape[-1],
        v_array.shape[-2],
        *(x.shape[-1] for x in mask_arrays if x is not None and x.shape[-1:] > (1,)),
    )
    mask_arrays = [x if x is None or not x.ndim else x[..., :room] for x in mask_arrays]
    y = call(
        q_array,
        k_array[..., :room],
        v_array[..., :room, :],
        mask_arrays[0],
        *map(_fixed, rest[:4]),
        *mask_arrays[1:],
    )
    return call.padded(y, [*shape[:-1], v.shape[-1]])


def _hiding(call: Call, mask: Value, keys: Any, k: Value) -> Value:
    """The mask, with -inf for the keys of the padding."""
    if mask is not None and mask.ndim and mask.shape[-1] != 1:
        agreed(mask.shape[-1], keys)
        return call.masked(mask, -math.inf, [mask.ndim - 1])
    if not isinstance(keys, Length):
        return mask
    if (key := ("hiding", id(mask), keys.place, raw(k).shape[-1])) not in call.scope.memo:
        array = upload(np.zeros((), k.dtype) if mask is None else raw(mask), call.device)
        inside = call.before(keys, -1, raw(k))
        shape = [*(() if mask is None else mask.shape[:-1]), keys]
        call.scope.memo[key] = call.padded(cm.where(inside, array, -math.inf), shape), mask
    return call.scope.memo[key][0]


@rule("Conv", "ConvTranspose")
def _(call: Call, x: Value, weight: Value, bias: Value = None, **options: Any) -> Value:
    require_fixed(x, [1])
    if options.get("auto_pad", "NOTSET") != "NOTSET" or options.get("output_shape"):
        raise NoRuleError(f"{call.node.op} with automatic padding has no rule for padding")
    size = [_fixed(weight).shape[a] for a in options.get("weight_axes") or range(weight.ndim)][2:]
    count, lengths = len(size), []
    pads, extra = (
        options.get("pads") or [0] * 2 * count,
        options.get("output_padding") or [0] * count,
    )
    strides, dilations = (options.get(name) or [1] * count for name in ("strides", "dilations"))
    for a, n in enumerate(x.shape[2:]):
        lost = (size[a] - 1) * dilations[a] - pads[a] - pads[count + a]
        if call.node.op == "Conv":
            lengths.append(n - lost if strides[a] == 1 else (n - lost - 1) // strides[a] + 1)
        else:
            lengths.append(n * strides[a] + (lost + extra[a] + 1 - strides[a]))
    reads_past = call.node.op != "Conv" or any(pads[count:])
    y = call(call.masked(x, 0, range(2, x.ndim)) if reads_past else x, weight, _fixed(bias))
    return call.padded(y, [x.shape[0], y.shape[1], *lengths])
