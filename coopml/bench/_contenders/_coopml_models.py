"""coopml on whole models."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import coopml as cm

from .._works._export import exported
from .._works._gpt2 import GPT2
from .._works._inputs import Inputs
from .._works._models import Bert, Decoding, ExportedWork, ModelWork
from ._contender import Call, Check
from ._memory import settled, with_peak


@dataclass
class _Forward:
    model: Any
    inputs: dict[str, cm.Array]

    def __call__(self) -> Any:
        (result,) = self.model(self.inputs).values()
        return result


class CoopmlModel:
    """A call that runs the model, on inputs that are on the device."""

    def __init__(self, device: cm.Device, work: ModelWork, inputs: Inputs) -> None:
        self._device, self._work = device, work
        self._before = settled(lambda: device.memory().in_use)
        self._call: Call
        if isinstance(work, ExportedWork):
            from ...onnx import load  # It needs an extra.

            model = load(exported(work), cm.float16, device=device)
            self._call = _Forward(model, self._named(work, inputs))
        else:
            assert isinstance(work, Decoding)
            self._call = partial(_gpt2(work).generate, inputs[0].tolist(), work.rows)

    def __call__(self) -> Any:
        return self._call()

    def describe(self, check: Check) -> Check:
        """Adds the peak memory of a call, and the kernels that other lengths compile."""
        self._device._take_peak()
        self()
        check = with_peak(check, self._device._take_peak() - self._before)
        work = self._work
        if not isinstance(work, Bert) or not work.other_lengths:
            return check
        assert isinstance(self._call, _Forward)
        counts = {}
        for tokens in work.other_lengths:
            inputs = self._named(work, work.inputs_of_length(tokens))
            with cm.profile() as profile:
                self._call.model(inputs)
            counts[tokens] = profile.compiled
        listing = ", ".join(f"{tokens}: {count}" for tokens, count in counts.items())
        return check._replace(
            note=f"{check.note}; kernels compiled at new lengths: {listing}",
            figures={**check.figures, **{f"compiled_at_{n}": k for n, k in counts.items()}},
        )

    def _named(self, work: ExportedWork, inputs: Inputs) -> dict[str, cm.Array]:
        pairs = zip(work.arguments, inputs, strict=True)
        return {name: cm.asarray(values, device=self._device) for name, values in pairs}


def _gpt2(work: Decoding) -> GPT2:
    state = work.module().transformer.state_dict()
    weights = {name: values.numpy() for name, values in state.items()}
    # The cache holds as many tokens as PyTorch's grows to.
    return GPT2(weights, work.heads, cm.float16, work.bits, context=work.prompt + work.rows)
