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

from .._cases import Case
from .._works._bank import Bank
from .._works._formula import NUMPY, Formula
from .._works._inputs import Inputs
from .._works._matmul import Linear, Matmul
from .._works._training import Training
from .._works._work import Chain, Network, Product, Work
from ._contender import Call, Contender

# Enough for BLAS to reach its full rate, without calls that take seconds.
_MOST_MATMUL_FLOPS = 4e10
_MOST_NETWORK_FLOPS = 5e9


class NumPy(Contender):
    library = "numpy"
    on_host = True

    def describe(self) -> str:
        return f"{np.__version__} on {describe_host()}"

    def enters(self, case: Case) -> bool:
        return not isinstance(case.full, Training) and not getattr(case.full, "grid", None)

    def adapt(self, work: Work) -> Work:
        if isinstance(work, Formula):
            return replace(work, dtype="float32")  # NumPy's float16 is slow, and rounds each step.
        if not isinstance(work, Product):
            return work
        if isinstance(work, Matmul):
            work = replace(work, precision="highest")
        if isinstance(work, Network):
            work = replace(work, in_kernel=False)
        # BLAS has only these dtypes, and NumPy's own loops are hundreds of times slower.
        dtype = "float64" if work.dtype == "float64" else "float32"
        most = _MOST_NETWORK_FLOPS if isinstance(work, Network) else _MOST_MATMUL_FLOPS
        return replace(work.at_most(most), dtype=dtype)

    def prepare(self, work: Work, inputs: Inputs) -> Call | None:
        match work:
            case Linear():
                return None  # NumPy has no erf.
            case Matmul():
                a, b = work.operands(*inputs)
                return lambda: a @ b
            case Bank():
                return lambda: _bank(work, *inputs)
            case Network():
                return lambda: work.forward(*inputs)
            case Formula():
                return lambda: work.function(NUMPY, *inputs)
            case Chain():
                return lambda: work.run(*inputs)
        return None

    def synchronize(self) -> None:
        """NumPy's calls have finished when they return."""


def _bank(work: Bank, x: NDArray[Any], ids: NDArray[Any], *weights: NDArray[Any]) -> NDArray[Any]:
    y = np.empty((len(x), weights[-1].shape[1]), x.dtype)
    groups = np.split(np.argsort(ids), np.bincount(ids).cumsum()[:-1])
    for index, rows in enumerate(groups):
        y[rows] = work.forward(x[rows], *(weight[index] for weight in weights))
    return y


def describe_host() -> str:
    return f"{_processor()} ({cores()} cores)"


def _processor() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
        if found := re.search(r"^model name\s*: (.+)$", text, re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()


def cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
