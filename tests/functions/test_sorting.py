"""Sorts, topk and searches, in each of the kernel's regimes: ranked, one tile and many."""

import ml_dtypes
import numpy as np
import pytest

import coopml as cm
from launches import running
from reference import FLOATS, sample, whole, wide


def awkward(length, dtype):
    x = sample(length, dtype)
    if dtype in FLOATS:
        tiny = ml_dtypes.finfo(dtype).smallest_subnormal
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, tiny, -tiny], dtype)
        x[: length // 2] = np.resize(special, length // 2)
    return np.random.default_rng(0).permutation(x)


@pytest.mark.parametrize(
    ("dtype", "length"),
    [(dtype, 100) for dtype in [np.bool, np.int8, np.uint32, np.int64, *FLOATS]]
    + [(dtype, 9000) for dtype in [np.uint8, np.float16, np.float32, np.float64]],
)
@pytest.mark.needs_dtype_of("dtype")
def test_the_order_is_stable_and_values_keep_their_bits(dtype, length):
    x = awkward(length, dtype)
    order = np.argsort(wide(x) if dtype in FLOATS else x, stable=True)
    np.testing.assert_array_equal(cm.argsort(x), order)
    assert cm.sort(x).numpy().tobytes() == x[order].tobytes()


@pytest.mark.parametrize("length", [0, 1, 128, 129, 513, 2048, 4096, 4097, 70_001])
@pytest.mark.parametrize("descending", [False, True])
def test_rows_of_any_length(length, descending):
    x = whole((3, length), np.float32, length, limit=500)
    expected = np.argsort(-x if descending else x, stable=True)
    np.testing.assert_array_equal(cm.argsort(x, descending=descending), expected)


@pytest.mark.parametrize(
    ("length", "k"), [(64, 2), (3000, 5), (4098, 5), (50_257, 50), (50_257, 1000), (9000, 5000)]
)
def test_topk_takes_the_first_of_equal_values(length, k):
    x = whole((2, length), np.float32, limit=2000)
    values, indices = cm.topk(x, k)
    expected = np.argsort(-x, stable=True)[:, :k]
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


def test_topk_of_a_short_row_is_one_kernel():
    x = cm.asarray(whole((5, 1000)))
    with running("sort", "portable", alone=True):
        cm.topk(x, 3)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, np.float64])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.needs_dtype_of("dtype")
def test_a_search_agrees_with_the_order(dtype, side):
    needles = awkward(300, dtype)
    haystack = np.sort(needles[:200])
    found = cm.searchsorted(cm.asarray(haystack[::-1].copy())[::-1], needles, side=side)
    np.testing.assert_array_equal(found, np.searchsorted(haystack, needles, side))
