"""Timing calls that may return before their work is done."""

import gc
import math
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple


class Schedule(NamedTuple):
    # An idle GPU runs at a fraction of its clock, and needs about 0.4 s of load to leave it.
    warm_seconds: float = 0.5
    round_seconds: float = 0.025
    rounds: int = 5
    # With the clock already up, only caches and the power draw have to settle.
    settle_seconds: float = 0.1

    def after_load(self) -> "Schedule":
        """The schedule for a GPU that was under load until now."""
        return self._replace(warm_seconds=min(self.warm_seconds, self.settle_seconds))


def warm_up(call: Callable[[], object], schedule: Schedule) -> None:
    """For a call that waits for its own work."""
    call()  # It may compile, which leaves the GPU idle.
    until = perf_counter() + schedule.warm_seconds
    while perf_counter() < until:
        call()


def time_call(
    call: Callable[[], object], synchronize: Callable[[], None], schedule: Schedule
) -> list[float]:
    """Seconds per call in each round. A round is many calls and one synchronisation."""

    def run(count: int) -> float:
        start = perf_counter()
        for _ in range(count):
            call()
        synchronize()
        return (perf_counter() - start) / count

    collecting = gc.isenabled()
    gc.disable()
    try:
        # The first call may compile, which leaves the GPU idle, so it is not part of warming up.
        seconds = run(1)
        warm_until = perf_counter() + schedule.warm_seconds
        while True:
            count = math.ceil(schedule.round_seconds / seconds)
            if perf_counter() >= warm_until:
                return [run(count) for _ in range(schedule.rounds)]
            seconds = run(count)
    finally:
        if collecting:
            gc.enable()
