"""Array's methods do what ndarray's do, and arrays survive pickling."""

import ast
import pickle
from pathlib import Path

import numpy as np
import pytest
from test_numpy_functions import V, X, check

import coopml as cm
from processes import run_script
from reference import DTYPES, assert_same, bfloat16, sample


@pytest.mark.parametrize(
    "call",
    [
        "[f(0) for f in (x.sum, x.prod, x.mean, x.var, x.std, x.max, x.min)]",
        "[f() for f in (x.argmax, x.argmin, x.any, x.all, x.cumsum, x.cumprod, x.trace)]",
        "[f() for f in (x.flatten, x.ravel, x.T.flatten, x.nonzero, x.argsort, x.diagonal)]",
        "x.sum(axis=0, dtype=None, out=None, keepdims=True), x.max(0, None, True)",
        "x.var(0, ddof=1), x.mean(0, out=v) is v",
        "x.clip(0), x.clip(max=1), x.clip(-1, v, out=x)",
        "x.round(), x.round(1, out=None), x.dot(v), x.conj(), x.real, x.imag",
        "x[None].squeeze(), x.swapaxes(0, 1), x.take([2, 0], 1), x.repeat(2)",
        "x.sort()",
        "x[:, 1:].sort(axis=0)",
        "x[::2].fill(4)",
        "x.flatten().fill(0), v.ravel().fill(1)",
        "x.view(np.int32), x.view(np.uint8), x.view().fill(2), v.view(np.int32).fill(0)",
        "x.T.tobytes(), x.tobytes('F')",
        "divmod(x, v), divmod(7, v)",
        "7 in x, 8 in x, v in x, None in x, 7 in x[:0]",
        "complex(x[0, 1]), float(round(x[1, 2] / 16, 2)), round(x[2, 3])",
    ],
)
def test_methods_are_ndarrays(call):
    check(lambda x, v: eval(call, {"np": np, "x": x, "v": v}), X, V)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("x.sum(2)", np.exceptions.AxisError),
        ("x.sum(dim=0)", TypeError),
        ("x.sort(None)", TypeError),
        ("x.fill(x[0])", ValueError),
        ("x.squeeze(0)", ValueError),
        ("divmod(x, 'a')", TypeError),
        ("round(x)", TypeError),
        ("complex(x)", TypeError),
    ],
)
def test_errors_have_numpys_types(call, error):
    for x in X.copy(), cm.asarray(X):
        with pytest.raises(error):
            eval(call, {"x": x})


def test_the_type_stub_declares_every_public_method():
    stub = ast.parse(Path(cm.__file__).with_name("_core.pyi").read_text())
    [array] = (node for node in stub.body if getattr(node, "name", None) == "Array")
    declared = {node.name for node in array.body}
    assert {name for name in dir(cm.Array) if name[0] != "_"} <= declared <= set(dir(cm.Array))


def test_the_namespace_and_the_device():
    x = cm.asarray(V)
    assert x.__array_namespace__() is cm
    assert x.__array_namespace__(api_version=cm.__array_api_version__) is cm
    with pytest.raises(ValueError, match=r"not '2099\.12'"):
        x.__array_namespace__(api_version="2099.12")
    assert x.to_device(x.device) is x
    with pytest.raises(ValueError, match="stream"):
        x.to_device(x.device, stream=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.needs_dtype_of("dtype")
def test_pickles_of_every_protocol(dtype):
    host = sample((2, 3), dtype)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        loaded = pickle.loads(pickle.dumps(cm.asarray(host), protocol))
        assert isinstance(loaded, cm.Array)
        assert_same(loaded, host)


@pytest.mark.parametrize("key", [np.s_[::-1, 1], np.s_[1, 2, ...], np.s_[:0]])
def test_a_pickled_view_holds_only_its_own_values(key):
    host = sample((3, 1000), np.float32)
    data = pickle.dumps(cm.asarray(host)[key])
    assert len(data) < 1000
    assert_same(pickle.loads(data), host[key])


def test_pickles_name_nothing_private():
    for each in cm.ones(2, cm.float32), cm.random.default_rng(0):
        assert b"coopml._" not in pickle.dumps(each)


def test_a_pickle_loads_in_a_new_process():
    data = pickle.dumps(cm.asarray(np.array([1, -2.5], bfloat16)))
    run_script(f"""
        import pickle
        x = pickle.loads({data!r})
        import coopml
        assert (x.dtype.name, x.tolist(), x.device) == ("bfloat16", [1, -2.5], coopml.get_device())
    """)
