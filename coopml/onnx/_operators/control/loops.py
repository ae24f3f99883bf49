"""Loop and Scan. The host counts the iterations, and each one replays the body's trace.

The values of a loop have names, which `names` gives to its inputs. A body takes them all, and gives
those that change. The first `carried` after a Loop's count and condition are results too.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from ..._interface import Tensor
from ..._values import Value, held_as
from ..table import operator

Body = Callable[[dict[str, Value]], dict[str, Value]]


def _row(x: Value, axis: int, place: int) -> Value:
    if isinstance(x, list):
        return x[place]
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), place, ...)]


def _stacked(rows: list[Value], axis: int, declared: Tensor, device: cm.Device) -> Value:
    if rows:
        return cm.stack(rows, axis=axis)
    shape = [n if isinstance(n, int) else 0 for n in declared.shape or ()]
    shape.insert(normalize_axis_index(axis, len(shape) + 1), 0)
    return cm.zeros(shape, held_as(np.dtype(declared.dtype or np.float32), device), device=device)


@operator("Loop", static=(0, 1), waits=True, outputs=None)
def loop(
    count: Value,
    condition: Value,
    *given: Value,
    body: Body,
    names: Sequence[str],
    shapes: Sequence[tuple[int, ...]],
    carried: int,
    scanned: Mapping[str, Tensor],
    picks: Mapping[str, tuple[str, int]],
    appends: Mapping[str, str],
    test: Body | None = None,
    device: cm.Device,
) -> Value:
    """`test` is the part of the body that the host computes, which gives the next condition.

    `shapes` are those of the iteration's number and of the condition. `picks` are the rows that the
    number selects, with their sources and axes. `appends` has the sequence that each value ends.
    """
    number, going = names[:2]
    condition = np.reshape(True if condition is None else condition, shapes[1])
    values: dict[str, Value] = dict(zip(names, (None, condition, *given), strict=True))
    rows: dict[str, list[Value]] = {name: [] for name in scanned}
    for name, sequence in appends.items():
        rows[name] = values[sequence] = list(values[sequence])
    for place in itertools.count() if count is None else range(count.item()):
        if not values[going].item():
            break
        values[number] = np.full(shapes[0], place, np.int64)
        values |= {name: _row(values[x], axis, place) for name, (x, axis) in picks.items()}
        values |= body(values) | (test(values) if test else {})
        for name, found in rows.items():
            found.append(values[name])
    stacks = (_stacked(rows[name], 0, declared, device) for name, declared in scanned.items())
    return *(values[name] for name in names[2 : 2 + carried]), *stacks


@operator("Scan", waits=True, outputs=None)
def scan(
    *given: Value,
    body: Body,
    names: Sequence[str],
    carried: int,
    scanned: Mapping[str, Tensor],
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    device: cm.Device,
) -> Value:
    values = dict(zip(names, given, strict=True))
    inputs = _ways(names[carried:][:num_scan_inputs], scan_input_axes, scan_input_directions)
    outputs = _ways([*scanned], scan_output_axes, scan_output_directions)
    whole = {name: cm.moveaxis(values[name], axis, 0)[::step] for name, axis, step in inputs}
    if len(lengths := {len(x) for x in whole.values()}) != 1:
        raise ValueError(f"the inputs to scan have the lengths {sorted(lengths)}")
    rows: dict[str, list[Value]] = {name: [] for name in scanned}
    for place in range(*lengths):
        values |= {name: x[place, ...] for name, x in whole.items()}
        values |= body(values)
        for name, found in rows.items():
            found.append(values[name])
    stacks = (_stacked(rows[x][::step], axis, scanned[x], device) for x, axis, step in outputs)
    return *(values[name] for name in names[:carried]), *stacks


def _ways(
    names: Sequence[str], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[str, int, int]]:
    """Each name with its axis, and the step along that."""
    zeros = [0] * len(names)
    if {len(axes), len(directions)} - {0, len(names)}:
        raise ValueError(f"it needs an axis and a direction for each of {len(names)} values")
    steps = [-1 if backwards else 1 for backwards in directions or zeros]
    return list(zip(names, axes or zeros, steps, strict=True))
