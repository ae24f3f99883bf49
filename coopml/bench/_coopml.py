"""coopml as a contender, through its public API."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ._contender import Call, Contender
from ._work import Chain, Download, Inputs, Matmul, Network, RowSum, Upload, Work


class Coopml(Contender):
    def __init__(self, device: cm.Device, max_tier: str | None = None) -> None:
        self.name = f"coopml <= {max_tier}" if max_tier else "coopml"
        self._device = device
        self._max_tier = max_tier

    def describe(self) -> str:
        device = self._device
        return f"{cm.__version__} on {device.name} ({device.kind}; {device.driver})"

    def prepare(self, work: Work, inputs: Inputs) -> Call:
        if isinstance(work, Upload):
            return lambda: cm.asarray(inputs[0], device=self._device)
        x, *rest = (cm.asarray(each, device=self._device) for each in inputs)
        match work:
            case Matmul():
                return lambda: x @ rest[0]
            case Network():
                net = cm.nn.MLP.from_weights([(w, None) for w in rest], "relu", "relu", work.dtype)
                return lambda: net(x)
            case Chain():
                return lambda: work.run(x, *rest)
            case RowSum():
                return lambda: cm.sum(x, axis=1)
            case Download():
                return x.numpy
        raise TypeError(f"unknown kind of work: {work!r}")

    def synchronize(self) -> None:
        cm.synchronize(self._device)

    def settings(self) -> AbstractContextManager[object]:
        return cm.max_tier(self._max_tier) if self._max_tier else super().settings()

    def trace(self, call: Call) -> tuple[NDArray[Any], str | None]:
        with cm.profile() as profile:
            result = call()
        used = {kernel.tier for kernel in profile.kernels}
        highest = next((tier for tier in reversed(self._device.tiers) if tier in used), None)
        return np.asarray(result), highest
