"""Attention, MultiHeadAttention and RotaryEmbedding, in terms of the standard's operators."""

import numpy as np

import coopml as cm

from ..._values import Value, integers, upload
from ..attention import heads_first, rotate
from ..table import operator
from .expansions import Builder, expansion
from .layers import add

_MASKED = -10000.0


@operator("padding_mask", static=(1, 2))
def padding_mask(mask: Value, shape: Value, past: Value = (0,), *, masked: float) -> Value:
    """What to add to the scores of keys of this `shape`, which follow `past` others.

    A mask of one axis holds where each item's keys end, and perhaps then where they start.
    """
    batch, _, keys, _ = integers(shape)
    if mask.ndim == 1 and len(mask) in (batch, 2 * batch):
        key = cm.arange(keys + sum(integers(past)), dtype=cm.int32, device=mask.device)
        ends, *starts = mask.reshape(-1, batch, 1)
        mask = (key < ends) & (key >= starts[0]) if starts else key < ends
    elif mask.ndim not in (2, 3):
        raise ValueError(f"a mask of shape {mask.shape} is not supported")
    mask = mask[:, None, None] if mask.ndim == 2 else mask[:, None]
    return cm.where(mask > 0, np.float32(0), np.float32(masked))


@operator("split_heads", static=(1,), moves=True)
def split_heads(x: Value, queries: Value = None, *, heads: int) -> Value:
    """Gives the heads an axis, unless they have one. Keys must be as many as any `queries`."""
    if queries is not None and integers(queries) != [x.shape[-2]]:
        raise ValueError("unidirectional attention needs as many new keys as queries")
    return x if x.ndim == 4 else heads_first(x, heads)


def _own_bias(bias: Value, width: int, part: int) -> Value:
    return bias[part * width : (part + 1) * width] if part < 2 else bias[len(bias) - width :]


@operator("add_own_bias")
def add_own_bias(x: Value, bias: Value, *, part: int) -> Value:
    """Adds to Q, K or V its part of their bias. Those from a cache have it already."""
    return x if x.ndim == 4 else x + _own_bias(bias, x.shape[2], part)


def _biased(g: Builder, x: str, bias: str, part: int) -> str:
    if not bias:
        return x
    weight, values = g.value((g.source(x, "MatMul") or [""])[-1]), g.value(bias)
    if weight is None or values is None or weight.ndim != 2:
        return g("add_own_bias", x, bias, part=part)
    return add(g, x, g.constant(_own_bias(values, weight.shape[1], part)))  # It joins the layer.


@expansion("com.microsoft.MultiHeadAttention", outputs=3)
def multi_head_attention(
    g: Builder,
    q: str,
    k: str = "",
    v: str = "",
    bias: str = "",
    mask: str = "",
    attention_bias: str = "",
    past_key: str = "",
    past_value: str = "",
    past_sequence_length: str = "",
    cache_indirection: str = "",
    *,
    mask_filter_value: float = _MASKED,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> tuple[str, ...]:
    g.refuse("packed keys and values", not (k and v))
    g.refuse("past_sequence_length or cache_indirection", past_sequence_length or cache_indirection)
    queries = g("Shape", q, start=1, end=2) if unidirectional else ""
    q, k, v = (
        g("split_heads", _biased(g, x, bias, part), queries, heads=num_heads)
        for part, x in enumerate((q, k, v))
    )
    if mask:
        past = [g("Shape", past_key, start=2, end=3)] if past_key else []
        mask = g("padding_mask", mask, g("Shape", k), *past, masked=mask_filter_value)
    inputs = q, k, v, add(g, mask, attention_bias), past_key, past_value
    # From opset 24 on, a mask of one key would not be broadcast.
    options = {"is_causal": unidirectional, "scale": scale or None, "opset": 23}
    y, *present = g.several(outputs, "Attention", *inputs, **options)
    return g("Reshape", g("Transpose", y, perm=(0, 2, 1, 3)), g.constant([0, 0, -1])), *present


@expansion(
    "com.microsoft.Attention",
    outputs=2,
    choices={"do_rotary": [0], "past_present_share_buffer": [0]},
)
def projected_attention(
    g: Builder,
    x: str,
    weight: str,
    bias: str = "",
    mask: str = "",
    past: str = "",
    attention_bias: str = "",
    past_sequence_length: str = "",
    *,
    do_rotary: int = 0,
    mask_filter_value: float = _MASKED,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> tuple[str, ...]:
    sizes = g.constant(qkv_hidden_sizes) if qkv_hidden_sizes else ""
    q, k, v = g.several(3, "Split", add(g, g("MatMul", x, weight), bias), sizes, axis=-1)
    past_key, past_value = (past and g("Gather", past, g.constant(i)) for i in (0, 1))
    y, *present = multi_head_attention(
        g, q, k, v, "", mask, attention_bias, past_key, past_value, past_sequence_length,
        mask_filter_value=mask_filter_value, num_heads=num_heads, scale=scale,
        unidirectional=unidirectional, outputs=2 * outputs - 1,
    )  # fmt: skip
    stacked = [g("Unsqueeze", each, g.constant([0])) for each in present]
    return y, g("Concat", *stacked, axis=0) if stacked else ""


@operator("token_positions", host=True, static=(1,), grows=True)
def token_positions(positions: Value, tokens: Value) -> Value:
    """A position for each token, where perhaps only the first one is given."""
    if positions.ndim == 2:
        return positions
    return positions.reshape(1, 1) + np.arange(tokens.item(), dtype=positions.dtype)


@operator("rotate_heads")
def rotate_heads(x: Value, cos: Value, sin: Value, *, heads: int, **options: int) -> Value:
    """The standard's RotaryEmbedding, whose heads are as wide as the tables, if not counted."""
    return rotate(x, cos, sin, num_heads=heads or x.shape[-1] // (2 * cos.shape[-1]), **options)


@operator("rotate_halves", static=(3,), rowwise=True)
def rotate_halves(x: Value, cos: Value, sin: Value, middle: Value) -> Value:
    """`x * cos + concat([-x[..., middle:], x[..., :middle]], -1) * sin`, as exporters spell it."""
    (n,) = integers(middle)
    if not 2 * n == x.shape[-1] == cos.shape[-1] == sin.shape[-1]:
        return x * cos + cm.concat([-x[..., n:], x[..., :n]], -1) * sin
    # With an axis for the halves, one kernel does it all.
    x, cos, sin = (each.reshape(*each.shape[:-1], 2, n) for each in (x, cos, sin))
    y = x * cos + cm.flip(x, -2) * upload(np.array([[-1], [1]], x.dtype), x.device) * sin
    return y.reshape(*y.shape[:-2], 2 * n)


@expansion("com.microsoft.RotaryEmbedding", choices={"is_packed_batching": [0]})
def rotary_embedding(
    g: Builder,
    x: str,
    positions: str,
    cos: str,
    sin: str,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # onnxruntime ignores it too.
) -> str:
    # As nodes of their own, the tables' rows are looked up once for all layers.
    positions = g("token_positions", positions, g("Shape", x, start=-2, end=-1))
    rows = (g("Gather", table, positions) for table in (cos, sin))
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return g("rotate_heads", x, *rows, heads=num_heads, **options)
