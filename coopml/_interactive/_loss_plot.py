"""A loss curve that is redrawn in a notebook while it grows."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

_SECONDS = 0.5  # between two drawings
_MOST_POINTS = 300
_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 28, 460, 170  # of the axes
# A picture cannot take the page's colours, so these read on both white and black.
_GREY, _BLUE = "#808080", "#2b8ae2"


@contextlib.contextmanager
def loss_plot(losses: list[float], steps: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call when `losses` has grown. Outside a notebook, it draws nothing."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        yield lambda: None
        return

    def picture() -> dict[str, str]:
        return {"image/svg+xml": loss_svg(losses, steps), "text/plain": _caption(losses)}

    handle, due = ipython.display.display(picture(), raw=True, display_id=True), 0.0

    def redraw() -> None:
        nonlocal due
        if time.perf_counter() >= due:
            handle.update(picture(), raw=True)
            due = time.perf_counter() + _SECONDS

    try:
        yield redraw
    finally:
        handle.update(picture(), raw=True)


def loss_svg(losses: list[float], steps: int) -> str:
    """Each point is the mean of a run of finite losses. The scale is logarithmic if it can be."""
    values = np.array(losses, float)
    at = np.flatnonzero(np.isfinite(values))
    bottom = _TOP + _HEIGHT
    parts = [
        f'<path d="M{_LEFT} {_TOP}V{bottom}h{_WIDTH}" fill="none" stroke="{_GREY}"/>',
        _label(_LEFT, _TOP - 12, "start", _caption(losses)),
        _label(_LEFT, bottom + 18, "middle", "0"),
        _label(_LEFT + _WIDTH / 2, bottom + 18, "middle", "step"),
        _label(_LEFT + _WIDTH, bottom + 18, "end", f"{steps:,}"),
    ]
    if at.size:
        runs = np.array_split(at, min(at.size, _MOST_POINTS))
        x, y = np.array([(run.mean() + 1, values[run].mean()) for run in runs]).T
        is_log = y.min() > 0
        y = np.log(y) if is_log else y
        low, span = y.min(), np.ptp(y)
        for share in np.linspace(0, 1, 4 if span else 1):
            tick, level = low + share * span, bottom - share * _HEIGHT
            parts += [
                f'<path d="M{_LEFT} {level:.1f}h{_WIDTH}" stroke="{_GREY}" opacity="0.25"/>',
                _label(_LEFT - 6, level + 4, "end", f"{np.exp(tick) if is_log else tick:.3g}"),
            ]
        xs, ys = _LEFT + x / steps * _WIDTH, bottom - (y - low) / (span or 1) * _HEIGHT
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(xs, ys, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{_BLUE}" stroke-width="2"/>')
        parts += [_label(_LEFT + _WIDTH, _TOP - 12, "end", "log scale")] * bool(is_log)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _WIDTH + 10}" '
        f'height="{bottom + 26}" font-family="sans-serif" font-size="13" fill="{_GREY}">'
        f"{''.join(parts)}</svg>"
    )


def _caption(losses: list[float]) -> str:
    return f"loss {losses[-1]:.4g} at step {len(losses):,}" if losses else "loss"


def _label(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'
