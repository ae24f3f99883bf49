"""Norms, GELUs, and products with an activation."""

from typing import Any

import numpy as np

from ..._values import Value
from ..table import operator
from .expansions import Builder, Optional, expansion

_EPSILON = 1e-12
# The activations that onnxruntime fuses, and the attributes that their parameters are.
_ACTIVATIONS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


def add(g: Builder, x: str, term: str) -> str:
    """A sum, of which either term may be left out."""
    return g("Add", x, term) if x and term else x or term


def _number(g: Builder, number: float, like: str) -> str:
    return g("CastLike", g.constant(np.float32(number)), like)


@expansion("com.microsoft.Gelu")
def gelu(g: Builder, x: str) -> str:
    return g("Gelu", x)


@expansion("com.microsoft.BiasGelu")
def bias_gelu(g: Builder, x: str, bias: str) -> str:
    return g("Gelu", add(g, x, bias))


@expansion("com.microsoft.FastGelu")
def fast_gelu(g: Builder, x: str, bias: str = "") -> str:
    return g("Gelu", add(g, x, bias), approximate="tanh")


@expansion("com.microsoft.QuickGelu")
def quick_gelu(g: Builder, x: str, *, alpha: float = 1.702) -> str:
    return g("Swish", x, alpha=alpha)


@expansion("SimplifiedLayerNormalization")
def rms_norm(
    g: Builder, x: str, scale: str, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> str:
    return g("RMSNormalization", x, scale, axis=axis, epsilon=epsilon)


@expansion("com.microsoft.SkipLayerNormalization", outputs=4)
def skip_layer_norm(
    g: Builder,
    x: str,
    skip: str,
    gamma: str,
    beta: str = "",
    bias: str = "",
    *,
    epsilon: float = _EPSILON,
) -> tuple[str, ...]:
    total = add(g, add(g, x, bias), skip)  # The bias first, so that it joins its linear layer.
    return g("LayerNormalization", total, gamma, beta, epsilon=epsilon), "", "", total


@expansion("com.microsoft.SkipSimplifiedLayerNormalization", outputs=4)
def skip_rms_norm(
    g: Builder, x: str, skip: str, gamma: str, bias: str = "", *, epsilon: float = _EPSILON
) -> tuple[str, ...]:
    total = add(g, add(g, x, bias), skip)
    return g("RMSNormalization", total, gamma, epsilon=epsilon), "", "", total


@expansion("com.microsoft.EmbedLayerNormalization", outputs=3)
def embed(
    g: Builder,
    ids: str,
    segment_ids: Optional,
    words: str,
    positions: str,
    segments: Optional,
    gamma: str,
    beta: str,
    mask: str = "",
    position_ids: str = "",
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 0,
) -> tuple[str, ...]:
    def look_up(table: str, indices: str) -> str:
        # The optimiser narrows the ids to int32. The host can check the inputs that they were.
        return indices and g("Gather", table, g.before_narrowing(indices))

    placed = look_up(positions, position_ids)
    placed = placed or g("Slice", positions, g.constant([0]), g("Shape", ids, start=1))
    total = add(g, add(g, look_up(words, ids), placed), look_up(segments, segment_ids))
    if mask:
        lengths = g("ReduceSum", mask, g.constant([1]), keepdims=0)
    else:
        lengths = g("ConstantOfShape", g("Shape", ids, end=1), value=np.zeros(1, np.int32))
    return g("LayerNormalization", total, gamma, beta, epsilon=epsilon), lengths, total


@operator("transpose_matrices", host=True, moves=True)
def transpose_matrices(x: Value, *, swap: int, rows_first: int) -> Value:
    """An operand of FusedMatMul. With `rows_first`, its first axis is that of the rows."""
    x = np.moveaxis(x, 0, -2) if rows_first else x
    return x.swapaxes(-1, -2) if swap and x.ndim > 1 else x


@expansion("com.microsoft.FusedMatMul")
def fused_matmul(
    g: Builder,
    a: str,
    b: str,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> str:
    a, b = (
        g("transpose_matrices", x, swap=swap, rows_first=first) if swap or first else x
        for x, swap, first in ((a, transA, transBatchA), (b, transB, transBatchB))
    )
    y = g("MatMul", a, b)
    return y if alpha == 1 else g("Mul", y, _number(g, alpha, y))


def _activate(g: Builder, x: str, activation: str, parameters: dict[str, float]) -> str:
    if activation == "Clip":
        return g("Clip", x, *(_number(g, parameters[name], x) for name in ("min", "max")))
    return g(activation, x, **parameters) if activation else x


@expansion("com.microsoft.FusedGemm", choices={"activation": _ACTIVATIONS.keys() - {"Clip"}})
def fused_gemm(
    g: Builder,
    a: str,
    b: str,
    c: str = "",
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> str:
    y = g("Gemm", a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    names = _ACTIVATIONS.get(activation, ())
    return _activate(g, y, activation, {n: x for n in names if (x := given[n]) is not None})


@expansion("com.microsoft.FusedConv", choices={"activation": _ACTIVATIONS})
def fused_conv(
    g: Builder,
    x: str,
    weight: str,
    bias: str = "",
    residual: str = "",
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **window: Any,
) -> str:
    parameters = dict(zip(_ACTIVATIONS.get(activation, ()), activation_params, strict=False))
    return _activate(
        g, add(g, g("Conv", x, weight, bias, **window), residual), activation, parameters
    )
