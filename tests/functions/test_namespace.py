"""The namespace against NumPy's: each row is one call, made with both libraries."""

import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool
from reference import assert_same, assert_within, epsilon, whole, wide

# Small whole numbers, so that most results are exact in any order of operations.
HOST = {
    "x": whole((3, 4, 5)),
    "m": whole((4, 6), seed=1),
    "v": np.float32([2, -1, 2, 0, 3, -1, 2]),
    "i": whole((4, 6), np.int32, seed=2, limit=40),
    "b": whole((4, 6), seed=3) > 0,
    "odd": np.float32([[1, np.nan, 3, -np.inf], [np.nan] * 4, [np.inf, 0, -2, 1]]),
    "s": np.array(2, np.float32),
    "none": np.zeros((0, 3), np.float32),
}
CONSTANTS = {"np": np, "f32": np.float32, "i32": np.int32, "u8": np.uint8, "inf": np.inf}

VIEWS = """
    reshape(x, (-1, 5)); ravel(x); permute_dims(x, (1, 2, 0)); transpose(x); matrix_transpose(x)
    swapaxes(x, 0, -1); moveaxis(x, 0, -1); moveaxis(x, (0, 1), (2, 0))
    expand_dims(m, 1); expand_dims(m, (0, -1)); expand_dims(s, 0)
    squeeze(x[:1, :, :1]); squeeze(x[:1, :, :1], -1); atleast_1d(s); atleast_2d(v); atleast_2d(x)
    flip(x); flip(x, 1); flip(x, (0, -1)); unstack(m, axis=1)
    broadcast_to(v[::-2], (2, 4)); broadcast_to(s, 3); broadcast_to(m[:, :1], (4, 0))
    broadcast_arrays(m[:, :1], v); split(m, 3, 1); split(v, [2, -2, 9]); real(m)
    diagonal(m); diagonal(m, -2); diagonal(m, 9); diagonal(x[::-1], 1, 2, 0); diag(m, 3)
"""
EXACT = """
    arange(5); arange(2, 11, 3); arange(5, 0, -2); arange(3, 1); arange(0, 2, 0.25)
    arange(s * 2, dtype=f32); flip(s)
    arange(9, 0, -3, u8); arange(300, dtype=u8); arange(2**62, 2**62 + 3); arange(0, 1, inf)
    linspace(0, 2, 9); linspace(0, 1, 4, endpoint=False); linspace(3, 7, 1); linspace(0, 1, 0)
    linspace(-5, 5, 5, dtype=i32); linspace(s, 4, 5); linspace(v, [1], 3)
    eye(3); eye(3, 5, k=1, dtype=f32); eye(4, 2, -3, f32); eye(2, k=7); eye(0); diag(v, -2)
    tril(x); triu(x, 2); tril(b, -1); triu(v)
    meshgrid(v, m[0]); meshgrid(v, m[0], [1], indexing="ij"); meshgrid(v, v, sparse=True)
    meshgrid(v)
    zeros_like(i); ones_like(b); full_like(i, 2.7); full_like(m, 1, i32, shape=2)
    zeros_like([1, 2])
    full(2, 2**63); full(2, s); array(m); astype(m, i32)

    concat([m, m[:1], m[:0]]); concatenate((m, i), axis=-1); concat([s, m], axis=None); concat(x)
    concat([v, np.ones(2, f32), [7]]); stack([m, m + 1], -1); stack([s, s]); stack([v], dtype=float)
    vstack([v, v]); hstack([s, v]); hstack([m, m])
    tile(v, 2); tile(m.T, (2, 1, 3)); tile(x, (2, 0)); tile(s, ())
    repeat(m, 2); repeat(x, 3, 1); repeat(m, [2], 0); repeat(m, [0, 2, 1, 3], 0); repeat(s, 2)
    repeat(m, i[0] % 3, -1); repeat(m, [0] * 4, 0); repeat(none, 2, 1)
    roll(m, 5); roll(x, (1, -7), (0, 2)); roll(x, 1, (0, 1)); roll(x, (1, 2), 1); roll(none, 1, 0)
    diff(m); diff(m, 2, 0); diff(b); diff(v, 9); diff(v, 0); diff(m, prepend=s, append=m[:, :2])
    pad(m, 1); pad(m, (1, 2), constant_values=7); pad(m, [[1], [2]], constant_values=s)
    pad(none, 1)
    pad(m, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4))); pad(m, 0, "edge")
    pad(m, (2, 9), "edge"); pad(m, (2, 9), "reflect"); pad(m, (9, 2), "symmetric")
    pad(m, 9, "wrap")
    pad(m[:1], 2, "reflect")

    sum(x, 1, f32); prod(m, 0); prod(none, 0); prod(i[:2], 0); any(m > 2, 1); all(m, 0); all(none)
    count_nonzero(odd, 1); count_nonzero(b, keepdims=True); trace(m, 1); trace(x, 0, 1, 2)
    cumsum(m); cumsum(b, 0); cumprod(m, 1); cumulative_sum(v); cumulative_sum(s)
    cumulative_sum(m, axis=0, include_initial=True); cumulative_prod(v, include_initial=True)
    median(m); median(v); median(x, (2, 0), keepdims=True); median(odd, 1); median(i, 0)
    nansum(odd, 1); nansum(i); nanmax(odd, 1); nanmin(odd, 0, keepdims=True); nanmax(i)

    sort(m); sort(x, 0); sort(m, axis=None); sort(odd); sort(b); sort(none)
    argsort(m, 0, "stable"); argsort(odd, stable=True); argsort(s)
    where(b, m, 0); where(b); flatnonzero(m); argwhere(x); argwhere(s)
    searchsorted(sort(v), m); searchsorted(sort(v), 2, "right"); searchsorted(sort(i[0]), 0.5)
    searchsorted(v, [2, 9], sorter=argsort(v)); searchsorted(none[:, 0], v)
    isin(m, v); isin(m, [1, 2], invert=True); isin(odd, odd); isin(m, none); isin(2, v)
    isin(i, 2**40)
    unique(m); unique(odd, True, True, True); unique(b, return_counts=True)
    unique(none, True, True, True)
    unique_all(odd); unique_counts(v); unique_inverse(m); sort(unique_values(i))

    round(m / 2); round(m * 7, -1); round(i); round(i, -1); round(astype(i, u8), -3)
    clip(m, -1, 2); clip(m, None, m[0]); clip(m, min=[0] * 6); clip(m); clip(m, 2, 1)
    clip(odd, 0, 2)
    clip(m, a_min=0, a_max=1); clip(astype(i, u8), -5, 300); clip(i, 0.5, 9)
    conj(m); imag(m); nan_to_num(odd); nan_to_num(odd, nan=5, posinf=6, neginf=7); nan_to_num(i)
    isclose(odd, odd); isclose(odd, -odd, equal_nan=True); isclose(m, 2, 0.5, 0)
    isclose(i, 3, atol=9)
    absolute(m); power(i, 2); mod(i, 7); invert(b); left_shift(i, 2); right_shift(i, 2); amax(m)
"""
ROUNDED = """
    mean(x, (0, 2)); mean(i, 0); mean(none, 0); nanmean(odd, 1); nanmean(i)
    var(x); var(m, 1, ddof=1, keepdims=True); var(i, 0); var(v, ddof=7); var(none, 0); var(odd, 1)
    std(x, (0, 1), correction=1.5); std(m, dtype=float); var(m + 4096); round(m / 7, 2)
    arange(0.1, 1, 0.3); linspace(0.1, 0.9, 7)
"""
PLAIN = """
    allclose(m, m + 1e-9); allclose(m, m + 1); allclose(odd, odd)
    allclose(odd, odd, equal_nan=True)
    array_equal(m, m); array_equal(m, m[0]); array_equal(odd, odd); array_equal(odd, odd, True)
    broadcast_shapes((2, 1), 3); result_type(i, 1.0); result_type(m, 1); result_type(b, 1)
    result_type(u8, np.int8, np.float16); result_type(m, np.float64(1)); result_type(True)
    can_cast(i32, f32); can_cast(u8, i32); can_cast(float, f32, "same_kind")
    isdtype(u8, "integral"); isdtype(f32, ("bool", i32)); isdtype(np.bool, "numeric")
    finfo(f32).eps; finfo(np.float16).smallest_normal; iinfo(u8).max; pi; e; newaxis
"""
REFUSED = """
    moveaxis(x, (0, 1), 2); swapaxes(x, 0, 3); expand_dims(m, 3); expand_dims(m, (0, 0))
    squeeze(m, 0); flip(m, 2); broadcast_to(m, (6,)); broadcast_to(m, (4, 5)); broadcast_to(s, -1)
    broadcast_arrays(m, v); split(v, 2); diagonal(v); diagonal(m, 0, 1, 1); diag(x); unstack(s)
    arange(0, 1, 0); arange(inf); linspace(0, 1, -1); linspace(0, 1, 2.5); eye(-1)
    meshgrid(v, indexing="yx"); concat([]); concat([m, m.T]); concat([m, m[0]], axis=1)
    concat([s, s])
    concat([m], dtype=i32); stack([m, m[:1]]); stack([m], 3); tile(v, -1); repeat(v, -1)
    repeat(v, [1, 2])
    repeat(m, i[0], 1); repeat(v, v); roll(m, (1, 2, 3), (0, 1)); roll(m, 1, 2); diff(s)
    diff(v, -1)
    pad(m, -1); pad(m, 1.5); pad(m, (1, 2, 3)); pad(m, 1, "nonsense"); pad(none, 1, "edge")
    cumulative_sum(m); cumsum(m, 2); var(m, ddof=1, correction=1); nanmax(none, 0); median(m, 2)
    sort(m, 2); where(b, m); searchsorted(m, 1); searchsorted(v, 1, "up")
    searchsorted(v, 1, sorter=[0])
    finfo(i32); iinfo(f32); isdtype(f32, "float"); result_type(); round(m, 0.5)
"""


