"""NumPy's everyday functions against NumPy. Each row is one call, made as `cm.f` and as `np.f`.

Every row compiles kernels of its own, so the default run takes only those of QUICK.
"""

import io
import re
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool
from processes import run_isolated
from reference import whole

ROOT = Path(__file__).parents[2]
NAN, INF = np.nan, np.inf
HOST = {
    "x": whole((3, 4, 5)),
    "m": whole((4, 6), seed=1),
    "r": np.random.default_rng(0).normal(size=(5, 41)).astype(np.float32),
    "v": np.float32([2, -1, 2, 0, 3, -1, 2]),
    "t": np.float32([0, 0.5, 2, 2.25, 4, 7, 7.5]),
    "z": np.complex64([1 + 2j, -1j, 3, 0.5 - 1j]),
    "i": whole((4, 6), np.int32, seed=2, limit=40),
    "k": np.int32([3, 0, 1, 3, 3, 5, 1]),
    "b": whole((4, 6), seed=3) > 0,
    "odd": np.float32([[1, NAN, 3, 7], [NAN] * 4, [5, 0, -2, 1]]),
    "ends": np.float32([-INF, -2.5, -0.0, 0, 1e-30, 1, 8, 3e38, INF, NAN]),
    "s": np.array(2, np.float32),
    "none": np.zeros((0, 3), np.float32),
}
CONSTANTS = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "u8": np.uint8, "io": io}
METHODS = """lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"""

