"""A case's results, as text and as JSON. The first result is coopml's, which ratios compare."""

import math
from collections.abc import Sequence
from typing import Any

from ._runner import Result

_ROW = "  {:<20}{:<10}{:>10}{:>20}{:>9}{:>10}  {}"
HEADING = _ROW.format("", "tier", "per call", "rate", "ratio", "error", "check")
LEGEND = "ratio: coopml's rate over that row's, so above 1 coopml is faster"


def case_text(name: str, results: Sequence[Result]) -> str:
    ours = results[0]
    lines = [f"{name}: {ours.work}"]
    for result in results:
        check = result.check
        verdict = "ok" if check.passed else f"FAILED: the bound is {check.bound:.1e}"
        lines.append(
            _ROW.format(
                result.contender,
                check.tier or "-",
                duration(result.seconds),
                f"{_figure(result.rate)} {result.work.unit}",
                "" if result is ours else f"{_figure(ours.rate / result.rate)}x",
                f"{check.error:.1e}",
                verdict if result.work == ours.work else f"{verdict} (ran {result.work})",
            )
        )
    return "\n".join(lines)


def case_json(name: str, results: Sequence[Result]) -> dict[str, Any]:
    ours = results[0]
    rows = [
        {
            "contender": result.contender,
            "work": str(result.work),
            "tier": result.check.tier,
            "seconds": result.seconds,
            "rounds": result.rounds,
            "rate": result.rate,
            "ratio": ours.rate / result.rate,
            # JSON has neither NaN nor infinity.
            "error": result.check.error if math.isfinite(result.check.error) else None,
            "bound": result.check.bound,
            "passed": result.check.passed,
        }
        for result in results
    ]
    return {"name": name, "unit": ours.work.unit, "results": rows}


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{_figure(seconds * scale)} {unit}"


def _figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}"
