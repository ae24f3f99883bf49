"""Gradients and optimiser steps on the device, in fused kernels or layer by layer.

Callers have checked shapes, dtypes and labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import Array
from ..._functions._creation import zeros, zeros_like
from ..._functions._products import linear, matmul
from ..._transforms._jit import jit
from .._modules._layers import Layers, split

if TYPE_CHECKING:
    from ._bank_gradients import BankModel

*_PUBLIC_LOSSES, GIVEN_GRADIENT = _core.LOSSES
LOSSES = tuple(_PUBLIC_LOSSES)
# As in shaders/train/summary.glsl.
_SHRINK = _TOP_EXPONENT = 2
# Their outputs tell their slopes, so their sums need not be kept.
_PIECEWISE_LINEAR = ("none", "relu", "leaky_relu")


class Model(NamedTuple):
    """A network on one device. A step rewrites `packed`, `parameters` and `table` in place."""

    packed: _core.Network
    parameters: Array
    layers: Layers
    dtype: np.dtype[Any]
    encoding: _core.Encoding | None
    table: Array | None


class Batch(NamedTuple):
    x: Array
    target: Array
    weight: Array | None
    loss: str
    huber_delta: float


class Rule(NamedTuple):
    """As cm_update in csrc/ops/train/train.h has it."""

    kind: int
    numbers: bytes
    late_offset: int
    averages: bool
    weighted: bool
    clips: bool


@dataclass
class State:
    counters: Array  # steps applied, steps skipped, and two for the scaling of the loss
    moments: Array  # the first, Adam's second, then any moving average; of the table too
    is_torn: bool = False  # A step has reached only some of a bank's networks.


def new_state(shape: tuple[int, ...], device: _core.Device) -> State:
    """All zeros, with moments of this shape."""
    counters = _core.upload(np.zeros(4, np.int32), device)
    if _core.is_tracing():  # It must outlast the trace, and not be cleared by each run.
        return State(counters, _core.upload(np.zeros(shape, np.float32), device))
    return State(counters, zeros(shape, np.float32, device=device))


def step(
    model: Model,
    batch: Batch,
    rule: Rule,
    state: State,
    deterministic: bool,
    loss_out: Array | None = None,
    wants_dx: bool = False,
) -> tuple[Array, Array | None]:
    """One step on at least one row: the loss before it, and if asked, its gradient by x."""
    needs_dx = wants_dx or model.table is not None
    gradient, summary, dx = _backward(model, batch, state.counters, needs_dx)
    table_gradient = table_gradient_of(model, batch.x, dx, deterministic)
    dx = through_encoding(model, batch.x, dx) if wants_dx else None
    # The fused kernel has checked its partial sums, and the update can add them up.
    if gradient.ndim == 2 and rule.clips:
        gradient = model.packed.collect(gradient, summary)
    norm = squared_norm(gradient, table_gradient) if gradient.ndim == 1 else None
    loss = _core.empty((), np.float32, batch.x.device) if loss_out is None else loss_out
    _apply(model, rule, state, gradient, summary, table_gradient, norm, loss)
    return loss, dx


def update(
    model: Model, gradient: Array, table_gradient: Array | None, rule: Rule, state: State
) -> None:
    """One optimiser step on flat float32 gradients."""
    # The norm stands in for the loss, so that an overflow here leaves the loss's scale alone.
    norm = squared_norm(gradient, table_gradient)
    summary = whole_summary(state.counters, norm)
    _apply(model, rule, state, gradient, summary, table_gradient, norm, None)


def pull_back(
    model: Model, x: Array, dy: Array, deterministic: bool
) -> tuple[Array, Array, Array | None]:
    """The gradients of sum(dy * output) by x, by the parameters and by any table."""
    if not len(x):
        table = None if model.table is None else zeros_like(model.table)
        return zeros_like(x, np.float32), zeros_like(model.parameters), table
    gradient, summary, dx = _backward(model, Batch(x, dy, None, GIVEN_GRADIENT, 0.0), None, True)
    if gradient.ndim == 2:
        gradient = model.packed.collect(gradient, summary)
    table_gradient = table_gradient_of(model, x, dx, deterministic)
    return through_encoding(model, x, dx), gradient, table_gradient


def through_encoding(model: "Model | BankModel", x: Array, dx: Array | None) -> Array:
    """The gradient by x, from that by the layers' input."""
    assert dx is not None
    return dx if model.encoding is None else model.encoding.input_gradient(x, dx)


