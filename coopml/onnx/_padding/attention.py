"""Padding rules for attention, and for what comes with it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

import coopml as cm

from .._operators.attention import hidden
from .._operators.normalisation import softmax_axes
from .._values import Value, is_float, upload
from .layers import alike, fixed
from .lengths import Length, NoRuleError, Size, capacity, on_device
from .shapes import concat, reshaped, transpose
from .tensors import Call, agreed, aligned, filled, int32, raw, require_fixed, rule, sizes

_HEADS_FIRST = 0, 2, 1, 3


@rule("attention")
def _(call: Call, q: Value, k: Value, v: Value, mask: Value, *rest: Value, **options: Any) -> Value:
    """`k` is transposed. The last of `rest` may be a second form of the mask."""
    axes = softmax_axes(q, options["axis"], options["opset"])
    if min(q.ndim, k.ndim, v.ndim) < 2 or axes != (q.ndim - 1,):
        raise NoRuleError("a product and a softmax are not attention")
    if any(x is not None and fixed(x).size != 1 for x in rest[:4]):
        raise NoRuleError("the scale of attention is not one number")
    k = transpose(call, k, perm=[*range(k.ndim - 2), -1, -2])
    (rows, keys, values, *masks), shape = _operands(call, q, k, v, mask, *rest[4:])
    y = call(rows, keys.mT, values, masks[0], *rest[:4], *masks[1:])
    return call.padded(y, shape)


@rule("Attention")
def _(call: Call, *inputs: Value, is_causal: int = 0, **options: Any) -> Value:
    q, k, v, mask, past_key, past_value, length = filled(inputs, 7)
    has_window = max(options.get(f"{side}_window_size", -1) for side in ("left", "right")) >= 0
    if length is not None or has_window or options["outputs"] > 3:
        raise NoRuleError("this form of Attention has no rule for padding")
    if is_merged := q.ndim == 3:
        counts = options["q_num_heads"], *[options["kv_num_heads"]] * 2
        q, k, v = (split_heads(call, x, heads=n) for x, n in zip((q, k, v), counts, strict=True))
    if past_key is not None:
        k, v = concat(call, past_key, k, axis=2), concat(call, past_value, v, axis=2)
    if mask is not None and (
        (mask.dtype != bool and not is_float(mask.dtype)) or mask.shape[-1:] == (1,)
    ):
        raise NoRuleError("this mask has no rule for padding")
    (rows, keys, values, mask), shape = _operands(call, q, k, v, mask)
    if is_causal and past_key is not None:
        is_causal, last = 0, call.positions(rows.shape[2], past_key.shape[2])
        mask = hidden(call.positions(keys.shape[2]) <= last[:, None], upload(mask, call.device))
    node = replace(call.node, attributes={**options, "is_causal": is_causal})
    y = call.padded(Call(call.scope, node)(rows, keys, values, mask)[0], shape)
    if is_merged:
        y = transpose(call, y, perm=_HEADS_FIRST)
        y = reshaped(call, y, [*y.shape[:2], y.shape[2] * y.shape[3]])
    return y, k, v


def _operands(
    call: Call, q: Value, k: Value, v: Value, *masks: Value
) -> tuple[list[Value], list[Size]]:
    """Arrays that fit together, in which the keys of the padding are hidden; the result's shape."""
    keys, width = agreed(k.shape[-2], v.shape[-2]), v.shape[-1]
    require_fixed(q, [-1])
    require_fixed(k, [-1])
    # Heads are not aligned, since keys may have fewer.
    with_heads = [x for x in (q, k, v, *masks) if x is not None and x.ndim > 2]
    for x in with_heads:
        require_fixed(x, [-3])
    heads = [max(x.shape[-3] for x in with_heads)] if with_heads else []
    masks = tuple(_hiding(call, mask, keys, raw(k).shape[-2]) for mask in masks)
    k, v = (call.masked(x, 0, [x.ndim - 2]) for x in (k, v))
    (_, k, v, *_), outer = aligned([q, k, v, *masks], [-3, -2, -1])
    (rows, *arrays), shape = aligned([q, *masks], [-1])
    widths = [x.shape[-1] for x in arrays if x is not None and x.shape[-1:] > (1,)]
    room = min(k.shape[-2], v.shape[-2], *widths)
    arrays = [x if x is None or not x.ndim else x[..., :room] for x in arrays]
    shape = [*outer[:-3], *heads, shape[-2], width]
    return [rows, k[..., :room, :], v[..., :room, :], *arrays], shape


