"""Reading tiny-cuda-nn's JSON configuration."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._files._storage import FilePath
from ..._runtime._devices import DeviceLike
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
from .._modules._layers import MAX_LAYERS, activation_names, generator_of, random_weights
from .._modules._mlp import MLP
from .._training._optimizers import SGD, Adam, Exponential, Optimizer, count
from .._training._trainer import Trainer
from ._config_reader import Section, read_config

_ALIGNMENT = 16  # tiny-cuda-nn pads a network's input and output to a multiple of this.
_NETWORKS = ("FullyFusedMLP", "CutlassMLP", "MLP", "MegakernelMLP")
_ACTIVATIONS = {
    "None": "none",
    "ReLU": "relu",
    "LeakyReLU": "leaky_relu",
    "SiLU": "silu",
    "Exponential": "exp",
    "Sine": "sine",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}
_LOSSES = {
    "L1": "l1",
    "L2": "l2",
    "RelativeL1": "relative_l1",
    "RelativeL2": "relative_l2",
    "RelativeL2Luminance": "relative_l2_luminance",
    "MAPE": "mape",
    "SMAPE": "smape",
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
_ADAM_FIXED = {
    "adabound": False,
    "relative_decay": 0,
    "absolute_decay": 0,
    "clipping_magnitude": 0,
    "gradient_clipping_magnitude": 0,
    "non_matrix_learning_rate_factor": 1,
    "optimize_matrix_params": True,
    "optimize_non_matrix_params": True,
    "skip_zero_grad_non_matrix_params": True,
}


class _Padded(NamedTuple):
    """An encoding, with the columns that tiny-cuda-nn adds to it."""

    parts: list[Encoding]
    width: int  # with the padding, which is zeros after a grid and ones after any other part
    ones: int = 0
    alignment: int = 1  # of its first column

    def aligned(self, alignment: int) -> _Padded:
        added = -self.width % alignment
        ones = 0 if not self.parts or self.parts[-1]._parameters else added
        return self._replace(width=self.width + added, ones=self.ones + ones)

    def then(self, other: _Padded) -> _Padded:
        parts, width, ones, alignment = self.aligned(other.alignment)
        alignment = math.lcm(alignment, other.alignment)
        return _Padded(parts + other.parts, width + other.width, ones + other.ones, alignment)

    def encoding(self) -> Encoding:
        """The parts as one encoding. Columns of zeros change nothing, and are left out."""
        parts = [*self.parts, Ones(self.ones)] if self.ones else self.parts
        return parts[0] if len(parts) == 1 else Composite(*parts)


def from_config(
    config: Mapping[str, Any] | FilePath,
    n_input_dims: int,
    n_output_dims: int,
    *,
    seed: int | Literal["auto"] | None = "auto",
    device: DeviceLike | None = None,
) -> Trainer:
    """A Trainer for a tiny-cuda-nn configuration: a dict, a JSON text, or the path of one.

    One ValueError names every option that coopml does not support.
    """
    inputs = count(n_input_dims, "n_input_dims", 1)
    outputs = count(n_output_dims, "n_output_dims", 1)
    rng = generator_of(seed if seed is None or isinstance(seed, str) else count(seed, "seed"))
    problems: list[str] = []
    values, file = read_config(config)
    with Section(values, "", problems) as root:
        padded = _encoding(section := root.section("encoding"), inputs, rng)
        padded = padded and padded.aligned(_ALIGNMENT)
        encoding = padded and section.build(padded.encoding)
        hidden, activation, output_activation = _network(root.section("network"))
        with root.section("loss") as section:
            loss = _LOSSES.get(section.otype(_LOSSES, "RelativeL2"), "")
        optimizer, ema = _optimizer(root.section("optimizer"))
    if problems or not padded or not encoding:
        listing = "".join(f"\n  {problem}" for problem in problems)
        where = f" in {file}" if file else ""
        raise ValueError(f"from_config does not support these options{where}:{listing}")
    names = activation_names(activation, output_activation, len(hidden) + 1)
    limits = _limits([padded.width, *hidden, outputs + -outputs % _ALIGNMENT], activation)
    weights = random_weights([encoding.width, *hidden, outputs], names, False, rng, limits=limits)
    net = MLP.from_weights(
        weights, activation, output_activation, np.float16, encoding=encoding, device=device
    )
    if loss == "relative_l2_luminance" and outputs >= 6:
        loss = "relative_l2_luminance_sum"
    return Trainer(net, loss, optimizer, ema=ema, seed=0 if seed == "auto" else seed)


def _limits(widths: list[int], activation: str | None) -> list[float]:
    """The range of each layer's first weights: SIREN's for sines, and otherwise Glorot's."""
    if activation == "sine":
        return [30 / widths[0], *(math.sqrt(6 / inputs) for inputs in widths[1:-1])]
    return [math.sqrt(6 / (inputs + outputs)) for inputs, outputs in pairwise(widths)]


