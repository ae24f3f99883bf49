"""The optimiser's step on the device."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._core import Array
from ..._functions._creation import zeros
from ..._transforms._jit import jit
from ._gradients import Model


class Rule(NamedTuple):
    """As cm_update in csrc/ops/train/train.h has it."""

    kind: int
    numbers: bytes
    late_offset: int
    averages: bool
    weighted: bool


@dataclass
class State:
    counters: Array  # steps applied, steps skipped, and two for the scaling of the loss
    moments: Array  # the first, Adam's second, then any moving average
    masters: Array | None  # float32 copies of the parameters that are not
    is_torn: bool = False  # A step has reached only some of the parameters.


class Piece(NamedTuple):
    """A float32 vector of parameters, and its gradient. One kernel steps it."""

    values: Array
    gradient: Array
    is_sparse: bool = False
    network: _core.Network | None = None  # whose packed copy follows the values
    starts: Array | None = None  # A member of the network that has no rows stays as it is.


class Verdict(NamedTuple):
    """From these, each kernel tells alike whether to skip the step."""

    summary: Array
    squared_norm: Array | None
    loss: Array | None  # takes the summary's


def pieces_of(model: Model, gradient: Array, starts: Array | None) -> list[Piece]:
    pieces = []
    for family, own, slots in model.parts():
        rows = None if starts is None else starts[slots]
        pieces.append(Piece(model.parameters[own], gradient[own], False, family, rows))
    return pieces


def bind_update(
    piece: Piece, rule: Rule, state: State, moments: Array, verdict: Verdict
) -> Callable[[], None]:
    """The kernel takes parameters that are no network's as a table."""
    values, gradient, is_sparse, network, starts = piece
    table = (None, None) if network else (values, gradient)
    if not network:
        values, gradient = values[:0], gradient[:0]
    own = gradient, verdict.summary, values, moments, state.counters
    return partial(
        _core.update, network, rule, is_sparse or bool(network), *own, *table, *verdict[1:], starts
    )


def update(pieces: Sequence[Piece], rule: Rule, state: State, verdict: Verdict) -> None:
    """Steps all of them or none, or else the state is marked as torn."""
    updates, done, start = [], list[None](), 0
    for piece in pieces:
        moments = state.moments[:, start : (start := start + piece.values.size)]
        updates.append(bind_update(piece, rule, state, moments, verdict))
    try:
        # An update holds Ctrl-C back, and no Python runs between them to raise it.
        done.extend(map(operator.call, updates))
    except BaseException:
        state.is_torn = 0 < len(done) < len(updates) and not _core.is_tracing()
        raise


@jit
def squared_norm(*gradients: Array) -> Array:
    total = sum((each * each).sum() for each in gradients)
    assert isinstance(total, Array)
    return total


@jit
def whole_summary(counters: Array, loss: Array) -> Array:
    """The summary of a whole gradient, as shaders/train/summary.glsl describes it."""
    summary = zeros((2, 4), np.int32, device=loss.device)
    summary[0] = counters
    summary.view(np.float32)[1, 0] = loss
    return summary
