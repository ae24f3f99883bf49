"""The device memory that a model takes, counted alike for every library."""

import gc
from collections.abc import Callable

from ._contender import Check


def settled(in_use: Callable[[], int]) -> int:
    """The bytes in use, without what earlier cases left for the garbage collector."""
    gc.collect()
    return in_use()


def with_peak(check: Check, size: int) -> Check:
    note = "; ".join(filter(None, [check.note, f"peak memory: {size / 2**20:.1f} MiB"]))
    return check._replace(note=note, figures={"peak_bytes": size})
