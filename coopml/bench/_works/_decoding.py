"""Decoders that choose tokens greedily, one at a time, with a key-value cache."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs
from ._models import ModelWork
from ._work import Errors, epsilon

# Reads tokens after a cache, or after None. It returns the next token, and the longer cache.
Reader: TypeAlias = Callable[[list[int], Any], tuple[int, Any]]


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
    libraries: ClassVar[tuple[str, ...]] = "torch", "transformers"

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

    def generate(self, read: Reader, ids: list[int], cache: Any = None) -> list[int]:
        tokens = []
        for _ in range(self.rows):
            token, cache = read(ids, cache)
            tokens += (ids := [token])
        return tokens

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


@dataclass(frozen=True, kw_only=True)
class ExportedLlama(Decoding):
    """A Llama, by default in the shape of SmolLM2-135M, in the graph that Optimum exports.

    Reading the prompt is not timed, and the result begins with it. If the cache is not `growing`,
    every token is the one after the prompt, so all have the same shapes.
    """

    growing: bool = True
    layers: int = 30
    heads: int = 9
    vocabulary: int = 49152

    libraries = "torch", "transformers", "onnx"

    def __str__(self) -> str:
        size = f"{self.layers} layers of {64 * self.heads}"
        lengths = f"after {self.prompt} or more" if self.growing else f"at length {self.prompt}"
        return f"float16 Llama, {size}, {self.rows} tokens {lengths}"

    @property
    def architecture(self) -> tuple[Any, ...]:
        return _llama, self.layers, self.heads, self.vocabulary

    def begin(self, read: Reader, prompt: list[int]) -> Callable[[], list[int]]:
        """Reads the prompt but for its last token, and returns the rest of the work."""
        last, (_, cache) = prompt[-1:], read(prompt[:-1], None)
        if self.growing:
            return lambda: prompt + self.generate(read, last, cache)
        return lambda: prompt + [read(last, cache)[0] for _ in range(self.rows)]

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        prompt, tokens = np.split(result, [-self.rows])
        if self.growing:
            return super().errors([prompt], tokens)
        logits = self.exact(prompt)[-1]
        return Errors.between(logits[tokens], np.full(self.rows, logits.max()))

    def export(self, torch: Any, path: Path) -> None:
        """Optimum also traces transformers' model with TorchScript, at opset 18."""
        transformers, model = importlib.import_module("transformers"), self.module()

        def forward(ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
            cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
            logits = model(ids, mask, positions, cache).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

        flat = torch.nn.ModuleList([model]).eval()
        flat.forward = forward
        parts = [f"{layer}.{part}" for layer in range(self.layers) for part in ("key", "value")]
        new, whole = "sequence_length", "past_sequence_length + sequence_length"
        inputs = {"input_ids": {1: new}, "attention_mask": {1: whole}, "position_ids": {1: new}}
        inputs |= {f"past_key_values.{part}": {2: "past_sequence_length"} for part in parts}
        outputs = {"logits": {1: new}} | {f"present.{part}": {2: whole} for part in parts}
        examples = [torch.ones(2, length, dtype=torch.int64) for length in (3, 7, 3)]
        examples += [torch.zeros(2, model.config.num_key_value_heads, 4, 64) for _ in parts]
        torch.onnx.export(
            flat,
            tuple(examples),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch_size", **x} for name, x in (inputs | outputs).items()},
            opset_version=18,
            dynamo=False,
        )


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


def _llama(layers: int, heads: int, vocabulary: int) -> Any:
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=64 * heads,
        intermediate_size=64 * heads * 8 // 3,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 3,
        tie_word_embeddings=True,
        initializer_range=(64 * heads) ** -0.5,
        attn_implementation="sdpa",
    )
    return transformers.LlamaForCausalLM(config)
