"""Integers keep all their bits. Python's own are the reference, since onnxruntime uses floats."""

import math

import numpy as np
import onnx
import pytest

import coopml as cm
from onnx_graphs import build

pytestmark = pytest.mark.needs("int64", "float64")
ODD = 2**53 + 1


def results(nodes, **inputs):
    """Of the device, and of the host, which computes what follows from constants."""
    text = f"() => (y) {{ {nodes} }}"
    model = build(text)
    for name, x in inputs.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, x.shape))
    outputs = cm.onnx.load(model)(inputs), cm.onnx.load(build(text, **inputs))()
    return [each["y"].tolist() for each in outputs]


REDUCTIONS = {
    "L1": lambda x: sum(map(abs, x)),
    "L2": lambda x: math.isqrt(sum(n * n for n in x)),
    "Mean": lambda x: abs(sum(x)) // len(x) * (1 if sum(x) > 0 else -1),
    "Prod": math.prod,
    "Sum": sum,
    "SumSquare": lambda x: sum(n * n for n in x),
    "LogSum": lambda x: int(math.log(sum(x))) if sum(x) > 0 else -math.inf,
    "LogSumExp": lambda x: max(x) + int(math.log(sum(math.exp(n - max(x)) for n in x))),
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    "dtype",
    [np.int32, np.int64, *(pytest.param(x, marks=pytest.mark.slow) for x in ("u4", "u8"))],
)
def test_reductions_are_exact_or_saturate(name, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    large = min(high // 8, ODD)
    rows = [[30000, 40000, 0], [high] * 3, [large, 0, 0], [large, 1, 0], [large, large + 2, 5]]
    rows += [[0, 0, 0], [2, 2, 2]]
    if low:
        rows += [[30000, -40000, 0], [-7, -2, -2], [high, high, low], [low, 0, 0], [low] * 3]
    right = [min(max(REDUCTIONS[name](row), low), high) for row in rows]
    nodes = f"a = Constant <value_ints = [1]> ()  y = Reduce{name} <keepdims = 0> (x, a)"
    assert results(nodes, x=np.array(rows, dtype)) == [right] * 2


@pytest.mark.parametrize(
    ("x", "y", "right"),
    [
        (np.int64([1, -1, 2]), np.int64(-1), [1, -1, 0]),
        (np.int64([3, -1, ODD]), np.uint64([39, 2**64 - 1, 1]), [3**39, -1, ODD]),
        (np.int64([3, ODD, 9, 2]), np.float32([39, 1, 0.5, -1]), [3**39, ODD, 3, 0]),
        (np.int32([3, -1, -1]), np.int64([19, 2**32 + 1, -(2**32)]), [3**19, -1, 1]),
        (np.float32([-1, -1, -2]), np.int64([ODD, ODD + 1, -3]), [-1, 1, -0.125]),
        (np.float32([-1, 1]), np.array(2.0**24 + 1), [-1, 1]),
    ],
)
def test_powers(x, y, right):
    assert results("y = Pow(x, e)", x=x, e=y) == [right] * 2
    model = build("(x) => (y) { y = Pow(x, e) }", e=y)
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    assert cm.onnx.load(model)(x=x)["y"].tolist() == right


@pytest.mark.parametrize(
    ("nodes", "inputs", "right"),
    [
        ("Shrink <bias = 1.0> (a)", [np.int64([ODD + 1, -ODD - 1, 0])], [ODD, -ODD, 0]),
        (
            "Gemm <alpha = 2.0, beta = 3.0> (a, b, a)",
            [np.int64([[ODD]]), np.int64([[1]])],
            [[5 * ODD]],
        ),
        ("Range(a, b, c)", [np.int64(0), np.int64(ODD), np.int64(ODD - 1)], [0, ODD - 1]),
        ("OneHot(a, b, c)", [np.uint64([2**64 - 1]), np.int64(2), np.int32([0, 1])], [[0, 0]]),
        (
            "DequantizeLinear(a, b, c)",
            [np.int32([2**24 + 1]), np.float32(1), np.int32(2**24)],
            [1],
        ),
        (
            'Resize <mode = "linear"> (a, , b)',
            [np.int32([2**24 + 1] * 2), np.float32([2])],
            [2**24 + 1] * 4,
        ),
        ("Sum(a, a, b)", [np.float16([6e4]), np.float16([-6e4])], [6e4]),
    ],
)
def test_other_operators(nodes, inputs, right):
    assert results(f"y = {nodes}", **dict(zip("abc", inputs, strict=False))) == [right] * 2
