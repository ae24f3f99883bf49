"""An export while it is put together: its declarations, and the bytes of its buffer."""

import functools
import re
from collections.abc import Mapping
from importlib import resources
from string import Template
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ._linker import Declaration, prefixed, unused

# Cooperative vectors ask for it, in bytes.
ALIGNMENT = 64
# What frame.glsl and the entries declare, after the export's name.
_FRAME = "BASE", "WEIGHTS", "ENTRY", "Buffer", "words", "LAYOUT", "OFFSETS", "OPTIMAL_OFFSETS"


class Matrix(NamedTuple):
    """Where a layer's row-major matrix lies in the weights. Sizes are in bytes."""

    rows: int
    columns: int
    offset: int
    stride: int
    size: int


class Shader:
    """Each part adds its declarations under a prefix of its own.

    All see WEIGHTS, the buffer's words, and BASE, the byte at which the export starts there.
    """

    def __init__(self, name: str, cooperative: bool) -> None:
        self.name, self.cooperative = name, cooperative
        self.declarations: list[Declaration] = []
        self.data = bytearray()
        self.summary: list[str] = []
        self.widest = 0
        self.matrices: tuple[Matrix, ...] = ()  # those that a renderer may convert
        self._taken = {f"{name}_{each}" for each in _FRAME}

    def claim(self, name: str, *avoided: str) -> str:
        """This name or a like one, which nothing else in the export has or will get."""
        self._taken.add(name := unused(name, self._taken.union(avoided)))
        return name

    def store(self, values: NDArray[Any]) -> int:
        """Appends them to the buffer, and gives their offset in bytes."""
        start = len(self.data)
        if start + values.nbytes > 2**32 - ALIGNMENT:
            raise ValueError("the export takes 4 GiB or more, and a shader's offsets have 32 bits")
        self.data += values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
        self.data += bytes(-len(self.data) % ALIGNMENT)
        return start

    def add(self, declarations: list[Declaration], prefix: str, others: Mapping[str, str]) -> None:
        shared = {"WEIGHTS": f"{self.name}_WEIGHTS", "BASE": f"{self.name}_BASE"}
        names = dict.fromkeys(name for each in declarations for name in each.names)
        own = {name: self.claim(f"{prefix}_{name}") for name in names if name not in others}
        self.declarations += prefixed(declarations, prefix, {**own, **shared, **others})


def piece(file: str, title: str, /, **values: object) -> str:
    """The text after the line "//// title" in a file of this folder, with its $values filled in."""
    return _pieces(file)[title].substitute(values)


@functools.cache
def _pieces(file: str) -> dict[str, Template]:
    text = resources.files(__package__).joinpath(file).read_text("utf-8")
    _, *parts = re.split(r"^//// (.*)\n", text, flags=re.M)
    return {title: Template(text) for title, text in zip(parts[::2], parts[1::2], strict=True)}
