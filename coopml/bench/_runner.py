"""Checking and timing one case with every contender, all in the same way."""

import functools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from .._core import Device
from ._cases import Case
from ._contender import Call, Contender
from ._coopml import Coopml
from ._timing import Schedule, time_call
from ._work import Inputs, Work


class Check(NamedTuple):
    tier: str | None
    error: float
    bound: float

    @property
    def passed(self) -> bool:
        return self.error <= self.bound  # False for NaN


class Result(NamedTuple):
    """`work` is what the contender did, and `rounds` has its seconds per call."""

    contender: str
    work: Work
    check: Check
    rounds: list[float]

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    @property
    def rate(self) -> float:
        return self.work.amount / self.seconds


def check_call(contender: Contender, call: Call, work: Work, inputs: Inputs) -> Check:
    result, tier = contender.trace(call)
    return Check(tier, work.error(inputs, result), work.bound)


def run_case(
    case: Case, device: Device, peers: Sequence[Contender], small: bool, schedule: Schedule
) -> list[Result]:
    """coopml's result, then those of its lower tiers and of the peers."""
    caps = reversed(device.tiers[:-1]) if case.every_tier else ()
    inputs_for = functools.cache(lambda work: work.inputs())
    results = []
    for contender in (Coopml(device), *(Coopml(device, tier) for tier in caps), *peers):
        work = contender.adapt(case.small if small else case.full)
        if result := _measure(contender, work, inputs_for(work), schedule):
            results.append(result)
    return results


def _measure(contender: Contender, work: Work, inputs: Inputs, schedule: Schedule) -> Result | None:
    with contender.settings():
        call = contender.prepare(work, inputs)
        if call is None:
            return None
        rounds = time_call(call, contender.synchronize, schedule)
        # Checked last, so that the result comes from the state that was timed.
        return Result(contender.name, work, check_call(contender, call, work, inputs), rounds)
