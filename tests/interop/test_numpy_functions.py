"""NumPy's functions and ufuncs on Arrays: the same call, on the device and on the host."""

import inspect

import numpy as np
import pytest

import coopml as cm
from coopml._functions import _numpy
from coopml._interop._numpy_functions import counterpart
from reference import assert_same, assert_within, bfloat16, rounding_bound

X = np.float32([[3, -1.5, 0, 2], [0.25, 3, -4, 1], [7, 2, 2, -0.75]])
V = np.float32([1, 2, 2, 5])
NAN = np.float32([[1, np.nan, 3, 4], [np.nan, -np.inf, 2, 0], [1, 2, 3, 5]])
AT = np.int32([2, 0, 2])

# Each function that we answer for, with the arguments of a call. Where it has defaults that the
# Array API chooses otherwise, the call leaves them out.
CALLS = {
    **dict.fromkeys(["sum", "prod", "mean", "var", "std", "max", "min", "amax", "amin"], (X, 0)),
    **dict.fromkeys(["any", "all", "argmax", "argmin", "median"], (X,)),
    **dict.fromkeys(["nansum", "nanmean", "nanmax", "nanmin", "nan_to_num", "unique"], (NAN,)),
    **dict.fromkeys(["cumsum", "cumprod", "sort", "argsort", "diff", "flip", "trace"], (X,)),
    **dict.fromkeys(["cumulative_sum", "cumulative_prod", "diag", "atleast_2d"], (V,)),
    **dict.fromkeys(["unique_all", "unique_counts", "unique_inverse"], (V,)),
    **dict.fromkeys(["nonzero", "flatnonzero", "argwhere", "tril", "triu", "unstack"], (X,)),
    **dict.fromkeys(["ravel", "transpose", "matrix_transpose", "diagonal"], (X,)),
    **dict.fromkeys(["zeros_like", "ones_like", "real", "imag"], (X,)),
    "angle": (X,),
    **dict.fromkeys(["count_nonzero", "round", "around", "expand_dims", "roll"], (X, 1)),
    **dict.fromkeys(["repeat", "tile", "pad", "full_like"], (X, 2)),
    **dict.fromkeys(["concatenate", "stack", "vstack", "hstack"], ([X, -X],)),
    **dict.fromkeys(["dot", "inner", "outer", "isclose", "allclose", "isin"], (X, V)),
    **dict.fromkeys(["broadcast_arrays", "result_type", "meshgrid", "atleast_1d"], (X, V)),
    **dict.fromkeys(["array_equal", "tensordot"], (X, X)),
    **dict.fromkeys(["swapaxes", "moveaxis"], (X, 0, 1)),
    "astype": (X, np.int32),
    "broadcast_to": (V, (2, 4)),
    "can_cast": (X, np.float16),
    "clip": (X, -1, V),
    "einsum": ("ij,j", X, V),
    "empty_like": (X[:0],),
    "linspace": (V, 9, 5),
    "reshape": (X, (2, -1)),
    "searchsorted": (V, X),
    "split": (X, 3),
    "squeeze": (X[None, :, :1],),
    "take": (X, AT),
    "take_along_axis": (X, AT[:, None], 1),
    "unique_values": (V[1:3],),
    "where": (X > 0, X, V),
}
CREATIONS = {
    "arange": (1, 9, 2, np.int32),
    "array": ([1, 2], np.float32),
    "asarray": (V,),
    "empty": ((0, 2), np.float32),
    "eye": (2, 3, 1, np.float32),
    "full": (2, 7, np.float32),
    "ones": (2, np.float32),
    "zeros": (2, np.float32),
}
OURS = {f: counterpart(f) for f in vars(np).values() if isinstance(f, np.ufunc | type(np.sum))}
FUNCTIONS = [f for f, ours in OURS.items() if ours and not isinstance(f, np.ufunc)]
# functions/test_everyday.py has a call for each of the others.
BASIC = [f for f, ours in OURS.items() if ours and f.__name__ not in {*vars(_numpy), "save"}]
UFUNCS = [f for f in BASIC if isinstance(f, np.ufunc)]


def by_name(function):
    return function.__name__


def mapped(convert, value):
    """`value` with each NumPy array in it converted."""
    if isinstance(value, list | tuple):
        return type(value)(mapped(convert, each) for each in value)
    return convert(value) if isinstance(value, np.ndarray) else value


