"""coopml on language models."""

import math
import sys
from time import perf_counter
from typing import Any

import numpy as np

import coopml as cm

from .._works._inputs import Inputs
from .._works._language import CHECKED_TOKENS, Generation, LanguageWork, Start
from ._contender import Check
from ._memory import settled, with_peak
from ._process import run_program

# llama.cpp's defaults for a chat.
_SAMPLING: dict[str, Any] = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}

_START = """
import coopml.llm
model = coopml.llm.load({path!r}, context={context}, device={device!r})
print(next(model.generate_ids([{prompt}], max_tokens=1, **{sampling})), flush=True)
"""


def time_start(device: cm.Device, work: Start) -> float:
    """The seconds from starting Python to its first token."""
    source = _START.format(
        path=str(work.path),
        context=work.context,
        device=f"{device.api}:{device.index}",
        prompt=list(range(work.rows)),
        sampling=_SAMPLING,
    )
    return run_program([sys.executable, "-c", source]).seconds


class CoopmlLanguageModel:
    """A call that does the work, with each token read by the host, and returns its seconds."""

    def __init__(self, device: cm.Device, work: LanguageWork) -> None:
        from ...llm import load  # It needs an extra.

        self._device, self._work, self._rng = device, work, np.random.default_rng(0)
        self._before = settled(lambda: device.memory().in_use)
        device._take_peak()
        self._model = load(work.path, context=work.context, device=device)
        # The model's cache keeps these between calls.
        self._prompts = [self._random_text(work.depth or 1) for _ in range(work.conversations)]

    def __call__(self) -> float:
        work, generate = self._work, self._model.generate_ids
        if isinstance(work, Generation):
            steps = generate(self._prompts, max_tokens=1 + work.rows, **_SAMPLING)
            next(steps)  # The first token comes with the prompt.
            start, expected = perf_counter(), work.rows
        else:
            prompt = self._random_text(work.rows)  # A new one, of which the cache has nothing.
            start, expected = perf_counter(), 1
            steps = generate([prompt], max_tokens=1, **_SAMPLING)
        count = sum(None not in step for step in steps)
        assert count == expected, "a model without a tokenizer has no stop token"
        return perf_counter() - start

    def check(self, inputs: Inputs) -> Check:
        """Checks a text's first logits with NumPy, and greedy tokens with the logits after them."""
        work, peak = self._work, self._device._take_peak() - self._before
        text = inputs[0].tolist()
        steps = self._model.generate_ids(
            [text] * work.conversations, max_tokens=CHECKED_TOKENS, temperature=0
        )
        chosen: list[Any] = [step[-1] for step in steps]
        text += chosen
        if not isinstance(work, Generation):  # The kernels depend on the prompt's length.
            text += self._random_text(work.rows - len(text))
        logits = self._model.logits(text)[: 2 * CHECKED_TOKENS - 1].numpy()
        errors, before_chosen = work.errors(inputs, logits), logits[-CHECKED_TOKENS:]
        shortfall = before_chosen.max(axis=1) - before_chosen[range(CHECKED_TOKENS), chosen]
        if not shortfall.max() <= work.bound * np.abs(logits).max():
            errors = errors._replace(largest=math.inf)

        file_bytes = work.path.stat().st_size
        cache_bytes = work.model.cache_bytes(work.context * work.conversations)
        check = with_peak(Check(None, errors, work.bound), peak)
        return check._replace(
            note=f"{check.note}, for a file of {file_bytes / 2**20:.1f} "
            f"and a cache of {cache_bytes / 2**20:.1f}",
            figures={**check.figures, "file_bytes": file_bytes, "cache_bytes": cache_bytes},
        )

    def _random_text(self, tokens: int) -> list[int]:
        text: list[int] = self._rng.integers(0, self._work.model.vocabulary, tokens).tolist()
        return text
