"""A bank's gradients for a loss of the user's own, and their way back to a Trainer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from ..._array._dtypes import device_of
from ..._core import Array, Device
from ..._functions._creation import Operand
from ..._functions._manipulation import concat
from ..._functions._reductions import cumulative_sum
from .._modules._bank_layout import Layout
from .._modules._batches import as_data, as_ids
from .._modules._layers import split
from . import _bank_gradients
from ._vjp import Backward, Recording, flat_pairs, flat_table_gradient, is_unchanged, shaped_table

if TYPE_CHECKING:
    from .._modules._bank import MLPBank

Pairs: TypeAlias = list[tuple[Array, Array | None]]


class BankGradients:
    """For each network, its layers' (weight, bias) gradients. `encoding` is the table's, or None.

    They are views of one vector, made when they are first asked for.
    """

    encoding: Array | None
    _x: Array | None = None  # the rows that they come from

    def __init__(self, layout: Layout, flat: Array, starts: Array, encoding: Array | None) -> None:
        self.encoding = encoding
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

    def _current(self, device: Device) -> tuple[Array, Array]:
        """The vector with the user's changes, and the starts that say which networks to step."""
        flat = self._flat
        as_data(flat, "grads", device)
        if not self._lists:
            return flat, self._starts
        for number, (pairs, views) in self._lists.items():
            if not is_unchanged(pairs, views):
                layers, part = self._layout.locate(number)
                # The new arrays may be views of the old ones.
                flat = flat.copy() if flat is self._flat else flat
                flat[part] = flat_pairs(layers, pairs, f"grads[{number}]", device)
        # A network that had no row may have been given a gradient since.
        given = concat([(rows != 0).any(1) for _, rows in self._layout.families(flat)])
        used = given | (self._starts[1:] > self._starts[:-1])
        return flat, cumulative_sum(used, dtype=np.int32, include_initial=True)


def vjp(bank: MLPBank, x: Operand, ids: Operand) -> tuple[Array, Backward[BankGradients]]:
    bank._layout.check_trainable()
    device = device_of(x, ids) or bank.device
    recording = Recording(bank, x, device)
    leading = recording.x.shape[:-1]
    kept = as_ids(ids, len(bank), leading, device)
    kept = kept.copy() if isinstance(ids, Array) else kept

    def backward(dy: Operand, deterministic: bool = False) -> tuple[Array, BankGradients]:
        x_rows, dy_rows = recording.rows(dy)
        dx, flat, table, starts = _bank_gradients.pull_back(
            bank._model(device), x_rows, kept, dy_rows, bool(deterministic)
        )
        grads = BankGradients(bank._layout, flat, starts, shaped_table(bank, table))
        grads._x = x_rows
        return dx.reshape(recording.x.shape), grads

    return bank(recording.x, kept.reshape(leading)), backward


def flatten(bank: MLPBank, grads: Any, device: Device) -> tuple[Array, Array | None, Array | None]:
    """The checked gradients of the networks and of the table, and the starts if there are any."""
    layout = bank._layout
    if isinstance(grads, BankGradients):
        if not layout.matches(grads._layout):
            raise ValueError("these gradients belong to a bank of other networks")
        flat, starts = grads._current(device)
        return flat, flat_table_gradient(bank, grads, device), starts
    if not isinstance(grads, Sequence):
        raise TypeError("grads must have a list of (weight, bias) pairs for each network")
    if len(grads) != len(bank):
        raise ValueError(f"the bank has {len(bank)} networks, but grads has {len(grads)}")
    parts = [
        flat_pairs(layout.locate(number)[0], grads[number], f"grads[{number}]", device)
        for number in np.argsort(layout.shape_of, kind="stable").tolist()
    ]
    return concat(parts), flat_table_gradient(bank, grads, device), None
