"""What a library provides in order to be checked and timed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._work import Inputs, Work

Call: TypeAlias = Callable[[], Any]


class UnavailableError(ValueError):
    """A peer that is not installed, or that has no device here."""


class Contender(ABC):
    name: str

    @abstractmethod
    def describe(self) -> str:
        """The version, and the hardware that it runs on."""

    @abstractmethod
    def prepare(self, work: Work, inputs: Inputs) -> Call | None:
        """Put the inputs in place and return the call to time, or None to sit this work out."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until every call so far has finished."""

    def adapt(self, work: Work) -> Work:
        """What to do in place of `work`. Speeds are compared as rates, and a change is reported."""
        return work

    def settings(self) -> AbstractContextManager[object]:
        """Held from `prepare` to the last call."""
        return nullcontext()

    def trace(self, call: Call) -> tuple[NDArray[Any], str | None]:
        """One call's result on the host, and the highest tier that it used, if it has tiers."""
        return np.asarray(call()), None
