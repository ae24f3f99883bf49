"""Pacing a loop of queued steps, and its progress bar."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

# Between two waits. After Ctrl-C, this is also about all that the device has left to do.
_SECONDS = 0.2
# The first steps say little about the pace.
_GROWTH = 8


def stretches(steps: int) -> Iterator[range]:
    """`range(steps)` in parts that each take a fraction of a second, if the caller waits."""
    start, length = 0, 1
    while start < steps:
        began = time.perf_counter()
        yield range(start, min(start + length, steps))
        start += length
        pace = _SECONDS / max(time.perf_counter() - began, 1e-6)
        length = max(1, int(length * min(pace, _GROWTH)))


def progress_bar(steps: int) -> Any:
    with warnings.catch_warnings():
        # In a notebook without ipywidgets, tqdm warns and then draws its bar as text.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    return tqdm(total=steps, unit="step")
