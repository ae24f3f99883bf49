"""The sizes of a texture's feature grids, and choosing them for a budget of bits."""

import math
from dataclasses import asdict, dataclass, fields as members, replace
from functools import cached_property
from typing import NamedTuple, Self

from coopml.storage import Description, fields

LARGEST_SIDE, MOST_CHANNELS = 8192, 32
# The decoder's inputs that tell where a texel lies in its cell, and in which mip.
PLACE_INPUTS = 8
_LEAST_FEATURES, _MOST_FEATURES, _COARSE_FEATURES, _LEAST_DEPTH = 2, 16, 8, 3
# The fine grid's share of the bits. The coarse one takes what is left.
_FINE_SHARE = 0.97


class Level(NamedTuple):
    """The grids that serve two mips. The starts count features."""

    fine_width: int
    fine_height: int
    coarse_width: int
    coarse_height: int
    fine_start: int
    coarse_start: int


@dataclass(frozen=True)
class Layout:
    """The sizes of a texture's feature grids.

    Each level has a fine grid with a vertex for every `cell` x `cell` texels of its first mip, and
    a coarse one of any size. A feature has `depth` bits. Either grid may have no features.
    """

    width: int
    height: int
    channels: int
    mips: int
    depth: int
    cell: int
    fine_features: int
    coarse_features: int
    coarse_width: int
    coarse_height: int

    def mip_size(self, mip: int) -> tuple[int, int]:
        return max(self.width >> mip, 1), max(self.height >> mip, 1)

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        levels, start = [], 0
        for mip in range(0, self.mips, 2):
            width, height = (-(-side // self.cell) for side in self.mip_size(mip))
            coarse = max(self.coarse_width >> mip, 1), max(self.coarse_height >> mip, 1)
            middle = start + width * height * self.fine_features
            levels.append(Level(width, height, *coarse, start, middle))
            start = middle + math.prod(coarse) * self.coarse_features
        return tuple(levels)

    @property
    def features(self) -> int:
        """How many values all the grids hold."""
        last = self.levels[-1]
        return last.coarse_start + last.coarse_width * last.coarse_height * self.coarse_features

    @property
    def bits(self) -> int:
        return self.features * self.depth

    @property
    def words(self) -> int:
        return -(-self.bits // 32)

    @property
    def inputs(self) -> int:
        """The decoder's input width: four fine vertices, a blend of four coarse ones, the place."""
        return 4 * self.fine_features + self.coarse_features + PLACE_INPUTS

    def describe(self) -> Description:
        return asdict(self)

    @classmethod
    def restore(cls, description: object) -> Self:
        self = cls(*fields(description, **{member.name: int for member in members(cls)}))
        ranges = {
            "width": (1, LARGEST_SIDE),
            "height": (1, LARGEST_SIDE),
            "channels": (1, MOST_CHANNELS),
            "mips": (1, max(self.width, self.height).bit_length()),
            "depth": (1, 8),
            "cell": (2, LARGEST_SIDE),
            "fine_features": (0, _MOST_FEATURES),
            "coarse_features": (0, _MOST_FEATURES),
            "coarse_width": (1, self.width),
            "coarse_height": (1, self.height),
        }
        for name, (least, most) in ranges.items():
            if not least <= getattr(self, name) <= most:
                raise ValueError(f"its {name} is {getattr(self, name)}, not {least} to {most}")
        if self.cell & self.cell - 1 or self.bits >= 2**31:
            raise ValueError(f"no texture has cells of {self.cell} and {self.bits} bits")
        return self


def choose_layout(width: int, height: int, channels: int, mips: int, bpp: float) -> Layout:
    """A layout of at most `bpp` bits for each texel of mip 0. A tiny texture may get no grid."""
    budget = int(min(bpp * width * height, 2**31 - 1))
    share = _FINE_SHARE * budget
    for cell in 2, 4, 8, 16, 32:
        layout = Layout(width, height, channels, mips, 1, cell, 1, 0, 1, 1)
        per_vertex = int(share / layout.bits)
        if per_vertex >= _LEAST_FEATURES * _LEAST_DEPTH:
            break
    # Many shallow features do best, until they outnumber the values that they stand for.
    most = min(_MOST_FEATURES, cell * cell * channels)
    depth = min(max(per_vertex // most, _LEAST_DEPTH), 8)
    layout = replace(layout, depth=depth, fine_features=min(per_vertex // depth, most))
    return _with_coarse_grid(layout, budget)


def _with_coarse_grid(layout: Layout, budget: int) -> Layout:
    """The largest coarse grid that the budget leaves room for, but no larger than the fine one."""

    def scaled(longest: int) -> Layout:
        ratio = longest / max(layout.width, layout.height)
        width, height = (max(int(side * ratio), 1) for side in (layout.width, layout.height))
        return replace(
            layout, coarse_features=_COARSE_FEATURES, coarse_width=width, coarse_height=height
        )

    fits, too_large = 0, max(layout.width, layout.height) // layout.cell + 1
    while too_large - fits > 1:
        middle = (fits + too_large) // 2
        fits, too_large = (middle, too_large) if scaled(middle).bits <= budget else (fits, middle)
    return scaled(fits) if fits else layout