def calls(table):
    return [call.strip() for line in table.splitlines() for call in line.split(";") if call.strip()]


def evaluate(call, library, arrays):
    with np.errstate(all="ignore"):
        return eval(call, vars(library) | CONSTANTS | arrays)


@pytest.fixture(scope="module")
def device_arrays():
    pytest.importorskip("numpy", "2.1")  # The first with the standard's whole namespace.
    if not {"float64", "int64"} <= set(cm.get_device().features):
        pytest.skip("NumPy's default dtypes have 64 bits")
    dirty_the_pool()
    return {name: cm.asarray(host) for name, host in HOST.items()}


def both(call, device_arrays):
    """Pairs of our result and NumPy's."""
    ours, theirs = evaluate(call, cm, device_arrays), evaluate(call, np, HOST)
    if not isinstance(theirs, tuple | list):
        ours, theirs = [ours], [theirs]
    assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
    assert all(isinstance(each, cm.Array) for each in ours)
    return zip(ours, theirs, strict=True)


@pytest.mark.parametrize("call", calls(VIEWS))
def test_views_run_no_kernel(call, device_arrays):
    with cm.profile() as profile:
        pairs = both(call, device_arrays)
    assert not profile.kernels
    for ours, theirs in pairs:
        assert_same(ours, theirs)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", calls(EXACT))
def test_exact_results(call, device_arrays):
    for ours, theirs in both(call, device_arrays):
        assert_same(ours, theirs)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", calls(ROUNDED))
def test_rounded_results(call, device_arrays):
    for ours, theirs in both(call, device_arrays):
        assert ours.dtype == theirs.dtype
        assert_within(ours, theirs, 8 * epsilon(theirs.dtype) * np.abs(wide(theirs)))


@pytest.mark.parametrize("call", calls(PLAIN))
def test_results_on_the_host(call, device_arrays):
    ours = evaluate(call, cm, device_arrays)
    assert not isinstance(ours, cm.Array)
    assert ours == evaluate(call, np, HOST)


@pytest.mark.parametrize("call", calls(REFUSED))
def test_errors_have_numpys_types(call, device_arrays):
    with pytest.raises((ValueError, TypeError, ZeroDivisionError)) as expected:
        evaluate(call, np, HOST)
    with pytest.raises(expected.type):
        evaluate(call, cm, device_arrays)
