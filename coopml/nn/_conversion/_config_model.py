"""The network and the encoding of a tiny-cuda-nn configuration, with its padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._encodings._composite import Composite
from .._encodings._encoding import Encoding
from .._encodings._fixed_encodings import (
    Frequency,
    Identity,
    OneBlob,
    Ones,
    SphericalHarmonics,
    TriangleWave,
)
from .._encodings._grid import DenseGrid, HashGrid, TiledGrid
from .._modules._layers import MAX_LAYERS
from ._config_reader import Section

ALIGNMENT = 16  # tiny-cuda-nn pads a network's input and output to a multiple of this.
_NETWORKS = ("FullyFusedMLP", "CutlassMLP", "MLP", "MegakernelMLP")
ACTIVATIONS = {
    "None": "none",
    "ReLU": "relu",
    "LeakyReLU": "leaky_relu",
    "SiLU": "silu",
    "Exponential": "exp",
    "Sine": "sine",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}
_GRID_OTYPES = {"Grid": "Hash", "HashGrid": "Hash", "DenseGrid": "Dense", "TiledGrid": "Tiled"}
_GRIDS = {"Hash": HashGrid, "Dense": DenseGrid, "Tiled": TiledGrid, "Tile": TiledGrid}
# Each encoding's options, in the order that its class takes them after `dims`, with defaults.
_PLAIN_ENCODINGS: dict[str, tuple[Callable[..., Encoding], dict[str, Any]]] = {
    "Frequency": (Frequency, {"n_frequencies": 12}),
    "TriangleWave": (TriangleWave, {"n_frequencies": 12}),
    "OneBlob": (OneBlob, {"n_bins": 16}),
    "Identity": (Identity, {"scale": 1.0, "offset": 0.0}),
}
_ENCODINGS = (*_GRID_OTYPES, *_PLAIN_ENCODINGS, "SphericalHarmonics", "Composite")
# Options that are supported only with these values, which are their defaults.
_GRID_FIXED = {"stochastic_interpolation": False, "fixed_point_pos": False, "hash": "CoherentPrime"}
# A configuration that changes the type of its parent's encoding still inherits the options.
_ENCODING_OPTIONS = {
    *(name for _, options in _PLAIN_ENCODINGS.values() for name in options),
    *("n_levels", "n_features_per_level", "log2_hashmap_size", "base_resolution"),
    *("per_level_scale", "interpolation", "type", *_GRID_FIXED, "degree"),
}


class Padded(NamedTuple):
    """An encoding, with the columns that tiny-cuda-nn adds to it."""

    parts: list[tuple[Encoding, int]]  # each with its padding: zeros for a grid, and otherwise ones
    alignment: int = 1  # of its first column

    @property
    def width(self) -> int:
        return sum(part.width + padding for part, padding in self.parts)

    def aligned(self, alignment: int) -> Padded:
        last = [(part, padding + -self.width % alignment) for part, padding in self.parts[-1:]]
        return self._replace(parts=self.parts[:-1] + last)

    def then(self, other: Padded) -> Padded:
        parts = self.aligned(other.alignment).parts + other.aligned(other.alignment).parts
        return Padded(parts, math.lcm(self.alignment, other.alignment))

    def encoding(self) -> Encoding:
        """The parts as one encoding, with all the ones last. The zeros are left out."""
        parts = [part for part, _ in self.parts]
        if ones := sum(padding for part, padding in self.parts if not part._parameters):
            parts.append(Ones(ones))
        return parts[0] if len(parts) == 1 else Composite(*parts)

    def columns(self, jit_fusion: bool) -> list[int]:
        """Where tiny-cuda-nn has each feature of `encoding()`."""
        features: list[int] = []
        ones: list[int] = []
        end = 0
        for part, padding in self.parts:
            start, end = end, end + part.width + padding
            # Only its precompiled kernel for harmonics puts the padding first.
            first = start + padding * (isinstance(part, SphericalHarmonics) and not jit_fusion)
            features += range(first, first + part.width)
            if not part._parameters:
                ones += [*range(start, first), *range(first + part.width, end)]
        return features + ones


class Architecture(NamedTuple):
    """A network, but for its input and its output."""

    hidden: list[int]
    activation: str | None
    output_activation: str | None

    def padded_widths(self, encoding: Padded, outputs: int) -> list[int]:
        return [encoding.width, *self.hidden, outputs + -outputs % ALIGNMENT]

    def limits(self, widths: list[int]) -> list[float]:
        """The range of each layer's first weights: SIREN's for sines, and otherwise Glorot's."""
        if self.activation == "sine":
            return [30 / widths[0], *(math.sqrt(6 / inputs) for inputs in widths[1:-1])]
        return [math.sqrt(6 / (inputs + outputs)) for inputs, outputs in pairwise(widths)]


