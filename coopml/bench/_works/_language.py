"""What a language model is timed at, from its GGUF file."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _random_llama
from ._inputs import Inputs
from ._random_llama import Llama
from ._work import Errors, Work, checked_places, epsilon

CHECKED_TOKENS = 4


@dataclass(frozen=True)
class LanguageWork(Work):
    """Reading a prompt of `rows` tokens, up to the first token of the reply."""

    depth: int = 0
    conversations: int = 1
    model: Llama = field(default=Llama(), kw_only=True)

    unit = "tokens/s"
    libraries = "gguf", "huggingface_hub", "jinja2", "tokenizers"

    def __str__(self) -> str:
        return f"Q4_K Llama, {self.model.layers} layers of {self.model.width}, {self.task}"

    @property
    def task(self) -> str:
        return f"a prompt of {self.rows} tokens"

    @property
    def path(self) -> Path:
        return _random_llama.gguf_file(self.model)

    @property
    def context(self) -> int:
        """The tokens that a conversation's cache holds. llama.cpp rounds them up likewise."""
        return (self.depth + self.rows + 256) // 256 * 256

    @property
    def amount(self) -> float:
        return self.rows * self.conversations

    @property
    def bound(self) -> float:
        """Each layer rounds to float16 about ten times, and the errors have either sign."""
        return 10 * epsilon("float16") * math.sqrt(self.model.layers)

    def inputs(self) -> Inputs:
        """The tokens that the checked text starts with."""
        return [np.random.default_rng(0).integers(0, self.model.vocabulary, CHECKED_TOKENS)]

    def exact(self, *inputs: NDArray[Any]) -> NDArray[np.float64]:
        """A sample of the logits after each token."""
        words = checked_places(self.model.vocabulary)
        return _random_llama.logits(self.model, tuple(inputs[0]), tuple(words))

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        found = result[:CHECKED_TOKENS, checked_places(self.model.vocabulary)]
        return Errors.between(found, self.exact(*inputs))


@dataclass(frozen=True)
class Generation(LanguageWork):
    """Sampling `rows` tokens in each conversation, after `depth` tokens that are in its cache."""

    @property
    def task(self) -> str:
        after = f" after {self.depth}" if self.depth else ""
        each = f" in each of {self.conversations} conversations" if self.conversations > 1 else ""
        return f"{self.rows} tokens one at a time{after}{each}"


@dataclass(frozen=True)
class Start(LanguageWork):
    """A new process loads the model first. The file is in memory, and the kernels are cached."""

    unit = "starts/s"

    @property
    def task(self) -> str:
        return f"a new process's first token after {self.rows}"

    @property
    def amount(self) -> float:
        return 1
