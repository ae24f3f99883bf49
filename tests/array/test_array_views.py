"""Indexing, transposing and reshaping give NumPy's views."""

import numpy as np
import pytest

import coopml as cm
from layouts import random_index, random_shape
from reference import assert_same


def numbered(*shape):
    host = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
    return host, cm.asarray(host)


def test_random_views_of_views():
    rng = np.random.default_rng(0)
    for _ in range(150):
        host, x = numbered(*random_shape(rng, rng.integers(5)))
        for _ in range(2):
            index = random_index(host.shape, rng)
            host, x = np.asarray(host[index]), x[index]
            axes = rng.permutation(host.ndim).tolist()
            host, x = host.transpose(axes), x.transpose(axes)
            assert_same(x, host, index)
            if host.size and min(host.shape, default=0) > 1:
                assert x.strides == host.strides


def test_four_reversals_give_the_original():
    host, x = numbered(17, 3)
    assert_same(x[::-1][::-1][::-1][::-1], host)


@pytest.mark.parametrize(
    "index",
    [
        np.int8(-1),
        np.s_[np.int64(1) :],
        np.s_[-(10**30) : 10**30],
        np.s_[:: 2**62],
        np.s_[:: -(2**62), 1],
        np.s_[3:1],
        np.s_[None, ..., None],
        (),
    ],
    ids=repr,
)
def test_unusual_indices(index):
    host, x = numbered(4, 3)
    assert_same(x[index], host[index])


def test_views_cost_nothing_and_share_memory():
    host, x = numbered(4, 6)
    before = x.device.memory().in_use
    with cm.profile() as profile:
        view = x.reshape(2, 2, 6).mT[1, ::-2].T
    assert not profile.kernels
    assert x.device.memory().in_use <= before
    view[...] = host.reshape(2, 2, 6).mT[1, ::-2].T[...] = -1
    assert_same(x, host)


def test_a_view_keeps_its_memory_alive():
    host, x = numbered(40, 50)
    view = x[10:20]
    del x
    cm.empty_cache()
    others = [cm.zeros((40, 50), cm.int32) for _ in range(8)]
    assert_same(view, host[10:20])
    del others


@pytest.mark.parametrize(
    ("index", "error", "cause"),
    [
        (4, IndexError, "4"),
        ((0, -4), IndexError, "-4"),
        (10**30, IndexError, "index"),
        ((0, 0, 0), IndexError, "too many"),
        ((..., ...), IndexError, r"ellipsis|\.\.\."),
        (1.0, IndexError, "integer"),
        ("a", IndexError, "integer"),
        (np.s_[::0], ValueError, "step"),
        (np.s_[0.5:], TypeError, "slice"),
        ((None,) * 100, (IndexError, ValueError), "dimensions|axes|too many"),
    ],
)
def test_bad_indices_are_refused(index, error, cause):
    _, x = numbered(4, 3)
    with pytest.raises(error, match=cause):
        x[index]
    with pytest.raises(error, match=cause):
        x[index] = 0


def test_transpose_spellings():
    host, x = numbered(2, 3, 4)
    assert_same(x.T, host.T)
    assert_same(x.mT, host.mT)
    assert_same(x.transpose(), host.T)
    assert_same(x.transpose(1, -1, 0), host.transpose(1, 2, 0))
    assert_same(cm.permute_dims(x, (2, 0, 1)), host.transpose(2, 0, 1))


@pytest.mark.parametrize("axes", [(0, 1), (0, 1, 1), (0, 1, 3), (0, 1, -4), (0, 1, 2, 3)])
def test_bad_permutations_are_refused(axes):
    with pytest.raises(ValueError, match=r"ax[ie]s"):
        numbered(2, 3, 4)[1].transpose(axes)


def test_a_vector_has_no_matrix_transpose():
    with pytest.raises(ValueError, match=r"dim|axes"):
        _ = numbered(3)[1].mT


def random_factors(size, rng):
    factors = []
    for _ in range(rng.integers(4)):
        factors.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= factors[-1]
    return (*factors, -1)


def test_reshape_is_a_view_exactly_when_numpy_gives_one():
    rng = np.random.default_rng(1)
    for _ in range(150):
        base, x = numbered(*random_shape(rng, rng.integers(1, 5), (1, 2, 4, 6)))
        index = tuple(slice(None, None, rng.choice([1, 1, 1, -1, 2])) for _ in base.shape)
        axes = rng.permutation(base.ndim).tolist() if rng.random() < 0.3 else range(base.ndim)
        host, x = base[index].transpose(axes), x[index].transpose(axes)
        shape = random_factors(host.size, rng)
        assert_same(x.reshape(shape), host.reshape(shape), (host.shape, host.strides, shape))
        if np.shares_memory(host.reshape(shape), base):
            assert_same(x.reshape(shape, copy=False), host.reshape(shape))
        else:
            with pytest.raises(ValueError, match="copy"):
                x.reshape(shape, copy=False)


def test_reshape_spellings():
    host, x = numbered(2, 6)
    assert_same(x.reshape(3, -1), host.reshape(3, 4))
    assert_same(cm.reshape(x, 12), host.reshape(12))
    assert_same(x[:1, :1].reshape(()), np.int32(0))
    assert x[:0].reshape(3, -1, 2).shape == (3, 0, 2)


def test_copies_are_independent():
    host, x = numbered(2, 6)
    for duplicate in [x.copy(), x.reshape(12, copy=True), x.astype(x.dtype), +x]:
        duplicate[...] = 0
    assert_same(x, host)


@pytest.mark.parametrize("shape", [(5,), (5, -1), (-1, -1), (0, -1), (-3, -4), (2**62 + 3, 4)])
def test_impossible_reshapes_are_refused(shape):
    with pytest.raises(ValueError, match=r"shape|dimension"):
        numbered(2, 6)[1].reshape(shape)
