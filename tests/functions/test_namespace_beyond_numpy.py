"""What the namespace promises where NumPy has no answer: narrow floats, topk, costs, devices."""

from itertools import permutations

import numpy as np
import pytest

import coopml as cm
from processes import run_isolated
from reference import (
    assert_same,
    assert_within,
    bfloat16,
    epsilon,
    normal,
    rounding_bound,
    sum_bound,
    whole,
    wide,
)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("name", ["mean", "var", "std", "nanmean"])
def test_16_bit_statistics_are_rounded_once(name, dtype):
    # In float16, the sum, the sum of squares and the count would each overflow.
    host = (normal((2, 70_000), scale=20) + 300).astype(dtype)
    result, exact = getattr(cm, name)(host, axis=1), getattr(np, name)(wide(host), axis=1)
    assert result.dtype == dtype
    assert_within(result, exact, rounding_bound(exact, dtype) + sum_bound(exact, 70_000, dtype))


def test_bfloat16_is_a_real_float():
    info = cm.finfo(cm.ones(1, bfloat16))
    assert (info.bits, info.eps, info.smallest_normal) == (16, epsilon(bfloat16), 2.0**-126)
    assert type(info.max) is float
    assert cm.isdtype(bfloat16, "real floating")
    assert cm.result_type("bfloat16", cm.float16) == cm.float32
    assert cm.result_type(bfloat16, cm.int8, 1.0) == bfloat16
    targets = [cm.float16, cm.int32, bfloat16, cm.float32]
    assert [cm.can_cast(bfloat16, to) for to in targets] == [False, False, True, True]
    assert not cm.can_cast(cm.float16, bfloat16)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("k", "axis"), [(0, 1), (3, -1), (5, 0)])
def test_topk_takes_the_first_of_equals(k, axis, largest):
    host = whole((5, 40))
    order = np.argsort(-host if largest else host, axis, stable=True).take(range(k), axis)
    result = cm.topk(host, k, axis, largest)
    assert result.indices.tolist() == order.tolist()
    assert_same(result.values, np.take_along_axis(host, order, axis))


@pytest.mark.parametrize("k", [-1, 4])
def test_topk_refuses_more_than_there_is(k):
    with pytest.raises(ValueError, match="length 3"):
        cm.topk([1, 2, 3], k)


def test_descending_sorts_are_stable_and_start_with_nan():
    x = cm.asarray([1, 3, np.nan, 1, 3], cm.float32)
    assert cm.argsort(x, descending=True).tolist() == [2, 1, 4, 0, 3]
    assert_same(cm.sort(x, descending=True), np.float32([np.nan, 3, 3, 1, 1]))


def test_pad_takes_widths_by_axis():
    host = whole((2, 3, 4))
    assert_same(cm.pad(host, {0: 1, -1: (0, 2)}), np.pad(host, [(1, 1), (0, 0), (0, 2)]))


def test_integers_are_rounded_exactly():
    values = [2**31 - 1000, -(2**31) + 1049, 2_000_000_050, 2_000_000_150, -250, -350]
    assert cm.round(np.int32(values), -2).tolist() == [round(value, -2) for value in values]


@pytest.mark.needs("int64")
def test_isin_compares_signed_and_unsigned_exactly():
    signed = [2**53 + 1, 2**53, -1, 2**63 - 1, -(2**63), 0]
    unsigned = [2**53, 2**64 - 1, 2**63, 0]
    for a, b in permutations([np.int64(signed), np.uint64(unsigned)]):
        expected = [value in b.tolist() for value in a.tolist()]
        assert cm.isin(a, b).tolist() == expected
        assert (~cm.isin(a, b, invert=True)).tolist() == expected


@pytest.mark.parametrize(
    "call",
    [
        "cm.split(empty[0], n)",
        "cm.split(empty, n)",
        "cm.split(empty, range(n))",
        "cm.unstack(empty)",
        "cm.concat(empty)",
        "cm.stack(np.empty((n, 0), np.float32))",
    ],
)
def test_too_many_parts_are_refused(call):
    n = 2**22 + 1
    with pytest.raises(ValueError, match="parts are more than the limit of 4,194,304"):
        eval(call, globals() | {"empty": cm.empty((n, 0), cm.float32), "n": n})


@pytest.mark.parametrize("function", [cm.broadcast_to, cm.tile, cm.expand_dims])
def test_too_many_axes_are_a_value_error(function):
    with pytest.raises(ValueError, match="at most 32 dimensions"):
        function(whole(()), range(33))


def test_a_huge_number_does_not_become_a_long_loop():
    n = 2**40
    assert cm.diff(cm.empty((0, 3 * n), cm.float32), n).shape == (0, 2 * n)
    assert cm.round(np.int32([7, -7]), -n).tolist() == [0, 0]
    assert np.isnan(cm.round(np.float32(7), n).item())  # NumPy's answer from 39 places on.


@pytest.mark.parametrize("k", [np.uint8(1), np.int8(-128)])
def test_an_offset_does_not_wrap_in_its_own_dtype(k):
    host = normal((130, 3))
    assert_same(cm.diagonal(host, k), np.diagonal(host, int(k)))
    assert_same(cm.diag(host[0], k), np.diag(host[0], int(k)))