QUICK = """
    histogram(r, 7); bincount(k); quantile(r, 0.3, 1); convolve(v, t[:3]); add.at(k, k % 4, 2)
    sum(m, 0, where=b, initial=3); unique(m[:, :2] > 0, axis=0); array_split(v, 3); rot90(m)
    bool(poly1d(v) == poly1d(v)); m.flat == 2; m.flat != 2
    minimum.at(k.view(u8), [0], k[:1].astype("u2") + 253); add.at(k.view(u8), [0, 0], k[:2])
    sum(v.astype("f2")[:1].repeat(2) * 30000, initial=-60000); prod(k[:1].repeat(50), out=s)
    linspace(z[:2], 1, 3, axis=1, retstep=True); linspace(k.view(u8), 0, 3, retstep=True)
"""
CALLS = f"""
    deg2rad(m); rad2deg(i); radians(30); degrees(s); fabs(i); fix(r); divmod(i, 7); modf(ends)
    float_power(t, 0.5); heaviside(ends, 0.5); heaviside(i, s); logaddexp2(ends, ends[:, None])
    ldexp(ends, 3); ldexp(v, k - 2); ldexp(t * 1e-30, 200); frexp(ends); frexp(r); frexp(i)
    sinc(t); sinc(k); i0(t * 11); i0(k * 130); gcd(i, 12); gcd(i, i[0]); lcm(i, k[:6]); gcd(6, 4)
    lcm(k.view("i1") * 0 + -128, -128); cumsum(k.view(u8)[:7] * 80, out=t)
    gcd(k * 0 + 1836311903, 1134903170); isposinf(ends); isneginf(ends); iscomplex(z); isreal(v)
    iscomplexobj(z); isrealobj(v); real_if_close(z); real_if_close(z * 0); bitwise_count(i * 99991)
    bitwise_count(i.astype(int) << 40); bitwise_count(i.astype(u8)); bitwise_count(b)
    packbits(b); packbits(i, 0, bitorder="little"); unpackbits(i.astype(u8), 0, count=-3)
    unpackbits(k.astype(u8), count=60, bitorder="little"); unpackbits(k.astype(u8))

    shape(x); ndim(x); size(x); size(x, -1); may_share_memory(x, x[1]); copy(m.T)
    ascontiguousarray(m.T); asfortranarray(m); asanyarray(m); asarray_chkfinite(m)
    array_equiv(v, [v, v][0][None]); array_equiv(v, m); identity(3); diagflat(m[:2, :2], 1)
    logspace(0, 2, 5); logspace(s, 3, 4, False, 2); logspace(t, 1, 3, axis=1); geomspace(1, 1000, 4)
    geomspace(-1, -256, 8, False); atleast_3d(v, m, s); atleast_1d(s, v); atleast_2d(s, v)
    append(m, v); append(m, m, 0); column_stack([v, t]); column_stack([m, m[:, 0]]); dstack([v, t])
    block([[m, m[:, :1]], [v]]); block([s, v]); array_split(m, 4, 1); array_split(v, [2])
    hsplit(m, 2); hsplit(v, [3]); vsplit(m, 2); dsplit(x, [1]); fliplr(m); flipud(m); rot90(m, 2)
    rot90(x, -1, (2, 0)); rollaxis(x, 2); rollaxis(x, 0, 3); rollaxis(x, 0, -1); resize(v, (3, 5))
    resize(m, 2); resize(none, 2); kron(m, v); kron(s, s); vdot(m, m); vdot(z, z)
    cross(m[:, :3], v[:3]); cross(x, x[::-1], axis=0); array([1, 2], ndmin=3)
    m.reshape(3, 8, order="F"); m.T.copy("F").strides; ones((2, 3), order="F").strides; m.T.flat[k]
    asarray(m.T, order="C").strides; m.T.flat.__setitem__(slice(None, None, 5), [7, 8]); m.flat[3]
    linspace(0, 1, 5, retstep=True); linspace(t, 9, 3, axis=1); divide(1, v, out=t, where=v != 0)
    add(v, v, t); multiply(k, k, dtype=f32); sum(m, 1, out=v[:4]); cumsum(k, out=t); sqrt(t, v)
    lib.stride_tricks.sliding_window_view(x, (2, 3), (0, -1)); lib.stride_tricks.sliding_window_view(v, 3)
    reshape(m, (3, 8), order="F"); ravel(m, "F"); m.flatten("F")

    unravel_index(k, (2, 3)); unravel_index(5, (2, 2, 2), "F"); ravel_multi_index((k, k), (6, 7))
    ravel_multi_index((k, k - 2), (4, 2), ("clip", "wrap"), "F"); indices((2, 3))
    indices((2, 3), f32, True); fromfunction(lambda p, q: p * q, (2, 3)); m[ix_(k[1:3], b[0])]
    tri(3, 4, 1); tril_indices(3, -1); triu_indices(3, 1, 5); tril_indices_from(m)
    triu_indices_from(m, 2); mask_indices(3, triu, 1); diag_indices(3); diag_indices_from(m[:, :4])
    mgrid[:2, 0:1:3j]; mgrid[1:5]; ogrid[:2, :3]; r_[v, 0, t]; r_[1:4, 9]; c_[v, t]; m[s_[1:]]

    copyto(m, 9, where=b); put(m.T, k, [1, 2]); put(v, [-1, 9], 5, "clip"); v.put([-1], 5)
    put(v, k + 5, t, mode="wrap"); putmask(m, b, v); place(m, b, v); put_along_axis(m, i % 4, 9, 0)
    put_along_axis(v, k[:3], t[:3], None); fill_diagonal(m, [7, 8]); fill_diagonal(r.T, 0, True)
    compress(b[0], m, 1); compress([0, 1], m); extract(b, m); delete(m, -1, 0); delete(v, k)
    delete(m, slice(1, None, 2), 1); delete(m, b[0], 1); delete(v, []); insert(v, 2, 9)
    insert(m, 1, v[:4], 1); insert(m, [1], m[:, :2], 1); insert(v, k, t); insert(v, [-1, 7], 4)
    insert(v, slice(1, 5, 2), [8, 9]); insert(v, 0, t); trim_zeros(t); trim_zeros(v * 0)
    trim_zeros(t[::-1], "f"); trim_zeros(t[::-1], "b")

    select([m > 1, b], [m, 7], -1); select([b], [1]); choose(i % 3, [m, 5, m[0]])
    choose(k, [v, t], mode="clip"); piecewise(v, [v < 0, v > 2], [abs, lambda u: u * u, 9])
    piecewise(v, v < 0, [1]); apply_along_axis(lambda u: u[:2] * u[:3, None], 1, x)
    apply_along_axis(lambda u: u.sum(), 0, m); apply_over_axes(sum, x, [0, -1])

    partition(r, 7)[:, 7]; partition(m, [1, 2], 0)[1:3]; argpartition(r, -3)[:, -3]; lexsort((t, v))
    r.argpartition(0)[:, 0]; lexsort(x); lexsort(x, 0); sort_complex(z); sort_complex(v)
    union1d(v, k); intersect1d(v, k); intersect1d(m, v, return_indices=True); setdiff1d(m, v)
    setdiff1d(t[::-1], v, True); setxor1d(v, k); intersect1d(odd, odd); setxor1d(none, v)
    unique(b[:, :2], True, True, True, axis=0); unique(x % 2, return_inverse=True, axis=-1)
    unique(v, return_counts=True, axis=0); unique(none, axis=0); t.searchsorted(v)

    quantile(r, [0, 0.25, 1]); quantile(x, t / 8, (0, 2), keepdims=True); percentile(i, 35, 0)
    quantile(odd, 0.5, 1); percentile(r, [[10], [90]], -1); quantile(s, 0.5); nanmedian(odd, 1)
    nanmedian(i); nanquantile(odd, 0.2, 0); nanpercentile(odd, [5, 50], 1, keepdims=True)
    [quantile(r[:, :40], arange(17) / 16, 1, method=how) for how in {METHODS.split()}]
    quantile(i, 0.3, method="lower"); quantile(b, 0.7, method="higher")

    ptp(m, 1); average(m); average(m, 0, t[1:5], True); average(i, weights=i * i, keepdims=True)
    average(x, (2, 0), abs(x[:, 0].T) + 1); average(i, 1, returned=True); cov(r); cov(v, t); cov(v)
    cov(m, rowvar=False, bias=True); cov(r[:2, :7], fweights=k, aweights=t); cov(r, dtype=f32)
    cov(v, t, ddof=2, fweights=k); cov(z, z[::-1]); corrcoef(r); corrcoef(v, t); corrcoef(v)
    nanprod(odd, 1); nancumsum(odd); nancumprod(odd, 0); nanvar(odd, 1); nanstd(odd, 0, ddof=2)
    nanstd(i); nanargmax(odd); nanargmin(odd, 0, keepdims=True); nanargmax(i, 1)
    sum(i, where=b); sum(b, initial=5); sum(k.astype(u8), initial=2**63)
    prod(m, 1, where=b[0], initial=2); mean(m, 1, where=b)
    mean(i, where=b); max(m, 0, where=b, initial=-9); min(none, 0, initial=4); max(i, initial=99)
    any(m > 2, 0, where=b); all(m > 0, 1, where=b); var(m, 1, where=b); m.std(where=b, ddof=1)
    nansum(odd, 1, initial=1); nanmax(odd, 1, initial=4); nanmean(odd, where=odd < 5)
    nanmin(odd, where=odd > 0, initial=2); var(z, where=[True, True, False, True])

    bincount(k, t); bincount(k, minlength=9); bincount(k[:0]); bincount(b[0]); bincount(k[::-2])
    bincount(k.astype(u8)); digitize(v, t); digitize(m, t[::-1], True); digitize(ends, t)
    histogram(r); histogram(i, 4); histogram(m, 4, (-2, 2)); histogram(r, [-1, 0, 0, 0.25, 3])
    histogram(ends, t); histogram(v, 3, weights=k); histogram(r, 5, density=True); histogram(none)
    histogram(v * 0); histogram(i, [-9, 0, 5]); histogram(r, 3, (0, 1), weights=r); histogram(s, 1)
    histogram(arange(101) / 10, 100); histogram(m.astype("f2"), [0, 1, 2]); histogram(v, [0, inf])
    [histogram_bin_edges(r, rule) for rule in ("auto", "fd", "sqrt", "sturges", "rice", "scott")]
    histogram(i, "auto"); histogram2d(r[0], r[1], 3); histogram2d(v, t, t, weights=k)
    histogram2d(v, t, (2, 3), [(0, 4), (0, 6)], True); histogramdd(r[:3].T, (2, 3, 2))
    histogramdd([v, t], [[0, 1, 3], 2]); histogramdd(v); histogram(v, 2, (1, 1))

    interp(r, t, v); interp(ends, t, v, -5, 5); interp(2.1, t, k); interp(v, [1], [4])
    interp(m * 3, t, v, period=5.1); interp(t, t, ends[3:]); interp(v, t[:4], z); gradient(m)
    gradient(i, 2, axis=0); gradient(v, t); gradient(v, t, edge_order=2); gradient(m, 0.5, t[:6])
    gradient(x, s, edge_order=2); gradient(v[:2], t[:2]); trapezoid(m); trapezoid(v, t)
    gradient(odd[0], [1, 3, 5, 7])
    trapezoid(i, t[:4], axis=0); trapezoid(m, m, axis=0); trapezoid(v, dx=0.5); ediff1d(m)
    ediff1d(k, [1, 2], 0); unwrap(m * 2); unwrap(i, axis=0, period=8); unwrap(k, 3, period=4.0)
    [f(v[:p], t[1:q], mode) for f in (convolve, correlate) for p, q in ((7, 5), (4, 7), (3, 7), (6, 4)) for mode in ("full", "same", "valid")]
    convolve(k, k); convolve(b[0], b[1]); correlate(z, z[1:], "full"); correlate(z[:2], z, "same")
    convolve(v, ends[6:9]); convolve(s, v); hanning(6); hamming(1); blackman(7); bartlett(0)
    bartlett(4); kaiser(6, 14)

    polyval(v, r); polyval([1, 2], k); polyval(k, 2); polyadd(v, t[:3]); polysub(k[:2], v)
    polymul(t, v); polyder(v, 2); polyint(v, 2, [1, 2]); polyint(k); poly(v); vander(v); vander(k, 0)
    vander(k, 3, True); (2 * poly1d(t) * poly1d([1, 2], True) - 1).deriv().integ()(v)

    add.at(v, k, t); add.at(v, k - 7, 1); add.at(m, (k % 4, k), t); add.at(m, k % 4, m[0].copy())
    add.at(i[::2, 1], [0, 0], 5); add.at(m, (slice(None), k), 1); add.at(m, b, 1); add.at(v, 2, 1)
    subtract.at(k, [1, 1], 3); maximum.at(v, k, t); minimum.at(m, (k % 4, k), -t); add.at(z, k % 4, 1j)
    multiply.at(m, k % 4, 2); logical_or.at(b, k % 4, b[0].copy()); add.at(b, [0, 0], True)
    add.at(v, k[:0], 1); add.reduceat(v, k); add.reduceat(i, [0, 1, 4], 1); maximum.reduceat(r.T, k)
    multiply.reduceat(v, [0]); logical_and.reduceat(m, [0, 2]); add.reduceat(v, k[:0])
    add.reduce(m); maximum.accumulate(v); multiply.outer(v, [1, 2]); minimum.reduce([3, 1])

    frombuffer(b"abcd", u8); fromiter(range(3), f32); fromstring("1 2", sep=" "); array_str(v)
    loadtxt(io.StringIO("1 2\\n3 4")); genfromtxt(io.StringIO("1,,3"), delimiter=","); array_repr(v)
    vectorize(lambda p, q: p if p > q else 0.5)(v, 1)
    array2string(m, precision=1); common_type(v, k); min_scalar_type(s); issubdtype(v.dtype, floating)
"""  # noqa: E501
# These need `linalg`.
FITS = """
    polyfit(t, v, 2); polyfit(k, r[:2, :7].T, 1, w=t + 1); polyfit(t, v, 1, cov=True)
    polyfit(t, v, 3, full=True)[:2]; polyfit(t, r[:2, :7].T, 1, cov="unscaled")
"""
REFUSED = """
    gcd(v, 2); ldexp(v, v); packbits(v); unpackbits(k); bitwise_count(v); asarray_chkfinite(odd)
    geomspace(0, 1); block([[m], m]); block((m, m)); array_split(v, 0); vsplit(v, 1); dsplit(m, 1)
    fliplr(v); rot90(v); rot90(m, 1, (0, 0)); resize(v, -1); cross(v, v); unravel_index(k, (2, 2))
    ravel_multi_index((k, -k), (9, 9)); ravel_multi_index((v, v), (9, 9)); ix_(m); put(v, k + 2, 1)
    putmask(v, b, 1); place(m, b, []); put_along_axis(m, k, 1, 0); fill_diagonal(v, 1); delete(v, 7)
    delete(v, k + 2); delete(v, b[0]); insert(v, 8, 0); compress(b, m)
    select([b], []); select([m], [m]); choose(k, [v, t]); piecewise(v, [v > 0], [1, 2, 3])
    partition(v, 7); lexsort((v, m)); quantile(v, 1.5); percentile(v, -1); quantile(v, t)
    quantile(v, 0.5, method="best"); average(m, weights=v); average(m, 0, v); average(v, weights=v * 0)
    cov(x); cov(v, fweights=t); cov(v, aweights=v); nanargmax(odd, 1); max(m, where=b); ptp(none)
    sum(m, where=i); bincount(k - 1); bincount(v); bincount(i); bincount(k, t[1:]); digitize(v, v)
    bincount(k, minlength=-1); histogram(odd); histogram(v, 0); histogram(v, v); histogram(v, 2.5)
    histogram(v, 3, (1, 0)); histogram(v, 3, (0, inf)); histogram(v, weights=m); histogram(v, "best")
    histogram2d(v, t[1:]); interp(v, t, t[1:]); interp(v, t[:0], t[:0]); gradient(v[:1])
    gradient(m, 1, 2, 3); gradient(v, t[1:]); convolve(v, v[:0]); convolve(m, v); vander(m)
    convolve(v, v, "most"); ediff1d(k, 0.5); add.at(v, k + 2, 1); add.at(v, k, m); add.reduceat(v, [7])
    maximum.at(v, k + 2, 1); add.reduceat(v, [-1]); polyder(v, -1)
    histogram(v, 9, (1, 1 + 1e-7)); histogram(v, 2, (1e8, 1e8)); asarray(m, order="F", copy=False)
    put_along_axis(v, k[:3], t[:2], None); geomspace(t, 1)
"""  # noqa: E501

