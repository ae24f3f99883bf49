"""Recurrent layers: one product for the inputs of all steps, and then a launch for each step."""

import math
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

import coopml as cm

from .._values import Value, cast, on_host, upload, widened
from .glsl import kernel
from .table import operator

# The threads that share a unit's product, and the terms that each loads at once. Powers of two.
_MOST_SPLITS, _MOST_CHUNK = 32, 16
# From this batch, and this many multiplications a step, a matmul is worth its own launch.
_MATMUL_BATCH, _MATMUL_WORK = 8, 2**23

_ONE_STEP = """
int team = i / SPLITS, line = team / batch;
run_unit(tick, line / HIDDEN, team % batch, line % HIDDEN, i % SPLITS);
"""

# Each formula, and the defaults of its parameters.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "affine": ("{0} * v + {1}", (1, 0)),
    "elu": ("v < 0 ? {0} * (exponential(v) - 1) : v", (1,)),
    "hardsigmoid": ("bounded({0} * v + {1}, 0, 1)", (0.2, 0.5)),
    "leakyrelu": ("v < 0 ? {0} * v : v", (0.01,)),
    "relu": ("v < 0 ? 0 : v", ()),
    "scaledtanh": ("{0} * hyperbolic({1} * v)", (1, 1)),
    "sigmoid": ("sigmoid(v)", ()),
    "softplus": ("(v < 0 ? 0 : v) + logarithm(1 + exponential(-abs(v)))", ()),
    "softsign": ("v / (1 + abs(v))", ()),
    "tanh": ("hyperbolic(v)", ()),
    "thresholdedrelu": ("v <= {0} ? 0 : v", (1,)),
}
_DEFAULT_ACTIVATIONS = {4: ("sigmoid", "tanh", "tanh"), 3: ("sigmoid", "tanh"), 1: ("tanh",)}


@dataclass(frozen=True)
class _Cell:
    """A node's attributes, and its number of gates."""

    gates: int
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    activations: tuple[str, ...] = ()
    clip: float = math.inf
    direction: str = "forward"
    hidden_size: int | None = None
    input_forget: int = 0
    layout: int = 0
    linear_before_reset: int = 0

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def passes(self) -> int:
        return 2 if self.gates == 3 and not self.linear_before_reset else 1

    def activation_statements(self) -> str:
        defaults = _DEFAULT_ACTIVATIONS[self.gates] * self.directions
        names = self.activations or defaults
        # The standard's own default for an RNN names two, whatever its direction.
        if len(names) != len(defaults) and (self.gates, len(names)) != (1, 2):
            raise ValueError(f"it needs {len(defaults)} activations, not {len(names)}")
        if unknown := [name for name in names if name.lower() not in _ACTIVATIONS]:
            raise ValueError(f"coopml does not support the activation {unknown[0]!r}")
        given = iter(self.activation_alpha), iter(self.activation_beta)
        formulas = [
            formula.format(*map(_literal, map(next, given, parameters)))
            for formula, parameters in (_ACTIVATIONS[name.lower()] for name in names)
        ]
        # Directions that are alike need no branch.
        count = len(_DEFAULT_ACTIVATIONS[self.gates])
        if formulas[count:] in ([], formulas[:count]):
            return " ".join(f"if (which == {n}) return {formulas[n]};" for n in range(count))
        return " ".join(f"if (number == {n}) return {each};" for n, each in enumerate(formulas))


def _literal(number: float) -> str:
    return f"real(uintBitsToFloat({np.float32(number).view(np.uint32)}u))"


def _traits(gates: int) -> dict[str, Any]:
    def prepare(**attributes: Any) -> tuple[dict[str, Any], list[Value]]:
        if unknown := attributes.keys() - {field.name for field in fields(_Cell)[1:]}:
            raise ValueError(f"coopml does not support the attribute {min(unknown)}")
        cell = _Cell(gates, **attributes)
        cell.activation_statements()
        if not cell.clip > 0:
            raise ValueError(f"clip must be positive, not {cell.clip}")
        return attributes, []

    choices = {"direction": ["forward", "reverse", "bidirectional"], "layout": [0, 1]}
    outputs = 3 if gates == 4 else 2
    return {"prepare": prepare, "either": (4,), "outputs": outputs, "choices": choices}


