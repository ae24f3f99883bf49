"""llama.cpp's Vulkan back end, as a peer for the language models, through its own llama-bench."""

import json
import os
import re
import shutil
from collections.abc import Callable
from functools import partial

from ..._core import Device
from .._cases import LLM_GROUP, Case
from .._timing import Schedule
from .._works._inputs import Inputs
from .._works._language import Generation, LanguageWork, Start
from .._works._work import Work
from ._contender import Call, Check, Contender, UnavailableError
from ._ggml import vulkan_twin
from ._process import Run, run_program

# The variables that hold llama.cpp to the instructions of one of coopml's tiers.
_CAPS = {
    "coopmat": ["GGML_VK_DISABLE_COOPMAT2"],
    "portable": ["GGML_VK_DISABLE_COOPMAT2", "GGML_VK_DISABLE_COOPMAT"],
}
# llama-bench's own warm-up is too short to raise a GPU's clock, so these first runs do not count.
_WARM_GENERATIONS, _WARM_PROMPTS = 1, 12


class LlamaCpp(Contender):
    library = "llama.cpp"

    def __init__(self, program: str, device_name: str, max_tier: str | None = None) -> None:
        self.max_tier = max_tier
        self._variables = {**os.environ, **dict.fromkeys(_CAPS[max_tier] if max_tier else [], "1")}
        _, listing, log = run_program([program, "--list-devices"], self._variables)
        name = re.escape(device_name)
        if not (offered := re.search(rf"(Vulkan\d+): {name} \(", listing)):
            raise UnavailableError(f"llama-bench does not offer {device_name} through Vulkan")
        found = re.search(rf"{name}.*matrix cores: (\w+)", log)
        self._device_name, self._matrix_cores = device_name, found[1] if found else "unknown"
        self._command = program, "--device", offered[1], "-ngl", 99, "-fa", 1, "-o", "jsonl"
        self._note = ""

    def describe(self) -> str:
        return (
            f"llama-bench on {self._device_name} "
            f"(Vulkan, matrix cores: {self._matrix_cores}, flash attention)"
        )

    def enters(self, case: Case) -> bool:
        return case.group == LLM_GROUP and self.max_tier in (None, *case.caps)

    def prepare(self, work: Work, inputs: Inputs) -> Call | None:
        """The call takes the schedule, and returns the time of each round."""
        assert isinstance(work, LanguageWork)
        if isinstance(work, Start):
            return partial(self._time_start, work)
        if not isinstance(work, Generation):
            return partial(self._time, work, ["-p", work.rows, "-n", 0], _WARM_PROMPTS)
        options = ["-p", 0, "-n", work.rows, "-d", work.depth]
        alone = work.conversations == 1
        return partial(self._time, work, options, _WARM_GENERATIONS) if alone else None

    def synchronize(self) -> None:
        """Its process has ended when a call returns."""

    def time_itself(self, call: Callable[..., list[float]], schedule: Schedule) -> list[float]:
        return call(schedule)

    def check(self, call: Call, work: Work, inputs: Inputs) -> Check:
        """llama-bench gives no results to check."""
        return Check(self._matrix_cores, None, work.bound, self._note)

    def _time(
        self, work: LanguageWork, options: list[object], warm: int, schedule: Schedule
    ) -> list[float]:
        report = json.loads(self._run(work, *options, "-r", warm + schedule.rounds).output)
        self._note = f"commit {report['build_commit']}, does not sample"
        return [nanoseconds / 1e9 for nanoseconds in report["samples_ns"][warm:]]

    def _time_start(self, work: Start, schedule: Schedule) -> list[float]:
        def seconds(mapped: int) -> float:
            options = "-p", work.rows, "-n", 0, "-r", 1, "--no-warmup", "--mmap", mapped
            return self._run(work, *options).seconds

        seconds(1)  # It fills the driver's cache.
        rounds = {mapped: [seconds(mapped) for _ in range(schedule.rounds)] for mapped in (0, 1)}
        faster = min(rounds, key=lambda mapped: sum(rounds[mapped]))
        self._note = f"--mmap {faster} is the faster"
        return rounds[faster]

    def _run(self, work: LanguageWork, *options: object) -> Run:
        return run_program([*self._command, "-m", work.path, *options], self._variables)


def llama_cpp_peers(program: str | None, device: Device) -> list[Contender]:
    """llama.cpp's default path, and one for each of coopml's caps. By default it is on PATH."""
    if not (path := shutil.which(program or "llama-bench")):
        raise UnavailableError(f"{program} is no program" if program else "no llama-bench on PATH")
    caps = [tier for tier in _CAPS if tier in device.tiers[:-1]]
    return [LlamaCpp(path, vulkan_twin(device).name, tier) for tier in (None, *caps)]
