"""Attention, as an operator and as exporters spell it out, and rotary position codes."""

import math

import numpy as np

import coopml as cm

from .._values import Value, cast, integers, is_float, on_host, upload, widened
from .normalisation import softmax_axes
from .shapes import reshape
from .table import operator

_LARGEST_HEAD = 1024  # That `cm.attention` takes.
# The kernel scales last. With a factor far from 1, the product itself may be out of range.
_LARGEST_SCALE = 2.0**30


def heads_first(x: Value, heads: int) -> Value:
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).swapaxes(1, 2)


def _merge_heads(x: Value) -> Value:
    batch, heads, length, width = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * width)


def hidden(allowed: Value, mask: Value) -> Value:
    """The mask that also hides what is not allowed."""
    if mask is None:
        return allowed
    return allowed & mask if mask.dtype == bool else cm.where(allowed, mask, -math.inf)


def _weights(scores: Value, axes: tuple[int, ...] = (-1,)) -> Value:
    """A softmax that gives zeros for a row with nothing to attend to."""
    empty = cm.all(scores == -math.inf, axes, keepdims=True)
    return cm.where(empty, 0, cm.softmax(scores, axes))


@operator("Attention", outputs=4)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    length: Value = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    outputs: int,
    opset: int = 24,
) -> Value:
    if merged := q.ndim == 3:
        q = heads_first(q, q_num_heads)
        k, v = heads_first(k, kv_num_heads), heads_first(v, kv_num_heads)
    offset: Value = 0  # The position of the first query among the keys.
    if past_key is not None:
        offset = past_key.shape[2]
        k, v = cm.concat([past_key, k], 2), cm.concat([past_value, v], 2)
    queries, keys = q.shape[2], k.shape[2]
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale

    if mask is not None and mask.dtype != bool and not is_float(mask.dtype):
        mask = cast(mask, np.promote_types(q.dtype, np.float32))
    # From opset 24 on, a short mask hides the other keys, even one that could be broadcast.
    if mask is not None and mask.ndim and (0 if opset >= 24 else 2) <= mask.shape[-1] < keys:
        fill = False if mask.dtype == bool else -math.inf
        mask = cm.pad(mask, {-1: (0, keys - mask.shape[-1])}, constant_values=fill)
    causal = bool(is_causal) and length is None and offset + queries == keys
    fused = softcap <= 0 and outputs < 4 and _suits_kernel(q, v)
    key = cm.arange(keys, dtype=cm.int32, device=q.device)
    if length is not None:
        length = length.astype(cm.int32).reshape(-1, 1, 1, 1)
        mask, offset = hidden(key < length, mask), length - queries
    ahead = key - cm.arange(queries, dtype=cm.int32, device=q.device)[:, None] - offset
    if is_causal and not (causal and fused):
        mask = hidden(ahead <= 0, mask)
    if left_window_size >= 0:
        mask = hidden(ahead >= -left_window_size, mask)
    if right_window_size >= 0:
        mask = hidden(ahead <= right_window_size, mask)

    if fused:
        y, shown = cm.attention(q, k, v, mask, causal=causal, scale=scale), None
    else:
        y, stages = _unfused(q, k, v, mask, scale, softcap)
        shown = cast(stages[qk_matmul_output_mode], q.dtype)
    return _merge_heads(y) if merged else y, k, v, shown


def _suits_kernel(q: Value, v: Value) -> bool:
    return bool(q.dtype == v.dtype != np.float64 and max(q.shape[-1], v.shape[-1]) <= _LARGEST_HEAD)


