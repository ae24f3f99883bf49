"""cm.attention against its formula in float64."""

import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool, running
from processes import run_isolated
from reference import bfloat16, normal, wide

# The result is rounded once, and on the matrix units so are the weights. Values are about 1.
BOUNDS = {np.float16: 2e-3, bfloat16: 2e-2, np.float32: 4e-6, np.float64: 1e-14}
# One row takes the direct kernel, and many the tier's own.
few_and_many = pytest.mark.parametrize("queries", [1, 37])


def formula(q, k, v, mask=None, causal=False, scale=None, length=None, fill=None):
    q, k, v = wide(q), wide(k), wide(v)
    if q.ndim > 2:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    (queries, size), keys = q.shape[-2:], k.shape[-2]
    length = keys if length is None else np.asarray(length)[..., None, None, None]
    limit = length - queries + 1 + np.arange(queries)[:, None] if causal else length
    scores = q @ k.mT * (size**-0.5 if scale is None else scale)
    if fill is not None:
        scores = np.where(mask <= fill, 0, scores)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + wide(mask)
    scores = np.where(np.arange(keys) < limit, scores, -np.inf)
    best = scores.max(axis=-1, keepdims=True, initial=-np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - np.where(np.isneginf(best), 0, best))
        total = weights.sum(axis=-1, keepdims=True)
        return weights / np.where(total == 0, 1, total) @ v


