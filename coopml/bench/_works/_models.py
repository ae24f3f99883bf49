"""Whole models with seeded random weights, as kinds of work.

PyTorch builds each one. That float32 module is what is exported or converted, and on the host it
gives the right answer.
"""

import functools
import importlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs, random_inputs
from ._work import Errors, Work, checked_places, epsilon

_EXPORTER = "onnx", "onnxscript"


@dataclass(frozen=True)
class ModelWork(Work):
    """It needs `libraries` even when no peer runs."""

    libraries: ClassVar[tuple[str, ...]]

    @property
    @abstractmethod
    def architecture(self) -> tuple[Any, ...]:
        """A function that makes the PyTorch module, then its arguments."""

    def module(self) -> Any:
        """In float32, on the host, and shared: nothing may change it."""
        return _seeded(*self.architecture)


@dataclass(frozen=True)
class ExportedWork(ModelWork):
    """One forward pass over `rows` inputs, which coopml runs from an ONNX export."""

    # The module's arguments, each with its dynamic axes.
    arguments: ClassVar[dict[str, dict[int, str]]]

    @property
    def bound(self) -> float:
        """Some hundred roundings to float16, of either sign, lie on the way to each result."""
        return 10 * epsilon("float16")

    @staticmethod
    def result_of(output: Any) -> Any:
        """The tensor in what the module returns."""
        return output

    def exact(self, *inputs: NDArray[Any]) -> NDArray[np.float64]:
        torch = importlib.import_module("torch")
        tensors = dict(zip(self.arguments, map(torch.from_numpy, inputs), strict=True))
        with torch.inference_mode():
            return np.asarray(self.result_of(self.module()(**tensors)), np.float64)

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        rows = checked_places(self.rows, 2)
        found = result[rows] if result.shape[:1] == (self.rows,) else None
        return Errors.between(found, self.exact(*(x[rows] for x in inputs)))


