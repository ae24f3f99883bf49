"""Where the values of grids lie. Kernels take all those of a Composite as one vector."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, starmap
from operator import attrgetter

import numpy as np

from ... import _core
from ..._core import Array, Device
from ..._transforms._tracing import depends_on
from .._modules._layers import Floats
from .._modules._parameters import Parameters

_STORE = attrgetter("store")
_LINE_VALUES = 32


class Table:
    """A grid's values: the slice `where` of `store`, which may hold other grids' too."""

    def __init__(self, values: Floats) -> None:
        self.size = values.size
        self.store, self.where = _stored(values), slice(0, values.size)
        self._writes = 0

    @property
    def version(self) -> int:
        """How often it has been handed out for writing."""
        return self._writes

    def numpy(self) -> Floats:
        """The values, which the caller must not change. It waits for training to catch up."""
        return self.store.part(self.where)

    def on(self, device: Device) -> Array:
        """The values on a device, for reading."""
        return self.within(self.gather(device))

    def train_on(self, device: Device, writes: bool = True) -> Array:
        """The place of the values on a device. `gather` comes before a write, `scatter` after."""
        self._writes += writes
        self._note_place()
        return self.within(self.store.train_on(device, writes))

    def gather(self, device: Device) -> Array:
        """The whole store on a device, with this table's values up to date."""
        self._note_place()
        return self.store.on(device)

    def scatter(self, device: Device) -> None:
        """Pass what was written on to every grid."""

    def within(self, store: Array) -> Array:
        return store if self.size == self.store.size else store[self.where]

    def _note_place(self) -> None:
        if _core.is_tracing():
            depends_on(self, _STORE, "a grid that has joined a Composite")


class JoinedTable(Table):
    """Several tables, one after another. They move into its store, so a step copies nothing.

    One that a later JoinedTable takes lives elsewhere. Its values are copied in
    for each use and back after each step, which a function under jit replays too.
    """

    def __init__(self, tables: Sequence[Table], values: Floats | None = None) -> None:
        """`values` are the tables' own, if the caller has them as one vector."""
        self._members = tuple(zip(tables, slices(table.size for table in tables), strict=True))
        self.size = sum(table.size for table in tables)
        self.store, self.where = tables[0].store, slice(0, self.size)
        if self.store.size != self.size or any(self._absent()):
            self.store = _stored(self.numpy() if values is None else values)
            for table, where in self._members:
                table.store, table.where = self.store, where

    @property
    def version(self) -> int:
        return sum(table.version for table, _ in self._members)

    def numpy(self) -> Floats:
        if any(self._absent()):
            return np.concatenate([table.numpy() for table, _ in self._members])
        return super().numpy()

    def train_on(self, device: Device, writes: bool = True) -> Array:
        for table, _ in self._members:
            table.train_on(device, writes)
        return self.store.train_on(device, writes)

    def gather(self, device: Device) -> Array:
        for table, _ in self._members:
            table._note_place()
        store = self.store.on(device)
        for table, where in self._absent():
            store[where] = table.on(device)
        return store

    def scatter(self, device: Device) -> None:
        for table, where in self._absent():
            table.train_on(device)[...] = self.store.on(device)[where]

    def _absent(self) -> Iterator[tuple[Table, slice]]:
        """The tables that do not live in their place here, with that place."""
        for table, where in self._members:
            if table.store is not self.store or table.where != where:
                yield table, where


def _stored(values: Floats) -> Parameters:
    """Hashed levels come last. So that each starts on a line of memory, the table ends on one."""
    return Parameters(values, lead=-values.size % _LINE_VALUES)


def slices(sizes: Iterable[int]) -> list[slice]:
    """The places of vectors of these sizes, one after another."""
    return list(starmap(slice, pairwise(accumulate(sizes, initial=0))))
