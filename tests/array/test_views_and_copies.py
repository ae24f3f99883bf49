"""Whether each function and method gives a view, a copy or a scalar, against NumPy."""

import copy
import inspect
import re

import numpy as np
import pytest

import coopml as cm

# Of a row-major array of shape (4, 4, 4).
LAYOUTS = """
    a[1, 1, 1]; a[1, 1, 1, ...]; a[1, 1, :1]; a[1, 1]; a[1, :, 1]; a[1, 1, ::-1]; a[1]; a[1].T
    a[1, :, :1]; a[1, ::2, ::2]; a[:, :, 1]; a[1, :1]; a; a[:, ::-1]; a.transpose(1, 0, 2)
    xp.broadcast_to(a[1, 1, 1, ...], 4); xp.broadcast_to(a[1, 1], (4, 4))
"""
# Any other function is tried as f(x) or f(x, x), and any other method as x.f(). `i` is a 0-d index.
CALLS = """
    xp.array(x); xp.array(x, copy=None); xp.asarray(x); xp.asarray(x, f32); xp.asarray(x, i32)
    xp.asarray(x, copy=True); xp.astype(x, f32); xp.astype(x, f32, copy=False); xp.astype(x, i32)
    xp.broadcast_arrays(x, x); xp.broadcast_to(x, x.shape); xp.broadcast_to(x, (2, *x.shape))
    xp.clip(x, 0, 1); xp.clip(x, None, None); xp.clip(x, None, 1); xp.round(x, 1); xp.round(x)
    xp.round(x.astype(i32), -1); xp.round(x.astype(i32), -20); xp.nan_to_num(x)
    xp.nan_to_num(x, copy=False); xp.nan_to_num(x.astype(i32))
    xp.concat([x]); xp.concatenate([x], None); xp.stack([x]); xp.hstack([x]); xp.vstack([x])
    xp.diff(x); xp.diff(x, 0); xp.pad(x, 0); xp.pad(x, 0, "edge"); xp.pad(x, 1, "wrap")
    xp.repeat(x, 1); xp.repeat(x, 1, 0); xp.roll(x, 0); xp.roll(x, 0, 0); xp.tile(x, 1)
    xp.tile(x, ()); xp.split(x, 1); xp.unstack(x); xp.unstack(x, axis=-1)
    xp.einsum("...", x); xp.einsum("ij->ji", x); xp.einsum("ii->i", x); xp.einsum("ij->i", x)
    xp.einsum("i->", x); xp.einsum("ii", x); xp.einsum("i,i", x, x); xp.einsum("ij,jk", x, x)
    xp.einsum("...,", x, f32(1)); xp.dot(x, x); xp.dot(x, f32(1)); xp.inner(x, x); xp.outer(x, x)
    xp.tensordot(x, x, 0); xp.tensordot(x, x, 1); xp.tensordot(x, x, x.ndim)
    xp.tensordot(x.T, x, ([1], [0]))
    xp.expand_dims(x, 0); xp.expand_dims(x, ()); xp.moveaxis(x, 0, -1); xp.moveaxis(x, (), ())
    xp.swapaxes(x, 0, -1); xp.flip(x); xp.flip(x, ()); xp.reshape(x, -1); xp.reshape(x, x.shape)
    xp.reshape(x, ()); xp.reshape(x, (2, -1)); xp.reshape(x, (-1, 2))
    xp.meshgrid(x); xp.meshgrid(x, x, sparse=True); xp.meshgrid(x, x, copy=False)
    xp.full(x.shape, x); xp.full_like(x, x); xp.linspace(x, x, 1); xp.where(x > 0, x, x)
    xp.isclose(x, x); xp.isin(x, x); xp.isin(x, x, invert=True); xp.isin(x, [])
    xp.searchsorted(x.ravel(), x); xp.sort(x); xp.sort(x, 0); xp.argsort(x); xp.argsort(x, 0)
    xp.sum(x); xp.sum(x, ()); xp.sum(x, keepdims=True); xp.max(x); xp.max(x, -1); xp.median(x)
    xp.median(x, ()); xp.median(x, keepdims=True); xp.cumsum(x); xp.cumsum(x, 0)
    xp.take(x, 0); xp.take(x, i); xp.take(x, [0], 0); xp.take_along_axis(x, x.astype(i32) * 0, 0)
    xp.i0(x[None]); xp.poly(x.ravel()[:3]); xp.histogramdd(x.reshape(-1, 1))
    xp.interp(x, [0, 1], [0, 1]); xp.logspace(x, x, 1); xp.geomspace(x, x, 1); xp.polyval([1], x)
    xp.polyadd(x, [0]); xp.polysub(x, [0]); xp.convolve(x, [1]); xp.correlate(x, [1]); xp.vdot(x, x)
    xp.partition(x, 0); xp.argpartition(x, 0); x.argpartition(0); x.searchsorted(x); xp.kron(x, x)
    xp.quantile(x, 0.5); xp.percentile(x, 50); xp.nanquantile(x, 0.5); xp.nanpercentile(x, 50)
    xp.gcd(x.astype(i32), 2); xp.lcm(x.astype(i32), 2); xp.ldexp(x, 0); xp.packbits(x > 0)
    xp.unpackbits(x.astype("u1")); xp.piecewise(x, [x > 0], [1]); xp.select([x > 0], [x])
    xp.choose(i, [x]); xp.append(x, x); xp.resize(x, x.shape); xp.rollaxis(x, 0)
    xp.array_split(x, 1); xp.hsplit(x, 1); xp.vsplit(x, 1); xp.dsplit(x, 1)
    xp.cross(x[..., [0, 0, 0]], [0, 0, 1]); xp.apply_along_axis(xp.sum, 0, x)
    xp.apply_over_axes(xp.sum, x, 0)
    np.copy(x); np.linalg.norm(x); np.linalg.norm(x, 1); np.vdot(x, x); np.fliplr(x); np.flipud(x)
    np.add.reduce(x); np.add.outer(x, x); np.add(x, x, dtype=f32); np.maximum.accumulate(x)
    x.astype(f32); x.astype(f32, copy=False); x.astype(i32); x.clip(0, 1); x.dot(x); x.repeat(1)
    x.reshape(-1); x.reshape(x.shape); x.swapaxes(0, -1); x.take(0); x.view(); x.view(i32)
    x.to_device(x.device); x.T; x.mT; x.real; x.imag; copy.copy(x); copy.deepcopy(x)
    +x; x + 0; x * 1; x**1; x == x; x @ x; divmod(x, x); list(x)
    x[()]; x[...]; x[None]; x[0]; x[0, ...]; x[0, 0]; x[:, 0]; x[:1]; x[[0]]; x[True]; x[i]
    x[i, ...]; x[i, 0]; x[np.array(0)]; x[np.int64(0)]
"""
# These wait for the device, so they cannot be traced.
WAITING = """
    xp.nonzero(x); x.nonzero(); xp.flatnonzero(x); xp.argwhere(x); xp.where(x); x[x == x]
    xp.unique(x); xp.unique_all(x); xp.unique_counts(x); xp.unique_inverse(x); xp.unique_values(x)
    xp.from_dlpack(x); xp.asarray_chkfinite(x); xp.trim_zeros(x); xp.tril_indices_from(x)
    xp.triu_indices_from(x); xp.extract(x > 0, x); xp.compress([True], x, 0); xp.union1d(x, x)
    xp.intersect1d(x, x); xp.setdiff1d(x, 0); xp.setxor1d(x, x[:1]); xp.bincount(x.astype(i32))
    xp.polymul(x, x); xp.polyfit(x, x, 1); xp.histogram2d(x, x)[1:]; xp.digitize(x, [0])
    xp.unravel_index(x.astype(i32), 99); xp.ravel_multi_index([x.astype(i32)], 99)
    xp.vectorize(lambda v: v)(x); xp.delete(x, [], 0); xp.insert(x, 0, 1, 0)
"""
# These take no array, or give none.
UNRELATED = """
    allclose arange array_equal broadcast_shapes can_cast empty eye finfo iinfo isdtype load ones
    result_type save zeros fill item tobytes tolist array2string array_repr array_str base_repr
    bartlett blackman hamming hanning diag_indices tri tril_indices triu_indices frombuffer
    format_float_positional format_float_scientific min_scalar_type mintypecode typename
    array_equiv binary_repr copyto fill_diagonal fromfile fromfunction fromiter fromstring
    genfromtxt get_printoptions identity indices issubdtype kaiser loadtxt mask_indices
    may_share_memory place promote_types put put_along_axis putmask savetxt savez savez_compressed
    set_printoptions seterr
"""