def read_network(section: Section, activations: Mapping[str, str] = ACTIVATIONS) -> Architecture:
    with section:
        section.otype(_NETWORKS, "MLP")
        section.only({"feedback_alignment": False})
        return Architecture(
            [section.get("n_neurons", 128, 1, 2**16)]
            * section.get("n_hidden_layers", 5, 0, MAX_LAYERS - 1),
            activations.get(section.choice("activation", activations, "ReLU")),
            activations.get(section.choice("output_activation", activations, "None")),
        )


def read_encoding(
    section: Section,
    dims: int,
    rng: np.random.Generator,
    finest: int | None = None,
    layout: str = "tcnn",
) -> Padded | None:
    """None if the section has noted a problem. `finest` is a grid's last resolution by default."""
    with section:
        section.tolerated = section.inherited & _ENCODING_OPTIONS
        if section.get("n_dims_to_encode", dims) != dims:
            section.refuse("n_dims_to_encode", f"it differs from n_input_dims, {dims}")
        otype = section.otype(_ENCODINGS, "OneBlob")
        if otype in _GRID_OTYPES:
            return _grid(section, _GRID_OTYPES[otype], dims, rng, finest, layout)
        if otype in _PLAIN_ENCODINGS:
            cls, options = _PLAIN_ENCODINGS[otype]
            part = section.build(cls, dims, *(section.get(*each) for each in options.items()))
        elif otype == "SphericalHarmonics":
            if dims != 3:
                section.refuse("", f"SphericalHarmonics takes 3 inputs, not {dims}")
            part = section.build(SphericalHarmonics, section.get("degree", 4), unit_cube=True)
        else:
            return _composite(section, dims, rng, finest, layout) if otype else None
        return None if part is None else Padded([(part, 0)])


def _grid(
    section: Section,
    default_type: str,
    dims: int,
    rng: np.random.Generator,
    finest: int | None,
    layout: str,
) -> Padded | None:
    section.only(_GRID_FIXED)
    cls = _GRIDS.get(section.choice("type", _GRIDS, default_type), HashGrid)
    features = section.get("n_features_per_level", 2, 1)
    totals = [name for name in ("n_features", "n_grid_features") if name in section.unread]
    if totals and "n_levels" in section.unread:
        section.refuse(totals[0], "give either it or n_levels")
    levels = section.get("n_levels", 16, 1)
    if totals:
        levels, spare = divmod(section.get(totals[0], features), features)
        if spare:
            section.refuse(totals[0], "it must be a multiple of n_features_per_level")
    base = section.get("base_resolution", 16, 1)
    if finest and finest < base and "per_level_scale" not in section.unread:
        section.refuse("base_resolution", f"{base} is above finest_resolution, {finest}")
        finest = base
    finest = finest or (256 if cls is DenseGrid else None)
    scale = (finest / base) ** (1 / (levels - 1)) if finest and levels > 1 else 2.0
    log2_size = section.get("log2_hashmap_size", 19)
    interpolation = section.choice("interpolation", ("Nearest", "Linear", "Smoothstep"), "Linear")
    grid = section.build(
        cls,
        dims,
        levels,
        features,
        **({"log2_size": log2_size} if cls is HashGrid else {}),
        base_resolution=base,
        scale=section.get("per_level_scale", scale),
        interpolation=interpolation.lower() or "linear",
        layout=layout,
        seed=rng,
    )
    return None if grid is None else Padded([(grid, 0)], alignment=features)


def _composite(
    section: Section, dims: int, rng: np.random.Generator, finest: int | None, layout: str
) -> Padded | None:
    section.only({"reduction": "Concatenation"})
    nested = section.unread.pop("nested", None)
    if not isinstance(nested, list | tuple):
        section.refuse("nested", "a Composite needs a list of encodings")
        return None
    children = [section.child(f"nested[{index}]", each) for index, each in enumerate(nested)]
    sizes = [
        child.get("n_dims_to_encode", 0) if "n_dims_to_encode" in child.unread else None
        for child in children
    ]
    rest = dims - sum(filter(None, sizes))
    if sizes.count(None) > 1:
        section.refuse("nested", "only one part may leave out n_dims_to_encode")
    elif rest < 0 or (rest > 0 and None not in sizes):
        section.refuse("nested", f"the parts take {dims - rest} inputs, but there are {dims}")
    whole: Padded | None = Padded([])
    start = 0
    for child, given in zip(children, sizes, strict=True):
        size = max(rest, 0) if given is None else given
        child.only({"dims_to_encode_begin": start})
        start += size
        if size:
            part = read_encoding(child, size, rng, finest, layout)
            whole = whole and part and whole.then(part)
    return whole if whole and whole.parts else None