def _layer(
    gates: int,
    x: Value,
    w: Value,
    r: Value,
    bias: Value = None,
    lengths: Value = None,
    h: Value = None,
    c: Value = None,
    peepholes: Value = None,
    w_scale: Value = None,
    w_zero: Value = None,
    r_scale: Value = None,
    r_zero: Value = None,
    **attributes: Any,
) -> Value:
    cell, dtype = _Cell(gates, **attributes), x.dtype
    if x.ndim != 3 or r.ndim != 3:
        raise ValueError("the input and the weights must have three axes")
    if cell.layout:
        x, h, c = (None if each is None else each.swapaxes(0, 1) for each in (x, h, c))
    if r_scale is not None:
        w, r = w.mT, r.mT
    (steps, batch, width), directions = x.shape, cell.directions
    hidden = r.shape[2] if cell.hidden_size is None else cell.hidden_size
    rows = gates * hidden
    for name, given, shape in (
        ("W", w, (directions, rows, width)),
        ("R", r, (directions, rows, hidden)),
        ("B", bias, (directions, 2 * rows)),
        ("sequence_lens", lengths, (batch,)),
        ("initial_h", h, (directions, batch, hidden)),
        ("initial_c", c, (directions, batch, hidden)),
        ("P", peepholes, (directions, 3 * hidden)),
    ):
        if given is not None and given.shape != shape:
            raise ValueError(f"{name} does not fit the other inputs: it needs the shape {shape}")

    if lengths is not None:
        lengths = _checked(lengths, steps, x.device)
        times = cm.arange(steps, dtype=cm.int32, device=x.device)
        x = cm.where(times[:, None, None] < lengths[:, None], x, 0)
    w, real, levels = w.reshape(directions * rows, width), np.promote_types(dtype, "f4"), None
    if r_scale is None:
        projected = cm.linear(x, w, dtype=real)
    else:
        projected = _quantised_product(x, w, _levels(w_zero, w_scale, directions, rows))
        levels = _levels(r_zero, r_scale, directions, rows)
    extra = peepholes
    if bias is not None:
        bias, recurrent = widened(bias[:, :rows]), widened(bias[:, rows:])
        # A GRU's reset gate may scale its recurrent bias.
        bias, extra = (bias, recurrent) if gates == 3 else (bias + recurrent, extra)
        projected = projected + bias.reshape(-1)

    state = cm.zeros((4, directions, batch, hidden), real, device=x.device)
    for slot, initial in (0, h), (2, c):
        if initial is not None:
            state[slot] = initial
    y = cm.empty((steps, directions, batch, hidden), dtype, device=x.device)
    if y.size:
        _run_steps(cell, projected, r, state, y, extra=extra, lengths=lengths, levels=levels)
    finals = [cast(state[slot], dtype) for slot in (steps % 2, 2)]
    if lengths is not None:  # As in onnxruntime, an empty sequence has no state.
        finals = [cm.where(lengths[:, None] > 0, each, 0) for each in finals]
    if cell.layout:
        return y.transpose(2, 0, 1, 3), *(each.swapaxes(0, 1) for each in finals)
    return y, *finals


for _name, _gates in {
    "RNN": 1,
    "GRU": 3,
    "LSTM": 4,
    "com.microsoft.DynamicQuantizeLSTM": 4,
}.items():
    operator(_name, **_traits(_gates))(partial(_layer, _gates))


def _checked(lengths: Value, steps: int, device: cm.Device) -> Value:
    if not on_host(lengths):
        valid = cm.arange(steps + 1, dtype=cm.int32, device=device)
        return cm.take(valid, cm.where(lengths < 0, lengths - (steps + 1), lengths))
    if lengths.size and not 0 <= lengths.min() <= lengths.max() <= steps:
        raise IndexError(f"sequence_lens must be from 0 to {steps}")
    return upload(lengths.astype(np.int32), device)


