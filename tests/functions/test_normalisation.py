"""Softmax and the normalisations, whose rows sit in registers or take several passes."""

import ml_dtypes
import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool, running
from reference import FLOATS, normal, wide


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def rms_norm(x, eps=1e-6, axis=-1):
    return x / np.sqrt((x * x).mean(axis, keepdims=True) + eps)


REFERENCES = {
    "softmax": lambda x, axis=-1: np.exp(log_softmax(x, axis)),
    "log_softmax": log_softmax,
    "layer_norm": lambda x, axis=-1: rms_norm(x - x.mean(axis, keepdims=True), 1e-5, axis),
    "rms_norm": rms_norm,
}


def check(result, expected, dtype):
    """One rounding to the dtype, and a few in the working precision of the largest value."""
    assert result.dtype == dtype
    info, working = ml_dtypes.finfo(dtype), np.finfo(np.promote_types(dtype, np.float32))
    slack = 16 * working.eps * np.abs(expected).max() + float(info.smallest_subnormal)
    np.testing.assert_allclose(wide(result), expected, rtol=float(info.eps) / 2, atol=slack)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.needs_dtype_of("dtype")
def test_each_is_one_kernel(name, dtype):
    x = normal((3, 130, 200), dtype)
    on_device = cm.asarray(x)
    with running(name, "portable", alone=True):
        result = getattr(cm, name)(on_device)
    check(result, REFERENCES[name](wide(x)), dtype)


@pytest.mark.parametrize("length", [1, 2, 5, 36, 129, 1000, 4096, 8196, 32768, 50257])
@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_any_length_of_row_ignores_what_lies_beside_it(name, length):
    dirty_the_pool()
    x = normal((5, length), seed=length)
    padded = cm.full((5, length + 4 - length % 4), np.nan, cm.float32)
    padded[:, :length] = x
    check(getattr(cm, name)(padded[:, :length]), REFERENCES[name](wide(x)), np.float32)


@pytest.mark.parametrize(
    ("shape", "axis"), [((9, 8), 0), ((300, 260), 0), ((4, 5, 6), (0, 2)), ((4, 5, 6), None)]
)
@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_other_axes(name, shape, axis):
    x = normal(shape)
    check(getattr(cm, name)(x, axis=axis), REFERENCES[name](wide(x), axis), np.float32)


def test_weights_and_biases_broadcast_and_keep_the_dtype():
    x, weight, bias = normal((6, 40), np.float16), normal(40, seed=1), normal((6, 1), seed=2)
    expected = REFERENCES["layer_norm"](wide(x)) * weight + bias
    check(cm.layer_norm(x, weight, cm.asarray(bias)), expected, np.float16)
    check(cm.rms_norm(x, weight, eps=0.5), rms_norm(wide(x), 0.5) * weight, np.float16)
    with pytest.raises(ValueError, match=r"\(6,\) does not broadcast"):
        cm.layer_norm(x, np.ones(6))


def test_large_values_neither_overflow_nor_cancel():
    assert cm.softmax(np.float16([60000, 60000, -np.inf])).tolist() == [0.5, 0.5, 0]
    assert cm.log_softmax(np.float32([0, 1e4])).tolist() == [-1e4, 0]
    assert cm.layer_norm(np.float32([1e6 - 1, 1e6 + 1]), eps=0).tolist() == [-1, 1]
    assert cm.rms_norm(np.float16([60000, -60000])).tolist() == [1, -1]


@pytest.mark.parametrize("name", REFERENCES)
def test_nan_stays_in_its_row_and_empty_arrays_pass(name):
    function = getattr(cm, name)
    result = function(np.float32([[1, np.nan, 3], [1, 2, 3]]))
    assert np.isnan(result.numpy()).tolist() == [[True] * 3, [False] * 3]
    assert [function(cm.ones(shape)).shape for shape in [(0, 3), (3, 0)]] == [(0, 3), (3, 0)]


def test_a_softmax_of_integers_is_a_float():
    assert cm.softmax(np.int8([4, 4]), dtype=cm.float16).tolist() == [0.5, 0.5]
    with pytest.raises(TypeError, match="floating-point"):
        cm.softmax(np.int8([4, 4]), dtype=cm.int8)
