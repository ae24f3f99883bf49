"""Writes at positions on the device, as into a key-value cache, under jit."""

import pickle

import numpy as np
import pytest

import coopml as cm
from reference import whole


def kernels_of(write, positions, **options):
    """Compares `write(cache, x, positions)` with NumPy, and counts its kernels."""
    cache, x = whole((4, 6, 8), np.float32), whole((6, 1, 8), np.float32, seed=1)
    on_device = cm.asarray(cache)
    with cm.profile() as profile:
        result = cm.jit(write, **options)(on_device, cm.asarray(x), cm.asarray(positions))
    np.testing.assert_array_equal(result, write(cache, x, positions))
    np.testing.assert_array_equal(on_device, cache)
    return len(profile.kernels)


@pytest.mark.parametrize(
    ("source", "target", "kernels"),
    [
        (np.s_[2:], np.s_[:], 1),
        (np.s_[1:5, :, 1::2], np.s_[::-1, :, :4], 1),
        (np.s_[5:1:-1], np.s_[:], 2),  # backwards
        (np.s_[:1], np.s_[:], 2),  # repeated
    ],
)
def test_a_kernel_scatters_part_of_its_own_result(source, target, kernels):
    def write(cache, x, at):
        y = x * 2 + 1
        cache[target][:, at] = y[source]
        return y

    assert kernels_of(write, np.int32([-2]), checks=False) == kernels


def test_values_that_come_from_the_target_are_read_first():
    def write(cache, x, at):
        y = cache[::-1, 3:4] + x[:4]
        cache[:, at] = y
        return y

    assert kernels_of(write, np.int32([3]), checks=False) == 2


def test_equal_indices_are_checked_and_combined_once():
    def write(cache, x, at, times=1):
        for n in range(times):
            cache[at[0], at[1], n] = x[:2, 0, n]
        return x

    at = np.int32([[1, 1], [5, -1]])
    assert kernels_of(lambda *args: write(*args, times=3), at) == kernels_of(write, at) + 2


def attend(cache, x, at):
    y = x + 1
    cache[at] = y
    return cm.attention(y, cache, cache, length=at[0] + 1)


def test_without_checks_nothing_raises_and_nothing_else_is_written():
    memory, x, at = cm.zeros((6, 8), cm.float32), cm.ones((1, 8), cm.float32), cm.asarray([4])
    unchecked = pickle.loads(pickle.dumps(cm.jit(checks=False)(Attend())))
    for step in unchecked, cm.jit(lambda *args: unchecked(*args)):
        with cm.profile() as profile:
            assert np.isnan(step(memory[:4], x, at).numpy()).all()
        assert "check" not in [kernel.name for kernel in profile.kernels]
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        cm.jit(lambda *args: [unchecked(*args), attend(*args)])(memory[:4], x, at)
    assert not memory.numpy().any()


class Attend:
    __call__ = staticmethod(attend)
