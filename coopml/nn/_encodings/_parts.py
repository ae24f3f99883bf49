"""Encodings as the kernels see them."""

import enum
from typing import NamedTuple

Kind = enum.IntEnum(
    "Kind", "IDENTITY FREQUENCY TRIANGLE_WAVE ONE_BLOB HARMONICS ONES GRID TILED_GRID", start=0
)


class Part(NamedTuple):
    """As cm_encoding_part in csrc/ops/encoding/encoding.h."""

    kind: int
    inputs: int
    number: int = 1
    scale: float = 1.0
    offset: float = 0.0
    features: int = 1
    interpolation: int = 0
    levels: tuple[tuple[float, int], ...] = ()
    box: tuple[tuple[float, float], ...] = ()  # each axis's low and high
    staggered: bool = False
    first_value: int = 0
