"""coopml on whole models."""

import importlib
from dataclasses import replace
from functools import partial
from itertools import count, repeat
from typing import Any

import numpy as np

import coopml as cm

from .._works._decoding import Decoding, ExportedLlama
from .._works._export import exported
from .._works._gpt2 import GPT2
from .._works._inputs import Inputs
from .._works._models import Bert, ExportedWork, ModelWork
from .._works._onnx_files import OnnxFile, Speech
from ._contender import Call, Check, Staged
from ._memory import settled, with_peak

_FIRST_SENTENCES = 3


class CoopmlModel:
    """`call` runs the model."""

    def __init__(self, device: cm.Device, work: ModelWork | OnnxFile, inputs: Inputs) -> None:
        self._device, self._work = device, work
        self._before = settled(lambda: device.memory().in_use)
        self.call = self._prepare(work, inputs)

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)

    def describe(self, check: Check) -> Check:
        """Adds the peak memory of a call, and the kernels that other lengths compile."""
        self._device._take_peak()
        self()
        check = with_peak(check, self._device._take_peak() - self._before)
        work = self._work
        if isinstance(work, Speech):
            note = f"kernels compiled after the first {_FIRST_SENTENCES} sentences: {self._late}"
            figures = {"compiled_later": self._late}
        elif isinstance(work, Bert) and work.other_lengths:
            counts = {
                tokens: _compiled(self._forward(work.inputs_of_length(tokens)))
                for tokens in work.other_lengths
            }
            listing = ", ".join(f"{tokens}: {kernels}" for tokens, kernels in counts.items())
            note = f"kernels compiled at new lengths: {listing}"
            figures = {f"compiled_at_{n}": k for n, k in counts.items()}
        else:
            return check
        return check._replace(note=f"{check.note}; {note}", figures={**check.figures, **figures})

    def _prepare(self, work: ModelWork | OnnxFile, inputs: Inputs) -> Any:
        if isinstance(work, Decoding) and not isinstance(work, ExportedLlama):
            return partial(_gpt2(work).generate, inputs[0].tolist(), work.rows)
        onnx = importlib.import_module("coopml.onnx")  # It needs an extra.
        if isinstance(work, Speech):
            speak = partial(work.speak, onnx.InferenceSession(work.file(), device=self._device))
            speak(inputs[:_FIRST_SENTENCES])
            # The noise gives the first sentences new lengths too.
            self._late = _compiled(partial(speak, inputs))
            return partial(speak, inputs)
        if isinstance(work, OnnxFile):
            self._model = onnx.load(work.file(), device=self._device)
            return self._forward(inputs)
        assert isinstance(work, ExportedWork | ExportedLlama)
        self._model = onnx.load(exported(work), work.dtype, device=self._device)
        if isinstance(work, ExportedWork):
            return self._forward(inputs)
        # A growing cache starts from a length that no earlier call has started from.
        lengths = count(work.prompt) if work.growing else repeat(work.prompt)
        prompts = (replace(work, prompt=length).inputs()[0].tolist() for length in lengths)
        read = partial(_read, self._model, list(self._model.inputs))
        return Staged(lambda: work.begin(read, next(prompts)))

    def _forward(self, inputs: Inputs) -> Call:
        """A call that gives the first output, for inputs that are on the device."""
        model, arrays = self._model, (cm.asarray(x, device=self._device) for x in inputs)
        named, first = dict(zip(model.inputs, arrays, strict=True)), next(iter(model.outputs))
        return lambda: model(named)[first]


def _read(model: Any, names: list[str], ids: list[int], past: Any) -> tuple[int, Any]:
    if past is None:
        _, heads, _, depth = model.inputs[names[-1]].shape
        past = [cm.zeros((1, heads, 0, depth), cm.float32, device=model.device) for _ in names[3:]]
    start = past[0].shape[2]
    end = start + len(ids)
    given = np.array([ids]), np.ones((1, end), np.int64), np.arange(start, end)[None], *past
    logits, *present = model(dict(zip(names, given, strict=True))).values()
    return int(logits[0, -1].argmax()), present


def _compiled(call: Call) -> int:
    with cm.profile() as profile:
        call()
    return profile.compiled


def _gpt2(work: Decoding) -> GPT2:
    state = work.module().transformer.state_dict()
    weights = {name: values.numpy() for name, values in state.items()}
    # The cache holds as many tokens as PyTorch's grows to.
    return GPT2(weights, work.heads, cm.float16, work.bits, context=work.prompt + work.rows)