def assert_alike(actual, expected):
    if isinstance(expected, list | tuple):
        assert getattr(actual, "_fields", type(actual)) == getattr(
            expected, "_fields", type(expected)
        )
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(actual, cm.Array)
        if "int64" not in actual.device.features and expected.dtype == np.int64:
            expected = expected.astype(np.int32)
        assert actual.dtype == expected.dtype
        if expected.dtype.kind == "f":
            assert_within(actual, expected, 32 * rounding_bound(expected, expected.dtype))
        else:
            assert_same(actual, expected)
    else:
        assert (type(actual), actual) == (type(expected), expected)


def check(function, *arguments):
    """The result, and whatever the call does to its arguments, are as they are with NumPy."""
    on_device, on_host = mapped(cm.asarray, arguments), mapped(np.copy, arguments)
    with np.errstate(all="ignore"):
        assert_alike(function(*on_device), function(*on_host))
    assert_alike(on_device, on_host)


@pytest.mark.parametrize("function", [f for f in BASIC if f in FUNCTIONS], ids=by_name)
def test_every_function_of_the_same_name_does_the_same(function):
    assert function.__name__ in CALLS, "add a call, or list the name as unrelated"
    check(function, *CALLS[function.__name__])


def test_options_of_the_same_name_have_the_same_default():
    for function in FUNCTIONS:
        try:
            theirs = inspect.signature(function).parameters
        except ValueError:
            continue
        for name, ours in inspect.signature(counterpart(function)).parameters.items():
            default = theirs[name].default if name in theirs else np._NoValue
            both = default is not np._NoValue and ours.empty not in (default, ours.default)
            if both and name not in ("stable", "optimize"):
                assert ours.default == default, f"{function.__name__}: {name}"


@pytest.mark.parametrize("name", CREATIONS)
def test_like_makes_arrays_on_the_device(name):
    check(lambda x: getattr(np, name)(*CREATIONS[name], like=x), V)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=by_name)
def test_every_ufunc_of_the_same_name_does_the_same(ufunc):
    if any(types.startswith("f") for types in ufunc.types):
        operands = np.float32([0.5, -0.75, 2.5, 3]), np.float32([2, 1.5, -4, 3])
    else:
        operands = np.int32([5, -3, 0, 12]), np.int32([1, 2, 7, 3])
    check(ufunc, *operands[: ufunc.nin])


@pytest.mark.parametrize(
    "call",
    [
        "np.sum(a=x, axis=(0, 1), dtype=None, out=None, keepdims=True, where=True)",
        "np.sum(x, 0, None, None, np._NoValue), np.sum(x, keepdims=np._NoValue)",
        "np.sum(x, 0, out=v) is v",
        "np.sum((x * 8000).astype(np.float16)[::2], 0, out=v)",
        "np.var(x, 0, None, None, 1)",
        "np.std(x, axis=0, correction=1)",
        "np.clip(x, a_min=None, a_max=1, out=x)",
        "np.sort(x, axis=None, kind='stable')",
        "np.unique(x, return_counts=True)",
        "np.where(x)",
        "np.take(x, [5, -1], axis=1, mode='wrap')",
        "np.concatenate([x, X], axis=1)",
        "np.reshape(x, (4, 3), order='C')",
        "np.zeros_like(x, shape=2, order='C', subok=False)",
        "np.pad(v, (1, 2), constant_values=3)",
        "np.einsum('ij,ij->j', x, x, out=v, optimize='greedy')",
        "np.einsum('i,i->i', *[(v + 90).astype(np.int8)] * 2, out=v.astype(np.int32))",
        "np.sum(np.full((2, 4), 6e4, np.float16), 0, out=v)",
        "np.size(x, -1)",
        "np.copyto(x, 9, where=x > 1)",
        "np.copyto(x, V)",
        "[np.linalg.norm(v, order) for order in (0, 1, 3, np.inf, -np.inf)]",
        "[np.linalg.norm(x, order, keepdims=True) for order in ('fro', 1, -1, np.inf)]",
        "np.linalg.norm(x, axis=0)",
        "np.add(X, v, out=x) is x",
        "np.add(V, 1, out=x)",
        "np.divide(x, v - 2, out=x, where=v != 2)",
        "np.multiply(v, 1.5, out=v.astype(np.int32), casting='unsafe')",
        "np.add(x.astype(np.float16), 65504, dtype=np.float32)",
        "np.matmul(x.T @ x, v, out=v)",
        "np.vecdot(x, x, axis=0)",
        "[u.reduce(x) for u in (np.add, np.multiply, np.maximum, np.minimum)]",
        "[u.reduce(x, None, keepdims=True) for u in (np.logical_and, np.logical_or)]",
        "np.add.reduce(x, out=v)",
        "[u.accumulate(x) for u in (np.add, np.multiply, np.maximum, np.minimum)]",
        "np.maximum.accumulate(x, 1, out=x)",
        "np.subtract.outer(x, V)",
        "[V + x, np.float32(2) * x, X @ v, X < x, divmod(X, v)]",
    ],
)
def test_numpys_arguments_are_understood(call):
    check(lambda x, v: eval(call, globals() | {"x": x, "v": v}), X, V)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("np.roots(x[0])", "numpy.roots"),
        ("np.quantile(x, 0.5, weights=x)", "'weights' of numpy.quantile"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", "'reflect_type' of numpy.pad"),
        ("np.eye(2, order='F', like=x)", "numpy.eye .*'order'"),
        ("np.spacing(x)", "ufunc spacing"),
        ("np.subtract.reduce(x)", "ufunc subtract.reduce"),
        ("np.divide.at(x, [0], 1)", "ufunc divide.at"),
        ("np.add(x, 1, order='F')", "'order' of the ufunc add"),
    ],
)
def test_what_is_missing_is_named_and_never_runs_on_the_host(call, name):
    with pytest.raises(TypeError, match=rf"{name}.*np\.asarray"):
        eval(call, {"np": np, "x": cm.asarray(X)})


