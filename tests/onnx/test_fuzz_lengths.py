"""Random graphs with two axes that change, on poisoned padding, against onnxruntime."""

import contextlib
import random
import re

import pytest
from test_onnx_lengths import poisoned_padding  # noqa: F401

import coopml as cm
from onnx_graphs import assert_close, build, normal, runtime

pytestmark = pytest.mark.one_tier_on_a_cpu

CONSTANTS = {
    **{f"v{n}".replace("-", "_"): [n] for n in range(-3, 4)},
    **{f"i{n}".replace("-", "_"): n for n in (-1, 0, 1)},
    "far": [2**63 - 1],
    "f0": 0.0,
    "f1": 1.0,
    "filters": normal(1, 1, 3),
    "keep": [0, 0, -1],
    "rows": [-1, 1, 0],
    "columns": [0, -1, 1],
}
# Each makes Y of X and Z, which all have three axes. A is an axis, N and M are the lengths of X and
# Z along it, K and L are small numbers, S is a step, and the names that start with T are free.
STEPS = [
    "Y = Tanh(X)",
    "Y = Add(X, Z)",
    "T1 = Less(X, Z)  Y = Where(T1, X, f1)",
    "Y = Softmax <axis = A> (X)",
    *(f"Y = Reduce{name}(X, vA)" for name in ("Sum", "Mean", "Max", "L2")),
    "Y = CumSum(X, iB)",
    "Y = CumSum <reverse = 1> (X, iB)",
    "Y = Transpose <perm = [0, 2, 1]> (X)",
    "Y = Transpose <perm = [1, 0, 2]> (X)",
    "Y = Concat <axis = A> (X, Z)",
    "Y = Concat <axis = A> (Z, X, Z)",
    "Y = Slice(X, vK, vL, vA, vS)",
    "Y = Slice(X, vK, far, vA)",
    "Y = Slice(X, vK, M, vA, vS)",
    "T1 = Sub(N, M)  Y = Slice(X, T1, far, vA)",
    "T1 = Div(N, v2)  T2 = Neg(T1)  Y = Slice(X, T2, N, vA)",
    "T1 = Concat <axis = 0> (vK, vL)  Y = Pad(X, T1, f1, vA)",
    "T1 = Sub(M, N)  T2 = Max(T1, v0)  T3 = Concat <axis = 0> (T2, v1)  Y = Pad(X, T3, , vA)",
    'T1 = Concat <axis = 0> (v1, v2)  Y = Pad <mode = "reflect"> (X, T1, , vA)',
    "Y = Reshape(X, rows)",
    "Y = Reshape(X, columns)",
    "T1 = Concat <axis = 0> (v1, v_1, N)  Y = Reshape(X, T1)",
    "T1 = Concat <axis = 0> (N, v1, v_1)  Y = Reshape(X, T1)",
    "T1 = Shape(Z)  Y = Expand(X, T1)",
    "Y = Gather <axis = A> (X, vK)",
    "T1 = Sub(M, v1)  Y = Gather <axis = A> (X, T1)",
    "T1 = Squeeze(M)  T2 = Range(i0, T1, i1)  Y = Gather <axis = A> (X, T2)",
    "T1 = Squeeze(N)  T2 = Range(i1, T1, i1)  T3 = Neg(T2)  Y = Gather <axis = A> (X, T3)",
    "T1 = ArgMax <axis = 0> (X)  Y = GatherElements <axis = A> (X, T1)",
    "T1 = Cast <to = 1> (M)  Y = Div(X, T1)",
    "T1 = Size(Z)  T2 = Cast <to = 1> (T1)  T3 = Sqrt(T2)  Y = Add(X, T3)",
    "Y = MatMul(X, Z)",
    "T1 = Transpose <perm = [0, 2, 1]> (Z)  Y = MatMul(X, T1)",
    """T1 = Transpose <perm = [0, 2, 1]> (Z)  T2 = MatMul(X, T1)  T3 = Softmax(T2)
        Y = MatMul(T3, Z)""",
    """T1 = Transpose <perm = [0, 2, 1]> (Z)  T2 = MatMul(X, T1)  T3 = Softmax(T2)
        T4 = MatMul(Z, T1)  Y = MatMul(T3, T4)""",
    "Y = Trilu <upper = 0> (X, i_1)",
    "T1 = Sub(M, N)  T2 = Squeeze(T1)  Y = Trilu(X, T2)",
    "T1 = Reshape(X, rows)  Y = Conv <pads = [1, 0], strides = [2]> (T1, filters)",
    "T1 = Reshape(X, rows)  Y = ConvTranspose <pads = [1, 1]> (T1, filters)",
    "T1 = Greater(X, f0)  T2 = NonZero(T1)  T3 = Cast <to = 1> (T2)  Y = Unsqueeze(T3, v0)",
    """T1 = Less(N, M)  Y = If(T1) <then_branch = a () => (float[?, ?, ?] T2) { T2 = Neg(X) },
        else_branch = b () => (float[?, ?, ?] T3) { T3 = Abs(Z) }>""",
]
LENGTHS = (5, 7), (6, 6), (7, 9), (9, 8), (8, 8), (3, 11), (1, 4), (2, 5), (4, 1), (64, 3), (6, 65)


def model_of(text, last):
    head = f"(float[2, n, 3] x0, float[2, m, 3] x1) => (x{last})"
    return build(f"{head} {{ {text} }}", 18, **CONSTANTS)


def step(rng, number):
    x, z = (f"x{each}" for each in (rng.choice([number - 1] * 3 + [0]), rng.randrange(number)))
    axis = rng.choice([0, 1, 1, 2])
    shapes = "  ".join(
        f"{name} = Shape <start = A, end = {axis + 1}> ({of})" for name, of in ("NX", "MZ")
    )
    words = {"X": x, "Z": z, "Y": f"x{number}", "A": axis, "vA": f"v{axis}"}
    words |= {"iB": rng.choice(["i1", "i_1"]), "vS": rng.choice(["v1", "v2", "v_1", "v_2"])}
    words |= {name: f"v{rng.randint(-3, 3)}".replace("-", "_") for name in ("vK", "vL")}
    words |= {name: f"{name}_{number}" for name in ("N", "M", "T1", "T2", "T3", "T4")}
    text = f"{shapes}  {rng.choice(STEPS)}  "
    return re.sub(r"\w+", lambda word: str(words.get(word[0], word[0])), text)


def answer(reference, n, m):
    """Inputs and outputs, which are None if the lengths do not suit the graph."""
    inputs = {"x0": normal(2, n, 3), "x1": normal(2, m, 3)}
    try:
        return inputs, reference(**inputs)
    except Exception:  # onnxruntime's have no other base.
        return inputs, None


def random_model(rng):
    text, number = "", 2
    while number < 7:
        longer = text + step(rng, number)
        with contextlib.suppress(Exception):
            found = answer(runtime(model_of(longer, number)), *rng.choice(LENGTHS[:5]))[1]
            if found and 0 < found[f"x{number}"].size < 1000:
                text, number = longer, number + 1
    return model_of(text, number - 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(seed):
    proto = random_model(random.Random(seed))
    model, reference = cm.onnx.load(proto), runtime(proto)
    for lengths in LENGTHS:
        inputs, expected = answer(reference, *lengths)
        if expected is not None:
            assert_close(model(inputs), expected, 1e-4)
