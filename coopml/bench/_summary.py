"""Which results are compared with which, and what the ratios of the model shapes come to."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ._cases import MODEL_GROUP, Case
from ._contenders._contender import Result
from ._contenders._coopml import Coopml

# The results so far, by the case's name.
Measured: TypeAlias = Mapping[str, Sequence[Result]]


class Summary(NamedTuple):
    """One coopml contender's rate over one peer's, across the cases of a group that ran."""

    group: str
    contender: str
    peer: str
    cases: int
    geometric_mean: float
    minimum: float
    minimum_case: str


def peer_ratios(result: Result, results: Sequence[Result]) -> dict[str, float]:
    """A coopml result's rate over each other library's, under the same cap if that has one."""
    if not isinstance(result.contender, Coopml) or not result.check.comparable:
        return {}
    rivals = {
        each.contender.library: each
        for cap in (None, result.contender.max_tier)
        for each in results
        if each.contender.max_tier == cap and not isinstance(each.contender, Coopml)
    }
    return {rival.contender.name: result.rate / rival.rate for rival in rivals.values()}


def baseline_ratio(case: Case, result: Result, measured: Measured) -> float | None:
    """A coopml result's rate over that in the baseline under the same cap, if that ran too."""
    if case.baseline is None or not isinstance(result.contender, Coopml):
        return None
    rates = {each.contender.name: each.rate for each in measured.get(case.baseline, ())}
    rate = rates.get(result.contender.name)
    return None if rate is None else result.rate / rate


def summarise(cases: Sequence[Case], measured: Measured) -> list[Summary]:
    pairs: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for name in (case.name for case in cases if case.group == MODEL_GROUP):
        for result in measured[name]:
            for peer, ratio in peer_ratios(result, measured[name]).items():
                pairs[result.contender.name, peer][name] = ratio
    return [
        Summary(
            MODEL_GROUP,
            contender,
            peer,
            cases=len(ratios),
            geometric_mean=statistics.geometric_mean(ratios.values()),
            minimum=min(ratios.values()),
            minimum_case=min(ratios, key=ratios.__getitem__),
        )
        for (contender, peer), ratios in pairs.items()
    ]
