"""Optimisers, schedules, clipping and the moving average, against NumPy in float64."""

import numpy as np
import pytest

from autograd import (
    Follower,
    Twin,
    assert_near,
    gradient_list,
    hash_grid,
    more_on_a_gpu,
    network,
    parameters,
)
from coopml import nn, optim
from reference import assert_same, assert_within, epsilon, normal, whole, wide

STEPS = 8
SMALL = [5, 11, 4]
OPTIMISERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.02, "momentum": 0.8, "weight_decay": 0.1, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.02, "betas": (0.7, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.02, "betas": (0.0, 0.99), "eps": 1e-15, "weight_decay": 0.5}),
]
each_optimiser = pytest.mark.parametrize(("kind", "options"), OPTIMISERS, ids=str)


def assert_parameters(net, expected):
    """Each step may round a value twice. Its change, at most 0.1, adds about as much."""
    for actual, values in zip(parameters(net), expected, strict=True):
        assert_within(actual, values, STEPS * epsilon(np.float32) * (np.abs(wide(values)) + 0.5))


def random_gradients(net, seed, scale=1.0):
    """Gradients from `vjp`, which test_gradients.py checks."""
    _, backward = net.vjp(normal((20, net.widths[0]), seed=seed))
    return backward(normal((20, net.widths[-1]), seed=100 + seed, scale=scale / 20))[1]


def exact_batch(seed):
    """A batch for one layer and L1, whose gradients are small whole numbers over 64."""
    x, signs = whole((16, 3), seed=seed), np.sign(normal((16, 2), seed=seed))
    return x, -1000 * signs, [signs.T @ x / 32, signs.sum(axis=0) / 32]


@each_optimiser
@pytest.mark.parametrize("clip_norm", [None, 0.5])
@pytest.mark.parametrize("dtype", more_on_a_gpu([np.float16], [np.float32]))
def test_steps_follow_the_reference(tier, kind, options, clip_norm, dtype):
    net = network([3, 2], dtype=dtype)
    trainer = nn.Trainer(net, "l1", getattr(optim, kind)(**options), clip_norm=clip_norm)
    follower = Follower(parameters(net), kind, options)
    for seed in range(STEPS):
        x, target, gradients = exact_batch(seed)
        trainer.step(x, target)
        follower.step(gradients, clip_norm)
    assert (trainer.steps, trainer.skipped) == (STEPS, 0)
    assert_parameters(net, follower.values)


@each_optimiser
@pytest.mark.parametrize("clip_norm", [None, 1.0])
def test_applied_gradients_follow_the_reference(tier, kind, options, clip_norm):
    net = network(SMALL)
    trainer = nn.Trainer(net, optimizer=getattr(optim, kind)(**options), clip_norm=clip_norm)
    follower = Follower(parameters(net), kind, options)
    for seed in range(STEPS):
        # Only every other step is large enough to be clipped.
        grads = random_gradients(net, seed, scale=[0.1, 3][seed % 2])
        trainer.apply(grads)
        follower.step(gradient_list(grads), clip_norm)
    assert_parameters(net, follower.values)


@pytest.mark.parametrize(
    ("widths", "dtype"),
    [(SMALL, np.float16), (SMALL, np.float32), ([5, 130, 4], np.float16)],
    ids=str,
)
def test_each_step_and_call_sees_the_weights_of_the_step_before(tier, widths, dtype):
    net = network(widths, dtype=dtype)
    trainer = nn.Trainer(net, optimizer=optim.Adam(0.05))
    x, target = normal((150, 5)), normal((150, 4), seed=1)
    for _ in range(4):
        twin = Twin(net, x)
        assert_near(net(x), twin.y, twin.tolerance * np.linalg.norm(twin.y))
        expected = twin.loss("l2", target)
        assert float(trainer.step(x, target)) == pytest.approx(expected, rel=twin.tolerance)


def test_changes_too_small_for_float16_add_up(tier):
    net = nn.MLP.from_weights([(np.ones((2, 3)), np.zeros(2))], dtype=np.float16)
    trainer = nn.Trainer(net, "l1", optim.SGD(2**-14))
    for _ in range(64):
        trainer.step(np.ones((16, 3), np.float32), np.zeros((16, 2), np.float32))
    assert_same(net.weights()[0][0], np.full((2, 3), 1 - 2**-9, np.float32))


