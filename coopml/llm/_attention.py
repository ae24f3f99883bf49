"""Causal attention with rotary embeddings, over a cache of keys and values.

The heads of q, k and v stay side by side, so that one kernel turns and stores them all.
"""

import math

import numpy as np

import coopml as cm

from ._checkpoint import Config
from ._weights import Weights


def cache_shape(config: Config, batch: int, capacity: int) -> tuple[int, ...]:
    """That of one layer's cache: the heads of the keys, and then those of the values."""
    return batch, 2 * config.kv_heads, capacity, config.head_size


def cache_sizes(config: Config, batch: int, capacity: int, itemsize: int) -> list[int]:
    """The bytes of each layer's cache."""
    return [math.prod(cache_shape(config, batch, capacity)) * itemsize] * len(config.layers)


class Places:
    """Where new tokens go, and which keys they see. All layers share it."""

    def __init__(self, config: Config, positions: cm.Array, capacity: int) -> None:
        def up_to(count: int) -> cm.Array:
            return cm.upload(np.arange(count, dtype=np.int32), device=positions.device)

        self.items, self.positions = up_to(len(positions))[:, None], positions
        self.lengths = positions[:, -1] + 1
        self.masks: dict[int | None, cm.Array] = {
            window: up_to(capacity) > positions[:, None, :, None] - window
            for window in {layer.window for layer in config.layers}
            if window and window < capacity
        }


class Attention:
    def __init__(self, config: Config, weights: Weights, n: int) -> None:
        self.config, (self.rotary, self.window) = config, config.layers[n]
        head = np.arange(config.heads + 2 * config.kv_heads)[:, None]
        self.is_v = cm.asarray(head >= config.heads + config.kv_heads, device=weights.device)
        q_gain, k_gain = (weights.gain(f"blk.{n}.attn_{name}_norm") for name in "qk")
        self.gains = None  # Qwen 3 and Gemma normalise each head of q and k.
        if q_gain is not None and k_gain is not None:
            self.gains = cm.where(head < config.heads, q_gain, k_gain)
        if self.rotary:
            self.frequencies = weights.constant(self.rotary.frequencies)

    def __call__(self, qkv: cm.Array, places: Places, cache: cm.Array) -> cm.Array:
        """Maps (batch, tokens, outputs of q, k and v) to (batch, tokens, heads * size)."""
        c, (batch, tokens) = self.config, places.positions.shape
        turned = qkv = qkv.reshape(batch, tokens, -1, c.head_size)
        if self.gains is not None:
            turned = cm.rms_norm(turned, self.gains, c.eps)
        if self.rotary:
            at, scale = places.positions[..., None], self.rotary.scale
            turned = cm.rotary(turned, at, self.frequencies, interleaved=c.interleaved, scale=scale)
        qkv = cm.where(self.is_v, qkv, turned).astype(cache.dtype, copy=False)
        cache[places.items, :, places.positions] = qkv[:, :, c.heads :]
        y = cm.attention(
            qkv[:, :, : c.heads].swapaxes(1, 2),
            cache[:, : c.kv_heads],
            cache[:, c.kv_heads :],
            places.masks.get(self.window),
            causal=tokens > 1,
            scale=c.attention_scale,
            length=places.lengths,
        )
        return y.swapaxes(1, 2).reshape(batch, tokens, -1)
