"""An export while it is put together: its declarations, and the bytes of its buffer."""

import functools
import re
from importlib import resources
from string import Template
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ._linker import Declaration, prefixed

# Cooperative vectors ask for it, in bytes.
ALIGNMENT = 64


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

    def store(self, values: NDArray[Any]) -> int:
        """Appends them to the buffer, and gives their offset in bytes."""
        start = len(self.data)
        if start + values.nbytes > 2**32 - ALIGNMENT:
            raise ValueError("the export takes 4 GiB or more, and a shader's offsets have 32 bits")
        self.data += values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
        self.data += bytes(-len(self.data) % ALIGNMENT)
        return start

    def add(self, declarations: list[Declaration], prefix: str, **others: str) -> None:
        shared = {"WEIGHTS": f"{self.name}_WEIGHTS", "BASE": f"{self.name}_BASE"}
        self.declarations += prefixed(declarations, prefix, shared | others)


def piece(file: str, title: str, /, **values: object) -> str:
    """The text after the line "//// title" in a file of this folder, with its $values filled in."""
    return _pieces(file)[title].substitute(values)


@functools.cache
def _pieces(file: str) -> dict[str, Template]:
    text = resources.files(__package__).joinpath(file).read_text("utf-8")
    _, *parts = re.split(r"^//// (.*)\n", text, flags=re.M)
    return {title: Template(text) for title, text in zip(parts[::2], parts[1::2], strict=True)}