def test_an_out_that_does_not_fit_is_refused():
    x = cm.asarray(X)
    with pytest.raises(ValueError, match=r"out has shape \(3, 4\), not \(4,\)"):
        np.sum(x, 0, out=x)
    with pytest.raises(TypeError, match="cast float32 to int32"):
        np.round(x[0], out=cm.zeros(4, cm.int32))
    with pytest.raises(TypeError, match="cast"):
        np.copyto(cm.zeros(4, cm.int32), 1.5)
    with pytest.raises(TypeError, match="out must be an array"):
        np.sum(x, out=[0])
    assert_same(x, X)


def test_a_host_array_is_filled():
    x, host, total = cm.asarray(X), X.copy(), np.zeros(4, np.float32)
    alias = host
    host += x
    assert_same(alias, 2 * X)
    np.copyto(host, x, where=x > 0)
    assert_same(host, np.where(X > 0, X, 2 * X))
    assert np.sum(x, 0, out=total) is total
    np.add.at(total, cm.asarray(AT), x[0, :3])
    assert_same(total, X.sum(0) + np.float32([-1.5, 0, 3, 0]))


@pytest.mark.parametrize("base", [tuple, np.ndarray])
def test_other_libraries_get_their_turn(base):
    class Quantity(base):
        def __array_ufunc__(self, *_, **__):
            return "ufunc"

        def __array_function__(self, *_):
            return "function"

    x = cm.asarray(V)
    assert (np.add(x, Quantity([4])), np.dot(x, Quantity([4]))) == ("ufunc", "function")


def test_numpy_code_runs_under_jit():
    def standardise(x):
        return np.tanh((x - np.mean(x, axis=0)) / x.std(axis=0))

    assert_within(cm.jit(standardise)(cm.asarray(X)), standardise(X.astype(float)), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_testing_tools_take_arrays(dtype):
    x = cm.asarray(X, dtype)
    np.testing.assert_array_equal(x, X)
    np.testing.assert_allclose(X, x)
    np.testing.assert_array_almost_equal(x, X)
    assert x == pytest.approx(X)
    assert pytest.approx(x) == X
    assert x[0] == pytest.approx(X[0].tolist())
    assert x[0, 1] == pytest.approx(-1.5)
    assert x != pytest.approx(X + 1)
    for compare in np.testing.assert_array_equal, np.testing.assert_allclose:
        with pytest.raises(AssertionError, match="Mismatched elements: 12"):
            compare(x, X + 1)


@pytest.mark.parametrize(
    "where", [np.array(2, np.int32), np.int32([2]), np.int32([1, 3])], ids=repr
)
def test_split_tells_a_count_from_positions(where):
    check(np.split, V, where)


def test_a_view_may_share_memory_and_a_download_does_not():
    x = cm.asarray(X)
    assert np.may_share_memory(x, x[1:])
    assert not np.may_share_memory(np.asarray(x), x)
