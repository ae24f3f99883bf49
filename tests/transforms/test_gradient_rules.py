"""First and second derivatives of every function of the namespace."""

import inspect
import re

import numpy as np
import pytest

import coopml as cm
from coopml import _core
from differences import assert_derivatives

pytestmark = pytest.mark.needs("float64", "int64")

_draw = np.random.default_rng(7).uniform
# A call is differentiated by each of these that it names.
OPERANDS = {
    "x": _draw(0.1, 0.9, (3, 4)),
    "y": _draw(0.1, 0.9, (3, 4)),
    "v": _draw(-1, 1, 4),
    "b": _draw(-1, 1, (2, 4, 3)),
    "image": _draw(-1, 1, (2, 4, 6, 5)),
    "w": _draw(-1, 1, (4, 2, 3, 2)),
    "q": _draw(-1, 1, (2, 4, 3, 5)),
    "k": _draw(-1, 1, (2, 2, 4, 5)),
    "u": _draw(-1, 1, (2, 2, 4, 3)),
}
AT = np.array([[2, 0, 2, -1], [1, 1, 1, 0], [0, 3, -2, 2]])


def written(x, key, value):
    x = x * 1
    x[key] = value
    return x


def changed(function, x, *arguments):
    function(x := x * 1, *arguments)
    return x


def updated_in_place(x, v):
    y = cm.exp(x)  # It is saved for its own gradient, and then overwritten.
    y *= y
    y[1:] += y[:-1] * v
    y.T[0] = v[:3]
    cm.sin(y[:, ::-2], out=y[:, :2])
    cm.matmul(y[:, :3], x, out=y)
    x[0] = 5
    return y * x


CALLS = """
cm.acosh(x + 1)
cm.where(x > 0.5, x, v)
cm.pow(x, 3), 2**x, x**2, x**0.5, x**-1, cm.pow(x - x, 0)
cm.maximum(x, 0.5), 1 - x, 2 / x, x * np.arange(4), x + [1, 2, 3, 4]
cm.copysign(v, x - 0.5), cm.abs(v), cm.relu(v)
cm.round(x, 1) * x
cm.clip(x, 0.3, y), cm.nan_to_num(x), cm.real(x), cm.imag(x), cm.conj(x), cm.angle(v)
cm.array(x), cm.asarray(x[0, 0]), cm.astype(x, cm.float64), x.astype(cm.int32) * x
cm.full((2, 4), v), cm.full_like(x, v[0]), cm.zeros_like(x) + x, cm.ones_like(x) * x
cm.reshape(x.T, -1), cm.ravel(b.mT), cm.permute_dims(b, (1, 2, 0)).reshape(4, 6), x.flatten()
cm.matrix_transpose(b), cm.swapaxes(b, 0, 1), cm.moveaxis(b, 0, 2), cm.flip(b, (0, 2))
cm.squeeze(cm.expand_dims(x, 1)), cm.atleast_1d(v[0]), cm.atleast_2d(v)
cm.broadcast_to(v, (2, 3, 4)), *cm.broadcast_arrays(x[:, :1], v), *cm.meshgrid(v, x[:, 0])
cm.unstack(b, axis=1)
cm.split(x, 2, 1) + cm.split(v, [1, 3])
cm.diagonal(b, 1, 1, 2), cm.diag(v, 1), cm.diag(x), cm.tril(x), cm.triu(x, 1), cm.trace(x)
x[1], x[::-1, 1::2], x[1, 2] * x[0], x[:0].sum() + v
x[AT[0] % 3], x[:, AT], x[x > 0.5], x[[0, 0, 2], [1, 1, -1]]
b[[1, 1, 0], :, [2, 2, 0]], b[::-1, AT, 1], cm.broadcast_to(v, (3, 4))[[0, 2, 2], [1, 1, 3]]
cm.broadcast_to(v, (3, 4))[[0, 0, 1]], cm.broadcast_to(v, (3, 4))[:, [1, 1]]
cm.take(x, AT), cm.take(x, cm.asarray(AT * 3), 1, mode="clip"), cm.take(v, np.arange(1100) % 3)
cm.take_along_axis(x, AT, 1), cm.take_along_axis(x[:1], AT, 1)
written(x, 1, v), written(x, x > 0.5, v[0]), written(x, (slice(None), slice(2)), 0)
written(x, [0, 2, 0], y), written(x, [1, 1], v), written(b, ([0, 0], slice(None), [1, 1]), x[1:])
updated_in_place(x, v)
cm.concat([x, v[None], x]), cm.stack([x, y], 1), cm.vstack([x, v]), cm.hstack([x, y])
cm.tile(x, (2, 1, 2)), cm.repeat(x, 2, 0), cm.repeat(v, [2, 0, 1, 3]), cm.roll(x, (1, 2), (0, 1))
cm.diff(x, 2, prepend=y)
cm.pad(x, 2, constant_values=v[0]), *(cm.pad(x, 2, mode) for mode in ("edge", "reflect", "wrap"))
cm.sum(b), cm.sum(b, (0, 2), keepdims=True), cm.mean(b, 1)
cm.prod(b, (0, 2)), cm.prod(v - v[1] + 1e-300), cm.max(b, 1), cm.min(b)
cm.var(x, 0, ddof=1), cm.std(b), cm.median(x, 1), cm.median(x, 0)
(f(cm.where(AT == 2, cm.nan, x), 1) for f in (cm.nansum, cm.nanmean, cm.nanmax, cm.nanmin))
cm.cumsum(x), cm.cumulative_sum(b, axis=1, include_initial=True)
cm.cumprod(x), cm.cumulative_prod(b * (b > -0.5), axis=1, include_initial=True)
np.maximum.accumulate(x, 1), np.linalg.norm(x, axis=0)
cm.sort(b, 1, descending=True), *cm.topk(x, 2), cm.unique(x), cm.unique_values(v)
*cm.unique_all(v), *cm.unique_counts(v), *cm.unique_inverse(v)
cm.softmax(b, 1), cm.log_softmax(x)
cm.layer_norm(x, v, y), cm.rms_norm(x, v)
cm.rotary(b.mT, AT[:, 0], v[:2]), cm.rotary(x, 3, v[:2], interleaved=True, scale=2)
cm.matmul(x, b), b @ x, x @ v, v @ b, v @ v, b.mT @ b, x.T @ np.ones((3, 2))
cm.dot(x, b), cm.inner(x, y), cm.outer(v, x), cm.tensordot(b, x, ([1, 2], [1, 0])), cm.vecdot(x, v)
cm.einsum("bij,jk,k->bi", b, x, v), cm.einsum("ii->i", x[:, 1:]), cm.einsum("ij->j", x)
cm.linear(b, x.T, v, residual=v[0]), cm.linear(v, x)
(cm.linear(4 * b, x.T, v, name) for name in _core.ACTIVATIONS)
cm.conv2d(image, w, v, groups=2, activation="tanh", residual=v[0])
cm.conv2d(image[:, :2], w, stride=(2, 3), padding=((3, 0), (1, 2)), dilation=(1, 2))
cm.max_pool2d(image, (3, 2), stride=2, padding=1, ceil_mode=True)
(cm.avg_pool2d(image, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=c) for c in (0, 1))
cm.attention(q, k, u), cm.attention(q[0, 0], k[0, 0], u[0, 0], causal=True, scale=2)
cm.attention(q, k, u, x), cm.attention(q, k[:1], u[:1], v, fill=0), cm.attention(q, k, u, AT > 1)
cm.attention(q, k, u, causal=True, length=[2, 4])
cm.attention(cm.tile(x, (44, 1)), cm.tile(y, (46, 1)), cm.tile(y.T, (46, 1))[46:], causal=True)
cm.stop_gradient(x) * 0 + x
""".strip().splitlines()