pytestmark = [pytest.mark.needs("float64", "int64"), pytest.mark.filterwarnings("ignore")]


def calls(table):
    return [call.strip() for line in table.splitlines() for call in line.split(";") if call.strip()]


def evaluate(call, library, convert):
    """The result, and the arrays that the call names as it leaves them."""
    used = set(re.findall(r"\w+", call))
    arrays = {name: convert(HOST[name]) for name in HOST if name in used}
    names = {name: getattr(library, name) for name in used & {*cm.__all__} & {*np.__all__}}
    return eval(call, names | CONSTANTS | arrays), list(arrays.values())


def assert_alike(ours, theirs):
    if isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(theirs, np.ndarray | np.generic):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        # Most inputs are float32, whose rounding a float64 result may inherit.
        bound = 32 * np.finfo(np.float32).eps * (theirs.dtype.kind in "fc")
        scale = np.median(abs(theirs[np.isfinite(theirs)])) if bound and theirs.size else 0
        np.testing.assert_allclose(np.asarray(ours), theirs, bound, np.nan_to_num(bound * scale))
    else:
        assert (type(ours), ours) == (type(theirs), theirs)


def check(call):
    dirty_the_pool()
    expected = evaluate(call, np, np.copy)
    for library in cm, np:
        assert_alike(evaluate(call, library, cm.asarray), expected)


