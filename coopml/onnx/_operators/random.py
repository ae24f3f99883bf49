"""Random tensors. A generator's state is on the device, so each replay draws new numbers."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import coopml as cm

from .._values import Value, cast, widened
from .shapes import dtype_named
from .table import operator

draws = functools.partial(operator, draws=True)
# A node's generators, by seed and device. Nodes that were given none of their own share these.
State = dict[tuple[float | None, str], cm.random.Generator]
_SHARED: State = {}


def _generator(seed: float | None, state: State, device: cm.Device) -> Any:
    if seed is None and device == cm.get_device():
        return cm.random  # So `cm.random.seed` applies.
    if (key := (seed, repr(device))) not in state:
        bits = None if seed is None else int(np.float64(seed).view(np.uint64))
        # One that the tracing thread made would start again with each replay.
        with ThreadPoolExecutor(1) as outside:
            made = outside.submit(cm.random.default_rng, bits, device=device).result()
        state.setdefault(key, made)
    return state[key]


def _form(like: Value, shape: tuple[int, ...], dtype: int) -> tuple[Any, Any, Any]:
    """The result's shape and dtype, and the dtype to draw in."""
    kind = dtype_named(dtype, np.float32 if like is None else like.dtype)
    return shape if like is None else like.shape, kind, np.promote_types(kind, np.float32)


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
    state: State = _SHARED,
    device: cm.Device,
) -> Value:
    shape, kind, working = _form(like, shape, dtype)
    return cast(
        _generator(seed, state, device).standard_normal(shape, working) * scale + mean, kind
    )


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
    state: State = _SHARED,
    device: cm.Device,
) -> Value:
    shape, kind, _ = _form(like, shape, dtype)
    return _generator(seed, state, device).uniform(low, high, shape, dtype=kind)


@draws("Multinomial")
def multinomial(
    logits: Value,
    *,
    dtype: int = 0,
    sample_size: int = 1,
    seed: float | None = None,
    state: State = _SHARED,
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
    state: State = _SHARED,
) -> Value:
    share = 0.5 if ratio is None or not training_mode else float(ratio.item())
    if not (training_mode and share):
        return x, np.broadcast_to(True, x.shape)
    if not 0 < share < 1:
        raise ValueError(f"the ratio must be from 0 up to 1, not {share}")
    kept = _generator(seed, state, x.device).random(x.shape, np.float32) >= share
    return cast(widened(x) * kept / (1 - share), x.dtype), kept
