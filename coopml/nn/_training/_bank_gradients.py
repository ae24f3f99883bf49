"""Gradients and optimiser steps of a bank, on rows grouped by network.

Callers have checked shapes, dtypes and labels.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._array._indexing import take
from ..._core import Array
from ..._functions._creation import full, zeros, zeros_like
from ..._functions._searching import where
from ..._functions._sorting import argsort
from ..._transforms._jit import jit
from ._gradients import (
    GIVEN_GRADIENT,
    Batch,
    Rule,
    State,
    bind_update,
    objective_of,
    squared_norm,
    table_gradient_of,
    through_encoding,
    whole_summary,
)


class BankModel(NamedTuple):
    """A bank on one device. A step rewrites `families`, `parameters` and `table` in place."""

    families: tuple[_core.Network, ...]
    slots: Array | None  # each id's place among the families' members, unless that is the id
    parameters: Array
    dtype: np.dtype[Any]
    encoding: _core.Encoding | None
    table: Array | None


class _Backward(NamedTuple):
    gradient: Array
    summaries: list[Array]
    dx: Array | None  # by the layers' input; 0 in the rows of bad ids
    starts: Array


def step(
    model: BankModel,
    batch: Batch,
    ids: Array,
    rule: Rule,
    state: State,
    deterministic: bool,
    loss_out: Array | None = None,
    wants_dx: bool = False,
) -> tuple[Array, Array | None]:
    """One step on at least one row: the loss before it, and if asked, its gradient by x."""
    needs_dx = wants_dx or model.table is not None
    found = _backward(model, batch, ids, state.counters, needs_dx, deterministic)
    table_gradient = table_gradient_of(model, batch.x, found.dx, deterministic)
    dx = through_encoding(model, batch.x, found.dx) if wants_dx else None
    summary, norm = _verdict(
        state.counters, found, table_gradient, ids, batch.weight, _count(model)
    )
    loss = _core.empty((), np.float32, ids.device) if loss_out is None else loss_out
    _apply(model, rule, state, found.gradient, summary, table_gradient, norm, loss, found.starts)
    return loss, dx


def update(
    model: BankModel,
    gradient: Array,
    table_gradient: Array | None,
    starts: Array | None,
    rule: Rule,
    state: State,
) -> None:
    """One optimiser step on flat float32 gradients. Networks without rows are left alone."""
    norm = squared_norm(gradient, table_gradient)
    summary = whole_summary(state.counters, norm)
    _apply(model, rule, state, gradient, summary, table_gradient, norm, None, starts)


def pull_back(
    model: BankModel, x: Array, ids: Array, dy: Array, deterministic: bool
) -> tuple[Array, Array, Array | None, Array]:
    """The gradients of sum(dy * output) by x, by the parameters and by any table; and `starts`."""
    if not len(x):
        table = None if model.table is None else zeros_like(model.table)
        starts = zeros(_count(model) + 1, np.int32, device=x.device)
        return zeros_like(x, np.float32), zeros_like(model.parameters), table, starts
    batch = Batch(x, dy, None, GIVEN_GRADIENT, 0.0)
    gradient, _, dx, starts = _backward(model, batch, ids, None, True, deterministic)
    table_gradient = table_gradient_of(model, x, dx, deterministic)
    dx = through_encoding(model, x, dx)
    return _nan_where_bad(dx, ids, _count(model)), gradient, table_gradient, starts


def _count(model: BankModel) -> int:
    return sum(family.members for family in model.families)


def _parts(model: BankModel) -> Iterator[tuple[_core.Network, slice, slice]]:
    """Each family, with its part of the parameters and of `starts`."""
    start = slot = 0
    for family in model.families:
        end, next_slot = start + family.size, slot + family.members
        yield family, slice(start, end), slice(slot, next_slot + 1)
        start, slot = end, next_slot


def _backward(
    model: BankModel,
    batch: Batch,
    ids: Array,
    counters: Array | None,
    wants_dx: bool,
    deterministic: bool,
) -> _Backward:
    order, starts = _core.group_rows(ids, model.slots, _count(model))
    if deterministic:
        order = _stable_order(ids, model.slots, _count(model))
    x = batch.x if model.encoding is None else model.encoding(batch.x, model.dtype)
    dx = full(x.shape, 0, np.float32, device=x.device) if wants_dx else None
    gradient = _core.empty(model.parameters.shape, np.float32, x.device)
    summaries = [
        family.family_gradients(
            x, objective_of(batch), counters, order, starts[slots], gradient[own], dx
        )
        for family, own, slots in _parts(model)
    ]
    return _Backward(gradient, summaries, dx, starts)


def _apply(
    model: BankModel,
    rule: Rule,
    state: State,
    gradient: Array,
    summary: Array,
    table_gradient: Array | None,
    norm: Array,
    loss: Array | None,
    starts: Array | None,
) -> None:
    updates = []
    # Each family comes to the same verdict. The table's moments follow the last one's.
    for family, own, slots in _parts(model):
        is_last = family is model.families[-1]
        moments = state.moments[:, own.start : None if is_last else own.stop]
        arrays = gradient[own], summary, model.parameters[own], moments, state.counters
        table = (model.table, table_gradient) if is_last else (None, None)
        own_starts = None if starts is None else starts[slots]
        updates.append(bind_update(family, rule, *arrays, *table, norm, loss, own_starts))
    _launch_together(updates, state)


def _launch_together(updates: list[Callable[[], None]], state: State) -> None:
    """All of them or none, or else the state is marked as torn."""
    done: list[None] = []
    try:
        # An update holds Ctrl-C back, and no Python runs between them to raise it.
        done.extend(map(operator.call, updates))
    except BaseException:
        state.is_torn = 0 < len(done) < len(updates) and not _core.is_tracing()
        raise


def _is_bad(ids: Array, count: int) -> Array:
    largest = np.iinfo(ids.dtype).max
    bad: Array = (ids < 0) | (ids > min(count - 1, largest))
    return bad


@jit
def _nan_where_bad(dx: Array, ids: Array, count: int) -> Array:
    return where(_is_bad(ids, count)[:, None], np.nan, dx)


@jit
def _stable_order(ids: Array, slots: Array | None, count: int) -> Array:
    keys = ids.astype(np.int32) if slots is None else take(slots, ids, mode="clip")
    return argsort(where(_is_bad(ids, count), count, keys), stable=True).astype(np.int32)


@jit
def _verdict(
    counters: Array,
    found: _Backward,
    table_gradient: Array | None,
    ids: Array,
    weight: Array | None,
    count: int,
) -> tuple[Array, Array]:
    """The summary of the whole step, and a squared norm that is not finite after an overflow."""
    totals = sum(summary.view(np.float32)[1:].sum(0) for summary in found.summaries)
    assert isinstance(totals, Array)
    bad = _is_bad(ids, count) if weight is None else _is_bad(ids, count) & (weight != 0)
    norm = where(totals[2] > 0, np.inf, squared_norm(found.gradient, table_gradient))
    return whole_summary(counters, where(bad.any(), np.nan, totals[0])), norm
