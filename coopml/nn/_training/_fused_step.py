"""A step of a network or a bank on a named loss, in as few kernels as it can take."""

import numpy as np

from ... import _core
from ..._array._dtypes import DType
from ..._core import Array, where
from ..._transforms._jit import jit
from ..._transforms._tape import Recording
from .._modules._layers import Layers
from . import _update
from ._gradients import BankPass, Model, Objective, bank_pass, is_bad, run_layers
from ._update import Piece, Rule, State, Verdict, pieces_of, squared_norm, whole_summary


def step(
    model: Model,
    encoding: _core.Encoding | None,
    table: Array | None,
    rows: tuple[Array, Array | None],
    objective: Objective,
    rule: Rule,
    state: State,
    options: tuple[bool, bool],
    loss: Array,
    wants_dx: bool,
) -> Array | None:
    """Writes the `loss`, and if asked gives its gradient with respect to x.

    `rows` are x and a bank's ids, and `options` whether it clips and is deterministic.
    """
    clips, deterministic = options
    (x, ids), counters, network = rows, state.counters, model.families[0]
    inputs = x if encoding is None else encoding(x, model.dtype)
    needs_dx = wants_dx or table is not None
    if ids is not None:
        found = bank_pass(model, inputs, ids, objective, counters, needs_dx, deterministic)
        gradient, dx = found.gradient, found.dx
    elif network.trains_fused():
        gradient, summary, *rest = network.gradients(inputs, objective, counters, needs_dx)
        # The kernel has checked its partial sums, and the update can add them up.
        gradient = network.collect(gradient, summary) if clips else gradient
        dx = rest[0] if rest else None
    else:
        layers = model.parameters, model.shapes[0], model.dtype
        gradient, summary, dx = _by_layers(*layers, inputs, objective, counters, needs_dx)

    dtable = None
    if encoding is not None and dx is not None:
        dtable = None if table is None else encoding.table_gradient(x, dx, deterministic)
        dx = encoding.input_gradient(x, dx) if wants_dx else None
    norm = None
    if gradient.ndim == 1:
        norm = squared_norm(gradient) if dtable is None else squared_norm(gradient, dtable)
    if ids is None:
        # One kernel steps the table too. A small step's time is the host's, so this goes straight.
        own = gradient, summary, model.parameters, state.moments, counters
        _core.update(network, rule, True, *own, table, dtable, norm, loss, None)
        return dx
    assert norm is not None
    pieces = pieces_of(model, gradient, found.starts)
    pieces += [] if table is None or dtable is None else [Piece(table, dtable, True)]
    judged = _judge_bank(counters, found, norm, ids, objective[1], model.members)
    _update.update(pieces, rule, state, Verdict(*judged, loss))
    return dx


@jit
def _by_layers(
    parameters: Array,
    layers: Layers,
    dtype: DType,
    x: Array,
    objective: Objective,
    counters: Array,
    wants_dx: bool,
) -> tuple[Array, Array, Array | None]:
    x = x.astype(np.float32) if wants_dx else x
    forward = Recording(
        lambda: run_layers(parameters, layers, dtype, x, True), [parameters, x][: 1 + wants_dx]
    )
    dlogits, losses = _core.loss_gradient(forward.result, layers[-1].activation, objective)
    gradient, *dx = forward.pullback(dlogits)
    return gradient, whole_summary(counters, losses.sum()), dx[0] if dx else None


@jit
def _judge_bank(
    counters: Array, found: BankPass, norm: Array, ids: Array, weight: Array | None, count: int
) -> tuple[Array, Array]:
    """The summary of the whole step, and a squared norm that is not finite after an overflow."""
    totals = sum(summary.view(np.float32)[1:].sum(0) for summary in found.summaries)
    assert isinstance(totals, Array)
    bad = is_bad(ids, count) if weight is None else is_bad(ids, count) & (weight != 0)
    loss = where(bad.any(), np.nan, totals[0])
    return whole_summary(counters, loss), where(totals[2] > 0, np.inf, norm)
