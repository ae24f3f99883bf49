"""Plain float64 answers, seeded data, and error bounds that follow from the dtype.

Nothing here imports coopml. A network is a list of (weight, bias or None), each weight (out, in).
"""

import math
from importlib import import_module
from itertools import pairwise

import numpy as np

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]

_narrowed = {}  # What stands in for each 64-bit dtype that the device lacks.

_erfc = np.vectorize(math.erfc, otypes=[float])


def __getattr__(name):
    # Importing ml_dtypes takes most of a second, which few of the suite's child processes need.
    if name not in ("bfloat16", "FLOATS", "DTYPES"):
        raise AttributeError(name)
    bfloat16 = import_module("ml_dtypes").bfloat16
    floats = [np.float16, bfloat16, np.float32, np.float64]
    return {"bfloat16": bfloat16, "FLOATS": floats, "DTYPES": [np.bool, *INTEGERS, *floats]}[name]


def is_float(dtype):
    return np.dtype(dtype).kind == "f" or np.dtype(dtype).name == "bfloat16"


def _finfo(dtype):
    return (np if np.dtype(dtype).kind == "f" else import_module("ml_dtypes")).finfo(dtype)


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _squareplus(x):
    """(x + sqrt(x² + 4)) / 2, without its cancellation below zero."""
    mirrored = (np.abs(x) + np.hypot(x, 2)) / 2
    return np.where(x < 0, 1 / mirrored, mirrored)


def _softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "gelu": lambda x: x / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "exp": np.exp,
    "softplus": lambda x: np.logaddexp(0, x),
    "squareplus": _squareplus,
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "sine": np.sin,
    "softmax": _softmax,
}


def wide(x):
    """Any array's values, on the host in float64."""
    return np.asarray(x).astype(np.float64)


def rounded(x, dtype):
    """The float64 values that `x` has once it is stored in `dtype`."""
    return wide(wide(x).astype(dtype))


