"""CuPy on an NVIDIA GPU, as a peer for the formulas that it has NumPy's functions for."""

import importlib
from typing import Any

from numpy.typing import NDArray

from .._works._formula import Formula, Namespace
from .._works._inputs import Inputs
from .._works._work import Work
from ._contender import Call, Contender, UnavailableError


class CuPy(Contender):
    library = "cupy"

    def __init__(self) -> None:
        try:
            self._cupy = importlib.import_module("cupy")
            self._name = self._cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        except (ImportError, OSError, RuntimeError) as error:
            raise UnavailableError(f"CuPy cannot be used ({error})") from None

    def describe(self) -> str:
        return f"{self._cupy.__version__} on {self._name}"

    def prepare(self, work: Work, inputs: Inputs) -> Call | None:
        if not isinstance(work, Formula):
            return None
        namespace, arrays = Namespace(self._cupy), [self._cupy.asarray(x) for x in inputs]
        try:
            work.function(namespace, *arrays)
        except AttributeError:  # It has no softmax, for one.
            return None
        return lambda: work.function(namespace, *arrays)

    def synchronize(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()

    def trace(self, call: Call) -> tuple[NDArray[Any], str | None]:
        result = self._cupy.asnumpy(call())
        # Its pool would otherwise keep the memory from the other libraries.
        self._cupy.get_default_memory_pool().free_all_blocks()
        return result, None
