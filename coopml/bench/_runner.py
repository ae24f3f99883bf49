"""Checking and timing one case with every contender, all in the same way."""

import functools
from collections.abc import Sequence

from .._core import Device
from ._cases import Case
from ._compression import race
from ._contenders._contender import Call, Contender, Result
from ._contenders._coopml import Coopml
from ._contenders._torch import Torch
from ._timing import Schedule
from ._works._language import LanguageWork, Start
from ._works._texture import Compression
from ._works._work import Work


def run_case(
    case: Case, device: Device, peers: Sequence[Contender], small: bool, schedule: Schedule
) -> list[Result]:
    """coopml's result, then those of its lower tiers and of the peers.

    All compile before any is timed, and all are timed before any is checked. The GPU then never
    idles between two contenders, so its clock has to be raised only once.
    """
    if isinstance(whole := case.work(small), Compression):
        peer = next((peer for peer in peers if isinstance(peer, Torch)), None)
        return race(whole, Coopml(device), peer, schedule)

    caps = [tier for tier in case.caps if tier in device.tiers[:-1]]
    contenders = (
        *(Coopml(device, tier) for tier in (None, *caps)),
        *sorted((peer for peer in peers if peer.enters(case)), key=lambda peer: peer.on_host),
    )
    if isinstance(whole, LanguageWork):
        return [result for each in contenders if (result := _run_alone(each, whole, schedule))]
    inputs_for = functools.cache(lambda work: work.inputs())

    entries: list[tuple[Contender, Work, Call]] = []
    for contender in contenders:
        work = contender.adapt(case.work(small))
        with contender.settings():
            if call := contender.prepare(work, inputs_for(work)):
                call()
                contender.synchronize()
                entries.append((contender, work, call))

    timings: list[list[float]] = []
    for contender, _, call in entries:
        loaded = bool(timings) and not contender.on_host
        with contender.settings():
            timings.append(contender.time(call, schedule.after_load() if loaded else schedule))

    results = []
    for (contender, work, call), rounds in zip(entries, timings, strict=True):
        with contender.settings():
            check = contender.check(call, work, inputs_for(work))
        results.append(Result(contender, work, check, rounds))
    return results


def _run_alone(contender: Contender, work: LanguageWork, schedule: Schedule) -> Result | None:
    """A GPU may have room for only one copy of a language model."""
    if isinstance(work, Start):  # It takes seconds, and finds the GPU idle.
        schedule = schedule._replace(warm_seconds=0, rounds=min(schedule.rounds, 2))
    inputs = work.inputs()
    with contender.settings():
        if not (call := contender.prepare(work, inputs)):
            return None
        rounds = contender.time_itself(call, schedule)
        return Result(contender, work, contender.check(call, work, inputs), rounds)
