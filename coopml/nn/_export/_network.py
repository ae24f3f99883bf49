"""A network or a bank as GLSL and bytes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._modules._layers import Floats, Layers, checked_weights, split
from ._encoding import add_encoding
from ._linker import parse, used_by
from ._shader import ALIGNMENT, Matrix, Shader, piece

_ROW_ALIGNMENT = 16  # Cooperative vectors ask for it, in bytes.
_MOST_WIDTH = 1024
_piece = partial(piece, "network.glsl")


def add_network(shader: Shader, net: Any, prefix: str, function: str) -> None:
    """Declares `function(x, y)`, or for a bank `function(id, x, y)`. `net` is a Trainable."""
    dtype, encoding, shape_of = net.dtype, net.encoding, net._shape_of()
    if shader.cooperative and dtype != np.float16:
        raise ValueError(
            "cooperative vectors take float16, and this network is float32. Export a copy made "
            "with from_weights(..., dtype=coopml.float16), or pass cooperative=False"
        )
    if shader.cooperative and len(net._shapes) > 1:
        raise ValueError(
            "NVIDIA's driver miscomputes cooperative vectors where neighbouring threads take "
            "networks of different shapes, as in this bank. Pass cooperative=False"
        )
    # A renderer can convert the matrices of one network: the one that the buffer starts with.
    is_convertible = shape_of is None and not shader.data
    text, starts = _piece("activations") + _piece(f"{dtype.name} weights"), []
    for family, (layers, values) in enumerate(net._families(net._parameters.numpy())):
        widths = [layers[0].inputs, *(layer.outputs for layer in layers)]
        if max(widths) > _MOST_WIDTH:
            raise ValueError(f"the network is {max(widths)} wide, and a shader takes {_MOST_WIDTH}")
        packed, matrices, biases = _pack(layers, values, dtype, shader.cooperative)
        starts.append(shader.store(packed) + packed.shape[1] * np.arange(len(packed)))
        text += "".join(_layers(family, layers, matrices, biases, shader, is_convertible))
        shader.widest = max(shader.widest, *widths)
        count = "" if shape_of is None else f"{len(packed)} x "
        shader.summary.append(f"{count}{' -> '.join(map(str, widths))}, with {dtype} weights")
        if is_convertible:
            shader.matrices = matrices

    sizes = {"inputs": net.in_features, "outputs": net.out_features, "width": widths[0]}
    names = {"entry": function}
    if encoding is not None:
        names["encode"] = shader.claim(f"{prefix}_encode")
        add_encoding(shader, encoding, names["encode"])
    sizes["features"] = _piece(
        "plain features" if encoding is None else "encoded features", **sizes
    )
    if shape_of is None:
        text += _piece("network", **sizes, start=starts[0][0])
    else:
        directory = np.stack([shape_of, shape_of], axis=1).astype(np.uint32)
        directory[np.argsort(shape_of, kind="stable"), 1] = np.concatenate(starts)
        cases = "".join(_piece("bank's case", family=family) for family in range(len(starts)))
        place = shader.store(directory) // 4
        text += _piece("bank", **sizes, count=len(shape_of), directory=place, cases=cases)
    shader.add(used_by(["entry"], parse(text)), prefix, names)


def _pack(
    layers: Layers, values: Floats, dtype: np.dtype[Any], cooperative: bool
) -> tuple[NDArray[np.uint8], tuple[Matrix, ...], list[int]]:
    """A row of bytes for each network, and where in it each matrix and each bias lies.

    The bytes serve both forms, so that a renderer can choose between them when it runs.
    """
    parts: list[NDArray[np.uint8]] = []
    matrices, biases = [], []

    def append(stacked: Floats, dtype: np.dtype[Any]) -> int:
        start = sum(part.shape[1] for part in parts)
        with np.errstate(under="ignore"):
            data = stacked.astype(dtype.newbyteorder("<")).reshape(len(stacked), -1).view(np.uint8)
        parts.append(np.pad(data, [(0, 0), (0, -data.shape[1] % ALIGNMENT)]))
        return start

    pairs = split(values.reshape(-1, values.shape[-1]), layers)
    for weight, bias in checked_weights(pairs, dtype, stacked=True):
        _, rows, columns = weight.shape
        padding = -columns % (_ROW_ALIGNMENT // dtype.itemsize)
        offset = append(np.pad(weight, [(0, 0), (0, 0), (0, padding)]), dtype)
        stride = (columns + padding) * dtype.itemsize
        matrices.append(Matrix(rows, columns, offset, stride, rows * stride))
        wide = 0 if bias is None else append(bias, bias.dtype)
        narrow = wide if bias is None or dtype == bias.dtype else append(bias, dtype)
        biases.append(narrow if cooperative else wide)
    return np.concatenate(parts, axis=1), tuple(matrices), biases


def _layers(
    family: int,
    layers: Layers,
    matrices: tuple[Matrix, ...],
    biases: list[int],
    shader: Shader,
    is_convertible: bool,
) -> Iterator[str]:
    """The text of `layers<family>(offset, x, y)`."""
    *hidden, last = (layer.activation for layer in layers)
    sizes = {"inputs": layers[0].inputs, "outputs": layers[-1].outputs, "depth": len(layers)}
    layout, offsets = f"{shader.name}_LAYOUT", f"{shader.name}_OFFSETS"
    if not is_convertible:
        layout = "gl_CooperativeVectorMatrixLayoutRowMajorNV"
        offsets = ", ".join(f"{matrix.offset}u" for matrix in matrices)
    yield _piece("open", **sizes, family=family)
    form = "cooperative" if shader.cooperative else "plain"
    yield _piece(f"{form} input", **sizes, offsets=offsets)

    # The last activation is left to the output, which has it in float32.
    for number, activation in enumerate([*hidden, "none"]):
        matrix, bias, has_bias = matrices[number], biases[number], layers[number].has_bias
        own = matrix._asdict() | {"operand": f"h{number}", "result": f"h{number + 1}"}
        own |= {"activation": activation, "number": number, "layout": layout}
        if shader.cooperative:
            yield _piece("cooperative layer" + " with bias" * has_bias, **own, bias=bias)
            if activation != "none":
                on_vectors = activation in ("relu", "leaky_relu")
                yield _piece(f"cooperative {activation if on_vectors else 'activation'}", **own)
        else:
            first = f"uintBitsToFloat(WEIGHTS[start + {bias // 4}u + j])" if has_bias else "0.0"
            words = {"first_word": matrix.offset // 4, "row_words": matrix.stride // 4}
            yield _piece("plain layer", **own, **words, bias=first)

    yield _piece("output", **sizes, activation="none" if last == "softmax" else last)
    if last == "softmax":
        yield _piece("softmax output", **sizes)
    yield "}\n"
