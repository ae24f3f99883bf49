"""Dense layers in a file: one network's, or those of several of one shape, stacked."""

from typing import Any

import numpy as np

from ..._files._storage import Description, Reader, Tensors, fields
from ._layers import Floats, Layers, activation_names, checked_weights, join, split


def describe_layers(
    layers: Layers, values: Floats, dtype: np.dtype[Any], tensors: Tensors, prefix: str
) -> list[Description]:
    """Adds the layers' tensors for a file, and describes the layers.

    `values` is one network's vector, or has such a row for each network.
    """
    pairs = split(values, layers)
    # Training can outgrow the dtype. A file that would not load must not replace a good one.
    try:
        checked_weights(pairs, dtype, stacked=values.ndim == 2)
    except ValueError as error:
        raise ValueError(f"cannot save a network that has diverged: {error}") from None
    for index, (weight, bias) in enumerate(pairs):
        tensors[f"{prefix}layers.{index}.weight"] = weight
        if bias is not None:
            tensors[f"{prefix}layers.{index}.bias"] = bias
    return [
        {"inputs": inputs, "outputs": outputs, "bias": has_bias, "activation": name}
        for inputs, outputs, has_bias, name in layers
    ]


def restore_layers(
    described: list[object], dtype: np.dtype[Any], reader: Reader, prefix: str, *count: int
) -> tuple[Layers, Floats]:
    """The inverse of `describe_layers`. `count` is given for stacked networks."""
    weights, names = [], []
    for index, layer in enumerate(described):
        inputs, outputs, has_bias, name = fields(
            layer, inputs=int, outputs=int, bias=bool, activation=str
        )
        stem = f"{prefix}layers.{index}"
        weight = reader.tensor(f"{stem}.weight", (*count, outputs, inputs))
        bias = reader.tensor(f"{stem}.bias", (*count, outputs)) if has_bias else None
        weights.append((weight, bias))
        names.append(name)
    pairs = checked_weights(weights, dtype, stacked=bool(count))
    return join(pairs, activation_names(names[:-1], names[-1], len(pairs)))