@pytest.mark.parametrize("call", calls(QUICK))
def test_the_most_used(call):
    check(call)


@pytest.mark.slow
@pytest.mark.parametrize("call", calls(CALLS + FITS))
def test_results(call):
    pytest.importorskip("numpy", "2.4")
    check(call)


@pytest.mark.slow
@pytest.mark.parametrize("call", calls(REFUSED))
def test_errors_have_numpys_types(call):
    with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError)) as expected:
        evaluate(call, np, np.copy)
    kind = next(each for each in expected.type.__mro__ if each.__module__ == "builtins")
    with pytest.raises(kind):
        evaluate(call, cm, cm.asarray)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    calls("""
    histogram(r, 7); histogram(r, t, weights=r); bincount(k, minlength=6); histogram2d(v, t, 2)
    nanquantile(odd, t / 8, 1); interp(r, t, v); cov(r); convolve(v, t); gcd(i, 12); digitize(v, t)
    add.at(v, k, t); maximum.at(v, k, t); add.reduceat(v, k); insert(v, k, t); put(v, k, t)
    """),
)
def test_under_jit(call):
    names = [name for name in HOST if name in re.findall(r"\w+", call)]
    function = eval(f"lambda {', '.join(names)}: np.{call}", {"np": np})
    arrays = [cm.asarray(HOST[name]) for name in names]
    assert_alike((cm.jit(function)(*arrays), arrays), evaluate(call, np, np.copy))


