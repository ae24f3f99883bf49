"""Several encodings side by side."""

from __future__ import annotations

import math
from copy import deepcopy
from typing import Any, Self

from ..._files._storage import Description, Reader, Tensors, describe, fields
from .._modules._layers import Floats
from .._modules._module import Variable
from ._encoding import MAX_PARTS, Encoding, checked_table_size
from ._parts import Part
from ._table import JoinedTable, slices


class Composite(Encoding, kind="Composite"):
    """Several encodings, which take consecutive inputs and give consecutive features.

    It holds the encodings themselves, so training changes them. A grid given twice has one table.
    """

    def __init__(self, *encodings: Encoding) -> None:
        parts: list[Encoding] = []
        for each in encodings:
            if not isinstance(each, Encoding):
                raise TypeError(f"Composite takes encodings, not {type(each).__name__}")
            parts += each.parts if isinstance(each, Composite) else [each]
        if not 1 <= len(parts) <= MAX_PARTS:
            raise ValueError(f"Composite takes 1 to {MAX_PARTS} encodings, not {len(parts)}")
        self._parts = tuple(parts)
        self._table_shape = (checked_table_size(s.stop - s.start for s in self._places().values()),)
        super().__init__(sum(part.dims for part in parts), sum(part.width for part in parts))

    @property
    def parts(self) -> tuple[Encoding, ...]:
        """The encodings that it was given. A nested composite gives its own parts."""
        return self._parts

    def table(self) -> Floats | None:
        """A flat float32 copy of each different grid's table, in order. None without a grid."""
        values = self._values()
        return None if values is None else values.copy()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._parts))})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self), _parts=deepcopy(self._parts, memo))
        copy._join(self._values())
        return copy

    def _own_variables(self) -> dict[str, Variable]:
        """Nothing, since the variables belong to the parts."""
        return {}

    def _pickled_table(self) -> None:
        """Nothing, since each part pickles its own table."""

    def _places(self) -> dict[Encoding, slice]:
        """Each different grid, with its place in the table."""
        sizes = {part: size for part in self._parts if (size := math.prod(part._table_shape))}
        return dict(zip(sizes, slices(sizes.values()), strict=True))

    def _hold(self, table: Floats | None) -> None:
        """Gives each grid its part of the table. With None, the grids keep their values."""
        if table is not None:
            for grid, where in self._places().items():
                grid._hold(table[where])
        self._join(table)

    def _join(self, values: Floats | None) -> None:
        tables = [grid._parameters for grid in self._places() if grid._parameters]
        self._parameters = (
            JoinedTable(tables, values) if len(tables) > 1 else next(iter(tables), None)
        )
        self._cores = {}

    def _layout(self) -> tuple[Part, ...]:
        starts = {grid: where.start for grid, where in self._places().items()}
        return tuple(
            part._layout()[0]._replace(first_value=starts.get(part, 0)) for part in self._parts
        )

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        described: list[Description | int] = []
        for index, part in enumerate(self._parts):
            first = self._parts.index(part) if part._parameters else index
            stem = f"{prefix}parts.{index}."
            described.append(first if first < index else describe(part, tensors, stem))
        return {"parts": described}

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        (described,) = fields(description, parts=list)
        parts: list[Any] = []
        for index, part in enumerate(described):
            repeats = type(part) is int and 0 <= part < index
            parts.append(
                parts[part] if repeats else reader.restore(part, f"{prefix}parts.{index}.")
            )
        self = cls(*parts)
        self._device = reader.device
        return self
