"""Grids of learnt features at several resolutions."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..._core import Array
from ..._files._storage import Description, Reader, Tensors, fields
from .._modules._checks import converted, finite_number, real_array, whole_number
from .._modules._layers import Floats, Seed, generator_of
from ._encoding import Encoding, checked_table_size
from ._parts import LAYOUTS, Kind, Part

Corners: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]

_INTERPOLATIONS = ("nearest", "linear", "smoothstep")  # in the order of cm_interpolation
_MAX_LEVELS = 128
_MAX_CELLS = 1 << 24  # float32 coordinates tell no more apart
_FIRST_VALUES = 1e-4
_SHORTEST, _LONGEST = 1e-30, 1e30  # sides of a box, whose reciprocals must be far from overflow


class _Grid(Encoding):
    _part_kind: ClassVar[int] = Kind.GRID
    _own_arguments: ClassVar[dict[str, type]] = {}
    # What a pickle without them means.
    _box: tuple[tuple[float, float], ...] = ((0.0, 1.0),) * 4
    _staggered = 0

    def __init__(
        self,
        dims: int,
        levels: int = 16,
        features: int = 2,
        base_resolution: int = 16,
        scale: float = 1.5,
        *,
        bounds: ArrayLike | tuple[ArrayLike, ArrayLike] = (0, 1),
        interpolation: str = "linear",
        layout: str = "aligned",
        seed: Seed = "auto",
        table: Array | ArrayLike | None = None,
    ) -> None:
        levels = whole_number("levels", levels, 1, _MAX_LEVELS)
        base = whole_number("base_resolution", base_resolution, 1, _MAX_CELLS)
        scale = finite_number("scale", scale)
        if scale < 1:
            raise ValueError(f"scale must be 1 or more, not {scale}")
        resolutions = [*_resolutions(levels, base, scale, layout)]
        self._lay_out(dims, features, scale, interpolation, layout, bounds, resolutions)
        if table is not None:
            self._hold(_checked_table(table, self._table_shape))
        else:
            values = generator_of(seed).random(self._table_shape, np.float32)
            values -= 0.5
            values *= 2 * _FIRST_VALUES
            self._hold(values)

    @property
    def resolutions(self) -> tuple[int, ...]:
        """Each level's cells along an axis. It has one more vertex than that."""
        return tuple(map(math.ceil, self._resolutions))

    @property
    def bounds(self) -> Corners:
        """The low and the high corner of the box that it covers, with a number for each axis."""
        low, high = zip(*self._box[: self._dims], strict=True)
        return low, high

    def table(self) -> Floats:
        """A float32 copy of the (entries, features) of all levels, from the coarsest."""
        return np.array(self._values(), np.float32).reshape(self._table_shape)

    def __repr__(self) -> str:
        return self._repr(
            {
                "dims": self._dims,
                "levels": len(self._resolutions),
                "features": self._features,
                **self._own_options(),
                "base_resolution": self.resolutions[0] + bool(self._staggered),
                "scale": self._scale,
                "interpolation": self._interpolation,
                **self._optional_fields(),
            }
        )

    @abstractmethod
    def _entries(self, resolution: int) -> int:
        """The size of a level."""

    def _dense_entries(self, resolution: int) -> int:
        vertices = int((resolution + 1) ** self._dims)
        return vertices + -vertices % 8 if self._staggered else vertices

    def _optional_fields(self) -> dict[str, Any]:
        """The options that a file and the repr leave out at their defaults."""
        bounds = tuple(corner[0] if len(set(corner)) == 1 else corner for corner in self.bounds)
        return ({} if bounds == (0, 1) else {"bounds": bounds}) | (
            {"layout": LAYOUTS[self._staggered]} if self._staggered else {}
        )

    def _own_options(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in self._own_arguments}

    def _set_own_options(self, *options: Any) -> None:
        """Check and keep the values of `_own_arguments`."""

    def _lay_out(
        self,
        dims: int,
        features: int,
        scale: float,
        interpolation: str,
        layout: str,
        bounds: Any,
        resolutions: list[float],
    ) -> None:
        """Checks and sets all of the grid's attributes but the table's values."""
        if interpolation not in _INTERPOLATIONS:
            raise ValueError(
                f"unknown interpolation {interpolation!r}; choose from {', '.join(_INTERPOLATIONS)}"
            )
        if layout not in LAYOUTS:
            raise ValueError(f"unknown layout {layout!r}; choose from {', '.join(LAYOUTS)}")
        self._features = whole_number("features", features, 1, 8)
        self._scale, self._interpolation = scale, str(interpolation)
        self._resolutions, self._staggered = tuple(resolutions), LAYOUTS.index(layout)
        super().__init__(whole_number("dims", dims, 1, 4), len(resolutions) * self._features)
        self._box = _checked_box(bounds, self._dims, max(self.resolutions))
        self._sizes = tuple(map(self._entries, self.resolutions))
        checked_table_size(size * self._features for size in self._sizes)
        self._table_shape = sum(self._sizes), self._features

    def _layout(self) -> tuple[Part, ...]:
        part = Part(
            self._part_kind,
            self._dims,
            len(self._sizes),
            features=self._features,
            interpolation=_INTERPOLATIONS.index(self._interpolation),
            levels=tuple(zip(self._resolutions, self._sizes, strict=True)),
            box=self._box,
            staggered=self._staggered,
        )
        return (part,)

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        tensors[f"{prefix}table"] = self.table()
        levels = zip(self._resolutions, self._sizes, strict=True)
        return {
            "dims": self._dims,
            "features": self._features,
            "scale": self._scale,
            "interpolation": self._interpolation,
            # Another machine's powers may round differently, so `scale` only serves the repr.
            "levels": [{"resolution": cells, "size": size} for cells, size in levels],
            **self._own_options(),
            **self._optional_fields(),
        }

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        common = {"dims": int, "features": int, "scale": float, "interpolation": str}
        rest = dict(description)
        bounds, layout = rest.pop("bounds", (0, 1)), rest.pop("layout", "aligned")
        dims, features, scale, interpolation, described, *own = fields(
            rest, **common, levels=list, **cls._own_arguments
        )
        whole_number("the number of levels", len(described), 1, _MAX_LEVELS)
        number, least = (float, 0) if layout in LAYOUTS[1:] else (int, 1)
        levels = [fields(level, resolution=number, size=int) for level in described]
        resolutions = [cells for cells, _ in levels]
        if not all(least <= cells <= _MAX_CELLS for cells in resolutions):
            raise ValueError(f"a resolution must be from {least} to {_MAX_CELLS:,}: {resolutions}")
        self = cls.__new__(cls)
        self._set_own_options(*own)
        self._lay_out(dims, features, scale, interpolation, layout, bounds, resolutions)
        for (cells, size), expected in zip(levels, self._sizes, strict=True):
            if size != expected:
                raise ValueError(f"a level of {cells} cells has {expected} entries, not {size}")
        self._hold(reader.tensor(f"{prefix}table", self._table_shape))
        self._device = reader.device
        return self


