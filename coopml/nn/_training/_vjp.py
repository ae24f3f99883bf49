"""The `vjp` of networks and banks, whose gradients are lists like their weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from ... import _core
from ..._core import Array, Device
from ..._functions._creation import Operand, zeros
from ..._functions._manipulation import concat
from ..._transforms._tape import Recording
from ..._transforms._tracing import at_each_run
from .._encodings._table import slices
from .._modules._bank_layout import Layout
from .._modules._batches import FLOAT32, as_data, as_input, input_rows, upload
from .._modules._layers import Layers, split
from .._modules._trainable import Trainable
from ._gradients import is_bad
from ._step import stepping

Pairs: TypeAlias = list[tuple[Array, Array | None]]
Grads_co = TypeVar("Grads_co", covariant=True)


class Backward(Protocol[Grads_co]):
    def __call__(self, dy: Operand, deterministic: bool = False) -> tuple[Array, Grads_co]: ...


class Gradients(Pairs):
    """Each layer's (weight, bias) gradients. `encoding` is the table's, or None."""

    encoding: Array | None
    _x: Array | None = None  # the rows that they come from

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_x": None}


class BankGradients:
    """For each network, its layers' (weight, bias) gradients. `encoding` is the table's, or None.

    They are views of one vector, made when they are first asked for.
    """

    encoding: Array | None
    _x: Array | None = None

    def __init__(self, layout: Layout, flat: Array, starts: Array) -> None:
        self._layout, self._flat, self._starts = layout, flat, starts
        # By id: a list that the user has seen or given, and the views that it first held.
        self._lists: dict[int, tuple[Pairs, tuple[object, ...] | None]] = {}

    def __len__(self) -> int:
        return len(self._layout)

    def __getitem__(self, index: SupportsIndex) -> Pairs:
        number = self._layout.id_of(index)
        if number not in self._lists:
            layers, part = self._layout.locate(number)
            pairs = split(self._flat[part], layers)
            self._lists[number] = pairs, tuple(pairs)
        return self._lists[number][0]

    def __setitem__(self, index: SupportsIndex, pairs: Pairs) -> None:
        self._lists[self._layout.id_of(index)] = pairs, None

    def __iter__(self) -> Iterator[Pairs]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<gradients of {len(self):,} networks>"

    def __getstate__(self) -> dict[str, Any]:
        # A copy's pairs are no views, so the vector would miss what is written to them.
        lists = {number: (pairs, None) for number, (pairs, _) in self._lists.items()}
        return {**vars(self), "_lists": lists, "_x": None, "_layout": self._layout.to_plain()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _layout=Layout.from_plain(state["_layout"]))

    def _current(self, device: Device) -> Array:
        """The vector with the user's changes."""
        flat = self._flat
        as_data(flat, "grads", device)
        for number, (pairs, views) in self._lists.items():
            if views is None or [*map(id, views)] != [*map(id, pairs)]:
                layers, part = self._layout.locate(number)
                # The new arrays may be views of the old ones.
                flat = flat.copy() if flat is self._flat else flat
                flat[part] = _flat_pairs(layers, pairs, f"grads[{number}]", device)
        return flat


