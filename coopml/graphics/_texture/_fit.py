"""Training a texture's grids and decoder."""

import copy
import functools
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

import coopml as cm
from coopml import nn, optim

from ._kernels import source, table
from ._layout import Layout
from ._maps import Channels
from ._texels import Prepared

T = TypeVar("T")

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
    prepare: Callable[[], Prepared],
    device: cm.Device,
    steps: int | None,
    seed: int | None,
    progress: bool,
) -> tuple[Channels, cm.Array, nn.MLP]:
    """The channels' ranges, the packed grids, and the decoder.

    That gives (fraction - mean) * weight for each channel.
    """
    rng = np.random.default_rng(seed)
    rows, usual_steps = _batch_and_steps(layout)
    layers = nn.MLP([layout.inputs, *_HIDDEN, layout.channels], _ACTIVATION, seed=rng).weights()
    layers[-1][0][...] *= 0.1
    decoder = nn.MLP.from_weights(layers, _ACTIVATION, dtype=cm.float16, device=device)
    # Each of the three has kernels to compile. The network's follow this thread's `max_tier`.
    preparing = _on_a_thread(prepare)
    starting = _on_a_thread(lambda: _Grids(layout, rows, int(rng.integers(2**32)), device))
    _compile_training(decoder, layout, rows, device)
    grids, (texels, weights, means, channels) = starting.result(), preparing.result()

    # Constants are kept beside the decoder, which then has nothing to learn.
    steps = (steps or usual_steps) if weights.any() else 1
    schedule = optim.Cosine(_DECODER_RATE, steps, warmup=min(steps // 20, 200))
    trainer = nn.Trainer(decoder, "l2", optim.Adam(schedule, betas=(0.9, 0.99), eps=1e-15))
    material = {
        "texels": texels,
        "weights": cm.asarray(weights, device=device),
        "means": cm.asarray(means, device=device),
    }
    start = int(rng.integers(2**31))
    for step in _paced(steps, progress):
        first_row = (start + step * rows) % 2**31
        grids.gather(grids.inputs.size + grids.targets.size, **material, first_row=first_row)
        _, dx = trainer.step(grids.inputs, grids.targets, input_gradient=True)
        grids.scatter(grids.inputs_read, dx=dx, first_row=first_row)
        grids.update(grids.count, **_feature_schedule((step + 1) / steps))
    grids.pack(layout.words)
    return channels, grids.words, decoder


class _Grids:
    """The features in training, a batch, and the compiled kernels that work on those."""

    def __init__(self, layout: Layout, rows: int, seed: int, device: cm.Device) -> None:
        self.count, largest = max(layout.features, 1), 2**layout.depth - 1
        self.inputs_read = rows * (4 * layout.fine_features + layout.coarse_features)
        features = cm.random.default_rng(seed, device=device).random(self.count, dtype=cm.float32)
        features *= 0.05 * largest
        features += 0.475 * largest
        gradients, momenta, squares = (cm.zeros_like(features) for _ in range(3))
        self.inputs = cm.empty((rows, layout.inputs), cm.float16, device=device)
        self.targets = cm.empty((rows, layout.channels), cm.float32, device=device)
        self.words = cm.empty(layout.words, cm.uint32, device=device)

        kernels, bind = _kernels(layout), functools.partial
        batch = {"inputs": self.inputs, "targets": self.targets}
        state = {"gradients": gradients, "momenta": momenta, "squares": squares}
        self.gather = bind(kernels["gather"], **batch, features=features)
        self.scatter = bind(kernels["scatter"], gradients=gradients)
        self.update = bind(kernels["update"], features=features, **state)
        self.pack = bind(kernels["pack"], words=self.words, features=features)

        # A call for no threads only compiles, for its arguments' types.
        weights, means = (cm.empty(layout.channels, cm.float32, device=device) for _ in range(2))
        self.gather(0, texels=self.words, weights=weights, means=means, first_row=0)
        self.scatter(0, dx=self.targets, first_row=0)
        self.update(0, **_feature_schedule(0))
        self.pack(0)


def _on_a_thread(function: Callable[[], T]) -> Future[T]:
    """Starts a call. An executor would refuse it once the main thread has ended."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run).start()
    except RuntimeError:  # The interpreter is exiting.
        run()
    return future


def _compile_training(decoder: nn.MLP, layout: Layout, rows: int, device: cm.Device) -> None:
    """Takes a step on a copy."""
    inputs = cm.empty((rows, layout.inputs), cm.float16, device=device)
    targets = cm.empty((rows, layout.channels), cm.float32, device=device)
    nn.Trainer(copy.deepcopy(decoder), "l2", optim.Adam()).step(
        inputs, targets, input_gradient=True
    )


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


def _paced(steps: int, progress: bool) -> Iterator[int]:
    """`range(steps)`, with a progress bar. The stream keeps the device close behind."""
    with warnings.catch_warnings():
        # In a notebook without ipywidgets, tqdm warns and then draws its bar as text.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import trange

    yield from trange(steps, unit="step", disable=not progress)
