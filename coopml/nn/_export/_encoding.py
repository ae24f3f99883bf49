"""An encoding as GLSL and bytes. Its formulas are those of shaders/encoding/."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ... import _core
from .._encodings._encoding import Encoding
from .._encodings._parts import TCNN1, Kind, Part, tcnn1_strides
from ._linker import Declaration, parse, used_by
from ._shader import Shader, piece

_piece = partial(piece, "encoding.glsl")
_MACROS = {"BAND_LOOP": "", "LOAD": "", "NAN": "uintBitsToFloat(0x7FC00000u)"}


def add_encoding(shader: Shader, encoding: Encoding, function: str) -> None:
    """Declares `function(x, y)`."""
    if not encoding.dims:
        raise ValueError(f"a shader's function needs an input, and {encoding!r} takes none")
    values = encoding._values()
    table = 0 if values is None else shader.store(values)
    text, first_input, first_column = "", 0, 0
    for part in encoding._layout():
        width = _width(part)
        own = part._asdict() | {"input": first_input, "column": first_column, "width": width}
        own |= {"scale": np.float32(part.scale), "offset": np.float32(part.offset)}
        if part.kind >= Kind.GRID:
            own |= {"kind": int(part.kind), "staggered": int(part.staggered), "table": table // 4}
            text += _piece("grid", **own, constants=shader.store(_constants(part)) // 4)
        else:
            text += _piece(Kind(part.kind).name.lower(), **own)
        first_input, first_column = first_input + part.inputs, first_column + width
    entry = _piece("entry", inputs=encoding.dims, width=encoding.width, parts=text)

    # Ours stand in for what only coopml's own kernels have.
    ours = parse(_piece("support"))
    replaced = {name for each in ours for name in each.names} | {*_MACROS}
    types = [each for each in _runtime("encodings") if not replaced.intersection(each.names)]
    everything = [*types, *ours, *_runtime("fixed"), *_runtime("grid"), *parse(entry)]
    shader.add(used_by(["entry"], everything), function, {"entry": function, **_MACROS})
    shader.summary.append(f"after {encoding!r}")


def _runtime(file: str) -> Iterator[Declaration]:
    declarations = parse(_core.shader_text(f"encoding/{file}.glsl"))
    return (each for each in declarations if each.kind != "directive")


def _width(part: Part) -> int:
    if part.kind >= Kind.GRID:
        return part.number * part.features
    if part.kind == Kind.HARMONICS:
        return part.number**2
    return max(part.inputs, 1) * part.number * (2 if part.kind == Kind.FREQUENCY else 1)


def _constants(part: Part) -> NDArray[np.uint32]:
    """A grid's levels and box, as grid.glsl describes them. `add_grid` in encoding.c is alike."""
    tiled, place = part.kind == Kind.TILED_GRID, part.first_value
    constants = np.zeros((part.number + 2, 4), np.uint32)
    floats = constants.view(np.float32)
    for level, (cells, entries) in enumerate(part.levels):
        side = math.ceil(part.levels[0][0] if tiled and not part.staggered else cells) + 1
        hashed = not tiled and side**part.inputs > entries
        if part.staggered == TCNN1:
            hashed &= tcnn1_strides(side, part.inputs, entries)[1]
        mask = entries - 1 if hashed or part.staggered else 0xFFFFFFFF
        constants[level] = int(cells), place, 0 if hashed else side, mask
        if part.staggered:
            floats[level, 0] = cells
        place += entries * part.features
    low, high = np.array(part.box[: part.inputs], np.float32).T
    floats[-2:, : part.inputs] = low, 1 / (high - low)
    return constants
