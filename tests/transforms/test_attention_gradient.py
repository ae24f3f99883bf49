"""The backward pass of 16-bit attention, against its formula in float64."""

import numpy as np
import pytest

import coopml as cm
from reference import bfloat16, normal, wide

pytestmark = pytest.mark.one_tier_on_a_cpu


def formula(q, k, v, dy, mask=None, causal=False, length=None, scale=None):
    q, k, v, dy = map(wide, (q, k, v, dy))
    (queries, size), keys, group = q.shape[-2:], k.shape[-2], q.shape[1] // k.shape[1]
    length = keys if length is None else np.asarray(length)[:, None, None, None]
    k, v = (np.where(np.arange(keys)[:, None] < length, x, 0).repeat(group, 1) for x in (k, v))
    scale = size**-0.5 if scale is None else scale
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    limit = length - queries + 1 + np.arange(queries)[:, None] if causal else length
    weights = np.exp(np.where(np.arange(keys) < limit, scores, -np.inf))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    dweights = dy @ v.mT
    dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True)) * scale
    shared = (x.reshape(len(q), -1, group, keys, size) for x in (dscores.mT @ q, weights.mT @ dy))
    return dscores @ k, *(x.sum(2) for x in shared)


def check(tier, queries, keys, size=16, heads=(2, 2), dtype=np.float16, gain=1, **options):
    shapes = (2, heads[0], queries, size), *[(2, heads[1], keys, size)] * 2
    q, k, v = (normal(shape, dtype, seed) for seed, shape in enumerate(shapes))
    v, dy = v * dtype(gain), normal(q.shape, seed=9)
    for row, length in enumerate(options.get("length", [])):
        k[row, :, length:] = v[row, :, length:] = np.nan
    _, backward = cm.vjp(lambda *xs: cm.attention(*xs, **options), q, k, v)
    with cm.profile() as profile:
        found = backward(dy)
    for x, wanted in zip(found, formula(q, k, v, dy, **options), strict=True):
        # dy, the weights, their gradient and the result are each rounded to 16 bits.
        bound = 4 * float(cm.finfo(dtype).eps) * abs(wanted).max()
        np.testing.assert_allclose(wide(x), wanted, rtol=0, atol=bound)
    if tier != "portable" and dtype == np.float16 and size <= 64:
        assert sum(run.name.startswith("attention_gradient") for run in profile.kernels) == 2


@pytest.mark.parametrize("causal", [False, True])
def test_tile_edges(tier, causal):
    for queries, keys in (2, 17), (33, 16), (64, 64), (65, 129), (130, 31):
        check(tier, queries, keys, causal=causal)


def test_shared_keys_in_a_cache(tier):
    check(tier, 37, 90, heads=(6, 2), causal=True, length=[20, 77], scale=-0.3)


@pytest.mark.parametrize("kind", [bool, np.float32])
def test_masks(tier, kind):
    mask = normal((2, 37, 50)) if kind is not bool else normal((2, 1, 1, 50)) > -1
    mask[1, 0] = 0 if kind is bool else -np.inf  # These queries see no key.
    check(tier, 37, 50, mask=mask)


def test_values_of_any_size(tier):
    for gain in 1e-2, 1e3:
        check(tier, 33, 16, gain=gain)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("size", [5, 40, 64, 128, 160])
def test_head_sizes(tier, size, dtype):
    check(tier, 70, 100, size, dtype=dtype, causal=True)
