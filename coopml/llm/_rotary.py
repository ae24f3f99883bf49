"""The frequencies of rotary embeddings, and the ways to scale them for longer contexts."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LARGEST_HEAD = 1024  # that `coopml.attention` takes


class Rotary(NamedTuple):
    """What `coopml.rotary` takes, in radians a position."""

    frequencies: tuple[float, ...]
    scale: float = 1.0


def scaled_rotary(size: int, base: float, options: Mapping[str, Any]) -> Rotary:
    """The embedding for heads of this size. `options` are named as in Hugging Face's configs."""
    kind = options.get("rope_type", options.get("type", "default"))
    if options.get("partial_rotary_factor", 1) != 1:
        raise ValueError("rotary embeddings of only a part of each head are not supported")
    if not (base > 1 and 0 < size <= _LARGEST_HEAD):
        raise ValueError(f"no rotary embedding has the base {base} for heads of size {size}")
    frequencies, scale = float(base) ** -(np.arange(0, size, 2) / size), 1.0
    # The share of each frequency that stays as it is. The rest is divided by the factor.
    kept: Any
    if kind == "default":
        return Rotary(tuple(frequencies))
    if not options.get("factor", 1) > 0:
        raise ValueError(f"its rotary scaling's factor is {options['factor']}")
    if kind == "linear":
        kept = 0
    elif kind == "llama3":
        turns = frequencies * options["original_max_position_embeddings"] / math.tau
        kept = _ramp(turns, options["low_freq_factor"], options["high_freq_factor"])
    elif kind == "yarn":
        kept, scale = _yarn(size, base, options)
    else:
        raise ValueError(f"its rotary scaling is {kind!r}; coopml knows linear, llama3 and yarn")
    return Rotary(tuple(frequencies * (kept + (1 - kept) / np.asarray(options["factor"]))), scale)


def _yarn(size: int, base: float, options: Mapping[str, Any]) -> tuple[NDArray[Any], float]:
    def pair_that_turns(times: float) -> float:
        context = options["original_max_position_embeddings"]
        return size / 2 * math.log(context / (times * math.tau), base)

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(options["factor"], 1))

    low = pair_that_turns(options.get("beta_fast", 32))
    high = pair_that_turns(options.get("beta_slow", 1))
    if options.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    scale = magnitude(1)
    if options.get("mscale") and options.get("mscale_all_dim"):
        scale = magnitude(options["mscale"]) / magnitude(options["mscale_all_dim"])
    kept = 1 - _ramp(np.arange(size // 2), max(low, 0), min(high, size - 1))
    return kept, float(options.get("attention_factor", scale))


def _ramp(x: NDArray[Any], low: float, high: float) -> NDArray[Any]:
    return np.asarray(np.interp(x, [low, max(high, low + 1e-3)], [0, 1]))