class DenseGrid(_Grid, kind="DenseGrid"):
    """Learnt features at every vertex of `levels` grids over a box, interpolated.

    `bounds` is the box's (low, high), each a number or one for each axis. Level l divides each side
    into floor(base_resolution * scale**l) cells. Coordinates are clamped, and NaN counts as `low`.
    With `layout="tcnn"`, the levels are tiny-cuda-nn's instead, and nothing is clamped.
    `"tcnn1"` is the same, with the indexing of its versions before 2.0.
    `table` gives the first values; otherwise they are drawn within 1e-4 of 0.
    """

    def _entries(self, resolution: int) -> int:
        return self._dense_entries(resolution)


class TiledGrid(_Grid, kind="TiledGrid"):
    """Like DenseGrid, but each level repeats a tile with as many vertices as the first level."""

    _part_kind = Kind.TILED_GRID

    def _entries(self, resolution: int) -> int:
        return int((self.resolutions[0] + 1) ** self._dims)


class HashGrid(_Grid, kind="HashGrid"):
    """Like DenseGrid, but a level with more than 2**log2_size vertices hashes them to that many.

    This is the multiresolution hash encoding of Müller, Evans, Schied and Keller (2022).
    """

    _own_arguments: ClassVar = {"log2_size": int}

    def __init__(
        self,
        dims: int,
        levels: int = 16,
        features: int = 2,
        log2_size: int = 19,
        base_resolution: int = 16,
        scale: float = 1.5,
        *,
        bounds: ArrayLike | tuple[ArrayLike, ArrayLike] = (0, 1),
        interpolation: str = "linear",
        layout: str = "aligned",
        seed: Seed = "auto",
        table: Array | ArrayLike | None = None,
    ) -> None:
        self._set_own_options(log2_size)
        sizes = dims, levels, features, base_resolution, scale
        super().__init__(
            *sizes,
            bounds=bounds,
            interpolation=interpolation,
            layout=layout,
            seed=seed,
            table=table,
        )

    def _set_own_options(self, *options: Any) -> None:
        self._log2_size = whole_number("log2_size", options[0], 0, 30)

    def _entries(self, resolution: int) -> int:
        return min(self._dense_entries(resolution), 1 << self._log2_size)


