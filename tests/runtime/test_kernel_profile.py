"""profile lists what ran."""

import math
import time
from contextlib import suppress

import pytest

import coopml as cm


@pytest.fixture
def x():
    return cm.ones((64, 64), cm.float32)


def assert_ran(profile, *names):
    assert len(profile.kernels) == len(names), profile
    assert all(map(str.startswith, [kernel.name for kernel in profile.kernels], names)), profile


def test_only_the_blocks_kernels_are_listed_in_order(x):
    x + x
    with cm.profile() as profile:
        cm.tanh(x @ x) * x
    x - x
    assert_ran(profile, "matmul", "tanh", "multiply")
    assert {kernel.tier for kernel in profile.kernels} == {"portable"}
    assert all(kernel.name in str(profile) for kernel in profile.kernels)


def test_times_fit_within_the_block(x):
    start = time.perf_counter()
    with cm.profile() as profile:
        for _ in range(3000):  # More than one pool of timestamps holds.
            x + x
    elapsed = time.perf_counter() - start
    seconds = [kernel.seconds for kernel in profile.kernels]
    assert len(seconds) == 3000
    if all(map(math.isnan, seconds)):
        pytest.skip("the device has no timestamps")
    assert min(seconds) >= 0
    assert 0 < sum(seconds) < elapsed


def test_blocks_nest(x):
    with cm.profile() as outer:
        x + x
        with cm.profile() as inner:
            x * x
        x - x
    assert_ran(inner, "multiply")
    assert_ran(outer, "add", "multiply", "subtract")


def test_an_exception_ends_the_block_cleanly(x):
    with suppress(KeyError), cm.profile() as interrupted:
        x + x
        raise KeyError
    x * x
    with cm.profile() as idle:
        pass
    assert_ran(interrupted, "add")
    assert_ran(idle)