def _backward(
    model: Model, batch: Batch, counters: Array | None, wants_dx: bool
) -> tuple[Array, Array, Array | None]:
    """The gradient or its partial sums, their summary, and the gradient by the layers' input."""
    x, objective = batch.x, objective_of(batch)
    if model.encoding is not None:
        x = model.encoding(x, model.dtype)
    if model.packed.trains_fused():
        results = model.packed.gradients(x, objective, counters, wants_dx)
        return results[0], results[1], results[2] if wants_dx else None
    return _by_layers(model.parameters, model.layers, model.dtype, x, objective, counters, wants_dx)


def objective_of(batch: Batch) -> tuple[Array, Array | None, int, float]:
    return batch.target, batch.weight, _core.LOSSES.index(batch.loss), batch.huber_delta


def table_gradient_of(
    model: "Model | BankModel", x: Array, dx: Array | None, deterministic: bool
) -> Array | None:
    if model.encoding is None or model.table is None or dx is None:
        return None
    return model.encoding.table_gradient(x, dx, deterministic)


def _apply(
    model: Model,
    rule: Rule,
    state: State,
    gradient: Array,
    summary: Array,
    table_gradient: Array | None,
    norm: Array | None,
    loss: Array | None,
) -> None:
    arrays = gradient, summary, model.parameters, state.moments, state.counters
    bind_update(model.packed, rule, *arrays, model.table, table_gradient, norm, loss, None)()


def bind_update(network: _core.Network, rule: Rule, *arrays: Array | None) -> Callable[[], None]:
    """The arrays are those of cm_update in csrc/ops/train/train.h."""
    return partial(network.update, rule[:-1], *arrays)


@jit
def squared_norm(gradient: Array, table_gradient: Array | None) -> Array:
    total: Array = (gradient * gradient).sum()
    return total if table_gradient is None else total + (table_gradient * table_gradient).sum()


@jit
def whole_summary(counters: Array | None, loss: Array) -> Array:
    """The summary of a whole gradient, as shaders/train/summary.glsl describes it."""
    summary = zeros((2, 4), np.int32, device=loss.device)
    if counters is not None:
        summary[0] = counters
    summary.view(np.float32)[1, 0] = loss
    return summary


@jit
def _by_layers(
    parameters: Array,
    layers: Layers,
    dtype: np.dtype[Any],
    x: Array,
    objective: tuple[Array, Array | None, int, float],
    counters: Array | None,
    wants_dx: bool,
) -> tuple[Array, Array, Array | None]:
    weights = [(w.astype(dtype, copy=False), b) for w, b in split(parameters, layers)]
    names = [layer.activation for layer in layers]
    inputs, kept = [x.astype(dtype, copy=False)], []
    for (weight, bias), name in zip(weights[:-1], names, strict=False):
        fuses = name in _PIECEWISE_LINEAR
        kept.append(linear(inputs[-1], weight, bias, name if fuses else None))
        inputs.append(kept[-1] if fuses else _core.activate(kept[-1], name, False))
    logits = linear(inputs[-1], *weights[-1], dtype=np.float32)
    delta, losses = _core.loss_gradient(logits, names[-1], objective)

    scale = _loss_scale(delta, counters) if dtype == np.float16 else 1.0
    delta, unscale = (delta * scale).astype(dtype, copy=False), 1 / scale
    gradient, dx = _core.empty(parameters.shape, np.float32, x.device), None
    for number, (of_weight, of_bias) in reversed(list(enumerate(split(gradient, layers)))):
        _core.multiply(matmul(delta.T, inputs[number], dtype=np.float32), unscale, out=of_weight)
        if of_bias is not None:
            _core.multiply(delta.sum(0, np.float32), unscale, out=of_bias)
        if number > 0:
            slope = _core.activate(kept[number - 1], names[number - 1], True)
            delta = delta @ weights[number][0] * slope
        elif wants_dx:
            dx = matmul(delta, weights[0][0], dtype=np.float32) * unscale
    return gradient, whole_summary(counters, losses.sum()), dx


def _loss_scale(gradient: Array, counters: Array | None) -> Array:
    """The power of two that takes the largest gradient well inside float16's range."""
    exponent = _core.floor(_core.log2(abs(gradient).max()))
    if counters is not None:
        exponent += counters[_SHRINK].astype(np.float32)
    return _core.exp2(_core.fmin(_core.fmax(_TOP_EXPONENT - exponent, -126), 126))
