"""Whole models with seeded random weights, as kinds of work.

PyTorch builds each one. That float32 module is what is exported or converted, and on the host it
gives the right answer.
"""

import functools
import importlib
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs, random_inputs
from ._work import Errors, Work, checked_places, epsilon

_EXPORTER = "onnx", "onnxscript"


@dataclass(frozen=True)
class ModelWork(Work):
    """It needs `libraries` even when no peer runs."""

    dtype: ClassVar[str] = "float16"

    @property
    @abstractmethod
    def libraries(self) -> tuple[str, ...]:
        """Their names, to import."""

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

    def export(self, torch: Any, path: Path) -> None:
        # The exporter takes an axis of one for a constant.
        examples = map(torch.from_numpy, replace(self, rows=2).inputs())
        torch.onnx.export(
            self.module(),
            (),
            path,
            kwargs=dict(zip(self.arguments, examples, strict=True)),
            input_names=list(self.arguments),
            dynamic_shapes=self.arguments,
            dynamo=True,
            verbose=False,
        )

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

    coopml also counts the kernels that it compiles for `other_lengths`, one after another. With
    `bits`, which can only be 8, onnxruntime's static or `dynamic` quantiser rewrites the export.
    """

    tokens: int
    layers: int = 6
    width: int = 384
    head_size: int = 32
    vocabulary: int = 30522
    other_lengths: tuple[int, ...] = ()
    bits: int | None = None
    dynamic: bool = False

    unit = "texts/s"
    arguments: ClassVar = {
        name: {0: "batch", 1: "tokens"}
        for name in ("input_ids", "attention_mask", "token_type_ids")
    }

    def __str__(self) -> str:
        size = f"{self.layers} layers of {self.width}"
        kind = "dynamic " * self.dynamic + "int8" if self.bits else "float16"
        return f"{kind} BERT, {size}, {self.rows}x{self.tokens} tokens"

    @property
    def libraries(self) -> tuple[str, ...]:
        return "torch", "transformers", *_EXPORTER, *["onnxruntime"] * bool(self.bits)

    @property
    def bound(self) -> float:
        """A quantised layer adds an error of either sign, which is about 2.5% in onnxruntime."""
        return super().bound + (0.04 * math.sqrt(self.layers) if self.bits else 0)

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
    """torchvision's ResNet on `rows` square images."""

    layers: int
    side: int = 224

    unit = "images/s"
    libraries = "torch", "torchvision", *_EXPORTER
    arguments: ClassVar = {"x": {0: "batch"}}

    def __str__(self) -> str:
        return f"float16 ResNet-{self.layers}, {self.rows}x3x{self.side}x{self.side}"

    @property
    def amount(self) -> float:
        return self.rows

    @property
    def architecture(self) -> tuple[Any, ...]:
        return _resnet, self.layers

    def inputs(self) -> Inputs:
        return random_inputs("float32", ((self.rows, 3, self.side, self.side), 1))


@dataclass(frozen=True, kw_only=True)
class Lstm(ExportedWork):
    """PyTorch's LSTM of two layers, on `rows` sequences."""

    steps: int = 256
    width: int = 512

    unit = "k steps/s"
    dtype = "float32"
    libraries = "torch", "onnx"
    arguments: ClassVar = {"input": {0: "batch", 1: "steps"}}

    def __str__(self) -> str:
        return f"float32 LSTM, 2 layers of {self.width}, {self.rows}x{self.steps} steps"

    @property
    def amount(self) -> float:
        return self.rows * self.steps / 1e3

    @property
    def bound(self) -> float:
        """Each layer's sums and approximate gates stay within it, and TF32 operands do not."""
        return 200 * epsilon("float32")

    @property
    def architecture(self) -> tuple[Any, ...]:
        return _lstm, self.width

    @staticmethod
    def result_of(output: Any) -> Any:
        return output[0]

    def inputs(self) -> Inputs:
        return random_inputs("float32", ((self.rows, self.steps, self.width), 1))

    def export(self, torch: Any, path: Path) -> None:
        # torch.export would unroll the steps.
        x, axes = torch.from_numpy(*self.inputs()), self.arguments
        torch.onnx.export(
            self.module(), (x,), path, input_names=[*axes], dynamic_axes=axes, dynamo=False
        )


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


def _resnet(layers: int) -> Any:
    return importlib.import_module("torchvision").models.get_model(f"resnet{layers}")


def _lstm(width: int) -> Any:
    return importlib.import_module("torch").nn.LSTM(width, width, 2, batch_first=True)
