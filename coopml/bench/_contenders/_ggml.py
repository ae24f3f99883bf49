"""ggml's Vulkan back end, as a peer for the model shapes.

It runs in a process of its own, because it chooses its path once, as it starts, and aborts on
errors. The timing happens there too, so none of it includes a message between processes.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..._core import Device
from ..._runtime._devices import devices
from .._cases import MODEL_GROUP, Case
from .._timing import Schedule
from .._works._inputs import Inputs
from .._works._work import Work
from ._contender import Call, Check, Contender, UnavailableError
from ._ggml_worker import Worker, serve, start

_T = TypeVar("_T")


class Ggml(Contender):
    library = "ggml"

    def __init__(self, folder: Path, device: Device, khr_only: bool = False) -> None:
        self.max_tier = "coopmat" if khr_only else None
        self._device_name = device.name
        # A forked process would inherit this one's Vulkan driver, without its threads.
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._version, self._matrix_cores = self._run(start, folder, device.name, khr_only)

    def describe(self) -> str:
        return (
            f"{self._version} on {self._device_name} (Vulkan, matrix cores: {self._matrix_cores}, "
            "GGML_PREC_F32, a round is one graph)"
        )

    def enters(self, case: Case) -> bool:
        return case.group == MODEL_GROUP

    def prepare(self, work: Work, inputs: Inputs) -> Call:
        # The inputs are seeded, and making them again is faster than sending them.
        self._ask(Worker.prepare, work)
        return lambda: self._ask(Worker.run_once)

    def synchronize(self) -> None:
        """The worker's calls have finished when they return."""

    def time(self, call: Call, schedule: Schedule) -> list[float]:
        return self._ask(Worker.time, schedule)

    def check(self, call: Call, work: Work, inputs: Inputs) -> Check:
        return self._ask(Worker.finish)

    def _ask(self, method: Callable[..., _T], *arguments: object) -> _T:
        result: _T = self._run(serve, method, *arguments)
        return result

    def _run(self, function: Callable[..., _T], *arguments: object) -> _T:
        try:
            return self._process.submit(function, *arguments).result()
        except BrokenExecutor:
            raise UnavailableError(f"the process of {self.name} crashed") from None


def ggml_peers(folder: Path, device: Device) -> list[Contender]:
    """ggml's default path, and its KHR path if coopml has a coopmat cap to set beside it."""
    paths = (False, True) if "coopmat" in device.tiers[:-1] else (False,)
    return [Ggml(folder, vulkan_twin(device), khr_only) for khr_only in paths]


def vulkan_twin(device: Device) -> Device:
    """ggml knows a GPU by Vulkan's name for it."""
    return next((each for each in devices("vulkan") if each.index == device.index), device)