def items(text):
    return [each.strip() for each in re.split("[;\n]", text) if each.strip()]


def calls_of_the_rest():
    named = {*re.findall(r"\bxp?\.\w+", CALLS + WAITING)}
    for prefix, ours, theirs in ("xp", cm, np), ("x", cm.Array, np.ndarray):
        for name in sorted({*dir(ours)} & {*dir(theirs)} - {*UNRELATED.split()}):
            public = name[0] != "_" and inspect.isroutine(getattr(ours, name))
            if public and f"{prefix}.{name}" not in named:
                count = getattr(getattr(theirs, name), "nin", int(ours is cm))
                yield f"{prefix}.{name}({', '.join('x' * count)})"


def outcome(call, layout, xp):
    """What each result is, and whether a view of it would be of x, or of a copy of its own."""
    dtype = np.int32 if re.search(r"bitwise|shift|invert\(", call) else np.float32
    a = xp.asarray(np.arange(1, 65, dtype=dtype).reshape(4, 4, 4))
    names = {"xp": xp, "np": np, "copy": copy, "f32": np.float32, "i32": np.int32, "a": a}
    x = eval(layout, names)
    results = eval(call, names | {"x": x, "i": xp.asarray(np.int32(0))})
    # NumPy lays out the results of other inputs as those lie, and coopml in row-major order.
    is_plain = x.ndim and np.may_share_memory(x, x.ravel())
    return [
        "scalar"
        if isinstance(each, int | np.generic) or getattr(each, "_is_scalar", False)
        else "view"
        if np.may_share_memory(each, x)
        else "copy, row-major"
        if is_plain and np.may_share_memory(each, each.ravel())
        else "copy"
        for each in (results if isinstance(results, tuple | list) else [results])
        if each is not None
    ]


