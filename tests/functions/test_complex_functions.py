"""Functions of complex values, against NumPy in complex128."""

import itertools

import numpy as np
import pytest

import coopml as cm
from reference import assert_same, complex_normal, epsilon

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SLOW = pytest.mark.slow
BOTH = [np.complex64, pytest.param(np.complex128, marks=[SLOW, pytest.mark.needs("float64")])]


def cases(usual, others):
    return [*usual, *(pytest.param(each, marks=SLOW) for each in others)]


def grid(values, dtype):
    return np.array([complex(*pair) for pair in itertools.product(values, repeat=2)], dtype)


def assert_close(actual, expected, dtype, ulps, scale=None):
    """The error is measured against each value's length. Special parts must be the same."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind)
    rounded = expected.astype(actual.dtype)
    finite = [np.where(np.isfinite(x), abs(x), 0) for x in (rounded.real, rounded.imag)]
    length = np.maximum(*finite) if scale is None else scale
    bound = ulps * epsilon(np.finfo(dtype).dtype) * length + np.finfo(dtype).tiny
    for x, y in (actual.real, rounded.real), (actual.imag, rounded.imag):
        good = (x == y) | (np.isnan(x) & np.isnan(y)) | (abs(x - y * 1.0) <= bound)
        assert good.all(), (np.flatnonzero(~good)[:5], actual[~good][:5], expected[~good][:5])


OTHERS = """exp2 log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh
sign angle""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", BOTH)
@pytest.mark.parametrize("name", cases(["abs", "exp", "log", "sqrt"], OTHERS))
def test_functions_of_all_sizes_and_special_values(name, dtype):
    sizes = [0.0, 1e-30, 1e-4, 0.6, 0.8, 1, 1.001, 3, 25, 89, np.inf]
    if name not in ("exp", "exp2", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
        sizes += [1e12, np.finfo(dtype).max]
    z = grid([np.nan, *sizes, *(-x for x in sizes)], dtype)
    found, expected = getattr(cm, name)(cm.asarray(z)), getattr(np, name)(z.astype(complex))
    if name == "sign":  # NumPy's length overflows, and it lets an infinity outweigh a NaN.
        expected = np.where(np.isfinite(z), np.sign(z.astype(complex) / 2), expected)
        expected[np.isnan(z)] = complex(np.nan, np.nan)
    found = np.asarray(found)
    # Beside a NaN, C leaves the sign of an infinity open.
    loose = np.isnan(expected)
    for values in found, expected:
        for part in (values.real, values.imag) if values.dtype.kind == "c" else ():
            part[loose] = abs(part[loose])
    assert_close(found, expected, dtype, 100 if name == "exp2" else 8)


@SLOW
@pytest.mark.parametrize("dtype", BOTH)
def test_small_arguments_keep_their_digits(dtype):
    z = complex_normal(50, dtype) * 1e-6
    wide = z.astype(complex)
    assert_close(cm.expm1(z), wide + wide**2 / 2 + wide**3 / 6, dtype, 8)
    assert_close(cm.log1p(z), wide - wide**2 / 2 + wide**3 / 3, dtype, 8)


FORMULAS = """
z + w, z - 1j, z * w, z * 2, x * z, z / w, z / x, -z, z**2
z.sum(), z.mean(0), np.cumsum(z, 1), z.var(), z.prod(1)
z @ w.T, x @ w.T, z @ x.T, z[0] @ w.T, np.vdot(z, w)
""".strip().splitlines()
MORE_FORMULAS = """
x + z, 2 - z, 1j * x, x / z, 1 / z, z * [1, 2j, 3, 4, 5], z * np.complex64(2j)
z * 3, (z * 1e30) / (w * 1e30)
z**w, z**-3, z**0, z**1, z**7, z**0.5, 2**z, x**1j, (z * 0) ** (x * x)
np.square(z), np.reciprocal(z), z.trace(), z.std(1, ddof=1)
np.expm1(z), np.log1p(z), np.round(z, 1), np.angle(z, deg=True), np.angle(x), np.clip(z, -1, 1j)
z.prod(), z[:0].prod(0), z[:1].prod(0), z.sum((0, 1), keepdims=True), x.sum(dtype=z.dtype)
np.cumprod(z), np.cumprod(z, 0), np.cumulative_prod(z, axis=1, include_initial=True)
np.nansum(z), np.nanmean(z, 0), np.median(z, 1), np.linalg.norm(z), np.linalg.norm(z, 1, axis=0)
z @ w[0], z[0] @ w[0], z[:, None] @ w.T, z.T @ w, z[:, :0] @ w[:, :0].T, x[0] @ z.T, z @ x[0]
np.vecdot(z, w), np.dot(z, 2j), np.inner(z, w), np.outer(z, x), np.einsum("ij,kj,kl->il", z, w, x)
np.linspace(z[0], 1j, 4), np.linspace(x[0], 1, 3, dtype=z.dtype), np.tensordot(z, w)
z.copy().__imul__(w), z.copy().__iadd__(w), z.copy().__isub__(x), np.add(x, x, out=z.copy())
""".strip().splitlines()


@pytest.mark.parametrize("dtype", BOTH)
@pytest.mark.parametrize("transform", cases([lambda f: f], [cm.jit]), ids=["plain", "jit"])
@pytest.mark.parametrize("line", cases(FORMULAS, MORE_FORMULAS))
def test_formulas(line, transform, dtype):
    z, w = complex_normal((2, 3, 5), dtype)
    operands = z, w, w.imag * 2

    def function(z, w, x):
        return eval(line)

    found = transform(function)(*map(cm.asarray, operands))
    expected = function(*(x.astype(np.promote_types(x.dtype, float)) for x in operands))
    for actual, wanted, own in zip(found, expected, function(*operands), strict=True):
        if "float64" in actual.device.features:
            assert actual.dtype == own.dtype
        assert actual._is_scalar == isinstance(own, np.generic)
        assert_close(actual, wanted, dtype, 32, abs(wanted).max(initial=0))


ORDERS = """
z == w, z < w, np.sort(z), z.argmax()
""".strip().splitlines()
MORE_ORDERS = """
z != w, z <= w, z > w, z >= 1, np.isnan(z), np.isinf(z), np.isfinite(z), np.isclose(z, w)
np.maximum(z, w), np.minimum(z, w), np.fmax(z, w), np.fmin(z, 1j)
np.logical_and(z, w), np.logical_not(z)
np.argsort(z, stable=True), np.sort(z.reshape(6, 6), 0), z.any(), z.all(), np.count_nonzero(z)
z.max(), z.reshape(6, 6).min(1), z.reshape(6, 6).argmin(0, keepdims=True), z[z == z].argmax()
np.maximum.accumulate(z[z == z]), np.nanmax(z), np.nanmin(z), np.isin(z, w[:9]), np.unique(z).shape
*np.unique(np.tile(z[z == z], 2), True, True, True), np.searchsorted(np.sort(z[z == z]), w, "right")
np.searchsorted(np.sort(z), w[w == w]), np.searchsorted(np.sort(z), 1j)
""".strip().splitlines()


@pytest.mark.parametrize("line", cases(ORDERS, MORE_ORDERS))
def test_values_are_ordered_as_in_numpy(line):
    values = grid([-np.inf, -1, 0, 1, np.inf, np.nan], np.complex64)
    z = np.random.default_rng(0).permutation(values)
    w = np.where(np.arange(36) % 3, values, z)
    found, expected = (
        eval(f"[{line}]", {"np": np, "z": f(z), "w": f(w)}) for f in (cm.array, np.array)
    )
    for n, (actual, wanted) in enumerate(zip(found, expected, strict=True)):
        assert_same(np.real(actual), np.real(wanted), f"item {n}")
        assert_same(np.imag(actual), np.imag(wanted), f"item {n}")


def test_arithmetic_is_one_kernel():
    z, w = map(cm.asarray, complex_normal((2, 3, 5)))
    for call in (lambda: z * w, lambda: z / w, lambda: z + w, lambda: abs(z), z.conj):
        with cm.profile() as profile:
            call()
        assert len(profile.kernels) == 1, profile


@SLOW
@pytest.mark.parametrize("dtype", BOTH)
def test_long_rows_take_several_passes(dtype):
    z, w = complex_normal((2, 301, 333), dtype)
    turns = np.exp(1j * z.real).astype(dtype)
    x, y, u = map(cm.asarray, (z, w, turns))
    z, w, turns = (each.astype(complex) for each in (z, w, turns))
    for line in (
        "z.sum()",
        "z.sum(0)",
        "z.sum(1)",
        "z.cumsum()",
        "z @ w.T",
        "z[:2] @ w.T",
        "z.T * w.T",
    ):
        expected = eval(line, {"z": z, "w": w})
        assert_close(eval(line, {"z": x, "w": y}), expected, dtype, 32, abs(expected).max())
    assert_close(u.cumprod(1), turns.cumprod(1), dtype, 333)
    assert_close(u.prod(0), turns.prod(0), dtype, 301)
    assert_same(cm.sort(cm.rint(x), None), np.sort(np.rint(z), None).astype(dtype))
    assert_same(x.T.copy(), z.T.astype(dtype))
    assert int(x.argmax()) == z.argmax()
