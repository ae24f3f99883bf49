"""GPT-2 on the public API, with a key-value cache."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import coopml as cm
from coopml import nn


class GPT2:
    """`weights` has Hugging Face's names. With `bits`, the blocks' dense layers are quantised."""

    def __init__(
        self,
        weights: Mapping[str, NDArray[Any]],
        heads: int,
        dtype: DTypeLike,
        bits: int | None = None,
        context: int = 1024,
    ) -> None:
        def norm(name: str) -> nn.LayerNorm:
            pair = weights[f"{name}.weight"], weights[f"{name}.bias"]
            return nn.LayerNorm.from_weights(*pair, dtype=dtype)

        def dense(name: str, activation: str | None = None) -> Callable[..., cm.Array]:
            weight, bias = weights[f"{name}.weight"].T, weights[f"{name}.bias"]
            if bits:
                return nn.QuantizedLinear.from_weights(
                    weight, bias, bits=bits, activation=activation, dtype=dtype
                )
            matrix, vector = (cm.asarray(np.ascontiguousarray(x, dtype)) for x in (weight, bias))
            return partial(cm.linear, weight=matrix, bias=vector, activation=activation)

        self._words = nn.Embedding.from_weights(weights["wte.weight"], dtype=dtype)
        self._places = nn.Embedding.from_weights(weights["wpe.weight"], dtype=dtype)
        self._blocks = [
            (
                norm(f"h.{n}.ln_1"),
                dense(f"h.{n}.attn.c_attn"),
                dense(f"h.{n}.attn.c_proj"),
                norm(f"h.{n}.ln_2"),
                dense(f"h.{n}.mlp.c_fc", "gelu_tanh"),
                dense(f"h.{n}.mlp.c_proj"),
                cm.empty((context, 2, heads, self._words.embedding_dim // heads), dtype),
            )
            for n in range(sum(name.endswith("ln_1.weight") for name in weights))
        ]
        self._last_norm, self._heads = norm("ln_f"), heads
        self._step = cm.jit(self._next_token)

    def logits(self, ids: Sequence[int]) -> cm.Array:
        """For each place in the text, the float32 scores of the next token."""
        return self._scores(self._stream(cm.asarray(ids, cm.int32), cm.asarray(0, cm.int32)))

    def generate(self, prompt: Sequence[int], count: int) -> list[int]:
        """The next tokens, each the likeliest."""
        ids, start, tokens = cm.asarray(prompt, cm.int32), cm.asarray(0, cm.int32), []
        for _ in range(count):
            ids, start = self._step(ids, start)
            tokens.append(int(ids[0]))
        return tokens

    def _next_token(self, ids: cm.Array, start: cm.Array) -> tuple[cm.Array, cm.Array]:
        scores = self._scores(self._stream(ids, start)[-1:])
        return cm.argmax(scores, axis=-1).astype(cm.int32), start + len(ids)

    def _scores(self, x: cm.Array) -> cm.Array:
        return cm.linear(self._last_norm(x), self._words.weight, dtype=cm.float32)

    def _stream(self, ids: cm.Array, start: cm.Array) -> cm.Array:
        """The residual stream, in float32, of tokens that follow `start` earlier ones."""
        count = len(ids)
        places, length = start + cm.arange(count, dtype=cm.int32), start + count
        x = self._words(ids).astype(cm.float32) + self._places(places)
        for norm_1, to_heads, from_heads, norm_2, widen, narrow, cache in self._blocks:
            qkv = to_heads(norm_1(x)).reshape(count, 3, self._heads, -1)
            cache[places] = qkv[:, 1:]
            q, k, v = (cm.swapaxes(each, 0, 1) for each in (qkv[:, 0], cache[:, 0], cache[:, 1]))
            mixed = cm.swapaxes(cm.attention(q, k, v, causal=True, length=length), 0, 1)
            x = from_heads(mixed.reshape(count, -1), residual=x, dtype=cm.float32)
            x = narrow(widen(norm_2(x)), residual=x, dtype=cm.float32)
        return x
