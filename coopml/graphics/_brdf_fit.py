"""Training a bank of materials on samples."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import coopml as cm
from coopml import nn, optim

from ._brdf_kernels import network_inputs

# The sine of the half vector's angle at which the narrowest unit of the first layer falls to 0.
_NARROWEST_LOBE = 0.015
_LARGEST_BATCH = 2**20


class Samples(NamedTuple):
    """Rows, all above the horizon. `outputs` is what the networks should give."""

    inputs: cm.Array
    outputs: cm.Array
    ids: cm.Array
    weights: cm.Array


def usable_samples(
    wi: cm.Array, wo: cm.Array, values: cm.Array, ids: cm.Array, labels: Sequence[str | int]
) -> Samples:
    """Checks the samples, and drops those below the horizon.

    The arrays have the same leading axes. `labels` names the materials.
    """
    inputs, hidden = network_inputs(wi, wo, 6, cm.float32)
    visible = ~hidden
    inputs, values, ids = inputs[visible], values[visible], ids[visible]
    if not cm.all(cm.isfinite(inputs)):
        raise ValueError("the directions must be finite")
    if not cm.all(cm.isfinite(values) & (values >= 0)):
        raise ValueError(
            "above the horizon, values must be finite and not negative; leave out the samples "
            "that are missing"
        )
    present = cm.zeros(len(labels), cm.bool, device=ids.device)
    present[ids] = True
    if not cm.all(present):
        raise ValueError(
            f"material {labels[int(cm.argmin(present))]!r} has no sample with both directions "
            "above the horizon"
        )
    return Samples(inputs, cm.log1p(values), ids, _cosine_weights(inputs))


def new_bank(
    count: int, hidden: Sequence[int], dtype: DTypeLike, seed: int | None, device: cm.Device
) -> nn.MLPBank:
    """Random networks, in which half of the first layer starts as lobes of all widths.

    From ordinary weights, training takes many times as long to find a narrow highlight.
    """
    if not isinstance(hidden, Iterable):
        raise TypeError(f"hidden must be a list of widths, such as (32, 32), not {hidden!r}")
    layers = nn.MLPBank.random(count, [6, *hidden, 3], dtype=dtype, seed=seed).weights()
    if len(layers) < 2:
        raise ValueError("hidden must have the width of at least one layer")
    (first, bias), (last, _) = layers[0], layers[-1]
    assert bias is not None
    lobes = first.shape[1] // 2
    first[:, :lobes], bias[:, :lobes] = 0, 1
    first[:, :lobes, 0] = -1 / np.geomspace(_NARROWEST_LOBE, 1, lobes)
    last *= 0.1
    return nn.MLPBank.from_weights(layers, dtype=dtype, device=device)


def train(
    bank: nn.MLPBank,
    samples: Samples,
    steps: int,
    batch_size: int,
    lr: float,
    seed: int | None,
    progress: bool,
) -> None:
    # Each material's gradient shrinks with their number, so eps must be far below it.
    adam = optim.Adam(optim.Cosine(lr, steps or 1), betas=(0.9, 0.99), eps=1e-15)
    nn.Trainer(bank, "mape", adam, seed=seed).fit(
        samples.inputs,
        samples.outputs,
        steps,
        max(batch_size, min(batch_size * len(bank), _LARGEST_BATCH)),
        ids=samples.ids,
        sample_weight=samples.weights,
        progress=progress,
    )


@cm.jit
def _cosine_weights(inputs: cm.Array) -> cm.Array:
    """The root of wi.z * wo.z. Values soar at grazing angles, which add little to a picture."""
    mean, spread = inputs[:, 2] * inputs[:, 5], inputs[:, 0] * inputs[:, 3]
    return cm.sqrt(cm.maximum(mean * mean - spread * spread, 0))
