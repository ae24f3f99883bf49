"""The encodings that learn nothing."""

from __future__ import annotations

from typing import ClassVar, Self

from ..._files._storage import Description, Reader, Tensors, fields
from .._modules._checks import finite_number, whole_number
from ._encoding import MAX_OCTAVES, MAX_WIDTH, Encoding
from ._parts import Kind, Part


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


class Ones(_Fixed, kind="Ones"):
    """`width` features that are always 1, as a part of a Composite. It takes no input."""

    _arguments: ClassVar = {"width": int}

    def __init__(self, width: int) -> None:
        super().__init__(0, whole_number("width", width, 1, MAX_WIDTH))

    def _layout(self) -> tuple[Part, ...]:
        return (Part(Kind.ONES, 0, self._width),)


class Frequency(_Fixed, kind="Frequency"):
    """For each input x, and each k below `frequencies`: sin(2**k * pi * x), then its cosine."""

    _arguments: ClassVar = {"dims": int, "frequencies": int}

    def __init__(self, dims: int, frequencies: int = 12) -> None:
        dims = whole_number("dims", dims, 1, MAX_WIDTH)
        self._frequencies = whole_number("frequencies", frequencies, 1, MAX_OCTAVES)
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
        self._frequencies = whole_number("frequencies", frequencies, 1, MAX_OCTAVES)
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
