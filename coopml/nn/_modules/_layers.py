"""Dense layers on the host: checking the user's, and drawing new ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from itertools import count as counter, pairwise
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..._core import ACTIVATIONS, Array, is_tracing
from ._checks import finite_number, real_array

Floats: TypeAlias = NDArray[np.float32]
Weights: TypeAlias = list[tuple[Floats, Floats | None]]
WeightsLike: TypeAlias = Iterable[tuple[Array | ArrayLike, Array | ArrayLike | None]]
Seed: TypeAlias = "int | np.random.Generator | Literal['auto'] | None"
Values = TypeVar("Values", Floats, Array)

MAX_LAYERS = 4096
# Layers that each fit in memory could together get the process killed.
_MOST_DRAWN = 2**33
# These keep about half of a signal's variance, which He's initialisation makes up for.
_HALVING = {
    "relu",
    "leaky_relu",
    "gelu",
    "gelu_tanh",
    "silu",
    "softplus",
    "squareplus",
    "sine",
    "hardswish",
}
_SIREN_FREQUENCY = 30.0
_automatic_seeds = counter()


class Layer(NamedTuple):
    """`activation(x @ weight.T + bias)`."""

    inputs: int
    outputs: int
    has_bias: bool
    activation: str

    @property
    def size(self) -> int:
        return self.outputs * (self.inputs + self.has_bias)


Layers: TypeAlias = tuple[Layer, ...]


def split(flat: Values, layers: Iterable[Layer]) -> list[tuple[Values, Values | None]]:
    """Views of each layer's weight and bias, in vectors that hold them one after another."""
    pairs: list[tuple[Values, Values | None]] = []
    end = 0
    for inputs, outputs, has_bias, _ in layers:
        start, middle = end, end + outputs * inputs
        end = middle + outputs * has_bias
        weight = flat[..., start:middle].reshape(*flat.shape[:-1], outputs, inputs)
        pairs.append((weight, flat[..., middle:end] if has_bias else None))
    return pairs


def join(pairs: Weights, activations: Sequence[str]) -> tuple[Layers, Floats]:
    """The inverse of `split`, in new memory."""
    layers = tuple(
        Layer(w.shape[-1], w.shape[-2], b is not None, name)
        for (w, b), name in zip(pairs, activations, strict=True)
    )
    leading = pairs[0][0].shape[:-2]
    parts = [part.reshape(*leading, -1) for pair in pairs for part in pair if part is not None]
    flat = np.empty((*leading, sum(layer.size for layer in layers)), np.float32)
    return layers, np.concatenate(parts, axis=-1, out=flat)


def network_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    name = np.dtype(dtype).name
    if name not in ("float16", "float32"):
        raise TypeError(f"a network is float16 or float32, not {name}")
    return np.dtype(name)


def activation_names(
    hidden: str | Sequence[str | None] | None, output: str | None, depth: int
) -> list[str]:
    """One name for each of `depth` layers."""
    if depth > MAX_LAYERS:
        raise ValueError(f"a network has at most {MAX_LAYERS} layers, not {depth}")
    if isinstance(hidden, Iterable) and not isinstance(hidden, str):
        names = [_activation_name(each) for each in hidden]
        if len(names) != depth - 1:
            raise ValueError(
                f"activation needs one name for each of the {depth - 1} hidden layers, but has "
                f"{len(names)}; the last layer's is output_activation"
            )
    else:
        names = [_activation_name(hidden)] * (depth - 1)
    if "softmax" in names:
        raise ValueError("softmax can only be the output activation")
    return [*names, _activation_name(output)]


def checked_widths(widths: Iterable[int]) -> list[int]:
    try:
        sizes = [operator.index(width) for width in widths]
    except TypeError:
        raise TypeError(f"widths must be a sequence of integers, not {widths!r}") from None
    if len(sizes) < 2 or min(sizes) < 1:
        raise ValueError(f"a network needs two or more widths, all positive, not {sizes}")
    return sizes


def generator_of(seed: Seed) -> np.random.Generator:
    """The NumPy generator for a seed.

    With "auto", the next of a series of generators, which is the same in every process.
    """
    if isinstance(seed, str) and seed != "auto":
        raise ValueError(f"seed must be an integer, a Generator, None or 'auto', not {seed!r}")
    if (seed is None or isinstance(seed, str)) and is_tracing():
        raise TypeError(
            "under jit, a new layer would repeat its random weights: make it outside, or give it "
            "an integer seed"
        )
    if isinstance(seed, str):
        # The spawn key keeps the series apart from the integer seeds.
        return np.random.default_rng(np.random.SeedSequence(0, spawn_key=[next(_automatic_seeds)]))
    return np.random.default_rng(seed)


