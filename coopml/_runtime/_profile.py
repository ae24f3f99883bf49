"""Timing kernels with the GPU's own clock."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .. import _core
from ._devices import known_devices


class KernelTime(NamedTuple):
    """One run of one kernel. `seconds` is NaN on a device without timestamps."""

    name: str
    tier: str
    seconds: float


class Profile:
    """What ran inside a `profile` block. It is filled in when the block ends.

    `kernels` lists the runs in order. `compiled` counts the kernels that had to be built,
    from source or from the disk cache.
    """

    kernels: list[KernelTime]
    compiled: int

    def __init__(self) -> None:
        self.kernels = []
        self.compiled = 0

    def __repr__(self) -> str:
        table = self._table()
        width = max(len(name) for name, *_ in table)
        lines = (
            f"{name:<{width}}  {tier:<8}  {runs:>6}  {total:>12}  {mean:>10}"
            for name, tier, runs, total, mean in table
        )
        return "\n".join([*lines, f"{len(self.kernels)} run, {self.compiled} compiled"])

    def _repr_html_(self) -> str:
        from .._interactive._html import html_summary

        total = f"{1e6 * sum(kernel.seconds for kernel in self.kernels):.1f} µs"
        facts = {"runs": len(self.kernels), "compiled": self.compiled, "total": total}
        return html_summary("Profile", facts, self._table())

    def _table(self) -> list[tuple[str, ...]]:
        """The headings, and a row for each kernel, the slowest first."""
        runs: dict[tuple[str, str], list[float]] = defaultdict(list)
        for kernel in self.kernels:
            runs[kernel.name, kernel.tier].append(kernel.seconds)
        table: list[tuple[str, ...]] = [("kernel", "tier", "runs", "total µs", "mean µs")]
        for (name, tier), seconds in sorted(runs.items(), key=lambda run: -sum(run[1])):
            count, total = len(seconds), 1e6 * sum(seconds)
            table.append((name, tier, str(count), f"{total:.1f}", f"{total / count:.1f}"))
        return table


_lock = threading.RLock()
_active: list[Profile] = []


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that any thread starts within the block.

    Kernels run one at a time while they are timed, and the block waits for them as it ends.
    """
    result = Profile()
    with _lock:
        _collect()
        _active.append(result)
        _core.set_profiling(True)
    try:
        yield result
    finally:
        with _lock:
            try:
                _collect()
            finally:
                _active.remove(result)
                _core.set_profiling(bool(_active))


def _collect() -> None:
    for device in known_devices():
        runs, compiled = device._take_profile()
        for each in _active:
            each.kernels.extend(KernelTime(*run) for run in runs)
            each.compiled += compiled
