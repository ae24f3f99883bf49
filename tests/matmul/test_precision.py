"""float32 products on the matrix units, at the precisions "high" and "half"."""

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import _core
from launches import dirty_the_pool, forcing_tile, running
from layouts import embed
from processes import run_isolated
from reference import assert_same, assert_within, normal, product_bound, wide

pytestmark = pytest.mark.skipif(
    "coopmat" not in cm.get_device().tiers, reason="needs cooperative matrices"
)

M, N, K = 70, 68, 200


@pytest.fixture(params=["high", "half"])
def precision(request):
    return request.param


def operands(m=M, n=N, k=K):
    return normal((m, k), seed=0), normal((k, n), seed=1)


def magnitudes(shape, decades, seed=0):
    return np.float32(10 ** np.random.default_rng(seed).uniform(-decades, decades, shape))


def as_multiplied(x, precision):
    """At "half", values keep float16's 11 significant bits, whatever their exponent."""
    fraction, exponent = np.frexp(wide(x))
    return np.ldexp(wide(np.float16(fraction)), exponent) if precision == "half" else wide(x)


def answer_and_bound(a, b, precision):
    # Not BLAS, which may skip a zero that meets an infinity.
    with np.errstate(invalid="ignore"):
        answer = np.einsum("...ik,...kj", as_multiplied(a, precision), as_multiplied(b, precision))
    a, b = (np.where(np.isfinite(x), x, 0) for x in (a, b))
    largest = wide(np.abs(a).max(-1, keepdims=True)) * wide(np.abs(b).max(-2, keepdims=True))
    return answer, product_bound(a, b, np.float32) + a.shape[-1] * 2.0**-38 * largest


def check(a, b, precision, place_a=cm.asarray, place_b=cm.asarray):
    on_device = place_a(a), place_b(b)
    with running("matmul_packed", "coopmat"):
        result = cm.matmul(*on_device, precision=precision)
    assert result.dtype == np.float32
    assert_within(result, *answer_and_bound(a, b, precision))


def transposed(x):
    return cm.asarray(x.mT.copy()).mT


@pytest.mark.parametrize("place_a", [cm.asarray, transposed], ids=["a", "a.T"])
@pytest.mark.parametrize("place_b", [cm.asarray, transposed], ids=["b", "b.T"])
def test_every_transposition(precision, place_a, place_b):
    a, b = operands()
    check(a * magnitudes((M, 1), 9), b * magnitudes(N, 9), precision, place_a, place_b)


def test_high_keeps_the_last_bits_of_both_operands():
    # With one term a sum, the only errors are those of the split: at most 2^-22 for each operand
    # and for the product of their low parts.
    a, b = operands()
    a *= np.eye(M, K, dtype=bool)
    b = np.copysign(1 + np.abs(b), b)
    expected = wide(a) @ wide(b)
    with running("matmul_packed", "coopmat"):
        result = cm.matmul(a, b, precision="high")
    assert_within(result, expected, 4 * 2.0**-22 * np.abs(expected))


@pytest.mark.parametrize(("of_a", "of_b"), [(1e30, 1e-30), (1e-30, 1e30), (1e30, 1), (1, 1e-30)])
def test_any_range_works(precision, of_a, of_b):
    a, b = operands()
    check(a * of_a, b * of_b, precision)


def test_the_ends_of_the_range_work(precision):
    info, rng = np.finfo(np.float32), np.random.default_rng(0)
    a, b = rng.uniform(1, 2, (M, K)), rng.uniform(1, 2, (K, N))
    a, b = np.float32(a * (info.max / 2)), np.float32(b * info.tiny)
    a[:, 0], b[0] = info.max, info.tiny
    check(a, b, precision)
    check(b.T.copy(), a.T.copy(), precision)


def test_sums_overflow_and_underflow_as_float32_does(precision):
    a, b = (1 + np.abs(x) for x in operands())
    for scale, expected in [(1e30, np.inf), (1e-30, 0)]:
        result = cm.matmul(a * scale, b * scale, precision=precision)
        assert_same(result, np.full((M, N), expected, np.float32))


def test_each_row_and_column_has_its_own_scale(precision):
    a, b = operands()
    a[[0, 41]] = b[:, [5, N - 1]] = 0
    check(a * magnitudes((M, 1), 30), b, precision)
    check(a, b * magnitudes(N, 30), precision)
    result = cm.matmul(a, b, precision=precision).numpy()
    assert not result[[0, 41]].any()
    assert not result[:, [5, N - 1]].any()


