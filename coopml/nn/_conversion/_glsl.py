"""A network as GLSL and bytes, for a user's own renderer."""

import functools
import operator
import re
from collections.abc import Iterator
from string import Template
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._kernel._text import is_reserved
from .._modules._layers import Layer, Weights, checked_weights

# Cooperative vectors ask for these alignments, in bytes.
_MATRIX_ALIGNMENT, _ROW_ALIGNMENT = 64, 16
_MOST_WIDTH = 1024
# The words that GLSL keeps besides its types and statements, and the source's own that would clash.
_TAKEN = re.compile(
    r"(in)?out|in|const|uniform|buffer|shared|attribute|varying|coherent|volatile|restrict|layout"
    r"|(read|write)only|centroid|flat|smooth|noperspective|patch|sample|invariant|precise|discard"
    r"|subroutine|(low|medium|high|super)p|precision|common|partition|active|asm|class|union|enum"
    r"|typedef|template|this|resource|goto|(no)?inline|public|static|extern(al)?|interface|long"
    r"|short|half|fixed|unsigned|(in|out)put|filter|sizeof|cast|namespace|using|atomic_uint|main"
    r"|[iu]?(sampler|image|texture|subpassInput)(\d\w+|Cube\w*|Buffer)|sampler|[hf]vec[234]"
    r"|x|y|GL(_\w*)?|gl|\w*_(_\w*)?"
)


class Matrix(NamedTuple):
    """Where a layer's row-major matrix lies in the weights. Sizes are in bytes."""

    rows: int
    columns: int
    offset: int
    stride: int
    size: int


class Export:
    """What `to_glsl` gives. It also unpacks as `source, weights`."""

    def __init__(self, source: str, weights: bytes, matrices: tuple[Matrix, ...]) -> None:
        self.source, self.weights, self.matrices = source, weights, matrices

    def __iter__(self) -> Iterator[Any]:
        return iter((self.source, self.weights))

    def __repr__(self) -> str:
        lines = self.source.count("\n")
        return f"<{lines} lines of GLSL, and {len(self.weights):,} bytes of weights>"


class _Placed(NamedTuple):
    matrix: Matrix
    bias: int  # of the float32 copy
    narrow_bias: int  # of the copy in the network's dtype, which cooperative vectors take


def export(
    layers: tuple[Layer, ...],
    pairs: Weights,
    dtype: np.dtype[Any],
    name: str,
    cooperative: bool,
    descriptor: tuple[int, int],
) -> Export:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if not (name.isascii() and name.isidentifier()) or is_reserved(name) or _TAKEN.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a function in GLSL")
    descriptor_set, binding = map(operator.index, descriptor)
    if min(descriptor_set, binding) < 0:
        raise ValueError(f"set and binding cannot be negative: {descriptor}")
    if cooperative and dtype != np.float16:
        raise ValueError(
            "cooperative vectors take float16, and this network is float32. Export a copy made "
            "with from_weights(..., dtype=coopml.float16), or pass cooperative=False"
        )
    widths = [layers[0].inputs, *(layer.outputs for layer in layers)]
    if max(widths) > _MOST_WIDTH:
        raise ValueError(f"the network is {max(widths)} wide, and a shader takes {_MOST_WIDTH}")
    weights, placed = _pack(checked_weights(pairs, dtype), dtype)

    matrices = tuple(each.matrix for each in placed)
    values = {
        "name": name,
        "dtype": dtype.name,
        "widths": " -> ".join(map(str, widths)),
        "inputs": widths[0],
        "outputs": widths[-1],
        "widest": max(widths),
        "depth": len(layers),
        "size": len(weights),
        "set": descriptor_set,
        "binding": binding,
        "offsets": ", ".join(f"{matrix.offset}u" for matrix in matrices),
        "table": "\n".join(
            "//" + "".join(f"{cell:>9}" for cell in row) for row in (Matrix._fields, *matrices)
        ),
    }
    pieces = _pieces(layers, placed, name, dtype, cooperative)
    source = "".join(_templates()[piece].substitute(values, **own) for piece, own in pieces)
    return Export(source, weights, matrices)


@functools.cache
def _templates() -> dict[str, Template]:
    _, *parts = re.split(r"^//// (.*)\n", _core.shader_text("user/export.glsl"), flags=re.M)
    return {name: Template(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}


def _pack(pairs: Weights, dtype: np.dtype[Any]) -> tuple[bytes, list[_Placed]]:
    """Packs the weights into bytes, and gives each layer's place in them.

    One layout serves both forms, so that a renderer can choose between them when it runs.
    """
    data, placed = bytearray(), []

    def append(values: Any, dtype: np.dtype[Any]) -> int:
        start = len(data)
        with np.errstate(under="ignore"):
            data.extend(values.astype(dtype.newbyteorder("<")).tobytes())
        data.extend(bytes(-len(data) % _MATRIX_ALIGNMENT))
        return start

    for weight, bias in pairs:
        rows, columns = weight.shape
        padded = np.pad(weight, [(0, 0), (0, -columns % (_ROW_ALIGNMENT // dtype.itemsize))])
        stride = padded.shape[1] * dtype.itemsize
        matrix = Matrix(rows, columns, append(padded, dtype), stride, rows * stride)
        wide = 0 if bias is None else append(bias, bias.dtype)
        narrow = wide if bias is None or dtype == bias.dtype else append(bias, dtype)
        placed.append(_Placed(matrix, wide, narrow))
    return bytes(data), placed


def _pieces(
    layers: tuple[Layer, ...],
    placed: list[_Placed],
    name: str,
    dtype: np.dtype[Any],
    cooperative: bool,
) -> Iterator[tuple[str, dict[str, object]]]:
    """The pieces of shaders/user/export.glsl in order, each with the values that are its own."""
    *hidden, last = (layer.activation for layer in layers)
    on_vectors = {"relu", "leaky_relu"} if cooperative else set()
    functions = sorted(({*hidden} - on_vectors | {last}) - {"none", "softmax"})

    def activated(activation: str, value: str) -> str:
        return f"{name}_{activation}({value})" if activation in functions else value

    if cooperative:
        opening = ["start", "cooperative start", "buffer", *functions, "open", "cooperative input"]
    else:
        opening = ["start", "buffer", f"{dtype.name} weights", *functions, "open", "plain input"]
    yield from ((piece, {}) for piece in opening)

    # The last activation is left to the output, which has it in float32.
    for number, (layer, place, activation) in enumerate(
        zip(layers, placed, [*hidden, "none"], strict=True)
    ):
        own = place.matrix._asdict() | {"operand": f"h{number}", "result": f"h{number + 1}"}
        if cooperative:
            own |= {"number": number, "bias": place.narrow_bias, "activation": activation}
            yield "cooperative layer" + " with bias" * layer.has_bias, own
            if activation != "none":
                yield f"cooperative {activation if activation in on_vectors else 'activation'}", own
        else:
            bias = f"uintBitsToFloat({name}_WEIGHTS[start + {place.bias // 4}u + j])"
            own |= {"first_word": place.matrix.offset // 4, "row_words": place.matrix.stride // 4}
            own |= {"bias": bias if layer.has_bias else "0.0"}
            yield "plain layer", own | {"activated": activated(activation, "sum")}

    logit = f"h{len(layers)}[j]"
    yield "output", {"activated": activated(last, f"float({logit})" if cooperative else logit)}
    if last == "softmax":
        yield "softmax output", {}
    yield "close", {}
