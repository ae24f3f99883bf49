"""What a library provides in order to be checked and timed."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._cases import LLM_GROUP, Case
from .._timing import Schedule, time_call, warm_up
from .._works._inputs import Inputs
from .._works._training import CHECKED_STEPS, Training
from .._works._work import Errors, Work

Call: TypeAlias = Callable[[], Any]


@dataclass
class Staged:
    """A call in two parts. `begin` is not timed, and returns the rest. Each waits for its work."""

    begin: Callable[[], Call]

    def __call__(self) -> Any:
        return self.begin()()

    def seconds(self) -> float:
        rest, start = self.begin(), perf_counter()
        rest()
        return perf_counter() - start


class UnavailableError(ValueError):
    """A peer that is not installed, or that has no device here."""


class Check(NamedTuple):
    """`note` says how the contender's work differs from coopml's, beyond what `adapt` changed.

    `figures` has a note's numbers. Work that fell short of the peers' is not `comparable` in speed.
    `errors` is None where a contender gives no result.
    """

    tier: str | None
    errors: Errors | None
    bound: float
    note: str | None = None
    figures: Mapping[str, Any] = {}
    comparable: bool = True

    @property
    def passed(self) -> bool:
        return self.errors is None or self.errors.largest <= self.bound  # False for NaN


class Contender(ABC):
    library: str
    max_tier: str | None = None
    on_host = False

    @property
    def name(self) -> str:
        return f"{self.library} <= {self.max_tier}" if self.max_tier else self.library

    @abstractmethod
    def describe(self) -> str:
        """The version, and the hardware that it runs on."""

    @abstractmethod
    def prepare(self, work: Work, inputs: Inputs) -> Call | None:
        """Put the inputs in place and return the call to time, or None to sit this work out."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until every call so far has finished."""

    def enters(self, case: Case) -> bool:
        """Whether to take part in a case at all."""
        return case.group != LLM_GROUP

    def adapt(self, work: Work) -> Work:
        """What to do in place of `work`. Speeds are compared as rates, and a change is reported."""
        return work

    def settings(self) -> AbstractContextManager[object]:
        """Held around `prepare`, `time` and `check`."""
        return nullcontext()

    def time(self, call: Call, schedule: Schedule) -> list[float]:
        """Seconds per call in each round."""
        if isinstance(call, Staged):
            return self.time_itself(call.seconds, schedule)
        return time_call(call, self.synchronize, schedule)

    def time_itself(self, call: Call, schedule: Schedule) -> list[float]:
        """The same for a call that returns the seconds that count, as a language model's does."""
        warm_up(call, schedule)
        return [call() for _ in range(schedule.rounds)]

    def check(self, call: Call, work: Work, inputs: Inputs) -> Check:
        result, tier = self.trace(work.checked(call))
        return Check(tier, work.errors(inputs, result), work.bound)

    def check_training(self, step: Call, work: Training, inputs: Inputs) -> Check:
        """Checks the first losses of `step`, which trains a new model on the checked inputs."""
        losses, tiers = zip(*(self.trace(step) for _ in range(CHECKED_STEPS)), strict=True)
        return Check(tiers[-1], work.errors(inputs, np.array(losses)), work.bound)

    def trace(self, call: Call) -> tuple[NDArray[Any], str | None]:
        """One call's result on the host, and the highest tier that it used, if it has tiers."""
        return np.asarray(call()), None


class Result(NamedTuple):
    """`work` is what the contender did, and `rounds` has its seconds per call."""

    contender: Contender
    work: Work
    check: Check
    rounds: list[float]

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    @property
    def rate(self) -> float:
        return self.work.amount / self.seconds
