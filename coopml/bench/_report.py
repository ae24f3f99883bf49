"""Results as text and as JSON. A case's first result is coopml's, without a cap."""

import math
from collections.abc import Sequence
from typing import Any

from ._cases import Case
from ._summary import Measured, Summary, baseline_ratio, peer_ratios
from ._tuning import Tuning

_ROW = "  {:<23}{:<12}{:>9}{:>20}{:>11}{:>11}  {:<7}{}"
HEADING = _ROW.format("", "tier", "per call", "rate", "max error", "Frobenius", "check", "ratios")
LEGEND = "ratios: that row's rate over the named one's, so above 1 coopml is faster"
_SUMMARY_ROW = "  {:<20}{:<20}{:>6}{:>16}{:>10}  {}"


def case_text(case: Case, measured: Measured) -> str:
    results = measured[case.name]
    ours = results[0]
    lines = [f"{case.name}: {ours.work}"]
    for result in results:
        check = result.check
        ratios = peer_ratios(result, results)
        if ratio := baseline_ratio(case, result, measured):
            ratios[f"own {case.baseline}"] = ratio
        remarks = [f"{_figure(ratio)}x {name}" for name, ratio in ratios.items()]
        if not check.passed:
            remarks.append(f"the bound is {check.bound:.1e}")
        if result.work != ours.work:
            remarks.append(f"(ran {result.work})")
        if check.note:
            remarks.append(f"({check.note})")
        row = _ROW.format(
            result.contender.name,
            check.tier or "-",
            duration(result.seconds),
            f"{_figure(result.rate)} {result.work.unit}",
            *([f"{error:.1e}" for error in check.errors] if check.errors else ["-", "-"]),
            "FAILED" if not check.passed else "ok" if check.errors else "-",
            ", ".join(remarks),
        )
        lines.append(row.rstrip())
    return "\n".join(lines)


def case_json(case: Case, measured: Measured) -> dict[str, Any]:
    results = measured[case.name]
    rows = [
        {
            "contender": result.contender.name,
            "work": str(result.work),
            "note": result.check.note,
            "figures": {name: x and _finite(x) for name, x in result.check.figures.items()},
            "tier": result.check.tier,
            "seconds": result.seconds,
            "rounds": result.rounds,
            "rate": result.rate,
            "ratios": peer_ratios(result, results),
            "baseline_ratio": baseline_ratio(case, result, measured),
            "error": result.check.errors and _finite(result.check.errors.largest),
            "frobenius_error": result.check.errors and _finite(result.check.errors.frobenius),
            "bound": result.check.bound,
            "passed": result.check.passed,
        }
        for result in results
    ]
    return {
        "name": case.name,
        "unit": case.full.unit,
        "baseline": case.baseline,
        "baseline_ratio": baseline_ratio(case, results[0], measured),
        "results": rows,
    }


def summaries_text(summaries: Sequence[Summary]) -> str:
    heading = f"{summaries[0].group}/", "against", "cases", "geometric mean", "minimum", "in"
    rows = (
        (
            each.contender,
            each.peer,
            each.cases,
            f"{_figure(each.geometric_mean)}x",
            f"{_figure(each.minimum)}x",
            each.minimum_case,
        )
        for each in summaries
    )
    return "\n".join(["", *(_SUMMARY_ROW.format(*row) for row in (heading, *rows))])


def tuning_text(tuning: Tuning) -> str:
    before, winner, after = tuning.before, tuning.candidates[0], tuning.after
    rows = {
        "before": (before.seconds, ", ".join(before.kernels)),
        "winner": (
            winner.seconds,
            f"{winner.kernel} ({winner.tier}), splits: {winner.splits}, "
            f"of {len(tuning.candidates)} candidates",
        ),
        "after": (after.seconds, ", ".join(after.kernels)),
    }
    lines = (f"  {label:<8}{duration(time):>9}  {text}" for label, (time, text) in rows.items())
    verdict = "ok" if tuning.passed else "FAILED"
    heading = f"{tuning.name}: {tuning.work}: {_figure(before.seconds / after.seconds)}x, {verdict}"
    return "\n".join([heading, *lines])


def tuning_json(tuning: Tuning) -> dict[str, Any]:
    return {
        **tuning._asdict(),
        "before": tuning.before._asdict(),
        "candidates": [candidate._asdict() for candidate in tuning.candidates],
        "after": tuning.after._asdict(),
    }


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{_figure(seconds * scale)} {unit}"


def _figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}"


def _finite(value: float) -> float | None:
    """JSON has neither NaN nor infinity."""
    return value if math.isfinite(value) else None