def _levels(zero: Value, scale: Value, directions: int, rows: int) -> Value:
    """The zero point and the scale of each row of a quantised weight, side by side."""
    if not {zero.shape, scale.shape} <= {(directions,), (directions, rows)}:
        raise ValueError("a weight needs a scale and zero point for each direction or each column")
    columns = [widened(each).reshape(directions, -1) for each in (zero, scale)]
    return cm.stack([cm.broadcast_to(each, (directions, rows)) for each in columns], -1)


def _quantised_product(x: Value, w: Value, levels: Value) -> Value:
    """`x @ w.T`, with `x` rounded to 256 levels over its whole range."""
    low, high = cm.min(x, initial=0), cm.max(x, initial=0)
    scale = cm.where(high == low, 1, (high - low) / 255)
    zero, levels = cm.rint(-low / scale), levels.reshape(-1, 2)
    x = cm.clip(cm.rint(x / scale), -zero, 255 - zero)
    return cm.linear(x, widened(w) - levels[:, :1]) * (scale * levels[:, 1])


def _splits(hidden: int, device: cm.Device) -> int:
    """The number of threads that share a unit's product. A CPU has none to spare."""
    return 1 if device.kind == "cpu" else min(2 ** (hidden // 8).bit_length(), _MOST_SPLITS)


def _run_steps(
    cell: _Cell, projected: Value, r: Value, state: Value, y: Value, **optional: Value
) -> None:
    (steps, directions, batch, hidden), device, real = y.shape, y.device, state.dtype
    units = directions * batch * hidden
    is_quantised = optional["levels"] is not None
    by_matmul = batch >= _MATMUL_BATCH and batch * r.size >= _MATMUL_WORK and not is_quantised
    splits = 1 if by_matmul else _splits(hidden, device)
    chunk = math.gcd(hidden, _MOST_CHUNK, 2 ** max((hidden - 1) // splits, 3).bit_length())
    # Operations, of which a weight takes about 16, and a unit's gates 1,000.
    cost = 1000 + (0 if by_matmul else 16 * cell.gates * hidden // splits)
    run = kernel(
        "recurrent",
        _ONE_STEP,
        cost,
        real="double" if real == np.float64 else "float",
        IS_DOUBLE=int(real == np.float64),
        HIDDEN=hidden,
        GATES=cell.gates,
        DIRECTIONS=directions,
        REVERSE=cell.direction == "reverse",
        PASSES=cell.passes,
        SPLITS=splits,
        CHUNK=chunk,
        CLIP=_literal(cell.clip),
        ACTIVATIONS=cell.activation_statements(),
        COUPLED=bool(cell.input_forget),
        HAS_EXTRA=optional["extra"] is not None,
        HAS_LENGTHS=optional["lengths"] is not None,
        IS_QUANTISED=is_quantised,
        HAS_PRODUCT=by_matmul,
    )
    nothing = cm.empty(0, cm.float32, device=device)
    arguments = {
        name: nothing if x is None else cm.ascontiguousarray(x) for name, x in optional.items()
    }
    arguments |= {"projected": projected, "state": state, "y": y, "steps": steps, "batch": batch}
    arguments |= {
        "weights": nothing if by_matmul else cm.ascontiguousarray(r),
        "parts": cm.empty(units * splits * cell.gates * (splits > 1), real, device=device),
        "arrivals": cm.zeros(units * (splits > 1), cm.uint32, device=device),
    }
    # What each tick multiplies, in a cycle of two steps.
    operands: list[tuple[Value, Value]] = []
    if by_matmul:
        columns = cast(r, real).mT
        operands = [(state[slot], columns) for slot in (0, 1)]
        if cell.passes == 2:
            gated, candidate = columns[..., : 2 * hidden], (state[3], columns[..., 2 * hidden :])
            operands = [(state[0], gated), candidate, (state[1], gated), candidate]
    for tick in range(steps * cell.passes):
        if operands:
            arguments["parts"] = cm.matmul(*operands[tick % len(operands)])
        run(units * splits, tick=tick, **arguments)
