"""coopml as a contender, through its public API."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import coopml as cm
from coopml.graphics import NeuralTexture

from .._timing import Schedule
from .._works._attention import Attention
from .._works._differentiated import Differentiated
from .._works._formula import Binned, Formula, Namespace
from .._works._inputs import Inputs
from .._works._language import LanguageWork, Start
from .._works._matmul import Linear, Matmul
from .._works._models import ModelWork
from .._works._onnx_files import OnnxFile
from .._works._quantized import StreamedWeights, in_turn
from .._works._radiance import RadianceFrame
from .._works._texture import BPP, Sampling, TextureWork, joined
from .._works._training import Training
from .._works._work import Chain, Download, Network, RowSum, Upload, Work
from ._contender import Call, Check, Contender
from ._coopml_language import CoopmlLanguageModel, time_start
from ._coopml_models import CoopmlModel
from ._coopml_training import CoopmlStep, network_of
from ._memory import settled, with_peak

_T = TypeVar("_T")

_KERNEL_BODY = """
    float x[INPUTS], y[OUTPUTS];
    for (int k = 0; k < INPUTS; k++) x[k] = inputs[i * INPUTS + k];
    EVALUATE;
    for (int k = 0; k < OUTPUTS; k++) outputs[i * OUTPUTS + k] = y[k];
