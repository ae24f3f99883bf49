"""Causal attention with rotary embeddings, over a cache of keys and values."""

import numpy as np

import coopml as cm

from ._checkpoint import Config, Layer

# An indexed assignment would check the positions, and make the host wait for that at every step.
_STORE = cm.Kernel(
    """
    int token = i / (heads * size), head = i / size % heads, item = token / tokens;
    int at = ((item * heads + head) * capacity + positions[token]) * size + i % size;
    keys[at] = k[i];
    values[at] = v[i];
    """,
    name="store_in_cache",
)


def cache_shape(config: Config, batch: int, capacity: int) -> tuple[int, ...]:
    """That of one layer's keys and values."""
    return batch, 2, config.kv_heads, capacity, config.head_size


class Places:
    """Where new tokens go, and which keys they see. All layers share it."""

    def __init__(self, config: Config, positions: cm.Array, cache: cm.Array) -> None:
        self.positions, self.lengths = positions, positions[:, -1] + 1
        capacity = cache.shape[-2]
        self.masks: dict[int | None, cm.Array] = {
            window: cm.arange(capacity, dtype=cm.int32, device=cache.device)
            > positions[:, None, :, None] - window
            for window in {layer.window for layer in config.layers}
            if window and window < capacity
        }


class Attention:
    def __init__(self, config: Config, layer: Layer, device: cm.Device) -> None:
        self._config, self._layer = config, layer
        if layer.rotary:
            self._frequencies = cm.asarray(layer.rotary.frequencies, np.float32, device=device)

    def __call__(
        self, q: cm.Array, k: cm.Array, v: cm.Array, places: Places, cache: cm.Array
    ) -> cm.Array:
        """Maps (batch, tokens, heads, size) to (batch, tokens, heads * size)."""
        batch, tokens, heads, size = k.shape
        q, k = (self._rotated(x, places.positions) for x in (q, k))
        keys, values = cache[:, 0], cache[:, 1]
        sizes = {"tokens": tokens, "heads": heads, "size": size, "capacity": keys.shape[2]}
        _STORE(k.size, k=k, v=v, keys=keys, values=values, positions=places.positions, **sizes)
        y = cm.attention(
            q.astype(cache.dtype, copy=False).swapaxes(1, 2),
            keys,
            values,
            places.masks.get(self._layer.window),
            causal=tokens > 1,
            scale=self._config.attention_scale,
            length=places.lengths,
        )
        return y.swapaxes(1, 2).reshape(batch, tokens, -1)

    def _rotated(self, x: cm.Array, positions: cm.Array) -> cm.Array:
        if not self._layer.rotary:
            return x
        interleaved, scale = self._config.interleaved, self._layer.rotary.scale
        return cm.rotary(
            x, positions[..., None], self._frequencies, interleaved=interleaved, scale=scale
        )