def _hiding(call: Call, mask: Value, keys: Size, room: int) -> Value:
    """The mask, which also hides the keys of the padding. All layers share it."""
    if mask is not None and mask.ndim and mask.shape[-1] != 1:
        agreed(mask.shape[-1], keys)
        return call.masked(mask, mask.dtype != bool and -math.inf, [mask.ndim - 1])
    if not isinstance(keys, Length):
        return mask
    if (key := ("hiding", id(mask), keys.place, room)) not in call.scope.memo:
        given = np.zeros((), np.float32) if mask is None else mask
        array = hidden(call.positions(room) < int32(keys), upload(raw(given), call.device))
        call.scope.memo[key] = call.padded(array, [*given.shape[:-1], keys]), mask
    return call.scope.memo[key][0]


@rule("poison_empty_rows")
def _(call: Call, x: Value) -> Value:
    return alike(call, call.masked(x, -math.inf, [x.ndim - 1]))


@rule("split_heads")
def split_heads(call: Call, x: Value, queries: Value = None, *, heads: int) -> Value:
    agreed(x.shape[-2], x.shape[-2] if queries is None else sizes(queries)[0])
    if x.ndim == 4:
        return x
    x = reshaped(call, x, [*x.shape[:2], heads, x.shape[2] // heads])
    return transpose(call, x, perm=_HEADS_FIRST)


@rule("padding_mask")
def _(call: Call, mask: Value, shape: Value, past: Value = None, **_: Any) -> Value:
    batch, _, keys, _ = sizes(shape)
    keys += 0 if past is None else sizes(past)[0]
    y = call(mask, np.array([int(batch), 1, capacity(keys), 1]))
    return call.padded(y, [batch, 1, *((1, keys) if mask.ndim == 1 else (1, *mask.shape[1:])[-2:])])


@rule("token_positions")
def _(call: Call, positions: Value, tokens: Value) -> Value:
    if positions.ndim == 2:
        return positions
    (count,) = sizes(tokens)
    return call.padded(call(fixed(positions), np.array(capacity(count))), [1, count])


@rule("RotaryEmbedding", "rotate_heads")
def _(call: Call, x: Value, cos: Value, sin: Value, *positions: Value, **_: Any) -> Value:
    require_fixed(x, [-1])
    positions = tuple(call.masked(each) for each in positions if each is not None)
    by_token = positions or (cos, sin)
    for each in by_token:
        agreed(each.shape[1], x.shape[-2])
    room = min(raw(x).shape[-2], *(raw(each).shape[1] for each in by_token))
    tables = map(fixed, (cos, sin)) if positions else ()
    y = call(raw(x)[..., :room, :], *tables, *(raw(each)[:, :room] for each in by_token))
    return call.padded(y, x.shape)


@rule("cache_lengths")
def _(call: Call, last: Value, tokens: Value, past: Value, positions: Value) -> Value:
    (count,), (before,) = sizes(tokens), [0] if past is None else sizes(past)
    lengths = call(fixed(last), np.array(int(count)), np.array(capacity(before)), positions)
    return cm.where(lengths <= on_device(before + count), lengths, -1)


@rule("cached_attention")
def _(call: Call, q: Value, k: Value, v: Value, *inputs: Value, **_: Any) -> Value:
    past_key, past_value, lengths, total, *rest = inputs
    require_fixed(past_key, [] if past_key is None else [0, 1, 3])
    past = 0 if past_key is None else agreed(past_key.shape, past_value.shape)[2]
    length = max(past, call.size(total))
    room = np.array(max(getattr(length, "now", length), past and raw(past_key).shape[2]))
    y, *caches = call(
        *map(fixed, (q, k, v)), past_key, past_value, lengths, room, *map(fixed, rest)
    )
    return y, *(call.padded(x, [*x.shape[:2], length, x.shape[3]]) for x in caches)