def random_weights(
    widths: Sequence[int],
    activations: Sequence[str],
    bias: bool | Sequence[bool],
    seed: Seed,
    *count: int,
    limits: Sequence[float] | None = None,
) -> Weights:
    """Uniform weights that keep the signal's variance (He's or Glorot's), and zero biases.

    With a `count`, they are those of that many networks, stacked. `limits` sets each layer's range.
    """
    biases = list(bias) if isinstance(bias, list | tuple) else [bias] * len(activations)
    if len(biases) != len(activations) or not all(isinstance(b, bool | np.bool) for b in biases):
        raise TypeError(f"bias must be True, False, or one of them for each layer, not {bias!r}")
    total = math.prod(count) * sum(inputs * outputs for inputs, outputs in pairwise(widths))
    if total > _MOST_DRAWN:
        raise ValueError(
            f"these layers would have {total:,} weights, and the most is {_MOST_DRAWN:,} (32 GiB)"
        )
    generator = generator_of(seed)
    weights: Weights = []
    limits = limits or [
        math.sqrt(6 / (inputs if activation in _HALVING else inputs + outputs))
        for (inputs, outputs), activation in zip(pairwise(widths), activations, strict=True)
    ]
    for (inputs, outputs), limit, has_bias in zip(pairwise(widths), limits, biases, strict=True):
        weight = generator.uniform(-limit, limit, (*count, outputs, inputs)).astype(np.float32)
        weights.append((weight, np.zeros((*count, outputs), np.float32) if has_bias else None))
    return weights


def first_weights(
    widths: Sequence[int],
    activations: Sequence[str],
    bias: bool | Sequence[bool],
    seed: Seed,
    *count: int,
    init: str,
    frequency: float | None,
) -> Weights:
    """`random_weights`, or with `init="siren"` those of Sitzmann et al. (2020).

    Their layers compute sin(frequency * (weight @ x + bias)). Here that factor is in the weights.
    """
    if init not in ("auto", "siren"):
        raise ValueError(f"init must be 'auto' or 'siren', not {init!r}")
    if init == "auto":
        if frequency is not None:
            raise ValueError("frequency is an option of init='siren'")
        return random_weights(widths, activations, bias, seed, *count)
    if activations[0] != "sine" or set(activations[:-1]) - {"sine"}:
        raise ValueError(f"init='siren' needs activation='sine', and the layers have {activations}")
    omega = _SIREN_FREQUENCY if frequency is None else finite_number("frequency", frequency)
    if omega <= 0:
        raise ValueError(f"frequency must be positive, not {frequency}")
    limits = [omega / widths[0], *(math.sqrt(6 / inputs) for inputs in widths[1:-1])]
    if activations[-1] != "sine":
        limits[-1] /= omega
    generator = generator_of(seed)
    weights = random_weights(widths, activations, bias, generator, *count, limits=limits)
    # Without phases, the network would start as an odd function.
    for (_, phases), inputs, activation in zip(weights, widths, activations, strict=False):
        if phases is not None and activation == "sine":
            phases[...] = generator.uniform(-omega, omega, phases.shape) / math.sqrt(inputs)
    return weights


def checked_weights(weights: WeightsLike, dtype: np.dtype[Any], stacked: bool = False) -> Weights:
    """Weights whose shapes chain and whose values fit `dtype`, in float32. They may be no copies.

    `stacked` ones have a leading axis, along which lie the networks of a bank.
    """
    matrix, vector = "(out, in)", "(out,)"
    if stacked:
        matrix, vector = "(networks, out, in)", "(networks, out)"
    result: Weights = []
    for index, pair in enumerate(weights):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"layer {index} must be a pair: (weight, bias) or (weight, None)")
        weight = _as_float32(pair[0], dtype, f"layer {index}'s weight")
        bias = None if pair[1] is None else _as_float32(pair[1], dtype, f"layer {index}'s bias")
        if weight.ndim != 2 + stacked or weight.size == 0:
            raise ValueError(
                f"layer {index}'s weight must be a non-empty {matrix} "
                f"{'array' if stacked else 'matrix'}, not {weight.shape}"
            )
        if result and (*weight.shape[:-2], weight.shape[-1]) != result[-1][0].shape[:-1]:
            raise ValueError(
                f"layer {index}'s weight {weight.shape} does not follow layer {index - 1}'s "
                f"{result[-1][0].shape}; each weight is {matrix}"
            )
        if bias is not None and bias.shape != weight.shape[:-1]:
            raise ValueError(
                f"layer {index}'s bias {bias.shape} does not match its weight {weight.shape}; "
                f"a weight is {matrix} and its bias is {vector}"
            )
        result.append((weight, bias))
    if not result:
        raise ValueError("a network needs at least one layer")
    return result


def _activation_name(name: object) -> str:
    if name is None:
        return "none"
    if not isinstance(name, str):
        raise TypeError(f"an activation is a name or None, not {name!r}")
    if name not in ACTIVATIONS:
        raise ValueError(f"unknown activation {name!r}; choose from {', '.join(ACTIVATIONS)}")
    return str(name)


def _as_float32(values: Array | ArrayLike, dtype: np.dtype[Any], what: str) -> Floats:
    given = real_array(values, what)
    with np.errstate(over="ignore", under="ignore"):
        master = given.astype(np.float32, copy=False)
        # Two quick passes spare most weights the slow conversion to float16.
        if max(master.max(initial=0), -master.min(initial=0)) <= np.finfo(dtype).max:
            return master
        overflows = np.isinf(master.astype(dtype, copy=False)) & np.isfinite(given)
    if overflows.any():
        advice = "; use dtype=coopml.float32" if dtype == np.float16 else ""
        raise ValueError(f"{what} holds {given[overflows][0]}, which overflows {dtype}{advice}")
    return master