def operands(queries, keys, dtype=np.float16, batch=(2,), heads=(2, 2), sizes=(16, 16)):
    shapes = (heads[0], queries, sizes[0]), (heads[1], keys, sizes[0]), (heads[1], keys, sizes[1])
    return [normal((*batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def check(q, k, v, mask=None, **options):
    result, expected = cm.attention(q, k, v, mask, **options), formula(q, k, v, mask, **options)
    assert (result.shape, result.dtype) == (expected.shape, q.dtype)
    bound = BOUNDS[q.dtype.type]
    np.testing.assert_allclose(wide(result), expected, rtol=bound, atol=bound)


@pytest.mark.parametrize("causal", [False, True])
def test_tile_edges(tier, causal):
    for queries in 1, 2, 3, 9, 31, 32, 33, 129:
        for keys in 0, 1, 15, 16, 17, 63, 64, 65, 257:
            check(*operands(queries, keys), causal=causal)


@few_and_many
@pytest.mark.parametrize("dtype", [bfloat16, np.float32, np.float64])
@pytest.mark.one_tier_on_a_cpu
@pytest.mark.needs_dtype_of("dtype")
def test_dtypes(tier, queries, dtype):
    check(*operands(queries, 90, dtype), scale=-0.3)


@few_and_many
def test_a_fill_takes_the_place_of_a_score(tier, queries):
    q, k, v = operands(queries, 70)
    mask = normal((queries, 70))
    k[..., 5, :], mask[:, 5] = np.nan, -0.5
    check(q, k, v, mask, fill=-0.5)


@few_and_many
def test_odd_sizes_and_strides(tier, queries):
    q, k, v = operands(queries, 70, sizes=(21, 75))
    result = cm.attention(cm.asarray(q[..., ::-1])[..., ::-1], cm.asarray(k.mT).mT, v)
    np.testing.assert_allclose(wide(result), formula(q, k, v), atol=BOUNDS[np.float16])


def test_values_too_wide_for_the_matrix_units_take_two_passes(tier):
    q, k, v = operands(40, 70, sizes=(16, 270))
    with cm.profile() as profile:
        result = cm.attention(q, k, cm.asarray(v[..., ::-1])[..., ::-1], causal=True)
    expected = formula(q, k, v, causal=True)
    np.testing.assert_allclose(wide(result), expected, atol=BOUNDS[np.float16])
    passes = [kernel.tier for kernel in profile.kernels if kernel.name.startswith("attention")]
    assert passes == (["portable"] if tier == "portable" else ["coopmat"] * 2)


@pytest.mark.slow
@few_and_many
@pytest.mark.parametrize("size", [1, 32, 40, 64, 80, 96, 128, 160, 256, 512])
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_head_sizes(tier, queries, size, dtype):
    check(*operands(queries, 150, dtype, sizes=(size, size)), causal=True)


@pytest.mark.parametrize("size", [32, 64, 128])
@pytest.mark.parametrize("causal", [False, True])
def test_work_that_fills_a_gpu(tier, size, causal):
    if cm.get_device().kind == "cpu":
        pytest.skip("a CPU driver has only the small tiles")
    check(*operands(650, 700, batch=(3,), heads=(16, 8), sizes=(size, size)), causal=causal)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("sizes", [(64, 64), (40, 120)], ids=str)
def test_warpgroups(dtype, sizes):
    if "warpgroup" not in cm.get_device().tiers:
        pytest.skip("the device has no warpgroup tier")
    q, k, v = operands(70, 1000, dtype, batch=(70,), sizes=sizes)
    rising = (k * np.linspace(0, 12, 1000)[:, None]).astype(dtype)
    with cm.profile() as profile:
        for scale in None, -0.3, 0.0:
            check(q, rising, v, scale=scale)
        check(q, np.broadcast_to(rising[..., -1:, :], k.shape), v, scale=2.0**30)  # All tie.
        check(q, k, v, normal((70, 1000)) > 0)
        seen = np.arange(1000) % 333 < 300  # Some blocks have no hidden key.
        for mask in seen, np.where(seen, 0, -3).astype(np.float32):
            check(q, rising, v, mask)
        check(q[:1], k[:1], v[:1], causal=True, length=613)
        check(q, k, v, normal((70, 1000)), length=0)  # No workgroup has a key.
        check(q[:1], k[:1], v[:1], causal=True, length=5)  # Nor have most splits.
        v[..., 613:, :] = k[0, 0, 300, 1] = np.nan
        result = cm.attention(q, k, v, length=613)
    expected = formula(q, k[..., :613, :], v[..., :613, :])
    np.testing.assert_allclose(wide(result), expected, atol=BOUNDS[dtype])
    assert {k.tier for k in profile.kernels if k.name.startswith("attention_w")} == {"warpgroup"}


@pytest.mark.parametrize("heads", [(4, 2), (6, 1), (34, 17)])
def test_grouped_heads(tier, heads):
    for queries in 1, 20:
        check(*operands(queries, 50, heads=heads), causal=True)


@few_and_many
def test_boolean_masks(tier, queries):
    q, k, v = operands(queries, 70, heads=(4, 2))
    for shape in (2, 4, queries, 70), (4, 1, 70), (2, 1, 1, 70):
        mask = normal(shape) > 0
        mask[0, ..., :66] = False  # Whole blocks come before the first key.
        mask[1, -1] = False
        check(q, k, v, mask)
        assert not np.asarray(cm.attention(q, k, v, mask & False)).any()


@few_and_many
def test_added_masks_may_be_as_low_as_float32_goes(tier, queries):
    q, k, v = operands(queries, 70)
    mask = normal((2, 2, queries, 70))
    mask[0, 0, :, 20:] = np.finfo(np.float32).min
    mask[0, 1] = np.finfo(np.float32).min  # As in the formula, all keys then weigh the same.
    mask[1, 0, :, :65] = mask[1, 1] = -np.inf
    check(q, k, v, mask)


@few_and_many
def test_a_cache_may_hold_anything_past_its_length(tier, queries):
    q, k, v = operands(queries, 100, batch=(4,))
    length = np.array([100, 41, 0, 7], np.int32)
    unused = np.arange(100)[:, None] >= length[:, None, None, None]
    dirty = np.where(unused, np.float16("nan"), k), np.where(unused, np.float16("inf"), v)
    result = cm.attention(q, *dirty, causal=True, length=cm.asarray(length))
    expected = formula(q, k, v, causal=True, length=length)
    np.testing.assert_allclose(wide(result), expected, atol=BOUNDS[np.float16])

    result = cm.attention(q, k, v, causal=True, length=cm.asarray(length * 3 - 1))
    with pytest.raises(ValueError, match="but there are 100 keys"):
        cm.synchronize()
    result = wide(result)
    assert np.isnan(result[:3]).all()
    assert np.isfinite(result[3]).all()


@pytest.mark.parametrize("queries", [1, 12])
def test_long_caches_are_split(tier, queries):
    q, k, v = operands(queries, 5000, batch=(), heads=(1, 1))
    mask = normal(5000, scale=3)
    with cm.profile() as profile:
        for length in 5000, 1300, 13, 0:
            check(q, k, v, mask, causal=True, length=length)
    assert "attention_combine" in {kernel.name for kernel in profile.kernels}


def attend_to_nothing_with_scratch_at_the_start_of_a_block():
    hole, q = cm.empty(65536, cm.uint8), cm.ones((1, 1, 16), cm.float16)
    small = [cm.empty(16, cm.uint8) for _ in range(20)]
    k, length = cm.ones((1, 5000, 16), cm.float16), cm.zeros((), cm.int32)
    cm.synchronize()
    del hole, small[::2]
    with cm.max_tier("portable"):
        return cm.attention(q, k, k, length=length, causal=True).ravel().tolist()


def test_an_empty_cache_gives_zeros_wherever_its_scratch_lies():
    # lavapipe reads before the scratch, where nothing may be mapped.
    assert run_isolated(attend_to_nothing_with_scratch_at_the_start_of_a_block) == [0] * 16


@pytest.mark.parametrize(("heads", "queries", "size"), [(4, 1, 128), (7, 1, 16), (1, 3, 16)])
def test_a_few_rows_share_their_keys(heads, queries, size):
    q, k, v = operands(queries, 1100, batch=(4,), heads=(heads, 1), sizes=(size, size))
    mask = normal((heads, queries, 1100)) > -1
    dirty_the_pool()  # Idle splits write nothing.
    with cm.max_tier("portable"), running("attention_direct", "portable"):
        check(q, k, v, mask, causal=True, length=[1100, 129, 1, 0])


@few_and_many
def test_nan_and_infinity_stay_in_their_rows(tier, queries):
    q, k, v = operands(queries, 40, batch=(4,))
    q[0, 0, -1, 3] = k[1, 1, 33, 0] = v[2, 0, 5, 2] = np.nan
    k[3, 0, 7, 1] = np.inf
    check(q, k, v)


@few_and_many
def test_scores_beyond_float16(tier, queries):
    q, k, v = operands(queries, 40)
    check(q * np.float16(9000), k * np.float16(9000), v)


def test_batches_broadcast_and_heads_are_optional():
    q, k, v = operands(5, 9, batch=(3, 2))
    check(q, k[:1], v[:, :1])
    check(q[0, 0], k, v)
    check(q[0, 0, 0], k[0, 0, 0], v[0, 0, 0])
    for empty in q[:0], q[:, :, :, :0]:
        check(empty, k[:1], v[:1])


def test_it_needs_one_kernel_and_no_memory_for_scores(tier):
    q, k, v = map(cm.asarray, operands(300, 300))
    # Under jit, merging the heads would be a second kernel if it were no view.
    merged = cm.jit(lambda *x: cm.swapaxes(cm.attention(*x), 1, 2).reshape(2, 300, -1))
    before = q.device.memory().in_use
    with cm.profile() as profile:
        result = merged(q, k, v)
    (kernel,) = profile.kernels
    assert kernel.tier == ("portable" if tier == "portable" else "coopmat")
    assert q.device.memory().in_use - before <= result.nbytes + 4096


def test_new_lengths_compile_nothing(tier):
    cm.attention(*operands(20, 20))
    with cm.profile() as profile:
        for batch, tokens in (1, 21), (2, 30), (7, 47):
            cm.attention(*operands(tokens, tokens, batch=(batch,)))
    assert profile.compiled == 0


def test_decoding_under_jit_matches_the_whole_sequence():
    q, k, v = operands(6, 6, batch=())
    cache = cm.full((2, 2, 8, 16), np.nan, cm.float16)

    @cm.jit
    def step(q, key_and_value, position):
        cache[:, :, position] = key_and_value
        return cm.attention(q, cache[0], cache[1], length=position[0] + 1)

    steps = [
        step(q[:, [n]], np.stack([k, v])[:, :, [n]], np.array([n], np.int32)) for n in range(6)
    ]
    expected = formula(q, k, v, causal=True)
    np.testing.assert_allclose(wide(cm.concat(steps, axis=1)), expected, atol=BOUNDS[np.float16])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": np.ones(16, np.float16)}, ValueError, "heads, tokens, size"),
        ({"q": np.ones((2, 2, 5, 8), np.float16)}, ValueError, "differ in size"),
        ({"q": np.ones((2, 3, 5, 16), np.float16)}, ValueError, "no multiple"),
        ({"q": np.ones((3, 2, 5, 16), np.float16)}, ValueError, "cannot be broadcast"),
        ({"v": np.ones((2, 2, 8, 16), np.float16)}, ValueError, "heads or tokens"),
        ({"v": np.ones((2, 2, 9, 1025), np.float16)}, ValueError, "from 1 to 1024"),
        ({"v": np.ones((2, 2, 9, 16), np.float32)}, TypeError, "float16, float16 and float32"),
        ({"mask": np.ones((5, 9), np.int32)}, TypeError, "mask != 0"),
        ({"fill": -1e4}, TypeError, "fill needs a mask of floats"),
        ({"mask": np.ones((9, 5), bool)}, ValueError, r"\(9, 5\).*\(2, 2, 5, 9\)"),
        ({"length": 10}, ValueError, "length is 10, but there are 9 keys"),
        ({"length": [1, -1]}, ValueError, "length is -1"),
        ({"length": [1, 2, 3]}, ValueError, "does not broadcast"),
        ({"length": 2.0}, TypeError, "must be an integer"),
    ],
)
def test_bad_arguments(change, error, message):
    given = dict(zip("qkv", operands(5, 9), strict=True)) | change
    with pytest.raises(error, match=message):
        cm.attention(given.pop("q"), given.pop("k"), given.pop("v"), **given)
