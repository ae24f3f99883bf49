"""Checks on which kernels ran, and on what memory they were given."""

from contextlib import contextmanager

import numpy as np

import coopml as cm
from coopml import _core
from coopml._core import TIERS


@contextmanager
def running(name, tier, alone=False):
    """The block must run a kernel called `name`..., and on the matrix units unless `tier` is
    portable. With `alone`, it must run that once and nothing else.
    """
    with cm.profile() as profile:
        yield
    allowed = {"portable"} if tier == "portable" else set(TIERS[1 : TIERS.index(tier) + 1])
    used = {kernel.tier for kernel in profile.kernels if kernel.name.startswith(name)}
    assert used & allowed, f"no {name} kernel ran on {tier}:\n{profile}"
    assert used <= allowed | {"portable"}, f"a kernel ran above {tier}:\n{profile}"
    assert not alone or len(profile.kernels) == 1, f"more than one kernel ran:\n{profile}"


@contextmanager
def forcing_tile(index, splits=1):
    """Products and convolutions take this tile of their table, with K in this many parts."""
    _core.force_matmul_tile(index, splits)
    try:
        yield
    finally:
        _core.force_matmul_tile(-1, 0)


def has_half_sums():
    """Whether a float16 network may now run on the coopvec tier."""
    cap = _core.swap_max_tier(0)
    _core.swap_max_tier(cap)
    return "coopvec" in TIERS[: cap + 1] and "coopvec" in cm.get_device().tiers


def dirty_the_pool():
    """Leave NaN, in every float dtype, in the memory that the next arrays will be given."""
    sizes = [2**power for power in range(8, 21) for _ in range(4)]
    arrays = [cm.asarray(np.full(size, 0xFF, np.uint8)) for size in sizes]
    cm.synchronize()
    del arrays


def allocation(nbytes):
    """The memory that an array of this size takes."""
    return -(-nbytes // 256) * 256


def more_on_a_gpu(few, more):
    """A CPU driver takes seconds to compile each network, so it runs only the `few`."""
    return [*few, *([] if cm.get_device().kind == "cpu" else more)]
