"""The options of optimisers, and the values of schedules."""

import math
import pickle

import numpy as np
import pytest

from coopml import optim


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.Linear(8, 4), [8, 6, 4, 2, 0, 0]),
        (optim.Linear(8, 4, final=2, warmup=2), [4, 8, 8, 5, 2, 2]),
        (optim.Linear(8, 2, final=1, warmup=2), [4, 8, 1, 1]),
        (optim.Cosine(8, 3), [8, 6, 2, 0, 0]),
        (optim.Cosine(8, 5, final=4, warmup=2), [4, 8, 8, 7, 5, 4, 4]),
        (optim.Exponential(8, 0.5), [8, 4, 2, 1]),
        (optim.Exponential(8, 0.5, interval=2), [8, 8, 4, 4, 2]),
        (optim.Exponential(8, 0.5, start=0), [4, 2, 1]),
        (optim.Exponential(8, 0.5, interval=2, start=3, end=5), [8, 8, 8, 4, 4, 2, 2, 2, 2]),
        (optim.Exponential(8, 0.5, start=3, end=1), [8, 8, 8, 8, 8]),
        (optim.Exponential(8, 0.5, start=3, warmup=2), [4, 8, 8, 4]),
    ],
    ids=repr,
)
def test_schedules(schedule, expected):
    assert [schedule(step) for step in range(len(expected))] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: optim.SGD(-1), ValueError, "lr"),
        (lambda: optim.SGD(math.nan), ValueError, "lr"),
        (lambda: optim.SGD(1e39), ValueError, "lr"),
        (lambda: optim.SGD(nesterov=True), ValueError, "momentum"),
        (lambda: optim.SGD(momentum="0.9"), TypeError, "momentum"),
        (lambda: optim.Adam([np.zeros(3)]), TypeError, "lr"),
        (lambda: optim.Adam(optim.Cosine), TypeError, "lr"),
        (lambda: optim.Adam(betas=0.9), TypeError, "pair"),
        (lambda: optim.Adam(betas=(0.9, 1)), ValueError, r"betas\[1\]"),
        (lambda: optim.AdamW(weight_decay=-1), ValueError, "weight_decay"),
        (lambda: optim.Cosine(1, 0), ValueError, "steps"),
        (lambda: optim.Cosine(1, 1.5), TypeError, "steps"),
        (lambda: optim.Linear(1, 10, warmup=11), ValueError, "warm-up"),
        (lambda: optim.Exponential(1, 0.5, interval=0), ValueError, "interval"),
    ],
)
def test_bad_options(make, error, text):
    with pytest.raises(error, match=text):
        make()


def test_options_are_checked_when_they_change():
    adam = optim.Adam()
    adam.lr = np.float32(0.5)
    with pytest.raises(ValueError, match="lr"):
        adam.lr = -1
    with pytest.raises(AttributeError, match="has only lr"):
        adam.learning_rate = 1
    assert repr(adam) == "Adam(lr=0.5, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.0)"


def test_pickles_name_the_public_module():
    sgd = optim.SGD(optim.Cosine(0.1, 100, warmup=5), 0.9, nesterov=True)
    data = pickle.dumps(sgd)
    assert b"_optimizers" not in data
    assert repr(pickle.loads(data)) == repr(sgd) == repr(eval(repr(sgd), vars(optim)))