def test_every_function_has_a_row():
    from coopml._functions import _numpy

    ours = {
        name for name in cm.__all__ if getattr(vars(_numpy).get(name), "__module__", 0) == "coopml"
    }
    untested = ours - {*re.findall(r"\w+", QUICK + CALLS + FITS), "ndarray", "row_stack"}
    assert untested == {"fromfile", "isfortran", "isscalar", "savetxt", "savez", "savez_compressed"}


def test_scalars_are_scalars():
    x = cm.ones(2, cm.float32)
    assert [cm.isscalar(each) for each in (x[0], 1, x[0, ...], x)] == [True, True, False, False]


def test_a_range_may_be_an_array():
    x = cm.asarray(HOST["t"])
    assert cm.histogram2d(x, x, 1, np.array([[0, 3], [0, 1]]))[0].tolist() == [[2]]


def test_overlapping_windows_are_read_only():
    x = cm.arange(6, dtype=cm.float32)
    windows = cm.lib.stride_tricks.sliding_window_view(x, 3)
    for each in windows, windows[::2], windows.T[::-1]:
        with pytest.raises(ValueError, match="read-only"):
            each -= 1
    windows[::3] = 1
    assert x.tolist() == [1] * 6


def test_what_a_mask_leaves_out_has_no_gradient():
    inverse = cm.grad(lambda x: cm.divide(1, x, out=cm.zeros_like(x), where=x != 0).sum())
    assert inverse(cm.asarray([2, 0], cm.float32)).tolist() == [-0.25, 0]