def _network(section: Section) -> tuple[list[int], str | None, str | None]:
    """The hidden layers' widths, their activation, and the output's."""
    with section:
        section.otype(_NETWORKS, "MLP")
        section.only({"feedback_alignment": False})
        return (
            [section.get("n_neurons", 128, 1, 2**16)]
            * section.get("n_hidden_layers", 5, 0, MAX_LAYERS - 1),
            _ACTIVATIONS.get(section.choice("activation", _ACTIVATIONS, "ReLU")),
            _ACTIVATIONS.get(section.choice("output_activation", _ACTIVATIONS, "None")),
        )


def _encoding(section: Section, dims: int, rng: np.random.Generator) -> _Padded | None:
    with section:
        if section.get("n_dims_to_encode", dims) != dims:
            section.refuse("n_dims_to_encode", f"it differs from n_input_dims, {dims}")
        otype = section.otype(_ENCODINGS, "OneBlob")
        if otype in _GRID_OTYPES:
            return _grid(section, _GRID_OTYPES[otype], dims, rng)
        if otype in _PLAIN_ENCODINGS:
            cls, options = _PLAIN_ENCODINGS[otype]
            part = section.build(cls, dims, *(section.get(*each) for each in options.items()))
        elif otype == "SphericalHarmonics":
            if dims != 3:
                section.refuse("", f"SphericalHarmonics takes 3 inputs, not {dims}")
            part = section.build(SphericalHarmonics, section.get("degree", 4), unit_cube=True)
        else:
            return _composite(section, dims, rng) if otype else None
        return None if part is None else _Padded([part], part.width)


def _grid(
    section: Section, default_type: str, dims: int, rng: np.random.Generator
) -> _Padded | None:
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
    # A dense grid's finest level is 256 wide by default.
    scale = (256 / base) ** (1 / (levels - 1)) if cls is DenseGrid and levels > 1 else 2.0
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
        layout="tcnn",
        seed=rng,
    )
    return None if grid is None else _Padded([grid], grid.width, alignment=features)


def _composite(section: Section, dims: int, rng: np.random.Generator) -> _Padded | None:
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
    whole: _Padded | None = _Padded([], 0)
    start = 0
    for child, given in zip(children, sizes, strict=True):
        size = max(rest, 0) if given is None else given
        child.only({"dims_to_encode_begin": start})
        start += size
        if size:
            part = _encoding(child, size, rng)
            whole = whole and part and whole.then(part)
    return whole if whole and whole.parts else None


def _optimizer(section: Section) -> tuple[Optimizer | None, float | None]:
    """The innermost optimiser with its schedule, and the decay of the moving average."""
    wrappers: dict[str, Any] = {}
    while True:
        with section:
            otype = section.otype(("Adam", "SGD", "ExponentialDecay", "Ema"), "Adam")
            if otype in wrappers:
                section.refuse("otype", f"a second {otype}")
            if otype in ("Adam", "SGD"):
                return _innermost(section, otype, wrappers), wrappers.get("Ema") or None
            if otype == "Ema":
                section.unread.pop("full_precision", None)  # The average is always float32.
                wrappers[otype] = section.get("decay", 0.99)
                if not 0 <= wrappers[otype] < 1:
                    section.refuse("decay", "it must be at least 0 and below 1")
            elif otype:
                wrappers[otype] = {
                    "decay": section.get("decay_base", 0.1),
                    "start": section.get("decay_start", 10_000),
                    "end": section.get("decay_end", 10_000_000),
                    "interval": section.get("decay_interval", 10_000, 1),
                }
            elif not isinstance(section.unread.get("nested"), Mapping):
                section.unread.clear()
                return None, None
            inner = section.section("nested")
        section = inner


def _innermost(section: Section, otype: str, wrappers: dict[str, Any]) -> Optimizer | None:
    lr, decay = section.get("learning_rate", 1e-3), section.get("l2_reg", 1e-8)
    if "ExponentialDecay" in wrappers:
        lr = section.build(Exponential, lr, **wrappers["ExponentialDecay"]) or 0.0
    if otype == "SGD":
        return section.build(SGD, lr, weight_decay=decay)
    section.only(_ADAM_FIXED)
    betas = section.get("beta1", 0.9), section.get("beta2", 0.999)
    eps, table_decay = section.get("epsilon", 1e-8), section.get("non_matrix_l2_reg", 0.0)
    return section.build(Adam, lr, betas, eps, decay, table_weight_decay=table_decay)