def vjp(
    net: Trainable, x: Operand, device: Device, ids: Array | None, wrap: Callable[[Array], Any]
) -> tuple[Array, Backward[Any]]:
    """`ids` has one for each row. `wrap` makes the gradients from their vector."""
    data = as_input(net, x, device)
    rows = input_rows(net, data, data.size // data.shape[-1], device)
    # The network narrows its input itself, and so can report an overflow.
    rows = rows.astype(rows.dtype if rows.dtype == net._input_dtype else FLOAT32)
    arrays = [variable.on(device, False) for variable in net._variables().values()]
    forward = Recording(lambda: net._run(rows, ids), [rows, *arrays])
    forward.tape.detach()
    shape, version = (*data.shape[:-1], net.out_features), _Version(net)
    is_outside_trace, x_shape = not _core.is_tracing(), data.shape

    def backward(dy: Operand, deterministic: bool = False) -> tuple[Array, Any]:
        version.check()
        if _core.is_tracing() and is_outside_trace:
            at_each_run(version, _Version.check)
        if (given := as_data(dy, "dy", device)).shape != shape:
            raise ValueError(f"dy must have y's shape, {shape}, not {given.shape}")
        with stepping(bool(deterministic)):
            seed = upload(given, (len(rows), shape[-1]), FLOAT32, device)
            dx, flat, *tables = forward.pullback(seed, keep=True)
        grads = wrap(flat)
        grads.encoding, grads._x = None, rows
        if tables and net.encoding is not None:
            table = tables[0] if len(tables) == 1 else concat([t.reshape(-1) for t in tables])
            grads.encoding = table.reshape(net.encoding._table_shape)
        if ids is not None:
            dx = _core.where(is_bad(ids, net._model(device).members)[:, None], np.nan, dx)
        return dx.reshape(x_shape), grads

    return forward.result.reshape(shape), backward


class _Version:
    def __init__(self, net: Trainable) -> None:
        self._net = net
        self._first = self._now()

    def _now(self) -> tuple[int, int]:
        # Another network may train the same encoding.
        table = self._net._table
        return self._net._parameters.version, 0 if table is None else table.version

    def check(self) -> None:
        if self._now() != self._first:
            raise RuntimeError("the network has been trained since this vjp; call vjp again")


def flatten(net: Trainable, grads: Any, device: Device) -> tuple[list[Array], Array | None]:
    """The checked gradient of each variable, and for a bank the `starts` of its networks' rows."""
    layout: Layout | None = getattr(net, "_layout", None)
    if layout is None:
        flat, starts = _flat_pairs(net._shapes[0], grads, "grads", device), None
    elif isinstance(grads, BankGradients):
        if not layout.matches(grads._layout):
            raise ValueError("these gradients belong to a bank of other networks")
        flat, starts = grads._current(device), grads._starts
    elif not isinstance(grads, Sequence):
        raise TypeError("grads must have a list of (weight, bias) pairs for each network")
    elif len(grads) != len(layout):
        raise ValueError(f"the bank has {len(layout)} networks, but grads has {len(grads)}")
    else:
        parts = [
            _flat_pairs(layout.locate(number)[0], grads[number], f"grads[{number}]", device)
            for number in np.argsort(layout.shape_of, kind="stable").tolist()
        ]
        flat, starts = concat(parts), _core.iota(len(layout) + 1, np.int32, device)
    return [flat, *_table_gradients(net, grads, device)], starts


def _table_gradients(net: Trainable, grads: Any, device: Device) -> list[Array]:
    given, table = getattr(grads, "encoding", None), net._table
    if table is not None and not hasattr(grads, "encoding"):
        raise ValueError(
            "grads has no attribute `encoding`, so the table would not learn. A new list lacks it. "
            "Change vjp's own list with grads[:] = ..., "
            "and set grads.encoding = None to hold the table still"
        )
    if table is None or net.encoding is None:
        return _part(given, None, "grads.encoding", device)
    if given is None:
        given = zeros(net.encoding._table_shape, FLOAT32, device=device)
    (flat,) = _part(given, net.encoding._table_shape, "grads.encoding", device)
    return [flat[own] for own in slices(each.size for each in net.encoding._variables().values())]


def _flat_pairs(layers: Layers, pairs: Any, name: str, device: Device) -> Array:
    """One network's gradients, checked, as a new float32 vector."""
    if not isinstance(pairs, Sequence) or not all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs
    ):
        raise TypeError(f"{name} must be a list of (weight, bias) pairs, as vjp's backward gives")
    if len(pairs) != len(layers):
        raise ValueError(f"the network has {len(layers)} layers, but {name} has {len(pairs)}")
    parts = []
    for index, (layer, (weight, bias)) in enumerate(zip(layers, pairs, strict=True)):
        parts += _part(weight, (layer.outputs, layer.inputs), f"{name}[{index}][0]", device)
        shape = (layer.outputs,) if layer.has_bias else None
        parts += _part(bias, shape, f"{name}[{index}][1]", device)
    return concat(parts)


def _part(values: Any, shape: tuple[int, ...] | None, name: str, device: Device) -> list[Array]:
    """As a float32 vector, or nothing for None."""
    data = None if values is None else as_data(values, name, device)
    if (found := None if data is None else data.shape) != shape:
        raise ValueError(f"for this network, {name} must be {shape}, not {found}")
    return [] if data is None else [upload(data, (data.size,), FLOAT32, device)]
