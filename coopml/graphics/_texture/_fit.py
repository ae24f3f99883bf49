"""Training a texture's grids and decoder."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm
from coopml import nn, optim

from ._kernels import source, table
from ._layout import Layout

_HIDDEN, _ACTIVATION = (64, 64, 64), "hardswish"
_STEPS, _PASSES = 10_000, 250  # at least so many of both, the second over all texels
_BATCH, _LARGEST_BATCH = 2**16, 2**18
_DECODER_RATE, _FEATURE_RATE = 0.01, 0.06
_LAST_RATE = 0.1  # of the features' first, since they must still make up for those that settle
# Features settle on whole numbers between these shares of the steps. The decoder goes on alone.
_SETTLING = 0.75, 0.97
# Of a batch, this share is spread evenly over the mips, and the rest by their areas.
_EVEN_SHARE = 0.05


def fit(
    layout: Layout,
    texels: cm.Array,
    weights: NDArray[np.float32],
    means: NDArray[np.float32],
    steps: int | None,
    seed: int | None,
    progress: bool,
) -> tuple[cm.Array, nn.MLP]:
    """The packed grids, and a decoder that gives (fraction - mean) * weight for each channel.

    `texels` has the mips in turn, as pairs of 16-bit fractions, in whole words a texel.
    """
    device, rng = texels.device, np.random.default_rng(seed)
    rows, usual_steps = _batch_and_steps(layout)
    steps = usual_steps if steps is None else steps
    kernels, decoder = _kernels(layout), _new_decoder(layout, rng, device)
    schedule = optim.Cosine(_DECODER_RATE, max(steps, 1), warmup=min(steps // 20, 200))
    trainer = nn.Trainer(decoder, "l2", optim.Adam(schedule, betas=(0.9, 0.99), eps=1e-15))

    count, largest = max(layout.features, 1), 2**layout.depth - 1
    generator = cm.random.default_rng(int(rng.integers(2**32)), device=device)
    features = generator.random(count, dtype=cm.float32)
    features *= 0.05 * largest
    features += 0.475 * largest
    gradients, momenta, squares = (cm.zeros_like(features) for _ in range(3))
    inputs = cm.empty((rows, layout.inputs), cm.float16, device=device)
    targets = cm.empty((rows, layout.channels), cm.float32, device=device)
    gather = functools.partial(
        kernels["gather"],
        inputs.size + targets.size,
        inputs=inputs,
        targets=targets,
        features=features,
        texels=texels,
        weights=cm.asarray(weights, cm.float32, device=device),
        means=cm.asarray(means, cm.float32, device=device),
    )
    state = {"features": features, "gradients": gradients, "momenta": momenta, "squares": squares}
    grid_inputs = rows * (4 * layout.fine_features + layout.coarse_features)
    start = int(rng.integers(2**31))

    for step in _paced(steps, progress):
        first_row = (start + step * rows) % 2**31
        gather(first_row=first_row)
        _, dx = trainer.step(inputs, targets, input_gradient=True)
        kernels["scatter"](grid_inputs, dx=dx, gradients=gradients, first_row=first_row)
        kernels["update"](count, **state, **_feature_schedule((step + 1) / steps))

    words = cm.empty(layout.words, cm.uint32, device=device)
    kernels["pack"](layout.words, words=words, features=features)
    return words, decoder


def _feature_schedule(done: float) -> dict[str, float]:
    """The learning rate, and the distance from a whole number within which a feature settles."""
    falling = (1 + math.cos(math.pi * done)) / 2
    first, last = _SETTLING
    return {
        "lr": _FEATURE_RATE * (_LAST_RATE + (1 - _LAST_RATE) * falling),
        "reach": (done - first) / (last - first) / 2,
    }


def _batch_and_steps(layout: Layout) -> tuple[int, int]:
    """The batch size and the number of training steps. Both grow with the texture."""
    texels = layout.width * layout.height
    rows = min(max(texels // 16, min(2 * texels, _BATCH), 256), _LARGEST_BATCH)
    return rows, max(_STEPS, _PASSES * texels // rows)


@functools.lru_cache(8)
def _kernels(layout: Layout) -> dict[str, cm.Kernel]:
    areas = np.array([math.prod(layout.mip_size(mip)) for mip in range(layout.mips)])
    shares = (1 - _EVEN_SHARE) * areas / areas.sum() + _EVEN_SHARE / len(areas)
    defines: dict[str, Any] = {
        "MIP_STARTS": table("int", itertools.accumulate(areas[:-1].tolist(), initial=0)),
        "MIP_SHARES": table("float", shares.cumsum().tolist()),
    }
    return {
        name: cm.Kernel(
            f"{name}();",
            header=source(layout, "train.glsl", **defines, **{f"{name.upper()}S": 1}),
            name=f"texture_{name}",
            cost=200,
        )
        for name in ("gather", "scatter", "update", "pack")
    }


def _new_decoder(layout: Layout, rng: np.random.Generator, device: cm.Device) -> nn.MLP:
    layers = nn.MLP([layout.inputs, *_HIDDEN, layout.channels], _ACTIVATION, seed=rng).weights()
    layers[-1][0][...] *= 0.1
    return nn.MLP.from_weights(layers, _ACTIVATION, dtype=cm.float16, device=device)


def _paced(steps: int, progress: bool) -> Iterator[int]:
    """`range(steps)`, with a progress bar. The stream keeps the device close behind."""
    with warnings.catch_warnings():
        # In a notebook without ipywidgets, tqdm warns and then draws its bar as text.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import trange

    yield from trange(steps, unit="step", disable=not progress)