def normal(shape, dtype=np.float32, seed=0, scale=1.0):
    """Normally distributed values. `seed` may be a Generator."""
    return np.asarray(scale * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def complex_normal(shape, dtype=np.complex64, seed=0):
    """Values whose parts are normally distributed."""
    rng = np.random.default_rng(seed)
    return np.asarray(normal(shape, float, rng) + 1j * normal(shape, float, rng)).astype(dtype)


def whole(shape, dtype=np.float32, seed=0, limit=3):
    """Small whole numbers, whose sums of products are exact in any order."""
    return np.asarray(np.random.default_rng(seed).integers(-limit, limit + 1, shape)).astype(dtype)


def sample(shape, dtype, seed=0):
    """Values of any dtype: normal floats, or integers from the whole range."""
    if is_float(dtype):
        return normal(shape, dtype, seed)
    low, high = (0, 1) if dtype == np.bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(np.random.default_rng(seed).integers(low, high, shape, dtype, endpoint=True))


def random_layers(widths, seed=0, bias=True):
    """A float32 network whose values keep about the same size from layer to layer."""
    rng = np.random.default_rng(seed)
    return [
        (
            normal((outputs, inputs), seed=rng, scale=inputs**-0.5),
            normal(outputs, seed=rng, scale=0.5) if bias else None,
        )
        for inputs, outputs in pairwise(widths)
    ]


def linear(x, weight, bias=None, activation=None):
    return ACTIVATIONS[activation or "none"](wide(x) @ wide(weight).T + _bias(bias))


def mlp(x, layers, activation="relu", output_activation=None, dtype=np.float64):
    """A network's output. Inputs, weights and each layer's output are rounded to `dtype`."""
    x = rounded(x, dtype)
    for weight, bias, name in _stages(layers, activation, output_activation, dtype):
        x = rounded(linear(x, weight, bias, name), dtype)
    return x


def epsilon(dtype):
    """The gap between 1 and the next number."""
    return float(_finfo(dtype).eps)


def working_dtype(dtype):
    """The dtype of sums and functions of `dtype` values."""
    return np.float64 if dtype == np.float64 else np.float32


def rounding_bound(values, dtype):
    """The most that storing `values` in `dtype` changes them. Only float16 keeps subnormals."""
    info = _finfo(dtype)
    floor = float(info.smallest_subnormal) / 2 if dtype == np.float16 else float(info.tiny)
    return np.maximum(epsilon(dtype) / 2 * np.abs(values), floor)


def sum_bound(magnitude, terms, dtype):
    """The error of summing `terms` values of `dtype` whose sizes add up to `magnitude`.

    Rounding errors have either sign, so they grow with the root of their number.
    """
    return (2 + 2 * math.sqrt(terms)) * epsilon(working_dtype(dtype)) * magnitude


def product_bound(a, b, dtype):
    """The error of each element of `a @ b`, summed in the working dtype and stored in `dtype`."""
    error = sum_bound(np.abs(wide(a)) @ np.abs(wide(b)), a.shape[-1], a.dtype)
    return error + rounding_bound(np.abs(wide(a) @ wide(b)) + error, dtype)


def activation_bound(z, error, activation, dtype):
    """The error of `activation(z)`, in the working dtype, when `z` is off by `error`."""
    function, eps = ACTIVATIONS[activation or "none"], epsilon(working_dtype(dtype))
    y, error = function(z), error + 4 * eps * np.abs(z)
    if activation == "softmax":
        moved = y * np.expm1(2 * error.max(axis=-1, keepdims=True)) + sum_bound(
            y, z.shape[-1], dtype
        )
    else:
        moved = np.maximum(np.abs(function(z + error) - y), np.abs(function(z - error) - y))
    return moved + 8 * eps * (1 + np.abs(y))


def linear_bound(x, weight, bias=None, activation=None):
    """The error of `linear` before its result is stored."""
    error = _layer_sum_bound(x, weight, bias, x.dtype)
    return activation_bound(linear(x, weight, bias), error, activation, x.dtype)


def mlp_bound(
    x, layers, activation="relu", output_activation=None, dtype=np.float32, half_sums=False
):
    """How far each output of a `dtype` network may be from `mlp` with the same arguments.

    The errors of a layer's inputs are independent, so they add as squares. Each stored value is
    allowed three units in the last place, which is seven standard deviations of the difference
    between two roundings. With `half_sums`, as on the coopvec tier, the bias and each partial sum
    of 16 products are rounded to float16 too.
    """
    x = rounded(x, dtype)
    error = np.zeros_like(x)
    for weight, bias, name in _stages(layers, activation, output_activation, dtype):
        error = np.sqrt(error**2 @ weight.T**2) + _layer_sum_bound(x, weight, bias, dtype)
        if half_sums and dtype == np.float16:
            magnitude = linear(np.abs(x), np.abs(weight), None if bias is None else np.abs(bias))
            error += (1 + math.sqrt(x.shape[-1] / 16)) * 2 * rounding_bound(magnitude, dtype)
        error = activation_bound(linear(x, weight, bias), error, name, dtype)
        x = rounded(linear(x, weight, bias, name), dtype)
        error = np.hypot(error, 6 * rounding_bound(x, dtype))
    return error


def relative_error(actual, expected):
    """The largest error, as a share of the largest expected value."""
    return np.abs(wide(actual) - wide(expected)).max() / np.abs(wide(expected)).max()


def assert_within(actual, expected, bound, note=""):
    """Each element is within its bound, and NaN and infinities are exactly where expected."""
    actual, expected = wide(actual), wide(expected)
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape} {note}"
    with np.errstate(invalid="ignore"):
        near = np.isfinite(actual) & np.isfinite(expected) & (np.abs(actual - expected) <= bound)
    wrong = ~(near | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} are wrong; at {at}, {actual[at]} is not within "
            f"{np.broadcast_to(bound, wrong.shape)[at]:.3g} of {expected[at]} {note}"
        )


def narrow_results(features):
    """Lets `assert_same` take 32 bits where NumPy gives 64 that a device with these lacks."""
    if "int64" not in features:
        _narrowed.update({"int64": "int32", "uint64": "uint32"})
    if "float64" not in features:
        _narrowed["float64"] = "float32"


def assert_same(actual, expected, note=""):
    """The same shape, dtype and values. NaN equals NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if _narrowed.get(expected.dtype.name) == actual.dtype.name:
        # An integer must keep its value, and a float may be rounded.
        common = actual.dtype if is_float(actual.dtype) else expected.dtype
        actual, expected = actual.astype(common), expected.astype(common)
    assert actual.dtype == expected.dtype, f"dtype {actual.dtype}, not {expected.dtype} {note}"
    if is_float(expected.dtype):
        assert_within(actual, expected, 0, note)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=str(note), strict=True)


def _bias(bias):
    return 0.0 if bias is None else wide(bias)


def _layer_sum_bound(x, weight, bias, dtype):
    magnitude = np.abs(wide(x)) @ np.abs(wide(weight)).T + np.abs(_bias(bias))
    return sum_bound(magnitude, weight.shape[-1] + 1, dtype)


def _stages(layers, activation, output_activation, dtype):
    names = [activation] * (len(layers) - 1) + [output_activation]
    for (weight, bias), name in zip(layers, names, strict=True):
        yield rounded(weight, dtype), bias, name
