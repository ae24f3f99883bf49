"""Seeded random inputs. Zeros would flatter a GPU, which draws less power on them."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Inputs: TypeAlias = list[NDArray[Any]]

# Drawing 10⁸ numbers takes seconds, so large inputs repeat. A prime period keeps rows distinct.
_PERIOD = 2_097_169


def random_inputs(dtype: str, *arrays: tuple[tuple[int, ...], float]) -> Inputs:
    """An array for each (shape, standard deviation). Integers fill their whole range instead."""
    return [
        _values(seed, math.prod(shape), dtype, deviation).reshape(shape)
        for seed, (shape, deviation) in enumerate(arrays)
    ]


# Neighbouring cases share their large inputs, which nothing may write.
@functools.lru_cache(maxsize=3)
def _values(seed: int, count: int, dtype: str, deviation: float) -> NDArray[Any]:
    return np.resize(_pool(seed, min(count, _PERIOD), dtype, deviation), count)


@functools.lru_cache(maxsize=8)
def _pool(seed: int, count: int, dtype: str, deviation: float) -> NDArray[Any]:
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "i":
        limits = np.iinfo(dtype)
        return generator.integers(limits.min, limits.max, count, endpoint=True).astype(dtype)
    return generator.normal(0, deviation, count).astype(dtype)
