"""Dense layers as a primitive: their definition, and the fused kernels of their gradient.

A network is a bank of one, which needs no ids. Callers have checked shapes, dtypes and labels.
"""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ... import _core
from ..._array._dtypes import DType
from ..._array._indexing import take
from ..._core import Array, where
from ..._functions._creation import zeros
from ..._functions._neural._activations import activate
from ..._functions._products import linear, matmul
from ..._functions._sorting import argsort
from ..._transforms._jit import jit
from ..._transforms._primitives import primitive
from ..._transforms._tape import kernel_gradient_of
from .._modules._layers import Layers, split
from ._step import current_step

# The target, any weights of rows, the number of the loss, and Huber's delta.
Objective: TypeAlias = tuple[Array, Array | None, int, float]

LOSSES = _core.LOSSES[:-1]
_GIVEN_GRADIENT = len(LOSSES)


class Model(NamedTuple):
    """A network or a bank on one device."""

    families: tuple[_core.Network, ...]  # a packed copy of the networks of each shape
    slots: Array | None  # each id's place among the families' members, unless that is the id
    shapes: tuple[Layers, ...]
    dtype: DType
    parameters: Array

    @property
    def members(self) -> int:
        return sum(family.members for family in self.families)

    def parts(self) -> Iterator[tuple[_core.Network, slice, slice]]:
        """Each family, with its part of the parameters and of a bank's `starts`."""
        start = slot = 0
        for family in self.families:
            end, next_slot = start + family.size, slot + family.members
            yield family, slice(start, end), slice(slot, next_slot + 1)
            start, slot = end, next_slot

    def load(self, parameters: Array) -> None:
        for family, own, _ in self.parts():
            family.load(parameters[own])


class BankPass(NamedTuple):
    gradient: Array
    summaries: list[Array]
    dx: Array | None  # 0 in the rows of bad ids
    starts: Array


def run_layers(
    parameters: Array, layers: Layers, dtype: DType, x: Array, as_logits: bool = False
) -> Array:
    """One network, a product a layer. Its logits are float32, and lack the last activation."""
    x = x.astype(dtype, copy=False)
    for number, (weight, bias) in enumerate(split(parameters, layers), 1):
        weight = weight.astype(dtype, copy=False)
        if as_logits and number == len(layers):
            return linear(x, weight, bias, dtype=np.float32)
        x = linear(x, weight, bias, layers[number - 1].activation)
    return x


def _run_layers(model: Model, x: Array, ids: Array | None, parameters: Array) -> Array:
    if ids is None:
        return run_layers(parameters, model.shapes[0], model.dtype, x)
    # Every row takes a copy of its own weights, in each family.
    slots = ids.astype(np.int32) if model.slots is None else take(model.slots, ids, mode="clip")
    result: Any = np.nan
    for (family, own, places), layers in zip(model.parts(), model.shapes, strict=True):
        members = parameters[own].reshape(family.members, -1)
        chosen = take(members, slots - places.start, 0, mode="clip")
        y = x.astype(model.dtype, copy=False)
        for layer, (weight, bias) in zip(layers, split(chosen, layers), strict=True):
            y = matmul(weight.astype(model.dtype), y[..., None], dtype=np.float32)[..., 0]
            y = activate(y if bias is None else y + bias, layer.activation).astype(model.dtype)
        is_member = (slots >= places.start) & ~is_bad(ids, model.members)
        result = where(is_member[:, None], y, result)
    return result  # type: ignore[no-any-return]


def _network(model: Model, x: Array, ids: Array | None, parameters: Array) -> Array:
    if ids is None:
        return model.families[0](x)
    return _core.run_bank(model.families, model.slots, x, ids)


fused = primitive(_network, definition=_run_layers)


def differentiable(model: Model, x: Array, ids: Array | None) -> Array:
    """The layers' result for these rows, under `grad`."""
    has_kernel = len(x) and (ids is not None or model.families[0].trains_fused())
    y: Array = (fused if has_kernel else _run_layers)(model, x, ids, model.parameters)
    return y


@kernel_gradient_of(fused, "x parameters")
def _network_gradient(
    dy: Array, model: Model, x: Array, ids: Array | None, parameters: Array, wanted: Container[str]
) -> tuple[Array | None, Array]:
    # The parameters may be a copy, which the tape took before a write.
    is_copy = not _core.overlap(parameters, model.parameters)
    objective = dy.astype(np.float32, copy=False), None, _GIVEN_GRADIENT, 0.0
    try:
        if is_copy:
            model.load(parameters)
        if ids is not None:
            found = bank_pass(
                model, x, ids, objective, None, "x" in wanted, current_step.deterministic
            )
            return found.dx, found.gradient
        partials, summary, *dx = model.families[0].gradients(x, objective, None, "x" in wanted)
        return dx[0] if dx else None, model.families[0].collect(partials, summary)
    finally:
        if is_copy:
            model.load(model.parameters)


def bank_pass(
    model: Model,
    x: Array,
    ids: Array,
    objective: Objective,
    counters: Array | None,
    wants_dx: bool,
    deterministic: bool,
) -> BankPass:
    order, starts = _core.group_rows(ids, model.slots, model.members)
    if deterministic:
        order = _stable_order(ids, model.slots, model.members)
    dx = zeros(x.shape, np.float32, device=x.device) if wants_dx else None
    gradient = _core.empty(model.parameters.shape, np.float32, x.device)
    summaries = [
        family.family_gradients(x, objective, counters, order, starts[slots], gradient[own], dx)
        for family, own, slots in model.parts()
    ]
    return BankPass(gradient, summaries, dx, starts)


def is_bad(ids: Array, count: int) -> Array:
    bad: Array = (ids < 0) | (ids > min(count - 1, np.iinfo(ids.dtype).max))
    return bad


@jit
def _stable_order(ids: Array, slots: Array | None, count: int) -> Array:
    keys = ids.astype(np.int32) if slots is None else take(slots, ids, mode="clip")
    return argsort(where(is_bad(ids, count), count, keys), stable=True).astype(np.int32)