def test_a_roll_along_many_axes_takes_few_kernels():
    host = normal((3, *[2] * 9))
    with cm.profile() as profile:
        rolled = cm.roll(host, 1, range(10))
    assert len(profile.kernels) < 40
    assert_same(rolled, np.roll(host, 1, tuple(range(10))))


def test_results_can_be_written_in_place():
    x = cm.asarray([np.nan, -5, 5], cm.float32)
    assert cm.nan_to_num(x, copy=False) is x
    assert cm.clip(x, -1, 2, out=x) is x
    assert x.tolist() == [0, -1, 2]


COPIES = {
    "array": cm.array,
    "clip": cm.clip,
    "concat": lambda x: cm.concat([x]),
    "meshgrid": lambda x: cm.meshgrid(x)[0],
    "pad": lambda x: cm.pad(x, 0, "wrap"),
    "repeat": lambda x: cm.repeat(x, 1),
    "roll": lambda x: cm.roll(x, 0),
    "tile": lambda x: cm.tile(x, 1),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_that_changes_nothing_is_still_a_copy(name):
    x = cm.ones(3, cm.float32)
    COPIES[name](x)[...] = 0
    assert x.tolist() == [1, 1, 1]


ONE_KERNEL = {
    "clip": lambda x: cm.clip(x, -1, 1),
    "full": lambda x: cm.full(5, 1.5),
    "isclose": lambda x: cm.isclose(x, x.T),
    "nan_to_num": cm.nan_to_num,
    "repeat": lambda x: cm.repeat(x, 3, 1),
    "round": lambda x: cm.round(x, 2),
    "tile": lambda x: cm.tile(x, (2, 3)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_is_enough(name):
    x = cm.asarray(whole((8, 8)))
    with cm.profile() as profile:
        ONE_KERNEL[name](x)
    assert len(profile.kernels) == 1, profile


def mixture(xp, x):
    """Many functions with no data-dependent shape."""
    x = xp.roll(xp.pad(x, 1, "reflect"), 2, 1) + xp.eye(6, dtype=x.dtype)
    x = xp.concat(
        [xp.tril(x), xp.repeat(x, [1, 0, 2, 0, 0, 1], 0), xp.diff(xp.tile(x, (2, 1)), 1, 0)]
    )
    x = xp.sort(xp.clip(x, -2, 3), 0) + xp.arange(6, dtype=x.dtype) * xp.isin(x, x[0])
    return xp.cumsum(x, 1) + xp.median(x) + xp.linspace(xp.min(x), xp.nanmax(x), 2)[1]


def test_functions_work_inside_jit():
    traced = cm.jit(lambda x: mixture(cm, x))
    for seed in range(2):
        host = whole((4, 4), seed=seed)
        assert_same(traced(cm.asarray(host)), mixture(np, host))


def test_inspection_describes_the_device():
    info = cm.__array_namespace_info__()
    assert info.default_device() is cm.get_device()
    assert info.default_dtypes()["real floating"] == cm.asarray(0.5).dtype
    assert info.default_dtypes()["indexing"] == cm.argmax([1]).dtype
    assert set(info.dtypes(kind=("bool", "unsigned integer"))) - {"uint64"} == {
        "bool",
        "uint8",
        "uint16",
        "uint32",
    }
    most = info.capabilities()["max dimensions"]
    assert cm.empty((1,) * most).ndim == most
    with pytest.raises(ValueError, match=str(most)):
        cm.empty((1,) * (most + 1))


def defaults_without_64_bits():
    x = cm.asarray([3, 1, 3, 0])
    with pytest.raises(OverflowError):
        cm.arange(2**31 - 2, 2**31 + 2)
    floats = [cm.linspace(0, 1, 3), cm.var(x), cm.median(x), cm.full(1, np.sqrt(4))]
    integers = [cm.arange(3), cm.count_nonzero(x), cm.repeat(x, x), *cm.unique_all(x)]
    integers += [cm.pad(x, 1, "wrap"), cm.searchsorted(cm.sort(x), 2), cm.tril(x[None])]
    return (
        sorted(cm.__array_namespace_info__().dtypes(kind=("real floating", "signed integer"))),
        [sorted({each.dtype.name for each in group}) for group in (floats, integers)],
        [each.tolist() for each in floats + integers],
    )


@pytest.mark.long
def test_a_device_without_64_bits_has_narrower_defaults():
    offered, dtypes, values = run_isolated(
        defaults_without_64_bits, debug="no_float64=1,no_int64=1"
    )
    assert offered == ["float32", "int16", "int32", "int8"]
    assert dtypes == [["float32"], ["int32"]]
    assert values[:7] == [[0, 0.5, 1], 1.6875, 2, [2], [0, 1, 2], 3, [3, 3, 3, 1, 3, 3, 3]]
    assert values[7:11] == [[0, 1, 3], [3, 1, 0], [2, 1, 2, 0], [1, 1, 2]]
    assert values[11:] == [[0, 3, 1, 3, 0, 3], 2, [[3, 0, 0, 0]]]