def test_orders_in_memory():
    x = cm.asarray(HOST["m"])
    assert [cm.isfortran(each) for each in (x, x.T, x[0], x.T[::2])] == [False, True, False, False]
    assert cm.ascontiguousarray(x) is x
    assert cm.isfortran(cm.asfortranarray(x))


def test_numpys_files(tmp_path):
    x = cm.asarray(HOST["m"])
    np.save(tmp_path / "a.npy", x)
    np.savez(tmp_path / "b.npz", x, named=x)
    cm.savez_compressed(tmp_path / "c.npz", named=x)
    cm.savetxt(tmp_path / "d.txt", x)
    HOST["m"].tofile(tmp_path / "e")
    with np.load(tmp_path / "b.npz") as b, np.load(tmp_path / "c.npz") as c:
        found = [np.load(tmp_path / "a.npy"), b["arr_0"], b["named"], c["named"]]
    found += [cm.loadtxt(tmp_path / "d.txt", np.float32), cm.fromfile(tmp_path / "e", np.float32)]
    assert all(each.tobytes() == x.tobytes() for each in found)


def test_the_share_of_cupys_functions():
    lines = (ROOT / "tests" / "data" / "cupy-functions.txt").read_text("utf-8").splitlines()
    names = " ".join(lines[1:]).split()
    # `save` and `load` have another meaning here.
    missing = {name for name in names if not hasattr(cm, name)} | {"save", "load"}
    assert len(missing) <= 0.1 * len(names)
    page = (ROOT / "docs" / "numpy.md").read_text("utf-8")
    stated = re.search(r"has (\d+) of the (\d+) .*?The others are (.*?)\.\s", page, re.DOTALL)
    assert (int(stated[1]), int(stated[2])) == (len(names) - len(missing), len(names))
    assert set(re.findall(r"`(\w+)`", stated[3])) == missing


def loads_on_first_use():
    import sys

    assert not {"coopml._functions._numpy", "coopml.random"} & sys.modules.keys()
    assert cm.histogram.__module__ == "coopml"
    assert "histogram" in dir(cm)
    draw = cm.jit(lambda: cm.random.rand())  # The first draw of all is traced.
    assert draw().item() != draw().item()


def test_they_load_on_first_use():
    run_isolated(loads_on_first_use)


def test_flat_stays_on_the_device_and_a_polynomial_is_its_coefficients():
    x = cm.asarray([[1.0, 2.0], [3.0, 4.0]], cm.float32)
    for found, expected in (np.sum(x.flat), 10), (np.negative(x.T.flat), [-1, -3, -2, -4]):
        assert (type(found), found.tolist()) == (cm.Array, expected)
    assert np.asarray(cm.poly1d(x[0])).tolist() == [1, 2]
