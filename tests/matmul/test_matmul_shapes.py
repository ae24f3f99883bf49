"""Products of every shape and layout, on every tier.

Operands are small whole numbers, so that one term dropped, repeated or misplaced shows exactly.
"""

from contextlib import nullcontext

import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool, more_on_a_gpu, running
from layouts import broadcastable, embed, random_shape, scatter
from reference import assert_same, whole, wide

EDGES = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257]


def operands(a_shape, b_shape, dtype=np.float16, seed=0):
    rng = np.random.default_rng(seed)
    return whole(a_shape, dtype, rng), whole(b_shape, dtype, rng)


def assert_product(a, b, x=None, y=None):
    """`x` and `y` are the device's versions of `a` and `b`."""
    result = cm.matmul(a if x is None else x, b if y is None else y, dtype=cm.float32)
    assert_same(result, np.float32(wide(a) @ wide(b)), (a.shape, b.shape))


@pytest.mark.parametrize("axis", "mnk")
def test_tile_edges(tier, axis):
    for length in EDGES:
        m, n, k = ({"m": 70, "n": 67, "k": 69} | {axis: length}).values()
        with running("matmul", tier) if length >= 64 else nullcontext():
            assert_product(*operands((m, k), (k, n)))


def test_float32_tile_edges():
    for m, k in zip(EDGES, reversed(EDGES), strict=True):
        assert_product(*operands((m, k), (k, m + 2), np.float32))


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(64, 64, 64), (256, 128, 96), (1024, 1024, 64), (1032, 1000, 72), (1025, 1023, 67)],
)
def test_whole_and_ragged_large_tiles(tier, m, n, k):
    with running("matmul", tier):
        assert_product(*operands((m, k), (k, n)))


@pytest.mark.parametrize("b_order", [(0, 1), (1, 0)], ids=["b", "b.T"])
@pytest.mark.parametrize("a_order", [(0, 1), (1, 0)], ids=["a", "a.T"])
def test_transposed_operands_are_not_copied(tier, a_order, b_order):
    a, b = operands((136, 80), (80, 72))
    x, y = embed(a, order=a_order), embed(b, order=b_order)
    with running("matmul", tier, alone=True):
        result = cm.matmul(x, y, dtype=cm.float32)
    assert_same(result, np.float32(wide(a) @ wide(b)))


@pytest.mark.parametrize(
    "layout",
    [
        {"before": 8, "after": 8},
        {"before": 1, "after": 7},
        {"before": 4, "after": 4},
        {"after": 1},
        {"steps": (-1, 1)},
        {"steps": (1, -1)},
        {"steps": 2},
    ],
    ids=str,
)
def test_offsets_and_strides(tier, layout):
    a, b = operands((72, 64), (64, 80))
    x, y = embed(a, **layout), embed(b, **layout)
    with running("matmul", tier):
        assert_product(a, b, x, y)


def test_aligned_rows_with_nan_past_a_ragged_end(tier):
    a, b = operands((67, 69), (69, 75))
    assert_product(a, b, embed(a, after=(13, 11)), embed(b, after=(11, 5)))
    assert_product(a, b, embed(a, after=(13, 11)), embed(b, after=(11, 5), order=(1, 0)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_corners_of_nan_matrices(tier, dtype):
    a, b = cm.full((32, 32), np.nan, dtype), cm.full((32, 32), np.nan, dtype)
    a[:17, :17] = b[:17, :17] = 1
    assert_same(a[:17, :17] @ b[:17, :17], np.full((17, 17), 17, dtype))


@pytest.mark.parametrize("size", [17, 67, 515])
def test_fresh_arrays_in_memory_that_held_nan(tier, size):
    dirty_the_pool()
    a = cm.ones((size, size), cm.float16)
    assert_same(cm.matmul(a, a, dtype=cm.float32), np.full((size, size), size, np.float32))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_random_batches_and_strides(tier, dtype):
    rng = np.random.default_rng(0)
    for _ in more_on_a_gpu(range(6), range(6, 24)):
        batch = random_shape(rng, rng.integers(3), (1, 2, 3))
        m, n, k = random_shape(rng, 3, (1, 5, 24, 65, 72))
        shapes = (*broadcastable(batch, rng), m, k), (*broadcastable(batch, rng), k, n)
        a, b = operands(*shapes, dtype, rng)
        assert_product(a, b, scatter(a, rng), scatter(b, rng))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((77,), (77,)),
        ((300,), (300, 131)),
        ((131, 300), (300,)),
        ((9,), (2, 3, 9, 5)),
        ((2, 3, 5, 9), (9,)),
        ((3, 520), (520, 264)),
        ((264, 520), (520, 3)),
        ((70, 1), (1, 67)),
        ((3000, 3, 3), (3000, 3, 3)),
        ((3, 65, 67), (67, 69)),
        ((65, 67), (3, 67, 69)),
        ((2, 1, 3, 1, 64, 64), (2, 1, 2, 64, 64)),
    ],
    ids=str,
)
def test_vectors_few_rows_and_batches(tier, a_shape, b_shape):
    assert_product(*operands(a_shape, b_shape))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((100_003,), (100_003,)), ((64, 4096), (4096, 64)), ((2, 9, 5001), (2, 5001, 17))],
    ids=str,
)
def test_small_outputs_of_deep_products(tier, a_shape, b_shape):
    assert_product(*operands(a_shape, b_shape))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((2, 0), (0, 3)), ((0,), (0,)), ((0, 2), (2, 3)), ((3, 2), (2, 0)), ((0, 2, 2), (2, 2))],
    ids=str,
)
def test_empty_products(tier, a_shape, b_shape):
    dirty_the_pool()
    assert_product(*operands(a_shape, b_shape))