# These are formulas of the functions above, with no rules of their own, so CI leaves them out.
COMPOSED = """
cm.deg2rad(x), cm.rad2deg(x), cm.fabs(v), cm.fix(x * 3) * x, *cm.divmod(x, 0.37), *cm.modf(x * 3)
cm.float_power(x, y), cm.heaviside(v, 1) * v, cm.logaddexp2(x, y), cm.ldexp(x, AT), cm.frexp(x)[0]
cm.sinc(x), cm.sinc(v - v[0]), cm.i0(v), cm.real_if_close(x), cm.copy(x), cm.asarray_chkfinite(x)
cm.ascontiguousarray(x.T), cm.asfortranarray(x), cm.diagflat(v), cm.atleast_3d(x), cm.append(x, v)
cm.logspace(v[0], v[1], 3), cm.geomspace(x[0, 0], x[0, 1], 4), cm.column_stack([v, v])
cm.dstack([x, y]), cm.block([[x], [v]]), *cm.array_split(v, 3), *cm.hsplit(x, 2), *cm.vsplit(x, 3)
*cm.dsplit(b, 3), cm.fliplr(x), cm.flipud(x), cm.rot90(x), cm.rollaxis(b, 2), cm.resize(v, 9)
cm.kron(x, v), cm.vdot(x, y), cm.cross(b, v[:3]), cm.delete(v, 1), cm.insert(x, 1, v, 0)
cm.compress([1, 0, 1], x, 0), cm.extract(AT, x), cm.trim_zeros(v), cm.select([AT > 1], [x], y)
cm.choose(AT % 2, [x, y]), cm.piecewise(x, [AT > 1], [cm.sin, cm.exp])
cm.apply_along_axis(cm.cumsum, 0, x), cm.apply_over_axes(cm.prod, b, [0, 2])
changed(cm.put, x, [1, 5], v), changed(cm.putmask, x, AT, v), changed(cm.place, x, AT, v)
changed(cm.copyto, x, v), changed(cm.fill_diagonal, x, v), changed(cm.put_along_axis, x, AT, y, 1)
changed(cm.add.at, v, AT, x), changed(cm.maximum.at, v, AT, x), changed(cm.multiply.at, v, AT, x)
cm.add.reduceat(x, [0, 3, 1], 1), cm.partition(x, 1), cm.sort_complex(v).real, cm.union1d(x, v)
cm.intersect1d(v, v), cm.setdiff1d(x, v), cm.setxor1d(x, v), cm.unique(x, axis=0)
cm.quantile(x, y[0], 1), cm.percentile(x, 30), cm.nanquantile(x, 0.3), cm.nanpercentile(x, 9, 0)
cm.nanmedian(x), cm.ptp(x), cm.average(x, 1, y), cm.cov(x, aweights=y[0]), cm.corrcoef(x)
(f(cm.where(AT == 2, cm.nan, x)) for f in (cm.nanprod, cm.nancumsum, cm.nancumprod))
(f(cm.where(AT == 2, cm.nan, x), 1) for f in (cm.nanvar, cm.nanstd))
cm.sum(x, where=AT > 0, initial=v[0]), cm.max(x, 0, initial=0.5), cm.mean(x, where=AT > 0)
cm.bincount(AT[1], v), *cm.histogram(x, 3, weights=y), cm.histogram_bin_edges(x)
cm.histogram2d(AT[0], AT[2], 2, weights=v)[0], cm.histogramdd(AT.T, 2, weights=v)[0]
cm.interp(x, cm.sort(v), y[0]), *cm.gradient(x), cm.gradient(y[0], cm.sort(v), edge_order=2)
cm.trapezoid(x, y), cm.ediff1d(x), cm.unwrap(x * 9), cm.convolve(x[0], v), cm.correlate(x[0], v[:2])
cm.polyval(v, x), cm.polyadd(v, x[0]), cm.polysub(v, x[0]), cm.polymul(v, x[0]), cm.polyder(v)
cm.polyint(v), cm.poly(v), cm.vander(v)
cm.polyfit(v, x.T, 1)
""".strip().splitlines()

