"""Random tensors. A generator's state is on the device, so each replay draws new numbers."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import coopml as cm

from .._values import DType, Value, cast, widened
from .shapes import dtype_named
from .table import operator

# A node's generator, by its device, since a pickle may be loaded onto another.
State = dict[str, cm.random.Generator]
draws = functools.partial(operator, draws=True, prepare=lambda **given: (given | {"state": {}}, ()))


def _generator(seed: float | None, state: State, device: cm.Device) -> Any:
    if seed is None and device == cm.get_device():
        return cm.random  # So `cm.random.seed` applies.
    if (key := repr(device)) not in state:
        bits = None if seed is None else int(np.float64(seed).view(np.uint64))
        # One that the tracing thread made would start again with each replay.
        with ThreadPoolExecutor(1) as outside:
            made = outside.submit(cm.random.default_rng, bits, device=device).result()
        state.setdefault(key, made)
    return state[key]


def _form(like: Value, shape: tuple[int, ...], dtype: int) -> tuple[tuple[int, ...], DType]:
    if like is None:
        return shape, dtype_named(dtype)
    return like.shape, dtype_named(dtype, like.dtype)


@draws("RandomNormal")
@draws("RandomNormalLike", either=(0,))
def normal(
    like: Value = None,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: tuple[int, ...] = (),
    state: State,
    device: cm.Device,
) -> Value:
    shape, kind = _form(like, shape, dtype)
    working = np.float64 if kind == np.float64 else np.float32
    noise = _generator(seed, state, device).standard_normal(shape, working)
    return cast(noise * scale + mean, kind)


@draws("RandomUniform")
@draws("RandomUniformLike", either=(0,))
def uniform(
    like: Value = None,
    *,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: tuple[int, ...] = (),
    state: State,
    device: cm.Device,
) -> Value:
    shape, kind = _form(like, shape, dtype)
    return _generator(seed, state, device).uniform(low, high, shape, dtype=kind)


@draws("Multinomial")
def multinomial(
    logits: Value,
    *,
    dtype: int = 0,
    sample_size: int = 1,
    seed: float | None = None,
    state: State,
) -> Value:
    """The Gumbel-max trick: each sample is the class whose logit is largest after noise."""
    (rows, classes), x = logits.shape, widened(logits)
    noise = _generator(seed, state, x.device).random((rows, sample_size, classes), x.dtype)
    # Finite noise leaves impossible classes behind all others.
    noise = cm.log(-cm.log(cm.maximum(noise, cm.finfo(x.dtype).smallest_normal)))
    scores = (x - cm.max(x, 1, keepdims=True))[:, None] - noise
    return cast(cm.argmax(scores, -1), dtype_named(dtype, np.int32))


@draws("Dropout", static=(1, 2), moves=True, outputs=2)
def dropout(
    x: Value,
    ratio: Value = None,
    training_mode: Value = None,
    *,
    seed: int | None = None,
    state: State | None = None,
) -> Value:
    share = 0.5 if ratio is None or not training_mode else float(ratio.item())
    if not (training_mode and share):
        return x, np.broadcast_to(True, x.shape)
    if not 0 < share < 1:
        raise ValueError(f"the ratio must be from 0 up to 1, not {share}")
    kept = (
        _generator(seed, {} if state is None else state, x.device).random(x.shape, np.float32)
        >= share
    )
    return cast(widened(x) * kept / (1 - share), x.dtype), kept