@pytest.mark.parametrize(("kind", "options"), OPTIMISERS[1:3] + OPTIMISERS[4:5], ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_skipped_step_leaves_no_trace(tier, kind, options, bad):
    net = network([3, 2])
    trainer = nn.Trainer(net, "l1", getattr(optim, kind)(**options))
    follower = Follower(parameters(net), kind, options)
    for seed in range(STEPS):
        x, target, gradients = exact_batch(seed)
        if seed in (0, 3):
            x[5, 1] = bad
        else:
            follower.step(gradients)
        trainer.step(x, target)
    assert trainer.skipped == 2
    assert_parameters(net, follower.values)


@pytest.mark.parametrize("decay", [0.5, 0.99])
def test_the_moving_average_weighs_the_steps_geometrically(tier, decay):
    net = network([3, 2])
    trainer, history = nn.Trainer(net, "l1", optim.Adam(0.05), ema=decay), []
    for seed in range(STEPS):
        trainer.step(*exact_batch(seed)[:2])
        history.append(parameters(net))
        shares = decay ** np.arange(seed, -1, -1)
        expected = [np.average(each, 0, shares) for each in zip(*history, strict=True)]
        assert_parameters(trainer.averaged(), expected)


def half_cosine(steps):
    """Falls from 1, and would reach 0 one step after its last."""
    return (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (optim.Cosine(0.1, STEPS, final=0.01), 0.01 + 0.09 * half_cosine(STEPS)),
        (optim.Cosine(0.1, STEPS, warmup=3), 0.1 * np.r_[1 / 3, 2 / 3, 1, half_cosine(STEPS - 3)]),
        (optim.Linear(0.1, 5, final=0.02), [0.1, 0.084, 0.068, 0.052, 0.036, 0.02, 0.02, 0.02]),
        (optim.Exponential(0.1, 0.8), 0.1 * 0.8 ** np.arange(STEPS)),
        (optim.Exponential(0.1, 0.5, interval=3), 0.1 / np.array([1, 1, 1, 2, 2, 2, 4, 4])),
        (
            optim.Exponential(0.1, 0.5, interval=2, start=3),
            0.1 / np.array([1, 1, 1, 2, 2, 4, 4, 8]),
        ),
        (lambda step: 0.1 / (1 + step), 0.1 / np.arange(1, STEPS + 1)),
    ],
    ids=["cosine", "warm-up", "linear", "exponential", "interval", "start", "function"],
)
@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_schedules_give_each_step_its_rate(tier, kind, schedule, rates):
    net = network([3, 2])
    trainer = nn.Trainer(net, "l1", getattr(optim, kind)(schedule))
    follower = Follower(parameters(net), kind, {})
    for seed, rate in enumerate(rates):
        x, target, gradients = exact_batch(seed)
        trainer.step(x, target)
        follower.options["lr"] = rate
        follower.step(gradients)
    assert_parameters(net, follower.values)


def grid_network(dtype=np.float16):
    return network([4, 11, 4], dtype=dtype, encoding=hash_grid())


def grid_batch(seed):
    """So few points that most entries go untouched, in a corner so that some are met again."""
    return np.random.default_rng(seed).random((3, 2), np.float32) / 2, normal((3, 4), seed=seed)


@each_optimiser
@pytest.mark.one_tier_on_a_cpu
def test_untouched_table_entries_keep_their_values_and_moments(tier, kind, options):
    net = grid_network()
    trainer = nn.Trainer(net, optimizer=getattr(optim, kind)(**options), clip_norm=4.0)
    follower, start, touches = Follower(parameters(net), kind, options), net.encoding.table(), 0
    for seed in range(STEPS):
        x, dy = grid_batch(seed)
        grads = net.vjp(x)[1](dy)[1]
        trainer.apply(grads)
        touched = wide(grads.encoding) != 0
        follower.step(gradient_list(grads), 4.0, moving=[True] * 4 + [touched])
        touches += touched
    assert {0, 1, 2} <= set(touches.flat)
    assert_parameters(net, follower.values)
    assert_same(net.encoding.table()[touches == 0], start[touches == 0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.one_tier_on_a_cpu
def test_a_step_moves_only_the_entries_of_its_own_batch(tier, dtype, deterministic):
    net = grid_network(dtype)
    trainer = nn.Trainer(net, optimizer=optim.AdamW(0.01), ema=0.5, deterministic=deterministic)
    tables = []
    for seed in range(STEPS):
        x, target = grid_batch(seed)
        touched = np.asarray(net.vjp(x)[1](target)[1].encoding) != 0
        before = net.encoding.table()
        trainer.step(x, target)
        tables.append(net.encoding.table())
        assert_same(tables[-1] != before, touched)
    # The average of an entry goes on closing in while the entry rests.
    expected = np.average(wide(tables), 0, 0.5 ** np.arange(STEPS)[::-1])
    assert_within(trainer.averaged().encoding.table(), expected, 2 * STEPS * epsilon(np.float32))
