"""Operators, `out=` and the ufuncs' options have NumPy's dtypes, shapes and refusals."""

import array
import itertools
import operator

import numpy as np
import pytest

import coopml as cm
from coopml._functions import _numpy
from coopml._interop._numpy_functions import counterpart
from reference import assert_same

DTYPES = [np.dtype(code) for code in "?bBhIqQefd"]
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift"
OTHERS = "True 2 -1 300 2**63 2.0 0.5 np.int8(2) np.float32(2) np.array(2) [1,2,3] range(3)"

# `a` and `b` have shape (2, 3). NumPy refuses some dtypes that coopml takes.
WITH_OUT = """
    np.sum(a,0,out=b[0]) np.prod(a,0,None,b[0]) np.mean(a,0,out=b[0]) np.var(a,0,out=b[0])
    np.max(a,0,b[0]) np.any(a,0,out=b[0]) np.argmax(a,0,b[0]) np.median(a,0,out=b[0])
    np.nansum(a,0,out=b[0]) np.add.reduce(a,out=b[0]) np.trace(a,out=b[0,0,...])
    np.cumsum(a,0,out=b) np.maximum.accumulate(a,out=b) np.round(a,out=b) np.take(a,[0,1],0,b)
    np.concatenate([a[:1],a[1:]],out=b) np.stack([a[0],a[1]],out=b,casting="unsafe")
    np.outer(a[:,0],a[0],b) np.dot(a[:,:2],a,b) np.matmul(a[:,:2],a,out=b)
    np.einsum("ij,ij->ij",a,a,out=b) np.vecdot(a,a,out=b[:,0]) np.divmod(a,a,out=(b,b.copy()))
    np.copyto(b,a[None],where=[True]) np.add(a[0],a[0],where=b>0) np.conj(a)
    np.concatenate([a,a.astype("i1")],dtype=b.dtype)
"""
LIKE_UFUNCS = """
    np.clip(a[0],0,2,out=b) np.clip(a[0],min=0.5,out=b) a[0].clip(0,2,b) np.clip(a,-1,b)
    np.clip(a,b,2.5) np.clip(a,0.5,2,b,casting="unsafe") np.clip(a,0,1,b,where=[True,False,True])
    np.add(a[0],a[0],out=b,casting="safe") np.sqrt(a[0],out=b,casting="unsafe")
    np.add(a,a,out=b[:1],where=True) np.add(a,a,out=b[0],casting="unsafe") np.add(1,2,out=b)
    np.add(a,a,dtype=b.dtype) np.less(a,b,dtype=bool) np.add.outer(a[:,0],a[0],out=b) np.round(a)
"""


def outcome(code, xp, dtypes):
    arrays = {name: xp.ones((2, 3), dtype) for name, dtype in zip("ab", dtypes, strict=False)}
    try:
        result = eval(code, {"np": np, "operator": operator, **arrays})
    except (TypeError, ValueError, OverflowError):
        return "refused"
    return [
        (each.dtype, each.shape, [each is given for given in arrays.values()])
        for each in (result if isinstance(result, tuple) else (result,))
        if each is not None
    ]


def differences(call, may_accept_more):
    code = compile(call, "<call>", "eval")
    for dtypes in itertools.product(DTYPES, repeat=1 + ("b" in code.co_names)):
        expected, found = (outcome(code, xp, dtypes) for xp in (np, cm))
        if found != expected and not (may_accept_more and expected == "refused"):
            yield f"{call} of {dtypes}: {found}, not {expected}"


def assert_as_numpy(calls, may_accept_more=False):
    for call in calls:
        # A trace without results compiles nothing.
        wrong = cm.jit(lambda call: list(differences(call, may_accept_more)))(call)
        assert not wrong, "\n".join(wrong)


@pytest.mark.needs("int64", "float64")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="other rules for **")
class TestEveryDtype:
    @pytest.mark.long
    def test_operators(self):
        for name in OPERATORS.split():
            forms = f"operator.{name}", f"operator.i{name.strip('_')}"
            pairs = ["a, b", "a[0], b", "a[0, 0], b[0, 0]", *(f"a, {x}" for x in OTHERS.split())]
            assert_as_numpy(f"{form}({pair})" for form in forms for pair in pairs)
            assert_as_numpy(f"{forms[0]}({x}, a)" for x in OTHERS.split())
        assert_as_numpy((f"a {sign} {x}" for sign in ("<", "==") for x in OTHERS.split()), True)

    @pytest.mark.parametrize("composed", [False, pytest.param(True, marks=pytest.mark.slow)])
    def test_ufuncs(self, composed):
        for ufunc in {f for f in vars(np).values() if isinstance(f, np.ufunc) and counterpart(f)}:
            if ufunc.nout == 1 and hasattr(_numpy, ufunc.__name__) == composed:
                name, first = f"np.{ufunc.__name__}", "a[0], " * ufunc.nin
                assert_as_numpy([f"{name}({', '.join('ab'[: ufunc.nin])})", f"{name}({first}b)"])

    def test_options_of_ufuncs_and_clip(self):
        assert_as_numpy(LIKE_UFUNCS.split())

    def test_out_of_other_functions(self):
        assert_as_numpy(WITH_OUT.split(), may_accept_more=True)


@pytest.mark.parametrize(
    "call",
    [
        "np.clip(x[:1], 0, 2, out=x * 0)",
        "np.clip(x, 0.5, 2.5, out=i * 0, casting='unsafe', where=[True, False, True])",
        "np.sum(x[None], 0, out=i * 0)",
        "np.divmod(i, 2, out=(i * 0, x * 0))[1]",
        "(i > 0) ** 2",
        "np.array([-np.inf, 4], np.float32, like=x) ** 0.5",
        "x**-1",
        "x == array.array('f', [5, 0, 2])",
    ],
)
def test_values(call):
    host = {"x": np.float32([5, -0.25, 2]), "i": np.int32([7, -3, 0])}
    names = {"np": np, "array": array}
    with np.errstate(invalid="ignore"):
        expected = eval(call, names | host)
    assert_same(eval(call, names | {k: cm.asarray(v) for k, v in host.items()}), expected)