def traced_outcome(*arguments):
    """A trace without results compiles nothing."""
    return cm.jit(outcome)(*arguments)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.long
def test_every_result_is_a_view_a_copy_or_a_scalar_as_in_numpy():
    wrong, tried = [], set()
    calls, waiting = [*items(CALLS), *calls_of_the_rest()], items(WAITING)
    for call in calls + waiting:
        for layout in ["a[1, 1]", "a[1].T"] if call in waiting else items(LAYOUTS):
            try:
                expected = outcome(call, layout, np)
            except (ValueError, TypeError, IndexError, AttributeError):
                continue
            try:
                found = (outcome if call in waiting else traced_outcome)(call, layout, cm)
            except np.exceptions.AxisError:
                assert layout in items(LAYOUTS)[:2]  # Some of NumPy's functions give these an axis.
                continue
            tried.add(call)
            if found != expected:
                wrong.append(f"{call} of {layout}: {found}, not {expected}")
    assert not wrong, "\n".join(wrong)
    assert tried == {*calls, *waiting} or np.__version__ < "2.1"


def test_ravel_of_a_column_is_a_copy():
    a = cm.asarray([[3, 0], [1, 0]], cm.float32)
    a[:, 0].ravel().sort()
    assert a.tolist() == [[3, 0], [1, 0]]
    a.ravel().sort()
    assert a.tolist() == [[0, 0], [1, 3]]
