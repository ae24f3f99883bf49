"""tiny-cuda-nn's vector of parameters, and how a coopml Module computes the same with it.

The vector holds each layer's (outputs, inputs) matrix by rows, with the first inputs and the last
outputs padded, and then each grid's (entries, features) table.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import nn
from ..nn._conversion._config_model import (
    ACTIVATIONS,
    ALIGNMENT,
    Padded,
    read_encoding,
    read_network,
)
from ..nn._conversion._config_reader import Section, listed
from ..nn._encodings._parts import tcnn1_strides
from ..nn._modules._layers import activation_names, random_weights
from ..nn._training._optimizers import count

# There they are f(10 x) / 10, so the weights before and after them take those factors.
_SHARPENED = {"Softplus": "softplus", "Squareplus": "squareplus"}
_SHARPNESS = 10
_GRID_LAYOUTS = {1: "tcnn1", 2: "tcnn"}  # by tiny-cuda-nn's version


class Layout(NamedTuple):
    encoding: Padded
    shapes: list[tuple[int, ...]]  # of the matrices, and then of the tables
    gains: list[int]  # by which each layer's outputs are larger here; none for a bare encoding
    outputs: int
    version: int

    def weights(self, params: torch.Tensor, jit_fusion: bool) -> list[torch.Tensor]:
        """The Module's parameters."""
        sizes = [*map(math.prod, self.shapes)]
        if params.shape != (sum(sizes),):
            raise ValueError(f"params must have shape ({sum(sizes)},), not {tuple(params.shape)}")
        parts = [x.view(shape) for x, shape in zip(params.split(sizes), self.shapes, strict=True)]
        if layers := len(self.gains):
            parts[0] = parts[0][:, self.encoding.columns(jit_fusion)]
            parts[layers - 1] = parts[layers - 1][: self.outputs]
        for k, (before, after) in enumerate(zip([1, *self.gains], self.gains, strict=False)):
            parts[k] = parts[k] * (after / before)
        grids = (part for part, _ in self.encoding.parts if hasattr(part, "table"))
        for k, grid in enumerate(grids, layers):
            if isinstance(grid, nn.TiledGrid) and self.version == 2:
                parts[k] = _tiles(grid, parts[k])
        return parts

    def result(self, y: torch.Tensor, jit_fusion: bool) -> torch.Tensor:
        """tiny-cuda-nn's result, from the Module's."""
        if not self.difference():
            return y
        if self.gains:
            return y / self.gains[-1]
        padded = y.new_zeros(*y.shape[:-1], self.outputs)
        padded[..., self.encoding.columns(jit_fusion)] = y
        return padded

    def depends_on_version(self) -> bool:
        """Whether tiny-cuda-nn 1 and 2 give different results with the same parameters."""
        return any(
            _level_differs(grid, cells + 1, entries)
            for grid, _ in self.encoding.parts
            if isinstance(grid, nn.HashGrid | nn.TiledGrid)
            for cells, entries in zip(grid.resolutions, grid._sizes, strict=True)
        )

    def difference(self) -> str | None:
        """Why the Module's result is not yet tiny-cuda-nn's, if it is not."""
        if self.gains:
            return None if self.gains[-1] == 1 else "the output activation is f(10 x) / 10"
        is_padded = any(padding for _, padding in self.encoding.parts)
        return "there is padding between the parts" if is_padded else None


def _level_differs(grid: nn.HashGrid | nn.TiledGrid, side: int, entries: int) -> bool:
    strides, hashes = tcnn1_strides(side, grid.dims, entries)
    if isinstance(grid, nn.HashGrid):
        return hashes != bool(side**grid.dims > entries)
    # An index wraps at 32 bits, and then at the entries.
    period = entries if entries.bit_count() == 1 else 2**32
    first = int(side**grid.dims < 2**32)
    return any((first * side**axis - stride) % period for axis, stride in enumerate(strides))


def _tiles(grid: nn.TiledGrid, table: torch.Tensor) -> torch.Tensor:
    """tiny-cuda-nn 2 reads only the first entry of a level with 2**32 vertices or more."""
    indexed = sum((cells + 1) ** grid.dims < 2**32 for cells in grid.resolutions)
    levels = table.unflatten(0, (len(grid.resolutions), -1))
    coarse, fine = levels[:indexed], levels[indexed:]
    return torch.cat([coarse, fine[:, :1].expand_as(fine)]).flatten(0, 1)


def read_layout(
    name: str,
    inputs: int,
    outputs: int | None,
    sections: Mapping[str, Any],
    seed: int,
    version: int,
) -> tuple[Layout, nn.Module, torch.Tensor]:
    """The layout, the Module, and the first parameters of the class with this name."""
    inputs, rng = count(inputs, "n_input_dims", 1), np.random.default_rng(count(seed, "seed"))
    problems: list[str] = []
    ignored: list[str] = []
    root = Section(sections, "", problems, ignored)
    section, network = root.section("encoding"), None
    padded = read_encoding(section, inputs, rng, layout=_GRID_LAYOUTS[version])
    if "network" in sections:
        network = read_network(root.section("network"), ACTIVATIONS | _SHARPENED)
        padded = padded and padded.aligned(ALIGNMENT)
    encoding = padded and section.build(padded.encoding)
    if problems or not padded or not encoding:
        raise ValueError(f"{name} does not support these options:{listed(problems)}")
    if ignored:
        message = f"{name} ignores these unknown options, as tiny-cuda-nn does:{listed(ignored)}"
        warnings.warn(message, stacklevel=5)

    module: nn.Module = encoding
    arrays = [part.table() for part, _ in padded.parts if hasattr(part, "table")]
    if network is None:
        gains, outputs = [], padded.width
    else:
        hidden, activation, output_activation = network
        outputs = count(outputs, "n_output_dims", 1)
        names = activation_names(activation, output_activation, len(hidden) + 1)
        widths = network.padded_widths(padded, outputs)
        pairs = random_weights(widths, names, False, rng, limits=network.limits(widths))
        arrays = [weight for weight, _ in pairs] + arrays
        gains = [_SHARPNESS if each in _SHARPENED.values() else 1 for each in names]
        widths = [encoding.width, *hidden, outputs]
        module = nn.MLP(widths, activation, output_activation, False, seed=rng, encoding=encoding)
    first = np.concatenate([np.zeros(0, np.float32), *(x.ravel() for x in arrays)])
    layout = Layout(padded, [x.shape for x in arrays], gains, outputs, version)
    return layout, module, torch.from_numpy(first)
