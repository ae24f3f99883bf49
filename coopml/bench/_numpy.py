"""NumPy on the host's processor, as a peer."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._contender import Call, Contender
from ._work import Chain, Inputs, Matmul, Network, Product, Work

# Enough for BLAS to reach its full rate, without calls that take seconds.
_MOST_FLOPS = {Matmul: 4e10, Network: 5e9}


class NumPy(Contender):
    name = "numpy"

    def describe(self) -> str:
        return f"{np.__version__} on {_processor()} ({_cores()} cores)"

    def adapt(self, work: Work) -> Work:
        if not isinstance(work, Product):
            return work
        # BLAS has no float16, and NumPy's own loop for it is hundreds of times slower.
        return replace(work.at_most(_MOST_FLOPS[type(work)]), dtype="float32")

    def prepare(self, work: Work, inputs: Inputs) -> Call | None:
        match work:
            case Matmul():
                return lambda: inputs[0] @ inputs[1]
            case Network():
                return lambda: _network(*inputs)
            case Chain():
                return lambda: work.run(*inputs)
        return None

    def synchronize(self) -> None:
        """NumPy's calls have finished when they return."""


def _network(x: NDArray[Any], *weights: NDArray[Any]) -> NDArray[Any]:
    for weight in weights:
        x = x @ weight.T
        np.maximum(x, 0, out=x)
    return x


def _processor() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
        if found := re.search(r"^model name\s*: (.+)$", text, re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
