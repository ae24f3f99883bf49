"""matmul's operator forms, `out`, `precision` and errors."""

import numpy as np
import pytest

import coopml as cm
from reference import assert_same, whole, wide


def test_host_operands_work_on_either_side():
    a, b = whole((3, 4), seed=0), whole((4, 2), seed=1)
    for result in [cm.asarray(a) @ b, a @ cm.asarray(b), cm.matmul(a, b)]:
        assert isinstance(result, cm.Array)
        assert_same(result, a @ b)
    assert cm.matmul([[1, 2]], [[3], [4]]).tolist() == [[11]]


def test_the_result_is_contiguous():
    a = cm.ones((2, 4, 3), cm.float32)
    assert (a.mT @ a).strides == (36, 12, 4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_out_may_be_both_operands(tier, dtype):
    a = cm.ones((300, 300), dtype)
    assert cm.matmul(a, a, out=a) is a
    assert_same(a, np.full((300, 300), 300, dtype))


def test_out_may_overlap_part_of_an_operand():
    host, b = whole((400, 70), seed=0), whole((70, 70), seed=1)
    x = cm.asarray(host)
    cm.matmul(x[:300], b, out=x[100:])
    host[100:] = host[:300] @ b
    assert_same(x, host)


def test_in_place_product():
    host, b = whole((300, 70), seed=0), whole((70, 70), seed=1)
    x = original = cm.asarray(host)
    x @= b
    assert x is original
    assert_same(x, host @ b)


@pytest.mark.parametrize(
    "window",
    [
        lambda x: x[8:80, 16:80],
        lambda x: x[1:73, 3:67],
        lambda x: x[:64, :72].T,
        lambda x: x[143::-2, :128:2],
    ],
    ids=["aligned", "unaligned", "transposed", "strided"],
)
def test_out_may_be_any_view(tier, window):
    a, b = whole((72, 64), np.float16, seed=0), whole((64, 64), np.float16, seed=1)
    host = np.full((144, 144), 0.5, np.float16)
    x = cm.asarray(host)
    cm.matmul(a, b, out=window(x))
    window(host)[...] = wide(a) @ wide(b)
    assert_same(x, host)


def test_out_can_receive_the_float32_sums(tier):
    a, out = cm.full((64, 64), 33, cm.float16), cm.full((64, 64), np.nan, cm.float32)
    cm.matmul(a, a, out=out, dtype=cm.float32)
    assert_same(out, np.full((64, 64), 64 * 33 * 33, np.float32))


@pytest.mark.parametrize("precision", ["highest", "high", "half"])
def test_every_precision_is_exact_on_small_whole_numbers(tier, precision):
    a, b = whole((64, 64), seed=0), whole((64, 64), seed=1)
    assert_same(cm.matmul(a, b, precision=precision), a @ b)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "cause"),
    [
        ((64, 32), (33, 8), r"matmul.*\(64, 32\) @ \(33, 8\)"),
        ((3,), (4,), r"matmul.*\(3,\) @ \(4,\)"),
        ((2, 3, 4), (5, 4, 3), r"matmul.*\(2, 3, 4\).*\(5, 4, 3\)"),
        ((), (3, 3), "matmul"),
        ((3, 3), (), "matmul"),
    ],
)
def test_bad_shapes_are_named(a_shape, b_shape, cause):
    with pytest.raises(ValueError, match=cause):
        cm.empty(a_shape, cm.float32) @ cm.empty(b_shape, cm.float32)


def test_bad_options_are_named():
    a = cm.ones((2, 2), cm.float32)
    with pytest.raises(ValueError, match=r"\(2, 3\)"):
        cm.matmul(a, a, out=cm.empty((2, 3), cm.float32))
    with pytest.raises(TypeError, match="out"):
        cm.matmul(a, a, out=np.empty((2, 2), np.float32))
    with pytest.raises(TypeError, match="int32"):
        cm.matmul(a, a, out=cm.empty((2, 2), cm.int32))
    with pytest.raises(TypeError, match="object"):
        cm.matmul(a, a, dtype=object)
    with pytest.raises(ValueError, match="fastest"):
        cm.matmul(a, a, precision="fastest")
