"""Input encodings: what they all share, those that learn nothing, and their composite."""

from __future__ import annotations

import enum
import numbers
import operator
from abc import abstractmethod
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._core import Array, Device
from .._devices import get_device
from .._storage import Description, Reader, Storable, Tensors, describe, fields
from ._layers import Floats
from ._parameters import Parameters

# The limits of csrc/ops/encoding.c, which sees an encoding only at its first use.
MAX_WIDTH, MAX_TABLE_SIZE, _MAX_PARTS, _MAX_OCTAVES = 1 << 20, 1 << 30, 64, 64

Kind = enum.IntEnum(
    "Kind", "IDENTITY FREQUENCY TRIANGLE_WAVE ONE_BLOB HARMONICS GRID TILED_GRID", start=0
)


class Part(NamedTuple):
    """As cm_encoding_part in csrc/ops/encoding.h."""

    kind: int
    inputs: int
    number: int = 1
    scale: float = 1.0
    offset: float = 0.0
    features: int = 1
    interpolation: int = 0
    levels: tuple[tuple[int, int], ...] = ()


class Encoding(Storable):
    """Turns `dims` coordinates into `width` features, alone or as the start of an MLP."""

    _parameters: Parameters | None
    _table_shape: tuple[int, ...]
    _cores: dict[Device, tuple[Array | None, _core.Encoding]]  # each with the table that it holds

    def __init__(self, dims: int, width: int, table: Floats | None = None) -> None:
        if width > MAX_WIDTH:
            raise ValueError(f"an encoding gives at most {MAX_WIDTH:,} features, not {width:,}")
        self._dims, self._width = dims, width
        self._device: Device | None = None
        self._hold(table)

    @property
    def dims(self) -> int:
        """The length of the input's last axis."""
        return self._dims

    @property
    def width(self) -> int:
        """The length of the result's last axis."""
        return self._width

    def __call__(self, x: Array | ArrayLike) -> Array:
        """Map (..., dims) to (..., width), in float32. An Array runs on its own device."""
        device = x.device if isinstance(x, Array) else self._device or get_device()
        points = _core.asarray(x, np.float32, device, None)
        if points.shape[-1:] != (self._dims,):
            raise ValueError(
                f"{type(self).__name__} takes coordinates of shape (..., {self._dims}), "
                f"not {points.shape}"
            )
        features = self._on(device)(points.reshape(-1, self._dims), np.float32)
        return features.reshape(*points.shape[:-1], self._width)

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process, and private names stay out of pickles.
        return {**vars(self), "_device": None, "_cores": {}, "_parameters": self._values()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._hold(state["_parameters"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._holding(self._values())

    @abstractmethod
    def _layout(self) -> tuple[Part, ...]:
        """What the kernels compute."""

    def _on(self, device: Device) -> _core.Encoding:
        parameters = self._parameters
        table = None if parameters is None else parameters.on(device)
        cached = self._cores.get(device)
        if cached is None or cached[0] is not table:
            cached = table, _core.Encoding(self._layout(), table, device)
            self._cores = {
                where: core
                for where, core in {**self._cores, device: cached}.items()
                if parameters is None or parameters.is_current_on(where)
            }
        return cached[1]

    def _values(self) -> Floats | None:
        """The flat table. Nothing ever changes these arrays, so copies may share them."""
        return None if self._parameters is None else self._parameters.numpy()

    def _equals(self, other: Encoding) -> bool:
        """Whether the two compute the same features."""
        if self._layout() != other._layout():
            return False
        mine, theirs = self._values(), other._values()
        if mine is None or theirs is None or mine.ctypes.data == theirs.ctypes.data:
            return True
        return np.array_equal(mine.view(np.int32), theirs.view(np.int32))

    def _hold(self, table: Floats | None) -> None:
        self._parameters = None if table is None else Parameters(table.reshape(-1))
        self._cores = {}

    def _holding(self, table: Floats | None) -> Self:
        """A copy with another table."""
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self))
        copy._hold(table)
        return copy

    def _repr(self, options: dict[str, Any]) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"{type(self).__name__}({arguments})"


class _Fixed(Encoding):
    """An encoding that its constructor's arguments describe in full."""

    _arguments: ClassVar[dict[str, type]]

    def __repr__(self) -> str:
        return self._repr(self.__coopml_describe__({}, ""))

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        return {name: getattr(self, f"_{name}") for name in self._arguments}

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        fields(description, **cls._arguments)
        self = cls(**description)
        self._device = reader.device
        return self


class Identity(_Fixed, kind="Identity"):
    """`x * scale + offset`."""

    _arguments: ClassVar = {"dims": int, "scale": float, "offset": float}

    def __init__(self, dims: int, scale: float = 1.0, offset: float = 0.0) -> None:
        dims = whole_number("dims", dims, 1, MAX_WIDTH)
        self._scale, self._offset = finite_number("scale", scale), finite_number("offset", offset)
        super().__init__(dims, dims)

    def _layout(self) -> tuple[Part, ...]:
        return (Part(Kind.IDENTITY, self._dims, scale=self._scale, offset=self._offset),)


class Frequency(_Fixed, kind="Frequency"):
    """For each input x, and each k below `frequencies`: sin(2**k * pi * x), then its cosine."""

    _arguments: ClassVar = {"dims": int, "frequencies": int}

    def __init__(self, dims: int, frequencies: int = 12) -> None:
        dims = whole_number("dims", dims, 1, MAX_WIDTH)
        self._frequencies = whole_number("frequencies", frequencies, 1, _MAX_OCTAVES)
        super().__init__(dims, 2 * dims * self._frequencies)

    def _layout(self) -> tuple[Part, ...]:
        return (Part(Kind.FREQUENCY, self._dims, self._frequencies),)


class TriangleWave(_Fixed, kind="TriangleWave"):
    """For each input x, and each k below `frequencies`: a triangle wave between -1 and 1.

    It is 1 where 2**(k - 1) * x + k / 4 is a whole number, and -1 halfway between those.
    """

    _arguments: ClassVar = {"dims": int, "frequencies": int}

    def __init__(self, dims: int, frequencies: int = 12) -> None:
        dims = whole_number("dims", dims, 1, MAX_WIDTH)
        self._frequencies = whole_number("frequencies", frequencies, 1, _MAX_OCTAVES)
        super().__init__(dims, dims * self._frequencies)

    def _layout(self) -> tuple[Part, ...]:
        return (Part(Kind.TRIANGLE_WAVE, self._dims, self._frequencies),)


class OneBlob(_Fixed, kind="OneBlob"):
    """For each input, the share of a smooth blob around it that falls in each bin of [0, 1).

    The blob is a quartic kernel, one bin in radius. Inputs wrap around: 1 is the same as 0.
    """

    _arguments: ClassVar = {"dims": int, "bins": int}

    def __init__(self, dims: int, bins: int = 16) -> None:
        dims = whole_number("dims", dims, 1, MAX_WIDTH)
        self._bins = whole_number("bins", bins, 1, MAX_WIDTH)
        super().__init__(dims, dims * self._bins)

    def _layout(self) -> tuple[Part, ...]:
        return (Part(Kind.ONE_BLOB, self._dims, self._bins),)


class SphericalHarmonics(_Fixed, kind="SphericalHarmonics"):
    """The first `degree**2` real spherical harmonics of a unit vector (x, y, z).

    With `unit_cube`, the input is (vector + 1) / 2, as tiny-cuda-nn takes it.
    """

    _arguments: ClassVar = {"degree": int, "unit_cube": bool}

    def __init__(self, degree: int = 4, *, unit_cube: bool = False) -> None:
        self._degree, self._unit_cube = whole_number("degree", degree, 1, 8), bool(unit_cube)
        super().__init__(3, self._degree**2)

    def _layout(self) -> tuple[Part, ...]:
        scale, offset = (2.0, -1.0) if self._unit_cube else (1.0, 0.0)
        return (Part(Kind.HARMONICS, 3, self._degree, scale, offset),)


class Composite(Encoding, kind="Composite"):
    """Copies of several encodings, which take consecutive inputs and give consecutive features."""

    def __init__(self, *encodings: Encoding) -> None:
        parts: list[Encoding] = []
        for each in encodings:
            if not isinstance(each, Encoding):
                raise TypeError(f"Composite takes encodings, not {type(each).__name__}")
            parts += each.parts if isinstance(each, Composite) else [each]
        if not 1 <= len(parts) <= _MAX_PARTS:
            raise ValueError(f"Composite takes 1 to {_MAX_PARTS} encodings, not {len(parts)}")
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
        return tuple(each for part in self._parts for each in part._layout())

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


def whole_number(name: str, value: int, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}, not {number}")
    return number


def finite_number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not abs(float(value)) <= float(np.finfo(np.float32).max):
        raise ValueError(f"{name} must be finite in float32, not {value}")
    return float(value)


def checked_table_size(sizes: Iterable[int]) -> int:
    total = sum(sizes)
    if total > MAX_TABLE_SIZE:
        raise ValueError(
            f"the table would hold {total:,} values, and the most is {MAX_TABLE_SIZE:,} (4 GiB); "
            "use fewer or coarser levels, or a HashGrid with a smaller log2_size"
        )
    return total
