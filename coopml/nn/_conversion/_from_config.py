"""A trainer from the JSON configuration of tiny-cuda-nn or instant-ngp."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ..._files._storage import FilePath
from ..._runtime._devices import DeviceLike
from .._modules._layers import activation_names, generator_of, random_weights
from .._modules._mlp import MLP
from .._training._optimizers import SGD, Adam, Exponential, Optimizer, count
from .._training._trainer import Trainer
from ._config_model import ALIGNMENT, read_encoding, read_network
from ._config_reader import Section, listed, read_config

_LOSSES = {
    "L1": "l1",
    "L2": "l2",
    "RelativeL1": "relative_l1",
    "RelativeL2": "relative_l2",
    "RelativeL2Luminance": "relative_l2_luminance",
    "MAPE": "mape",
    "SMAPE": "smape",
    "Huber": "huber",
}
_HUBER_DELTA = 0.1  # instant-ngp's
# The models that instant-ngp trains beside a radiance field's density.
_OTHER_MODELS = ("dir_encoding", "rgb_network", "distortion_map", "envmap")
# Options that are supported only with these values, which are their defaults.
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


def from_config(
    config: Mapping[str, Any] | FilePath,
    n_input_dims: int,
    n_output_dims: int,
    *,
    finest_resolution: int | None = None,
    seed: int | Literal["auto"] | None = "auto",
    device: DeviceLike | None = None,
) -> Trainer:
    """A Trainer for a tiny-cuda-nn configuration: a dict, a JSON text, or the path of one.

    One ValueError names every option that coopml does not support. Of instant-ngp's, it takes the
    encoding, network, loss and optimizer, and a warning names the other sections.
    `finest_resolution` is that of the last level, for a grid that gives no `per_level_scale`.
    """
    inputs = count(n_input_dims, "n_input_dims", 1)
    outputs = count(n_output_dims, "n_output_dims", 1)
    rng = generator_of(seed if seed is None or isinstance(seed, str) else count(seed, "seed"))
    finest = None if finest_resolution is None else count(finest_resolution, "finest_resolution", 1)
    problems: list[str] = []
    values, file = read_config(config)
    with Section(values, "", problems) as root:
        root.tolerated = _OTHER_MODELS
        padded = read_encoding(section := root.section("encoding"), inputs, rng, finest)
        padded = padded and padded.aligned(ALIGNMENT)
        encoding = padded and section.build(padded.encoding)
        network = read_network(root.section("network"))
        with root.section("loss") as section:
            loss = _LOSSES.get(section.otype(_LOSSES, "RelativeL2"), "")
        optimizer, ema = _optimizer(root.section("optimizer"))
    where = f" in {file}" if file else ""
    others = [f"{name}: a part of another model" for name in _OTHER_MODELS if name in values]
    if problems or not padded or not encoding:
        raise ValueError(
            f"from_config does not support these options{where}:{listed(problems + others)}"
        )
    if others:
        warnings.warn(
            f"from_config leaves out these sections{where}:{listed(others)}", stacklevel=2
        )
    hidden, activation, output_activation = network
    names = activation_names(activation, output_activation, len(hidden) + 1)
    limits = network.limits(network.padded_widths(padded, outputs))
    weights = random_weights([encoding.width, *hidden, outputs], names, False, rng, limits=limits)
    net = MLP.from_weights(
        weights, activation, output_activation, np.float16, encoding=encoding, device=device
    )
    if loss == "relative_l2_luminance" and outputs >= 6:
        loss = "relative_l2_luminance_sum"
    delta = _HUBER_DELTA if loss == "huber" else 1.0
    return Trainer(
        net, loss, optimizer, ema=ema, huber_delta=delta, seed=0 if seed == "auto" else seed
    )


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
