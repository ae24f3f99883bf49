"""ggml's part in a case, inside the process that `_ggml.py` starts for it."""

import os
import signal
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import coopml as cm

from .._timing import Schedule, time_call
from .._works._matmul import Matmul
from ._contender import Check
from ._ggml_api import Backend, Graph

_T = TypeVar("_T")

# Which of these ggml is faster with depends on the path and the shape, so both are timed.
_X_DTYPES = "float16", "float32"


class Worker:
    """Holds one case at a time."""

    def __init__(self, folder: Path, device_name: str, khr_only: bool) -> None:
        if khr_only:
            os.environ["GGML_VK_DISABLE_COOPMAT2"] = "1"
        cm.devices()  # Loads coopml's Vulkan loader, for a machine that has no other.
        self._backend = Backend(folder, device_name)
        self._graphs: dict[str, Graph] = {}

    def identify(self) -> tuple[str, str]:
        return self._backend.version, self._backend.matrix_cores

    def prepare(self, work: Matmul) -> None:
        self._work, self._inputs = work, work.inputs()
        x, weight = self._inputs
        for dtype in _X_DTYPES:
            self._graphs[dtype] = Graph(self._backend, x.astype(dtype), weight)

    def run_once(self) -> None:
        for graph in self._graphs.values():
            graph.queue()
            graph.run()

    def time(self, schedule: Schedule) -> list[float]:
        rounds = {}
        for dtype, graph in self._graphs.items():
            rounds[dtype] = time_call(graph.queue, graph.run, schedule)
            schedule = schedule.after_load()
        self._faster = min(rounds, key=lambda dtype: statistics.median(rounds[dtype]))
        return rounds[self._faster]

    def finish(self) -> Check:
        """Check the result that was timed, and release the case's memory."""
        errors = self._work.errors(self._inputs, self._graphs[self._faster].result())
        while self._graphs:
            self._graphs.popitem()[1].free()
        note = f"x in {self._faster}, returns float32"
        return Check(self._backend.matrix_cores, errors, self._work.bound, note)


_worker: Worker


def start(folder: Path, device_name: str, khr_only: bool) -> tuple[str, str]:
    """ggml's version, and its name for the matrix extension that it found."""
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports Ctrl-C, and ends this.
    _worker = Worker(folder, device_name, khr_only)
    return _worker.identify()


def serve(method: Callable[..., _T], *arguments: object) -> _T:
    return method(_worker, *arguments)
