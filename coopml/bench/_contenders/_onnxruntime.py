"""onnxruntime on the host's cores, as a peer for the work that is only an ONNX file."""

import importlib
import math
from dataclasses import replace
from functools import partial
from timeit import timeit

from .._works._inputs import Inputs
from .._works._onnx_files import Forest, OnnxFile, Speech
from .._works._work import Work
from ._contender import Call, Contender, UnavailableError
from ._numpy import cores, describe_host

# It walks the trees for 128 rows at a time, so this gives its full rate without calls of seconds.
_MOST_FOREST_ROWS = 2**16


class OnnxRuntime(Contender):
    library = "onnxruntime"
    on_host = True

    def __init__(self) -> None:
        try:
            self._runtime = importlib.import_module("onnxruntime")
        except (ImportError, OSError) as error:
            raise UnavailableError(f"onnxruntime cannot be imported ({error})") from None

    def describe(self) -> str:
        return f"{self._runtime.__version__} on {describe_host()}"

    def adapt(self, work: Work) -> Work:
        if isinstance(work, Forest):
            return replace(work, rows=min(work.rows, _MOST_FOREST_ROWS))
        return work

    def prepare(self, work: Work, inputs: Inputs) -> Call | None:
        if not isinstance(work, OnnxFile):
            return None
        # More threads can be slower, above all in a container that may use only some of the cores.
        most = cores() or 1
        best: tuple[float, Call | None] = math.inf, None
        for threads in sorted({min(2**n, most) for n in range(2, 10)}):
            call = self._call(work, inputs, threads)
            call()
            if (seconds := timeit(call, number=1)) > best[0]:
                break
            best = seconds, call
        return best[1]

    def _call(self, work: OnnxFile, inputs: Inputs, threads: int) -> Call:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = threads
        session = self._runtime.InferenceSession(work.file(), options, ["CPUExecutionProvider"])
        if isinstance(work, Speech):
            return partial(work.speak, session, inputs)
        return lambda: session.run(None, {"X": inputs[0]})[0]

    def synchronize(self) -> None:
        """Its calls have finished when they return."""
