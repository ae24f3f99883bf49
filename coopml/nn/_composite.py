"""Several encodings side by side."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, Self

import numpy as np

from .._storage import Description, Reader, Tensors, describe, fields
from ._encoding import MAX_PARTS, Encoding, Part, checked_table_size
from ._layers import Floats


class Composite(Encoding, kind="Composite"):
    """Copies of several encodings, which take consecutive inputs and give consecutive features."""

    def __init__(self, *encodings: Encoding) -> None:
        parts: list[Encoding] = []
        for each in encodings:
            if not isinstance(each, Encoding):
                raise TypeError(f"Composite takes encodings, not {type(each).__name__}")
            parts += each.parts if isinstance(each, Composite) else [each]
        if not 1 <= len(parts) <= MAX_PARTS:
            raise ValueError(f"Composite takes 1 to {MAX_PARTS} encodings, not {len(parts)}")
        self._sizes = tuple(part._parameters.size if part._parameters else 0 for part in parts)
        self._table_shape = (checked_table_size(self._sizes),)
        # The parts keep only their shapes: there is one table, for one optimiser to step.
        self._parts = tuple(part._holding(None) for part in parts)
        tables = [table for part in parts if (table := part._values()) is not None]
        super().__init__(
            sum(part.dims for part in parts),
            sum(part.width for part in parts),
            np.concatenate(tables) if tables else None,
        )

    @property
    def parts(self) -> tuple[Encoding, ...]:
        """Copies of the parts, as they are now. A nested composite gives its own parts."""
        values = self._values()
        return tuple(
            part._holding(values[end - size : end] if size and values is not None else None)
            for part, size, end in zip(
                self._parts, self._sizes, accumulate(self._sizes), strict=True
            )
        )

    def table(self) -> Floats | None:
        """A flat float32 copy of the grids' tables, one after another. None without a grid."""
        values = self._values()
        return None if values is None else values.copy()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._parts))})"

    def _layout(self) -> tuple[Part, ...]:
        starts = zip(self._parts, accumulate(self._sizes, initial=0), strict=False)
        return tuple(part._layout()[0]._replace(first_value=start) for part, start in starts)

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        parts = enumerate(self.parts)
        return {"parts": [describe(part, tensors, f"{prefix}parts.{i}.") for i, part in parts]}

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        (described,) = fields(description, parts=list)
        parts: list[Any] = [
            reader.restore(part, f"{prefix}parts.{i}.") for i, part in enumerate(described)
        ]
        self = cls(*parts)
        self._device = reader.device
        return self