def _resolutions(levels: int, base: int, scale: float, layout: str) -> Iterator[float]:
    for level in range(levels):
        # A scale chosen to reach a round resolution must not fall just short of it.
        cells: float = math.floor(base * scale**level * (1 + 1e-9))
        if layout != "aligned" and cells <= 2 * _MAX_CELLS:
            # tiny-cuda-nn counts vertices, and its float32 roundings decide how many there are.
            exponent = np.float32(level) * np.float32(math.log2(np.float32(scale)))
            cells = float(np.float32(2 ** float(exponent)) * np.float32(base) - 1)
        if cells > _MAX_CELLS:
            raise ValueError(
                f"level {level} would have {cells:,} cells along an axis, and float32 coordinates "
                f"tell {_MAX_CELLS:,} apart; use fewer levels or a smaller scale"
            )
        yield cells


def _checked_box(bounds: Any, dims: int, cells: int) -> tuple[tuple[float, float], ...]:
    """Each axis's low and high, for a grid whose finest level has this many cells."""
    try:
        low, high = (np.broadcast_to(real_array(corner, "bounds"), dims) for corner in bounds)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f"bounds must be (low, high), each a number or {dims} numbers, not {bounds!r}"
        ) from None
    box = tuple(zip(map(float, low), map(float, high), strict=True))
    for axis, ends in enumerate(box):
        start, end = (finite_number("bounds", each) for each in ends)
        if not _SHORTEST <= end - start <= _LONGEST:
            raise ValueError(
                f"bounds must have low below high, by {_SHORTEST} to {_LONGEST}, but axis {axis} "
                f"runs from {start} to {end}"
            )
        farthest = np.float32(max(-start, end))
        steps = (end - start) / float(farthest - np.nextafter(farthest, np.float32(0)))
        if steps < max(cells, 2):
            raise ValueError(
                f"float32 coordinates tell only {int(steps):,} steps apart within the bounds "
                f"{start} to {end}, and the finest level has {cells:,} cells; subtract an origin "
                "from the coordinates and the bounds, or use fewer levels"
            )
    return box


def _checked_table(table: Array | ArrayLike, shape: tuple[int, ...]) -> Floats:
    given = converted(table, np.float32, "table")
    if given.shape != shape:
        raise ValueError(f"this grid's table has shape {shape}, not {given.shape}")
    return given
