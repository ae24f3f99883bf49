"""Pacing a loop of queued steps, and its progress bar."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

# Between two waits. After Ctrl-C, this is also about all that the device has left to do.
_SECONDS = 0.2
# The first steps say little about the pace.
_GROWTH = 8


def stretches(steps: int, every: int) -> Iterator[range]:
    """`range(steps)` in parts that each take a fraction of a second, if the caller waits.

    One ends at each multiple of `every`.
    """
    start, length = 0, 1
    while start < steps:
        began = time.perf_counter()
        yield (stretch := range(start, min(start + length, steps, (start // every + 1) * every)))
        start = stretch.stop
        pace = _SECONDS / max(time.perf_counter() - began, 1e-6)
        length = max(1, int(min(len(stretch) * pace, length * _GROWTH)))


def progress_bar(steps: int) -> Any:
    with warnings.catch_warnings():
        # In a notebook without ipywidgets, tqdm warns and then draws its bar as text.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    return tqdm(total=steps, unit="step")
