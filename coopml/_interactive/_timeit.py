"""Timing a function together with the work that it queues."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._runtime._devices import synchronize


class Timing(NamedTuple):
    """What `timeit` returns: the seconds that a call took in the median, best and worst round."""

    median: float
    best: float
    worst: float

    def __repr__(self) -> str:
        median, best, worst = map(_duration, self)
        return f"{median} per call (best {best}, worst {worst})"


def timeit(function: Callable[[], object], /, *, rounds: int = 5) -> Timing:
    """Time `function()` by the wall clock, with the work that it queues on any device.

    The first call, which may compile, and the next half second, in which a GPU raises its clock,
    are not timed. Each round then makes about 25 ms of calls, or one longer call, and waits once.
    """
    from ..bench._timing import Schedule, time_call

    if not callable(function):
        kind = type(function).__name__
        raise TypeError(f"timeit takes a function, as in timeit(lambda: a @ b), not {kind}")
    if (rounds := operator.index(rounds)) < 1:
        raise ValueError(f"rounds must be at least 1, not {rounds}")
    seconds = time_call(function, synchronize, Schedule(rounds=rounds))
    return Timing(float(np.median(seconds)), min(seconds), max(seconds))


def _duration(seconds: float) -> str:
    for unit in "s", "ms", "µs":
        if seconds >= 0.9995:  # which is printed as 1
            return f"{seconds:.3g} {unit}"
        seconds *= 1000
    return f"{seconds:.3g} ns"