"""


@dataclass
class _Sampler:
    texture: NeuralTexture
    uv: cm.Array

    def __call__(self) -> cm.Array:
        return self.texture.sample(self.uv)


class Coopml(Contender):
    library = "coopml"

    def __init__(self, device: cm.Device, max_tier: str | None = None) -> None:
        self._device = device
        self.max_tier = max_tier

    def describe(self) -> str:
        device = self._device
        return f"{cm.__version__} on {device.name} ({device.kind}; {device.api}; {device.driver})"

    def prepare(self, work: Work, inputs: Inputs) -> Call:
        if isinstance(work, Upload):
            return lambda: cm.asarray(inputs[0], device=self._device)
        if isinstance(work, Training):
            return CoopmlStep(self._device, work, inputs)
        if isinstance(work, RadianceFrame):
            return work.prepare(inputs, self._device)
        if isinstance(work, Network):
            return self._network(work, inputs)
        if isinstance(work, ModelWork | OnnxFile):
            return CoopmlModel(self._device, work, inputs)
        if isinstance(work, Start):
            return partial(time_start, self._device, work)
        if isinstance(work, LanguageWork):
            return CoopmlLanguageModel(self._device, work)
        if isinstance(work, StreamedWeights):
            return self._streamed(work, *inputs)
        x, *rest = (cm.asarray(each, device=self._device) for each in inputs)
        match work:
            case Linear():
                weight, bias = rest
                return lambda: cm.linear(x, weight, bias, "gelu")
            case Matmul():
                a, b = work.operands(x, *rest)
                dtype, precision = work.result_dtype, work.precision
                if dtype is None and precision == "highest":
                    return lambda: a @ b
                return lambda: cm.matmul(a, b, dtype=dtype, precision=precision)
            case Attention():
                return partial(cm.attention, x, *rest, causal=work.causal)
            case Formula():
                library = Namespace(cm) if isinstance(work, Binned) else cm
                function: Callable[..., Any] = partial(work.function, library)
                return partial(cm.jit(function) if work.jit else function, x, *rest)
            case Chain():
                return lambda: work.run(x, *rest)
            case RowSum():
                return lambda: cm.sum(x, axis=1)
            case Sampling():
                return _Sampler(self.compress(work, work.steps), x)
            case Download():
                return x.numpy
        raise TypeError(f"unknown kind of work: {work!r}")

    def compress(self, work: TextureWork, steps: int | None) -> NeuralTexture:
        """Returns when the device has finished."""
        texture = NeuralTexture.compress(
            work.material.maps, BPP, steps, mips=False, progress=False, device=self._device
        )
        self.synchronize()
        return texture

    def synchronize(self) -> None:
        cm.synchronize(self._device)

    def settings(self) -> AbstractContextManager[object]:
        return cm.max_tier(self.max_tier) if self.max_tier else super().settings()

    def time(self, call: Call, schedule: Schedule) -> list[float]:
        return super().time(call.call if isinstance(call, CoopmlModel) else call, schedule)

    def check(self, call: Call, work: Work, inputs: Inputs) -> Check:
        if isinstance(work, Start):
            return Check(None, None, work.bound)
        if isinstance(call, CoopmlLanguageModel):
            found, tier = self.tier_of(partial(call.check, inputs))
            return found._replace(tier=tier)
        if isinstance(work, Training):
            assert isinstance(call, CoopmlStep)
            before = settled(lambda: self._device.memory().in_use)
            self._device._take_peak()
            step = self.prepare(work, work.checked_inputs(inputs))
            check = self.check_training(step, work, inputs)
            peak, check = self._device._take_peak() - before, check._replace(note=call.describe())
            return with_peak(check, peak) if isinstance(work, Differentiated) else check
        if isinstance(call, _Sampler):
            inputs = [*inputs, joined(call.texture.decode())]
        check = super().check(call, work, inputs)
        if isinstance(call, CoopmlModel):
            return call.describe(check)
        if isinstance(work, Formula) and work.jit:
            # A new trace, so that memory which it keeps between calls is counted too.
            return check._replace(note=self._cost(self.prepare(work, inputs)))
        return check

    def trace(self, call: Call) -> tuple[NDArray[Any], str | None]:
        result, tier = self.tier_of(call)
        return np.asarray(result), tier

    def tier_of(self, call: Callable[[], _T]) -> tuple[_T, str | None]:
        """One call's result, and the highest tier that it used."""
        with cm.profile() as profile:
            result = call()
        used = {kernel.tier for kernel in profile.kernels}
        highest = next((tier for tier in reversed(self._device.tiers) if tier in used), None)
        return result, highest

    def _network(self, work: Network, inputs: Inputs) -> Call:
        x, *ids = (cm.asarray(each, device=self._device) for each in inputs[: work.row_inputs])
        layers = [(weight, None) for weight in inputs[work.row_inputs :][: len(work.widths) - 1]]
        net: Any = network_of(work, layers, inputs[-1], self._device)
        if not work.in_kernel:
            return partial(net, x, *ids)
        macros = {
            "INPUTS": work.widths[0],
            "OUTPUTS": work.widths[-1],
            "EVALUATE": "net(ids[i], x, y)" if ids else "net(x, y)",
        }
        header = "".join(f"#define {name} {text}\n" for name, text in macros.items())
        kernel = cm.Kernel(_KERNEL_BODY, header=header, networks={"net": net})
        chosen = {"ids": ids[0]} if ids else {}

        def call() -> cm.Array:
            y = cm.empty((work.rows, work.widths[-1]), x.dtype, device=self._device)
            kernel(work.rows, inputs=x, outputs=y, **chosen)
            return y

        return call

    def _streamed(self, work: StreamedWeights, weight: NDArray[Any], vector: NDArray[Any]) -> Call:
        x, turns = cm.asarray(vector, device=self._device), range(work.copies)
        if work.bits is None:
            first = cm.asarray(weight, device=self._device)
            return in_turn(partial(cm.linear, x, first.copy()) for _ in turns)
        layer = cm.nn.QuantizedLinear.from_weights(weight, bits=work.bits)
        return in_turn(partial(deepcopy(layer), x) for _ in turns)

    def _cost(self, call: Call) -> str:
        """The kernels of a call, and by how much more than its result the emptied pool grows."""
        cm.empty_cache(self._device)
        before = self._device.memory().reserved
        result = call()
        extra = max(0, self._device.memory().reserved - before - result.nbytes)
        with cm.profile() as profile:
            call()
        return f"kernels: {len(profile.kernels)}, memory beyond the result: {extra / 2**20:.0f} MiB"
