"""A texture's parts in a file (see docs/textures.md)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import coopml as cm
from coopml import nn
from coopml.storage import Description, Reader, Tensors, fields

from ._layout import Layout
from ._maps import MOST_VALUE, WHITES, Channels, TextureMap, describe_maps


class Parts(NamedTuple):
    """All that a texture is, on the host."""

    layout: Layout
    maps: dict[str, TextureMap]
    channels: Channels
    grids: NDArray[np.uint32]
    decoder: nn.MLP


def as_stored(decoder: nn.MLP) -> nn.MLP:
    """A copy with its weights and biases rounded as a file rounds them."""
    layers = [
        (w.astype(np.float16), np.zeros(len(w), np.float16) if b is None else b.astype(np.float16))
        for w, b in decoder.weights()
    ]
    return nn.MLP.from_weights(layers, decoder.activation, decoder.output_activation, cm.float16)


def describe_parts(parts: Parts, tensors: Tensors, prefix: str) -> Description:
    tensors[f"{prefix}grids"] = parts.grids
    tensors[f"{prefix}channels"] = np.stack(parts.channels, axis=1)
    decoder = parts.decoder
    for index, (weight, bias) in enumerate(decoder.weights()):
        tensors[f"{prefix}decoder.{index}.weight"] = weight.astype(np.float16)
        tensors[f"{prefix}decoder.{index}.bias"] = np.asarray(bias, np.float16)
    hidden = decoder.activation or "none"
    names = [hidden] * (len(decoder.widths) - 2) if isinstance(hidden, str) else [*hidden]
    names.append(decoder.output_activation or "none")
    return {
        "layout": parts.layout.describe(),
        "maps": [
            {"name": name, "dtype": each.dtype.name, "shape": [*each.shape]}
            for name, each in parts.maps.items()
        ],
        "decoder": [
            {"outputs": outputs, "activation": name}
            for outputs, name in zip(decoder.widths[1:], names, strict=True)
        ],
    }


def restore_parts(description: Description, reader: Reader, prefix: str) -> Parts:
    stored, listed, layers = fields(description, layout=dict, maps=list, decoder=list)
    layout = Layout.restore(stored)
    maps = _restore_maps(listed, layout)
    table = reader.tensor(f"{prefix}channels", (layout.channels, len(Channels._fields)), np.float64)
    channels = Channels(*table.T)
    is_valid = (abs(table) <= 8 * MOST_VALUE).all() and (channels.low <= channels.high).all()
    for each in maps.values():
        dtype, own = each.dtype, each.channels
        if dtype.name in WHITES:
            is_valid &= channels.low[own].min() >= 0 and channels.high[own].max() <= 1
    if not is_valid or (channels.knee < 0).any():
        raise ValueError("the ranges of its channels are damaged")

    weights, names, inputs = [], [], layout.inputs
    for index, layer in enumerate(layers):
        outputs, name = fields(layer, outputs=int, activation=str)
        weight = reader.tensor(f"{prefix}decoder.{index}.weight", (outputs, inputs), np.float16)
        bias = reader.tensor(f"{prefix}decoder.{index}.bias", (outputs,), np.float16)
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            raise ValueError(f"layer {index} of its decoder holds NaN or infinity")
        weights.append((weight, bias))
        names.append(name)
        inputs = outputs
    if not layers or inputs != layout.channels:
        raise ValueError(f"its decoder does not give its {layout.channels} channels")
    decoder = nn.MLP.from_weights(weights, names[:-1], names[-1], cm.float16)
    grids = reader.tensor(f"{prefix}grids", (layout.words,), np.uint32)
    return Parts(layout, maps, channels, grids, decoder)


def _restore_maps(listed: list[object], layout: Layout) -> dict[str, TextureMap]:
    kinds = {}
    for each in listed:
        name, dtype, shape = fields(each, name=str, dtype=str, shape=list)
        if name in kinds:
            raise ValueError(f"it has two maps named {name!r}")
        if any(type(n) is not int for n in shape) or shape[:2] != [layout.height, layout.width]:
            raise ValueError(f"map {name!r} has the shape {shape}, which does not fit its grids")
        kinds[name] = dtype, tuple(shape)
    maps = describe_maps(kinds)
    if max(each.channels.stop for each in maps.values()) != layout.channels:
        raise ValueError(f"its maps do not have its {layout.channels} channels")
    return maps
