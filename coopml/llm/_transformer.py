"""The decoder that all the families share.

Products take float16 and give float32. The residual stream stays float32, since in Gemma and Qwen
it outgrows float16. `jit` makes what follows a product its epilogue.
"""

import math

import coopml as cm

from ._attention import Attention, Places
from ._checkpoint import Config
from ._weights import Linear, Weights


class Transformer:
    def __init__(self, config: Config, weights: Weights) -> None:
        self.config, self.dtype, self.device = config, weights.dtype, weights.device
        self.embedding = weights.linear("token_embd")
        self.output = weights.linear("output") if "output" in weights else self.embedding
        self.output_norm = Norm(config, weights, "output_norm")
        self.blocks = [Block(config, weights, n) for n in range(len(config.layers))]

    def __call__(self, ids: cm.Array, positions: cm.Array, caches: list[cm.Array]) -> cm.Array:
        """The last hidden states of these (batch, tokens), whose keys and values it caches."""
        x = self.embedding.rows(ids, dtype=cm.float32, mode="clip")
        if self.config.family == "gemma3":
            x = x * math.sqrt(self.config.width)
        places = Places(self.config, positions, caches[0].shape[-2])
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, places, cache)
        return self.output_norm(x).astype(self.dtype, copy=False)

    def logits(self, hidden: cm.Array) -> cm.Array:
        logits, cap = _apply(self.output, hidden), self.config.logit_cap
        return cap * cm.tanh(logits / cap) if cap else logits


class Block:
    def __init__(self, config: Config, weights: Weights, n: int) -> None:
        def norm(name: str) -> Norm:
            return Norm(config, weights, f"blk.{n}.{name}")

        self.attention_norm, self.mlp_norm = norm("attn_norm"), norm("ffn_norm")
        # Only Gemma has these.
        self.after_attention, self.after_mlp = norm("post_attention_norm"), norm("post_ffw_norm")
        self.qkv = weights.joined(*(f"blk.{n}.attn_{name}" for name in "qkv"))
        self.out, self.gate, self.up, self.down = (
            weights.linear(f"blk.{n}.{name}")
            for name in ("attn_output", "ffn_gate", "ffn_up", "ffn_down")
        )
        self.attend = Attention(config, weights, n)
        self.activation = _gelu_tanh if config.family == "gemma3" else cm.silu
        self.dtype = weights.dtype

    def __call__(self, x: cm.Array, places: Places, cache: cm.Array) -> cm.Array:
        y = self.narrow(self.attention_norm(x))
        y = self.attend(_side_by_side([_apply(each, y) for each in self.qkv]), places, cache)
        x = x + self.after_attention(_apply(self.out, y))

        y = self.narrow(self.mlp_norm(x))
        y = self.narrow(self.activation(_apply(self.gate, y)) * _apply(self.up, y))
        return x + self.after_mlp(_apply(self.down, y))

    def narrow(self, x: cm.Array) -> cm.Array:
        return x.astype(self.dtype, copy=False)


class Norm:
    """RMSNorm, or nothing in a family that lacks this one."""

    def __init__(self, config: Config, weights: Weights, name: str) -> None:
        self.gain, self.eps = weights.gain(name), config.eps

    def __call__(self, x: cm.Array) -> cm.Array:
        return x if self.gain is None else cm.rms_norm(x, self.gain, self.eps)


def _apply(layer: Linear, x: cm.Array) -> cm.Array:
    return layer(x, dtype=cm.float32)


def _side_by_side(parts: list[cm.Array]) -> cm.Array:
    return cm.concat(parts, axis=-1) if len(parts) > 1 else parts[0]


def _gelu_tanh(x: cm.Array) -> cm.Array:
    return x * cm.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
