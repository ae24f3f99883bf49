"""Writing into arrays: item assignment and in-place operators."""

import operator

import numpy as np
import pytest

import coopml as cm
from layouts import broadcastable, random_index, random_shape, scatter
from reference import assert_same, sample, whole


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int32])
def test_random_assignments_change_only_their_elements(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        host = sample(random_shape(rng, rng.integers(1, 4)), dtype, rng)
        x, index = cm.asarray(host), random_index(host.shape, rng)
        value = sample(broadcastable(host[index].shape, rng), dtype, rng)
        x[index] = scatter(value, rng) if rng.random() < 0.5 else value
        host[index] = value
        assert_same(x, host, index)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
@pytest.mark.parametrize("source", ["scalar", "host", "device"])
def test_narrow_writes_spare_their_neighbours(dtype, source):
    for start in range(5):
        for length in [1, 2, 3, 4, 5, 16, 17]:
            host = np.arange(24).astype(dtype)
            x, value = cm.asarray(host), np.full(length, -1, dtype)
            sources = {"scalar": -1, "host": value, "device": cm.asarray(value)}
            x[start : start + length] = sources[source]
            host[start : start + length] = -1
            assert_same(x, host, (start, length))


def test_assignment_casts_and_drops_leading_ones():
    x = cm.zeros((3, 2), cm.int32)
    x[0] = cm.asarray(np.float32([[[1.9, -1.9]]]))
    x[1] = [2.5, 3]
    x[2, 1] = 4.7
    assert x.tolist() == [[1, -1], [2, 3], [0, 4]]


OVERLAPS = {
    "forwards": (np.s_[1:], lambda x: x[:-1]),
    "backwards": (np.s_[:-1], lambda x: x[1:]),
    "reversed": (..., lambda x: x[::-1, ::-1]),
    "transposed": (..., lambda x: x.T),
    "one row": (..., lambda x: x[0]),
    "one column": (..., lambda x: x[:, 7]),
    "itself": (..., lambda x: x),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_the_source_may_overlap_the_target(overlap):
    index, source = OVERLAPS[overlap]
    host = whole((300, 300), limit=1000)
    x = cm.asarray(host)
    x[index] += source(x)
    host[index] += source(host).copy()
    assert_same(x, host)
    x[index] = source(x)
    host[index] = source(host).copy()
    assert_same(x, host)


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"])
def test_in_place_operators_write_through_views(name):
    host = np.float32([[1, 2, 4], [-8, 16, 32]])
    x, update = cm.asarray(host), getattr(operator, name)
    view = x[:, ::2]
    assert update(view, 2) is view
    update(host[:, ::2], 2)
    np.testing.assert_allclose(x, host, rtol=2e-6)


def test_in_place_results_are_computed_wide_and_then_cast():
    host, step = np.float16([2048, 1]), np.float32([1.0001, 0.1])
    x = cm.asarray(host)
    x += cm.asarray(step)
    host += step
    assert_same(x, host)


@pytest.mark.parametrize(
    ("dtype", "update", "value"),
    [
        (np.int32, operator.iadd, 0.5),
        (np.int32, operator.itruediv, 2),
        (np.uint8, operator.iadd, np.int8(1)),
        (np.bool, operator.imul, 2),
    ],
)
def test_in_place_operators_keep_the_kind(dtype, update, value):
    x = cm.ones(2, dtype)
    with pytest.raises(TypeError, match=np.dtype(dtype).name):
        update(x, value)
    assert_same(x, np.ones(2, dtype))


def test_the_target_never_broadcasts():
    x = cm.ones(3, cm.float32)
    with pytest.raises(ValueError, match=r"\(2, ?3\)"):
        x += cm.ones((2, 3), cm.float32)
    with pytest.raises(ValueError, match=r"\(2, ?3\)"):
        x[...] = np.ones((2, 3), np.float32)
    with pytest.raises(ValueError, match=r"\(2,\)"):
        x[...] = cm.ones(2, cm.float32)


def test_elements_cannot_be_deleted():
    with pytest.raises((TypeError, ValueError), match="delet"):
        del cm.ones(3, cm.float32)[0]
