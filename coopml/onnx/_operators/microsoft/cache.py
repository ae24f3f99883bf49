"""GroupQueryAttention: causal attention over a cache that may be longer than what it holds.

No length but the cache's is read on the host, so one trace serves while the cache fills.
"""

import numpy as np

import coopml as cm

from ..._values import Value, integers
from ..attention import attention
from ..table import operator
from .expansions import Builder, Optional, expansion

# A thread makes one element of the rotated queries, or one each of the present keys and values.
_APPEND = cm.Kernel(
    """
    int d = i % size, row = i / size;
    if (i < rotated.length()) {
        int token = row / heads, position = lengths[token / tokens] - tokens + token % tokens;
        rotated[i] = rotate(q[i], q[i + to_partner(d)], d, position);
        return;
    }
    int at = i - rotated.length();
    row = at / size;
    int position = row % capacity, head = row / capacity, item = head / kv_heads;
    int token = position - (lengths[item] - tokens);
    float key = 0, value = 0;
    if (token < 0) {
        int old = (head * past + position) * size + d;
        key = past_key[old];
        value = past_value[old];
    } else if (token < tokens) {
        int own = ((item * tokens + token) * kv_heads + head % kv_heads) * size + d;
        key = rotate(k[own], k[own + to_partner(d)], d, position);
        value = v[own];
    }
    keys[at] = key;
    values[at] = value;
    """,
    header="""
    int to_partner(int d) {
        if (d >= 2 * pairs) return 0;
        return interleaved ? 1 - d % 2 * 2 : d < pairs ? pairs : -pairs;
    }

    float rotate(float x, float partner, int d, int position) {
        if (d >= 2 * pairs) return x;
        int angle = position * pairs + (interleaved ? d / 2 : d % pairs);
        return x * cosines[angle] - sign(to_partner(d)) * partner * sines[angle];
    }
    """,
    name="append_to_cache",
)


@operator("cache_lengths", static=(1, 2, 3))
def cache_lengths(last: Value, tokens: Value, past: Value, positions: Value) -> Value:
    """How many keys each item has with its new `tokens`, from the position of its last.

    The items of a first prompt may be padded at their ends. A length that the past or the table of
    `positions` is too short for becomes -1, for `cm.attention` to refuse.
    """
    most = tokens.item() + (0 if past is None else past.item())
    most = most if positions is None else min(most, positions.item())
    last = last.reshape(-1).astype(cm.int32)
    return cm.where((last >= 0) & (last < most), cm.maximum(last + 1, tokens.item()), -1)


@operator("cached_attention", static=(6,), outputs=3)
def cached_attention(
    q: Value,
    k: Value,
    v: Value,
    past_key: Value,
    past_value: Value,
    lengths: Value,
    total: Value,
    cos: Value,
    sin: Value,
    bias: Value,
    *,
    heads: int,
    kv_heads: int,
    interleaved: bool,
    scale: float | None,
    softcap: float,
    window: int,
) -> Value:
    """The result, and the present keys and values: as long as `total` or the past, if that is more.

    Whatever the past holds beyond an item's length, the present has zeros there.
    """
    batch, tokens, width = q.shape
    if k is None:
        size = width // (heads + 2 * kv_heads)
        q, k, v = np.split(q, [heads * size, (heads + kv_heads) * size], -1)
    size = q.shape[2] // heads
    q = q.reshape(batch, tokens, heads, size)
    past = 0 if past_key is None else past_key.shape[2]
    pairs, (capacity,) = 0 if cos is None else cos.shape[-1], integers(np.maximum(total, past))
    for name, pair, shape in (
        ("keys and values", (k, v), (batch, tokens, kv_heads * size)),
        ("past keys and values", (past_key, past_value), (batch, kv_heads, past, size)),
        ("cosines and sines", (cos, sin), (0 if cos is None else len(cos), min(pairs, size // 2))),
    ):
        if {None if x is None else x.shape for x in pair} not in ({None}, {shape}):
            raise ValueError(f"the {name} must have shape {shape}")
    if len(lengths) != batch or capacity < tokens:
        raise ValueError("it needs a length for each item, and a total that counts the new tokens")

    rotated = cm.empty_like(q)
    keys, values = (
        cm.empty((batch, kv_heads, capacity, size), q.dtype, device=q.device) for _ in "kv"
    )
    optional = {"past_key": past_key, "past_value": past_value, "cosines": cos, "sines": sin}
    _APPEND(
        q.size + keys.size, q=q, k=k, v=v, lengths=lengths, rotated=rotated, keys=keys,
        values=values, heads=heads, kv_heads=kv_heads, tokens=tokens, size=size, past=past,
        capacity=capacity, pairs=pairs, interleaved=interleaved,
        **{name: lengths if x is None or not x.size else x for name, x in optional.items()},
    )  # fmt: skip
    q = rotated.swapaxes(1, 2)
    if bias is None and softcap <= 0 and not 0 < window < capacity:
        y = cm.attention(q, keys, values, causal=tokens > 1, scale=scale, length=lengths)
    else:
        y, *_ = attention(
            q, keys, values, bias, length=lengths, is_causal=1,
            left_window_size=max(window - 1, -1), scale=scale, softcap=softcap, outputs=1,
        )  # fmt: skip
    return y.swapaxes(1, 2).reshape(batch, tokens, heads * size), keys, values


@expansion(
    "com.microsoft.GroupQueryAttention",
    outputs=3,
    # onnxruntime writes out every default when it saves a model.
    choices={
        "causal": [1],
        "k_quant_type": ["NONE"],
        "qk_output": [0],
        "sliding_window_cache": [0],
        "smooth_softmax": [-1, 0],
        "v_quant_type": ["NONE"],
    },
)
def group_query_attention(
    g: Builder,
    q: str,
    k: Optional,
    v: Optional,
    past_key: Optional,
    past_value: Optional,
    seqlens_k: str,
    total_sequence_length: str,
    cos: str = "",
    sin: str = "",
    position_ids: str = "",
    attention_bias: str = "",
    *others: Optional,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[str]:
    def length(x: str, axis: int) -> str:
        return x and g("Shape", x, start=axis, end=axis + 1)

    g.refuse("position_ids", do_rotary and position_ids)
    g.refuse("do_rotary but no cos_cache", do_rotary and not cos)
    g.refuse("head_sink or a later input", any(others))
    cos, sin = (cos, sin) if do_rotary else ("", "")
    # As a node of their own, the lengths are computed and checked once for all layers.
    lengths = g("cache_lengths", seqlens_k, length(q, 1), length(past_key, 2), length(cos, 0))
    return g.several(
        3, "cached_attention", q, k, v, past_key, past_value, lengths, total_sequence_length, cos,
        sin, attention_bias, heads=num_heads, kv_heads=kv_num_heads, scale=scale or None,
        interleaved=bool(rotary_interleaved), softcap=softcap, window=local_window_size,
    )  # fmt: skip
