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

from ._texture_kernels import source, table
from ._texture_layout import Layout

T: dict[str, Any] = {  # TRIAL
    "hidden": (64, 64),
    "activation": "hardswish",
    "patch": 8,
    "batch": 65536,
    "net_lr": 0.005,
    "lr": 0.03,
    "beta1": 0.5,
    "beta2": 0.9,
    "noise": 1.0,
    "settle": 0.75,
    "settled": 0.97,
    "floor": 0.1,
    "jitter": 0.0,
    "init": 0.05,
    "gain": 1.0,
    "gain0": 1.0,
    "net_beta2": 0.99,
}
_STEPS, _BATCH, _LARGEST_BATCH = 10_000, 2**16, 2**18
# Of the patches, this share is spread evenly over the mips, and the rest by their areas.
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
    kernels = _kernels(layout, T["patch"])
    decoder = _new_decoder(layout, rng, device)
    warmup = min(steps // 20, 200)
    schedule = optim.Cosine(T["net_lr"], max(steps, 1), warmup=warmup)
    adam = optim.Adam(schedule, betas=(0.9, T["net_beta2"]), eps=1e-15)
    trainer = nn.Trainer(decoder, "l2", adam)

    count, largest = max(layout.features, 1), 2**layout.depth - 1
    features = cm.random.default_rng(int(rng.integers(2**32)), device=device).random(
        count, dtype=cm.float32
    )
    features *= largest * T["init"]
    features += largest * (1 - T["init"]) / 2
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
        done, first_patch = (step + 1) / steps, (start + step * rows // T["patch"] ** 2) % 2**31
        settling = min(max((done - T["settle"]) / (T["settled"] - T["settle"]), 0.0), 1.0)
        gather(first_patch=first_patch, noise=T["noise"])
        _, dx = trainer.step(inputs, targets, input_gradient=True)
        kernels["scatter"](grid_inputs, dx=dx, gradients=gradients, first_patch=first_patch)
        lr = T["lr"] * (T["floor"] + (1 - T["floor"]) * (1 + math.cos(math.pi * done)) / 2)
        reach = 1e9 if settling == 1 else settling / 2 * (1 + T["jitter"])
        kernels["update"](
            count,
            **state,
            lr=lr,
            reach=reach,
            beta1=T["beta1"],
            beta2=T["beta2"],
            jitter=T["jitter"],
        )

    words = cm.empty(layout.words, cm.uint32, device=device)
    kernels["pack"](layout.words, words=words, features=features)
    return words, decoder


def _batch_and_steps(layout: Layout) -> tuple[int, int]:
    """A large texture gets larger batches, and more of them."""
    texels, patch = layout.width * layout.height, T["patch"] ** 2
    rows = min(max(texels // 16, min(texels, T["batch"])), _LARGEST_BATCH)
    if texels == 2**20:  # TRIAL
        rows = T["batch"]
    rows = -(-rows // (4 * patch)) * 4 * patch
    return rows, max(_STEPS, 250 * texels // rows)


@functools.lru_cache(8)
def _kernels(layout: Layout, patch: int) -> dict[str, cm.Kernel]:
    areas = np.array([math.prod(layout.mip_size(mip)) for mip in range(layout.mips)])
    shares = (1 - _EVEN_SHARE) * areas / areas.sum() + _EVEN_SHARE / len(areas)
    defines: dict[str, Any] = {
        "PATCH": patch,
        "MIP_STARTS": table("int", itertools.accumulate(areas[:-1].tolist(), initial=0)),
        "MIP_SHARES": table("float", shares.cumsum().tolist()),
    }
    return {
        name: cm.Kernel(
            f"{name}();",
            header=source(layout, "texture_train.glsl", **defines, **{f"{name.upper()}S": 1}),
            name=f"texture_{name}",
            cost=200,
        )
        for name in ("gather", "scatter", "update", "pack")
    }


def _new_decoder(layout: Layout, rng: np.random.Generator, device: cm.Device) -> nn.MLP:
    widths = [layout.inputs, *T["hidden"], layout.channels]
    *hidden, (last, bias) = nn.MLP(widths, T["activation"], seed=rng).weights()
    layers = [
        *((T["gain" if n else "gain0"] * w, b) for n, (w, b) in enumerate(hidden)),
        (0.1 * last, bias),
    ]
    return nn.MLP.from_weights(layers, T["activation"], dtype=cm.float16, device=device)


def _paced(steps: int, progress: bool) -> Iterator[int]:
    """`range(steps)`, with a progress bar. The stream keeps the device close behind."""
    with warnings.catch_warnings():
        # In a notebook without ipywidgets, tqdm warns and then draws its bar as text.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import trange

    yield from trange(steps, unit="step", disable=not progress)
