"""The dtypes of products, and their accuracy."""

import itertools

import numpy as np
import pytest

import coopml as cm
from launches import running
from reference import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_same,
    assert_within,
    bfloat16,
    normal,
    product_bound,
    sample,
    whole,
    wide,
)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.needs_dtype_of("dtype")
def test_floats_are_within_the_bound_of_their_dtype(tier, dtype):
    a, b = normal((70, 200), dtype, seed=0), normal((200, 67), dtype, seed=1)
    result = cm.matmul(a, b)
    assert result.dtype == dtype
    assert_within(result, wide(a) @ wide(b), product_bound(a, b, dtype))


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_float32_sums_come_back_unrounded(tier, dtype):
    a, b = normal((70, 201), dtype, seed=0), normal((201, 67), dtype, seed=1)
    assert_within(cm.matmul(a, b, dtype=cm.float32), wide(a) @ wide(b), product_bound(a, b, "f4"))


def test_float16_sums_pass_the_largest_float16(tier):
    a, b = cm.full((64, 512), 12, cm.float16), cm.full((512, 64), 12, cm.float16)
    with running("matmul", tier):
        result = cm.matmul(a, b, dtype=cm.float32)
    assert_same(result, np.full((64, 64), 73728, np.float32))
    assert_same(a @ b, np.full((64, 64), np.inf, np.float16))
    b[256:] = -12
    assert_same((4 * a) @ b, np.zeros((64, 64), np.float16))


def test_bfloat16_keeps_its_range(tier):
    a, b = np.full((64, 64), 2.0**100, bfloat16), np.full((64, 64), 2.0**-90, bfloat16)
    assert_same(cm.matmul(a, b), np.full((64, 64), 2.0**16, bfloat16))


def test_float32_stays_float32(tier):
    a = np.full((64, 64), 1 + 2**-12, np.float32)
    with running("matmul", "portable"):
        assert_same(cm.matmul(a, np.eye(64, dtype=np.float32)), a)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nan_and_infinity_reach_only_their_rows_and_columns(tier, dtype):
    a, b = whole((70, 69), dtype, seed=0), whole((69, 67), dtype, seed=1)
    a[3, 0], a[5, -1], a[-1, -1], b[-1, -1], b[0, 9] = np.nan, np.inf, -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (wide(a)[:, :, None] * wide(b)).sum(axis=1)
    assert_same(cm.matmul(a, b, dtype=cm.float32), np.float32(expected))


def test_a_deep_product_is_accurate_and_repeatable(tier):
    a, b = normal((64, 4096), np.float16, seed=0), normal((4096, 64), np.float16, seed=1)
    first, *others = (cm.matmul(a, b, dtype=cm.float32).numpy() for _ in range(3))
    assert_within(first, wide(a) @ wide(b), product_bound(a, b, np.float32))
    for other in others:
        assert_same(other, first)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.needs_dtype_of("dtype")
def test_integers_wrap(dtype):
    a, b = sample((19, 37), dtype, seed=0), sample((37, 21), dtype, seed=1)
    assert_same(cm.matmul(a, b), a @ b)


def test_booleans_give_any_of_both():
    a, b = normal((19, 256), seed=0) > 1.5, normal((256, 21), seed=1) > 1.5
    a[0] = b[:, 0] = True
    assert_same(cm.matmul(a, b), a @ b)


@pytest.mark.parametrize(("m", "n", "k"), [(128, 64, 96), (70, 67, 69), (64, 64, 2051)])
def test_int8_sums_are_exact_in_int32(tier, m, n, k):
    a, b = sample((m, k), np.int8, seed=0), sample((k, n), np.int8, seed=1)
    a[0] = b[:, 0] = 127
    a[1] = b[:, 1] = -128
    assert_same(cm.matmul(a, b, dtype=cm.int32), a.astype(np.int32) @ b.astype(np.int32))
    assert_same(cm.matmul(a, b), a @ b)


@pytest.mark.needs("float64", "int64")
def test_result_dtypes_are_numpys():
    for first, second in itertools.product([d for d in DTYPES if d is not bfloat16], repeat=2):
        a, b = np.empty((0, 0), first), np.empty((0, 0), second)
        assert cm.matmul(a, b).dtype == (a @ b).dtype, (first, second)


def test_mixed_operands_are_promoted(tier):
    a, b = normal((70, 200), np.float16, seed=0), normal((200, 67), np.float32, seed=1)
    result = cm.matmul(a, b)
    assert result.dtype == np.float32
    assert_within(result, wide(a) @ wide(b), product_bound(a, b, np.float32))
    signed, unsigned = sample((19, 37), np.int8), sample((37, 21), np.uint8)
    assert_same(cm.matmul(signed, unsigned), signed @ unsigned)


def test_a_narrower_result_does_not_narrow_the_operands():
    a, b = np.float32([[1 + 2**-12, -1]]), np.float32([[4096], [4096]])
    assert_same(cm.matmul(a, b, dtype=cm.float16), np.float16([[1]]))