# Their results are no floats, or depend on no float array.
WITHOUT_GRADIENT = """
all allclose any arange argmax argmin argsort argwhere array_equal asnumpy broadcast_shapes can_cast
count_nonzero devices empty empty_cache empty_like eye finfo flatnonzero from_dlpack get_device grad
iinfo isclose isdtype isin jit linspace load max_tier nonzero ones profile result_type save
searchsorted set_device synchronize upload value_and_grad vjp zeros html_summary timeit
equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit
argpartition array2string array_equiv array_repr array_str bartlett bitwise_count blackman
common_type diag_indices diag_indices_from digitize frombuffer fromfile fromfunction fromiter
fromstring gcd genfromtxt hamming hanning identity indices iscomplex iscomplexobj isfortran isneginf
isposinf isreal isrealobj isscalar ix_ kaiser lcm lexsort loadtxt mask_indices may_share_memory
min_scalar_type nanargmax nanargmin ndim packbits ravel_multi_index savetxt savez savez_compressed
shape size tri tril_indices tril_indices_from triu_indices triu_indices_from unpackbits
unravel_index vectorize
""".split()  # noqa: SIM905

ELEMENTWISE = [
    f"cm.{name}({', '.join('xy'[: len(inspect.signature(getattr(cm, name)).parameters) - 1])})"
    for name in _core.OPERATIONS
    if name not in (*WITHOUT_GRADIENT, "acosh", "where") and not re.match("bitwise|logical", name)
]


def check(call, **options):
    names = [name for name in OPERANDS if re.search(rf"(?<![\w.\"])({name})\b(?![=\"])", call)]

    def function(*arrays):
        copies = {name: x.copy() for name, x in zip(names, arrays, strict=True)}
        result = eval(f"({call})", globals() | copies)
        return tuple(result) if inspect.isgenerator(result) else result

    assert_derivatives(function, *(OPERANDS[name] for name in names), **options)


@pytest.mark.parametrize("call", ELEMENTWISE + CALLS)
@pytest.mark.long
def test_two_derivatives(call):
    check(call)


@pytest.mark.slow
@pytest.mark.parametrize("call", COMPOSED)
def test_two_derivatives_of_formulas(call):
    check(call)


@pytest.mark.slow
@pytest.mark.parametrize("call", ELEMENTWISE + CALLS)
def test_two_derivatives_under_jit(call):
    if re.search(r"unique|\[x > 0.5\]|repeat", call):
        pytest.skip("its shape depends on values")
    check(call, transform=cm.jit)


def test_no_function_is_forgotten():
    covered = {
        *re.findall(r"cm\.(\w+)", " ".join(CALLS + COMPOSED + ELEMENTWISE)),
        *WITHOUT_GRADIENT,
    }
    covered = {getattr(cm, name) for name in covered}
    functions = {name: f for name in cm.__all__ if inspect.isroutine(f := getattr(cm, name))}
    ours = {name: f for name, f in functions.items() if f is not getattr(np, name, None)}
    missing = [name for name, f in ours.items() if f not in covered]
    assert [
        name for name in missing if not re.match("bitwise|logical", functions[name].__name__)
    ] == []