@dataclass(frozen=True, kw_only=True)
class Bert(ExportedWork):
    """BERT, by default in the shape of all-MiniLM-L6-v2, on `rows` texts padded to `tokens`.

    coopml also counts the kernels that it compiles for `other_lengths`, one after another. If it
    is `replayed`, PyTorch also runs it as a CUDA graph.
    """

    tokens: int
    layers: int = 6
    width: int = 384
    head_size: int = 32
    vocabulary: int = 30522
    other_lengths: tuple[int, ...] = ()
    replayed: bool = False

    unit = "texts/s"
    libraries = "torch", "transformers", *_EXPORTER
    arguments: ClassVar = {
        name: {0: "batch", 1: "tokens"}
        for name in ("input_ids", "attention_mask", "token_type_ids")
    }

    def __str__(self) -> str:
        size = f"{self.layers} layers of {self.width}"
        return f"float16 BERT, {size}, {self.rows}x{self.tokens} tokens"

    @property
    def amount(self) -> float:
        return self.rows

    @property
    def architecture(self) -> tuple[Any, ...]:
        return _bert, self.layers, self.width, self.head_size, self.vocabulary

    @staticmethod
    def result_of(output: Any) -> Any:
        return output.last_hidden_state

    def inputs(self) -> Inputs:
        rng = np.random.default_rng(0)
        lengths = rng.integers(self.tokens // 2, self.tokens, (self.rows, 1), endpoint=True)
        lengths[0] = self.tokens
        mask = (np.arange(self.tokens) < lengths).astype(np.int64)
        return [rng.integers(1, self.vocabulary, mask.shape) * mask, mask, np.zeros_like(mask)]

    def inputs_of_length(self, tokens: int) -> Inputs:
        return replace(self, tokens=tokens).inputs()


@dataclass(frozen=True, kw_only=True)
class ResNet(ExportedWork):
    """ResNet-18 on `rows` square images."""

    side: int = 224

    unit = "images/s"
    libraries = "torch", "torchvision", *_EXPORTER
    arguments: ClassVar = {"x": {0: "batch"}}

    def __str__(self) -> str:
        return f"float16 ResNet-18, {self.rows}x3x{self.side}x{self.side}"

    @property
    def amount(self) -> float:
        return self.rows

    @property
    def architecture(self) -> tuple[Any, ...]:
        return (_resnet,)

    def inputs(self) -> Inputs:
        return random_inputs("float32", ((self.rows, 3, self.side, self.side), 1))


@dataclass(frozen=True, kw_only=True)
class Decoding(ModelWork):
    """GPT-2 chooses `rows` tokens greedily after a prompt, and the host reads each one.

    The weights are float16, or have `bits` bits.
    """

    prompt: int = 16
    bits: int | None = None
    layers: int = 12
    heads: int = 12
    vocabulary: int = 50257

    unit = "tokens/s"
    libraries = "torch", "transformers"

    def __str__(self) -> str:
        kind = f"{self.bits}-bit" if self.bits else "float16"
        size = f"{self.layers} layers of {64 * self.heads}"
        return f"{kind} GPT-2, {size}, {self.rows} tokens after {self.prompt}"

    @property
    def amount(self) -> float:
        return self.rows

    @property
    def bound(self) -> float:
        """A token taken at random is off by about 1."""
        return 10 * epsilon("float16") + (4 / 2**self.bits if self.bits else 0)

    @property
    def architecture(self) -> tuple[Any, ...]:
        return _gpt2, self.layers, self.heads, self.vocabulary

    def inputs(self) -> Inputs:
        return [np.random.default_rng(0).integers(0, self.vocabulary, self.prompt)]

    def exact(self, *inputs: NDArray[Any]) -> NDArray[np.float64]:
        """The logits that follow each token of a text."""
        torch = importlib.import_module("torch")
        with torch.inference_mode():
            logits = self.module()(input_ids=torch.from_numpy(inputs[0])[None]).logits
        return np.asarray(logits[0], np.float64)

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        """Each chosen token's logit against the best one, after the tokens chosen before it.

        Comparing the tokens themselves would not do: one near tie changes all that follow.
        """
        if result.shape != (self.rows,) or not ((result >= 0) & (result < self.vocabulary)).all():
            return Errors.between(None, np.empty(0))
        logits = self.exact(np.concatenate([inputs[0], result[:-1]]))[-self.rows :]
        return Errors.between(logits[np.arange(self.rows), result], logits.max(axis=1))


@functools.lru_cache(maxsize=1)
def _seeded(build: Callable[..., Any], *sizes: int) -> Any:
    torch = importlib.import_module("torch")
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module = build(*sizes).eval().requires_grad_(False)
        # Biases and norms start as zeros and ones, which an exporter would drop or merge.
        for values in module.state_dict().values():
            if values.ndim == 1:
                values += 0.02 * torch.randn_like(values)
    return module


def _bert(layers: int, width: int, head_size: int, vocabulary: int) -> Any:
    transformers = importlib.import_module("transformers")
    config = transformers.BertConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // head_size,
        intermediate_size=4 * width,
        # Layers then matter as much as the residual stream, and attention is far from uniform.
        initializer_range=width**-0.5,
        attn_implementation="sdpa",
    )
    return transformers.BertModel(config, add_pooling_layer=False)


def _resnet() -> Any:
    return importlib.import_module("torchvision").models.resnet18()


def _gpt2(layers: int, heads: int, vocabulary: int) -> Any:
    transformers = importlib.import_module("transformers")
    config = transformers.GPT2Config(
        vocab_size=vocabulary,
        n_embd=64 * heads,
        n_layer=layers,
        n_head=heads,
        bos_token_id=None,
        eos_token_id=None,
        initializer_range=(64 * heads) ** -0.5,
        attn_implementation="sdpa",
    )
    return transformers.GPT2LMHeadModel(config)
