"""`coopml demo`."""

import argparse
import statistics
import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ..bench._contenders._coopml import Coopml
from ..bench._report import duration
from ..bench._timing import Schedule, time_call
from ._install import install_cpu_driver
from ._options import add_device_option, use_device

# float16 keeps about three digits of each logit, and they reach a few tens.
_MOST_DIFFERENCE = 0.02
_SCHEDULE = Schedule()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_option(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        model, images, labels = _train()
    except ImportError as error:
        raise cm.CoopmlError(
            f"the demo needs scikit-learn ({error}); run: pip install scikit-learn"
        ) from None
    if not cm.devices():
        print("No device was found, so the demo will run on a CPU driver.")
        install_cpu_driver()
    device = use_device(arguments)
    net = cm.nn.MLP.from_sklearn(model, dtype=cm.float16)
    ours, tier = Coopml(device).trace(lambda: net(images))
    theirs = model.predict_proba(images)
    difference = np.abs(ours - theirs).max()
    guesses, their_guesses = ours.argmax(axis=1), theirs.argmax(axis=1)

    print(f"\nnetwork     {net}")
    print(f"device      {device.name} ({device.driver})")
    print(f"tier        {tier} ({'no' if tier == 'portable' else 'with'} cooperative matrices)")
    print(f"agreement   {np.sum(guesses == their_guesses)} of {len(images)} unseen digits")
    print(f"difference  at most {difference:.1e} in any probability")
    print(
        f"accuracy    {np.mean(guesses == labels):.1%} "
        f"(scikit-learn: {np.mean(their_guesses == labels):.1%})"
    )
    if not difference <= _MOST_DIFFERENCE:
        print("coopml: error: the results are wrong; run `coopml selftest`", file=sys.stderr)
        return 1
    _compare_speed(model, net, images)
    return 0


def _train() -> tuple[Any, NDArray[np.float32], NDArray[np.int64]]:
    """A fitted classifier, and images that it has not seen with their labels."""
    from sklearn.datasets import load_digits
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    print("Training a scikit-learn MLPClassifier on its 8x8 handwritten digits...")
    images, labels = load_digits(return_X_y=True)
    seen, unseen, seen_labels, unseen_labels = train_test_split(
        (images / 16).astype(np.float32), labels, random_state=0
    )
    model = MLPClassifier((64, 64), learning_rate_init=0.01, max_iter=50, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(seen, seen_labels), unseen, unseen_labels


def _compare_speed(model: Any, net: cm.nn.MLP, images: NDArray[np.float32]) -> None:
    on_cpu = net.device.kind == "cpu"
    batch = np.resize(images, (2**12 if on_cpu else 2**18, images.shape[1]))
    resident = cm.asarray(batch, dtype=net.dtype)
    calls = {
        "scikit-learn (NumPy, float32)": lambda: model.predict_proba(batch),
        "coopml, from NumPy and back": lambda: net(batch).numpy(),
        "coopml, data on the device": lambda: net(resident),
    }
    print(f"\nClassifying {len(batch):,} digits:")
    baseline = None
    for name, call in calls.items():
        seconds = statistics.median(time_call(call, cm.synchronize, _SCHEDULE))
        baseline = baseline or seconds
        print(f"  {name:<32}{duration(seconds):>9}{baseline / seconds:>10.2f}x NumPy's speed")
    if on_cpu:
        print("This device is a CPU driver: it shows that coopml works, not how fast a GPU is.")