@pytest.mark.parametrize("decades", [2, 4])
def test_magnitudes_vary_within_a_row(precision, decades):
    # Large values meet small ones, so every term counts.
    (a, b), scales = operands(), magnitudes(K, decades)
    check(a * scales, b / scales[:, None], precision)


def with_special_values(a, b):
    a[1, 3] = np.nan
    a[2, 0] = a[33, -1] = b[9, 4] = np.inf
    a[3, 7], a[3, -2] = np.inf, -np.inf
    b[-1, -1], b[20, 40] = -np.inf, np.nan
    b[0, 10] = a[50, 9] = 0
    b[0, 11] = a[51, 9] = 1e-30  # Scaled to float16, these would be zero too.
    return a, b


def test_infinities_and_nan_are_where_numpy_has_them(precision):
    check(*with_special_values(*operands()), precision)


@pytest.mark.parametrize(("m", "n", "k"), [(33, 33, 33), (65, 127, 63), (129, 35, 65)])
def test_nothing_leaks_in_at_ragged_edges(precision, m, n, k):
    def amid_nan(x):
        return embed(x, before=1, after=(0, 3))

    dirty_the_pool()
    check(*operands(m, n, k), precision, amid_nan, amid_nan)


@pytest.mark.parametrize(("of_a", "of_b"), [((2, 1), (3,)), ((3,), (2, 1)), ((2, 3), (3,))])
def test_batches_broadcast(precision, of_a, of_b):
    a = normal((*of_a, 37, 72), seed=0) * magnitudes((*of_a, 37, 1), 12, seed=0)
    b = normal((*of_b, 72, 44), seed=1) * magnitudes((*of_b, 1, 44), 12, seed=1)
    a[-1, ..., 5, 6] = b[-1, ..., 7, 8] = np.inf
    check(a, b, precision)


def split_in(splits, profile):
    """Products take the tile that ran in the profile, with K in this many parts."""
    names = [name for name, _ in _core.matmul_tiles()]
    (name,) = [kernel.name for kernel in profile.kernels if kernel.name in names]
    return forcing_tile(names.index(name), splits)


def test_deep_sums_whole_and_split(precision):
    a, b = with_special_values(*operands(k=4100))
    with cm.profile() as profile:
        check(a, b, precision)
    with split_in(4, profile), cm.profile() as split:
        check(a, b, precision)
    assert split.kernels[-1].name == "matmul_combine"


def test_the_epilogue_sees_unscaled_sums(precision):
    a, b = operands()
    a, b, bias, residual = a * 1e20, b * 1e-21, normal(N, seed=2), normal((M, N), seed=3)
    a[2, 0] = np.inf
    with running("matmul_packed", "coopmat"):
        result = cm.linear(a, b.T.copy(), bias, "tanh", residual=residual, precision=precision)
    sums, error = answer_and_bound(a, b, precision)
    finite = np.nan_to_num(sums + bias, posinf=0, neginf=0)
    expected = np.tanh(sums + bias) + residual
    error = reference.activation_bound(finite, error, "tanh", np.float32)
    assert_within(result, expected, error + reference.rounding_bound(expected, np.float32))


@pytest.mark.parametrize(
    ("m", "n", "cap"), [(32, N, "coopmat"), (M, 32, "coopmat"), (M, N, "portable")]
)
def test_thin_or_portable_products_stay_float32(precision, m, n, cap):
    a, b = operands(m, n)
    with cm.max_tier(cap), running("matmul", "portable"):
        result = cm.matmul(a, b, precision=precision)
    assert_within(result, wide(a) @ wide(b), product_bound(a, b, np.float32))


def check_both_precisions():
    a, b = with_special_values(*operands())
    for precision in ["high", "half"]:
        check(a * magnitudes((M, 1), 5), b, precision)


def test_with_fragments_stored_as_plain_matrices():
    run_isolated(check_both_precisions, debug="plain_fragments=1")


@pytest.mark.parametrize("precision", ["high", "half"])
def test_small_elements_count_when_their_partners_are_large(tier, precision):
    a, b = np.zeros((2, 64, 64), np.float32), np.zeros((64, 64), np.float32)
    a[1, :, :2], b[:2] = [2.0**40, 1], [[2.0**-40], [1]]
    assert cm.matmul(a, b, precision=precision)[:, 63, 63].tolist() == [0, 2]
