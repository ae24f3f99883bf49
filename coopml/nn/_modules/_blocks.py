"""Block formats, and their layout on the device, which csrc/ops/matmul/quantized.h describes.

shaders/matmul/formats.glsl says what their bits mean.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..._core import Array, Device
from ..._functions._creation import asarray, zeros

Blocks: TypeAlias = Array | NDArray[np.uint8]
_Rows = TypeVar("_Rows", bound=Array | NDArray[Any])


class Format(NamedTuple):
    name: str
    block: int  # the weights in a block
    block_bytes: int
    bits: int  # of a code
    group_size: int  # the weights that share a scale
    head_is_last: bool = False


GGUF_FORMATS = {
    format.name: format
    for format in [
        Format("Q4_0", block=32, block_bytes=18, bits=4, group_size=32),
        Format("Q4_1", block=32, block_bytes=20, bits=4, group_size=32),
        Format("Q5_0", block=32, block_bytes=22, bits=5, group_size=32),
        Format("Q5_1", block=32, block_bytes=24, bits=5, group_size=32),
        Format("Q8_0", block=32, block_bytes=34, bits=8, group_size=32),
        Format("Q2_K", block=256, block_bytes=84, bits=2, group_size=16, head_is_last=True),
        Format("Q3_K", block=256, block_bytes=110, bits=3, group_size=16, head_is_last=True),
        Format("Q4_K", block=256, block_bytes=144, bits=4, group_size=32),
        Format("Q5_K", block=256, block_bytes=176, bits=5, group_size=32),
        Format("Q6_K", block=256, block_bytes=210, bits=6, group_size=16, head_is_last=True),
        Format("IQ4_NL", block=32, block_bytes=18, bits=4, group_size=32),
        Format("IQ4_XS", block=256, block_bytes=136, bits=4, group_size=32),
    ]
}


def gguf_format(name: str) -> Format:
    if (name := getattr(name, "name", name)) not in GGUF_FORMATS:
        raise ValueError(f"the block format {name!r} is none of {', '.join(GGUF_FORMATS)}")
    return GGUF_FORMATS[name]


def to_words(
    pieces: Iterable[Blocks], format: Format, outputs: int, inputs: int, device: Device | None
) -> Any:
    """Rows of whole blocks in the device's layout: on `device`, or else in NumPy."""
    shape, done = (outputs, _row_words(format, inputs)), 0
    words = np.zeros(shape, np.uint32) if device is None else zeros(shape, np.uint32, device=device)
    for piece in pieces:
        if device is None or not isinstance(piece, Array):
            piece = np.ascontiguousarray(piece)
        else:
            piece = piece.reshape(-1).copy().reshape(piece.shape)
        rows = piece if device is None else asarray(piece, device=device)
        for stored, given in _parts(words[done : done + len(rows)], rows, format):
            stored[...] = given
        done += len(rows)
    return words


def in_pieces(rows: _Rows, size: int = 1 << 25) -> Iterator[_Rows]:
    """Whole rows, about `size` items at a time, which bounds the scratch memory."""
    at_once = max(size // rows.shape[1], 1)
    return (cast("_Rows", rows[n : n + at_once]) for n in range(0, len(rows), at_once))


def from_words(words: NDArray[np.uint32], format: Format, inputs: int) -> NDArray[np.uint8]:
    """The inverse of `to_words`."""
    blocks = np.zeros((len(words), row_bytes(format, inputs)), np.uint8)
    for stored, given in _parts(words, blocks, format):
        given[...] = stored
    return blocks


def row_bytes(format: Format, inputs: int) -> int:
    """Of the whole blocks that hold this many weights."""
    return -(-inputs // format.block) * format.block_bytes


def _row_words(format: Format, inputs: int) -> int:
    left_out = -inputs % format.block // 64 * 32 if format.name == "Q4_K" else 0
    return -(-(row_bytes(format, inputs) - left_out) // 16) * 4


def _parts(words: Any, blocks: Any, format: Format) -> list[tuple[Any, Any]]:
    """Views of the same values in both layouts."""
    if format.block_bytes % 16 == 0:
        return [(words, blocks.view(np.uint32)[:, : words.shape[1]])]
    size, head = format.block_bytes // 2, format.block_bytes % 16 // 2
    stored, given = words.view(np.uint16), blocks.view(np.uint16).reshape(len(blocks), -1, size)
    bodies, heads = given[..., head:], given[..., :head]
    if format.head_is_last:
        bodies, heads = given[..., :-head], given[..., -head:]
    middle, end = given.shape[1] * (size - head), given.shape[1] * size
    return [
        (stored[:, :middle].reshape(bodies.shape), bodies),
        (stored[:, middle:end].reshape(heads.shape), heads),
    ]
