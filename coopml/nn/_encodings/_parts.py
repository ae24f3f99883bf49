"""Encodings as the kernels see them."""

import enum
from itertools import takewhile
from typing import NamedTuple

Kind = enum.IntEnum(
    "Kind", "IDENTITY FREQUENCY TRIANGLE_WAVE ONE_BLOB HARMONICS ONES GRID TILED_GRID", start=0
)
LAYOUTS = ("aligned", "tcnn", "tcnn1")
TCNN1 = LAYOUTS.index("tcnn1")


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
    staggered: int = 0  # a grid's place in LAYOUTS
    first_value: int = 0


def tcnn1_strides(side: int, dims: int, entries: int) -> tuple[list[int], bool]:
    """A level's strides in tiny-cuda-nn 1, and whether a hash grid hashes it instead.

    They wrap at 32 bits, and are 0 from the first one that exceeds the entries.
    """
    strides = [pow(side, axis, 2**32) for axis in range(dims + 1)]
    kept = [*takewhile(lambda stride: stride <= entries, strides)]
    return (kept + [0] * dims)[:dims], len(kept) <= dims