def _unfused(
    q: Value, k: Value, v: Value, mask: Value, scale: float, softcap: float
) -> tuple[Value, list[Value]]:
    """The result, and the score matrix after each stage."""
    k, v = (cm.repeat(widened(x), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = widened(q) @ k.mT * scale
    capped = masked = softcap * cm.tanh(scores / softcap) if softcap > 0 else scores
    if mask is not None:
        masked = cm.where(mask, capped, -math.inf) if mask.dtype == bool else capped + mask
    weights = _weights(masked)
    return cast(weights @ v, q.dtype), [scores, capped, masked, weights]


@operator("attention", either=(4, 5, 6, 7))
def spelled_out(
    q: Value,
    k: Value,
    v: Value,
    mask: Value,
    q_factor: Value,
    k_factor: Value,
    factor: Value,
    divisor: Value,
    unpoisoned: Value = None,
    *,
    axis: int | None,
    fill: float | None = None,
    guarded: bool,
    opset: int,
) -> Value:
    """`softmax((q * q_factor) @ (k * k_factor) * factor / divisor + mask) @ v`.

    `fill` is that of `cm.attention`. With `guarded`, weights that are NaN become zeros. Shapes are
    known only now, so what turns out not to be attention after all is computed as it was written,
    with the mask as it was before `poison_empty_rows`.
    """
    factors = q_factor, k_factor, factor, divisor
    if _is_attention(q, k, v, mask, factors) and softmax_axes(q, axis, opset) == (q.ndim - 1,):
        *above, below = (1.0 if x is None else float(x.item()) for x in factors)
        if below and 1 / _LARGEST_SCALE < (scale := math.prod(above) / below) < _LARGEST_SCALE:
            heads = (None,) * (3 - q.ndim)
            y = cm.attention(q[heads], k.mT[heads], v[heads], mask, scale=scale, fill=fill)
            return y[0] if heads else y

    def scaled(x: Value, by: Value) -> Value:
        return widened(x) if by is None else widened(x) * upload(by, q.device)

    if _shares_heads(q, k, v):
        k, v = (cm.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = scaled(scaled(q, q_factor) @ scaled(k, k_factor), factor)
    scores = scores if divisor is None else scores / upload(divisor, q.device)
    mask = mask if unpoisoned is None else unpoisoned
    scores = scores if fill is None else cm.where(mask <= fill, 0, scores)
    scores = scores if mask is None else scores + mask
    weights = cm.softmax(scores, softmax_axes(scores, axis, opset))
    return cast((cm.where(cm.isnan(weights), 0, weights) if guarded else weights) @ v, v.dtype)


def _shares_heads(q: Value, k: Value, v: Value) -> bool:
    """Whether each head of the keys and values serves a group of the queries' heads."""
    if not q.ndim == k.ndim == v.ndim == 4:
        return False
    return bool(0 < k.shape[1] == v.shape[1] < q.shape[1] and q.shape[1] % k.shape[1] == 0)


def _is_attention(q: Value, k: Value, v: Value, mask: Value, factors: tuple[Value, ...]) -> bool:
    if not (q.ndim == k.ndim == v.ndim >= 2 and _suits_kernel(q, v)):
        return False
    if not all(x is None or (on_host(x) and x.size == 1 and x.ndim <= q.ndim) for x in factors):
        return False
    scores = (*q.shape[:-1], k.shape[-1])
    return (
        (q.shape[:-2] == k.shape[:-2] == v.shape[:-2] or _shares_heads(q, k, v))
        and (q.ndim == 2 or len(q) == len(k) == len(v))
        and k.shape[-1] == v.shape[-2]
        and 0 not in (*q.shape, *v.shape)
        and (mask is None or np.broadcast_shapes(mask.shape, scores) == scores)
    )


@operator("poison_empty_rows", elementwise=True)
def poison_empty_rows(mask: Value) -> Value:
    """Turns the rows of a mask that are all -inf into NaN.

    A softmax of only -inf is NaN, where `cm.attention` gives zeros. It does pass a NaN on.
    """
    return cm.where(cm.all(mask == -math.inf, (-1,)[: mask.ndim], keepdims=True), math.nan, mask)


@operator("swap_through", static=(1, 2), moves=True)
def swap_through(x: Value, flat: Value, shape: Value, *, allowzero: tuple[int, int]) -> Value:
    """Reshape to three axes, swap the last two, and reshape again: as a view, if that is all."""
    if x.ndim >= 2 and integers(flat)[1:] == [*x.shape[-2:]] and integers(shape) == [*x.mT.shape]:
        return x.mT
    return reshape(reshape(x, flat, allowzero=allowzero[0]).mT, shape, allowzero=allowzero[1])


@operator("RotaryEmbedding", either=(3,))
def rotate(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = widened(heads_first(x, num_heads) if x.ndim == 3 else x)
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    cos, sin = (each if positions is None else each[positions] for each in (cos, sin))
    cos, sin = cos[:, None, :, :half], sin[:, None, :, :half]
    # Each pair gets an axis of its own, so that one kernel turns both of its elements.
    axis, pairing = (-1, (half, 2)) if interleaved else (-2, (2, half))
    pairs = heads[..., : 2 * half].reshape(*heads.shape[:-1], *pairing)
    signs = upload(np.array([-1, 1] if interleaved else [[-1], [1]], heads.dtype), x.device)
    y = pairs * cm.expand_dims(cos, axis) + cm.flip(pairs, axis) * signs * cm.expand_dims(sin, axis)
    y = y.reshape(*heads.shape[:-1], 2 * half)
    if 2 * half < heads.shape[-1]:
        y = cm.concat([y, heads[..., 2 * half :]], -1)
    return cast(_merge_heads(y) if x.ndim == 3 else y, x.dtype)
