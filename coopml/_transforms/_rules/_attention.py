"""The gradient of attention. It computes the scores again, a block at a time."""

import math
from collections.abc import Container
from typing import Any

import numpy as np

from ... import _core
from ..._array._dtypes import DType, is_float
from ..._core import Array, where
from ..._functions._creation import asarray, zeros
from ..._functions._products import matmul
from ..._functions._views import broadcast_to, with_axes
from .._cotangents import summed
from .._jit import jit
from .._primitives import constant, gradient_of
from ._products import magnitude, narrowed, restored

_BLOCK = 128


@gradient_of("attention", "q k v mask")
def _(
    dy: Array,
    y: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Any,
    length: Array | None,
    scale: float | None,
    fill: float | None,
    causal: bool,
    wanted: Container[str],
) -> tuple[Array | None, ...]:
    if not k.shape[-2] or not dy.size:
        return None, None, None, None
    dtype, wide, device = q.dtype, dy.dtype, dy.device
    dy, y, q, k, v = (with_axes(x, 3) for x in (dy, y, q, k, v))
    *batch, heads, queries, _ = dy.shape
    keys, shared = k.shape[-2], k.shape[-3]
    # The scores' gradient must fit 16 bits too.
    room = magnitude(v) * (2 * v.shape[-1]) if dtype == np.float16 else None
    seeds, factor = narrowed(dy, dtype, room)
    means = (seeds.astype(wide, copy=False) * y).sum(-1, keepdims=True)
    if dtype != wide and "mask" not in wanted and _core.recorder() is None:
        options = mask, length, scale, fill, causal
        if found := _by_kernels(seeds, means, q, k, v, options):
            return *(restored(x, factor) for x in found), None
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale

    def grouped(x: Array) -> Array:
        """With an axis for the heads that share keys."""
        x = broadcast_to(x, (*batch, heads, queries, x.shape[-1]))
        return x.reshape(*batch, shared, heads // shared, queries, x.shape[-1])

    k, v = k[..., None, :, :], v[..., None, :, :]
    positions = _core.iota(keys, np.int32, device)
    count: Any = keys if length is None else length.astype(np.int32)[..., None, None, None, None]
    if length is not None:  # The rest of a cache may hold anything.
        k, v = (where(positions[:, None] < count, x, 0) for x in (k, v))
    dmask: Any = None
    if mask is not None:
        if not isinstance(mask, Array):
            mask = asarray(mask, None if np.asarray(mask).dtype == bool else wide, device=device)
        dmask = zeros(with_axes(mask, 3).shape, wide, device=device) if "mask" in wanted else None
        mask = grouped(broadcast_to(mask, (*batch, heads, queries, keys)))
    seeds, means, q = map(grouped, (seeds, means, q))

    dq = _core.empty(q.shape, wide, device)
    dk: Any = None
    dv: Any = None
    # The last block sees all keys, so it starts their sums.
    for first in reversed(range(0, queries, _BLOCK)):
        rows = slice(first, min(first + _BLOCK, queries))
        seen = max(keys - queries + rows.stop, 1) if causal and length is None else keys
        limit = None if length is None else count
        if causal:
            own = _core.iota(rows.stop - first, np.int32, device)[:, None]
            limit = own + (count - queries + first + 1)
        own_k, own_v = k[..., :seen, :], v[..., :seen, :]
        own_q, own_seeds = q[..., rows, :], seeds[..., rows, :]
        own_mask = None if mask is None else mask[..., rows, :seen]
        weights = _weights(own_q, own_k, own_mask, limit, scale, fill, wide)
        dscores = _score_gradient(weights, own_seeds, own_v, means[..., rows, :])
        if "mask" in wanted:
            _add_rows(dmask, dscores.reshape(*batch, heads, -1, seen), rows)
        if fill is not None and own_mask is not None and is_float(own_mask.dtype):
            dscores = where(own_mask <= fill, 0, dscores)
        dq[..., rows, :] = matmul(dscores, own_k, dtype=wide)
        dk = _accumulated(dk, matmul(dscores.mT, own_q, dtype=wide))
        dv = _accumulated(dv, matmul(weights.mT, own_seeds, dtype=wide))

    dq = dq.reshape(*batch, heads, queries, q.shape[-1])
    return *(
        restored(x, factor) for x in (dq * scale, dk * scale, dv)
    ), dmask if dmask is None else restored(dmask, factor)


def _by_kernels(
    dy: Array, means: Array, q: Array, k: Array, v: Array, options: tuple[Any, Any, Any, Any, bool]
) -> tuple[Array, Array, Array] | None:
    """The gradients by q, k and v, if the matrix units can take this work."""
    (*batch, heads, queries, size), (shared, keys) = dy.shape, k.shape[-3:-1]
    rows, columns = (*batch, shared, queries, heads // shared), (*batch, shared, keys)
    statistics, dq, dk, dv = (
        _core.empty(shape, np.float32, dy.device)
        for shape in [(*rows, 4), (*rows, size), (*columns, size), (*columns, size)]
    )
    statistics[..., 0] = means.reshape(*batch, shared, -1, queries).mT
    if not _core.attention(q, k, v, *options, (dy, statistics, dq, dk, dv)):
        return None
    return dq.swapaxes(-2, -3).reshape(dy.shape), dk, dv


@jit
def _weights(
    q: Array, k: Array, mask: Array | None, limit: Any, scale: float, fill: Any, wide: DType
) -> Array:
    scores = matmul(q, k.mT, dtype=wide) * scale
    if mask is not None and not is_float(mask.dtype):
        scores = where(mask, scores, -math.inf)
    elif mask is not None:
        scores = (scores if fill is None else where(mask <= fill, 0, scores)) + mask.astype(wide)
    if limit is not None:
        scores = where(_core.iota(k.shape[-2], np.int32, k.device) < limit, scores, -math.inf)
    # A query that sees no key has no weights.
    best = constant(scores.max(-1, keepdims=True))
    powers = _core.exp(scores - where(best == -math.inf, 0, best))
    total = powers.sum(-1, keepdims=True)
    return (powers * (1 / where(total == 0, 1, total))).astype(q.dtype, copy=False)


@jit
def _score_gradient(weights: Array, seeds: Array, v: Array, means: Array) -> Array:
    dweights = matmul(seeds, v.mT, dtype=means.dtype)
    dscores: Array = (dweights - means) * weights
    return dscores.astype(weights.dtype, copy=False)


def _accumulated(total: Array | None, term: Array) -> Array:
    """The sum over the heads that share keys, and over the blocks so far."""
    term = term.sum(-3) if term.shape[-3] > 1 else term[..., 0, :, :]
    if total is None:
        return term
    total[..., : term.shape[-2], :] += term
    return total


def _add_rows(total: Array, term: Array, rows: slice) -> None:
    """Into the gradient of a mask, which may broadcast along any axis."""
    own = total[..., rows if total.shape[-2] > 1 else slice(None), : term.shape[-1]]
    own += summed(term.astype(total.dtype), term.shape, own.shape)
