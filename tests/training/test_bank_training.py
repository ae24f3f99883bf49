"""A bank's gradients and optimiser steps, against NumPy in float64."""

import copy
import pickle

import numpy as np
import pytest

import coopml as cm
from autograd import Follower, Twin, assert_near, flat, hash_grid, parameters
from banks import PLAIN, SEVERAL, SINGLE, assert_rows, members, scattered, values
from coopml import nn, optim
from launches import dirty_the_pool, more_on_a_gpu
from layouts import embed
from reference import assert_same, assert_within, epsilon, normal, whole, wide
from training import file_of

pytestmark = pytest.mark.one_tier_on_a_cpu

ON_A_GPU = cm.get_device().kind != "cpu"
TWO = [PLAIN, SINGLE, PLAIN, SINGLE, PLAIN]
# For each network: more than a tile, none, and a few.
COUNTS = [300, 40, 0, 131, 9, 64, 17]
STEPS = 6


def batch(bank, counts=COUNTS):
    """Shuffled rows that stay clear of their networks' kinks, and their ids."""
    rng, parts = np.random.default_rng(1), []
    for net, count in zip(bank, counts, strict=False):
        shape = 3 * count + 30, net.in_features
        x = rng.random(shape, np.float32) if net.encoding else normal(shape, seed=rng)
        parts.append(x[Twin(net, x).smooth_rows()][:count])
    ids = np.arange(len(parts), dtype=np.int32).repeat(counts[: len(parts)])
    order = rng.permutation(len(ids))
    return np.concatenate(parts)[order], ids[order]


def twins(bank, x, ids):
    """For each network that has rows: its id, those rows, and its twin."""
    return [(i, ids == i, Twin(bank[i], x[ids == i])) for i in np.unique(ids).tolist()]


def assert_gradients(group, found, table):
    """`found` has each network's gradients, and `table` is the one that they share."""
    for number, _, twin in group:
        twin.assert_gradients(found[number] + ([] if table is None else [twin.gradients[-1]]))
    for number in set(range(len(found))) - {number for number, *_ in group}:
        assert not any(wide(part).any() for part in found[number])
    if table is not None:
        bound = sum(twin.tolerance * np.linalg.norm(twin.gradients[-1]) for *_, twin in group)
        assert_near(table, sum(twin.gradients[-1] for *_, twin in group), bound, "table")


def assert_vjp(bank, counts=COUNTS):
    x, ids = batch(bank, counts)
    dy, group = normal((len(x), bank.out_features), seed=2), twins(bank, x, ids)
    y, backward = bank.vjp(x, ids)
    assert_same(y, bank(x, ids))
    dirty_the_pool()
    dx, grads = backward(dy)
    assert (dx.dtype, len(grads)) == (np.float32, len(bank))
    for _, rows, twin in group:
        twin.backward(dy[rows])
        twin.assert_input_gradient(dx.numpy()[rows])
    assert_gradients(group, [flat(each) for each in grads], grads.encoding)


def assert_step(bank, loss="l2", weighted=False, place=np.asarray, counts=COUNTS):
    """One step's loss and gradients, as plain SGD at a high rate reveals them."""
    x, ids = batch(bank, counts)
    outputs, rate = bank.out_features, 1024
    target = scattered(len(x), outputs) if loss == "cross_entropy" else normal((len(x), outputs))
    weight = np.abs(normal(len(x), seed=4)) if weighted else None
    group, exact = twins(bank, x, ids), 0
    for _, rows, twin in group:
        exact += twin.loss(loss, target[rows], (weight[rows] if weighted else 1) * rows.mean())

    before = [parameters(net) for net in bank]
    trainer = nn.Trainer(bank, loss, optim.SGD(rate))
    dirty_the_pool()
    value = trainer.step(place(x), place(target), ids=place(ids), sample_weight=weight)
    assert (value.shape, value.dtype, trainer.skipped) == ((), np.float32, 0)
    assert float(value) == pytest.approx(exact, rel=max(twin.tolerance for *_, twin in group))
    # The old weights are all that the twins know.
    found = [
        [(old - new) / rate for old, new in zip(olds, parameters(net), strict=True)]
        for olds, net in zip(before, bank, strict=True)
    ]
    table = [each.pop() for each in found][0] if bank.encoding else None  # noqa: RUF015
    assert_gradients(group, found, table)


def sized(*widths):
    return [(each, "relu", None, True) for each in widths] * 3


MORE_BANKS = [
    pytest.param([PLAIN] * 5, id="one shape"),
    pytest.param(SEVERAL, id="three shapes"),
    pytest.param(sized([32] * 5), id="32 wide"),
    pytest.param(sized([64] * 5), id="64 wide"),
    pytest.param(sized([17, 128, 128, 65], [17, 33, 65]), id="128 wide"),
    pytest.param([([8] * 13, "tanh", None, True)] * 4, id="12 layers"),
]


@pytest.mark.parametrize("shapes", more_on_a_gpu([pytest.param(TWO, id="two shapes")], MORE_BANKS))
@pytest.mark.parametrize("check", [assert_step, assert_vjp])
def test_gradients(tier, shapes, check):
    check(nn.MLPBank(members(shapes)))


@pytest.mark.parametrize("shapes", more_on_a_gpu([], [SEVERAL, sized([64, 128, 9])]))
@pytest.mark.parametrize("check", [assert_step, assert_vjp])
def test_float32_gradients(shapes, check):
    check(nn.MLPBank(members(shapes, np.float32)))


@pytest.mark.parametrize("counts", [[0, 0, 0, 0, 5001], [3000, 0, 20, 0, 2000]], ids=str)
def test_a_network_may_take_most_of_the_rows(tier, counts):
    assert_step(nn.MLPBank(members([PLAIN] * 5)), counts=counts)


@pytest.mark.parametrize("check", more_on_a_gpu([assert_vjp], [assert_step]))
def test_the_table_learns_from_all_networks(tier, check):
    check(nn.MLPBank(members(TWO, encoding=hash_grid())))


@pytest.mark.parametrize("loss", more_on_a_gpu(["cross_entropy"], ["l2", "huber", "relative_l2"]))
# float32 takes the portable kernel on any tier.
@pytest.mark.parametrize("dtype", more_on_a_gpu([np.float32], [np.float16]))
def test_losses_with_weights_on_strided_arrays(tier, loss, dtype):
    bank = nn.MLPBank(members([PLAIN] * 5, dtype))
    assert_step(bank, loss, weighted=True, place=lambda a: embed(a, before=1, steps=-2))


def exact_batch(step):
    """L1 on one layer, with gradients that are small whole numbers over 32. Network 3 has no row,
    and the others take turns at having none.
    """
    x, signs = whole((32, 4), seed=step), np.sign(normal((32, 3), seed=step))
    ids = np.delete([0, 1, 2, 4], step % 4)[scattered(32, 3, seed=step)]
    gradients = [signs[ids == i].T @ x[ids == i] / 32 for i in range(5)]
    return x, signs, ids, gradients


@pytest.mark.parametrize("by_vjp", [False, True])
@pytest.mark.parametrize(
    ("kind", "options", "clip_norm"),
    more_on_a_gpu(
        [("AdamW", {"lr": 0.02, "betas": (0.7, 0.9), "weight_decay": 0.5}, 0.5)],
        [
            ("Adam", {"lr": 0.02, "eps": 0.01, "weight_decay": 0.1}, None),
            ("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1}, None),
            ("SGD", {"lr": 0.02, "momentum": 0.8, "nesterov": True}, 0.5),
        ],
    ),
    ids=str,
)
def test_steps_follow_the_reference_and_leave_unused_networks_alone(
    tier, kind, options, clip_norm, by_vjp
):
    bank = nn.MLPBank(members([SINGLE] * 5))
    ((start, _),) = bank.weights()
    trainer = nn.Trainer(bank, "l1", getattr(optim, kind)(**options), clip_norm=clip_norm, ema=0.7)
    follower, average = Follower(start, kind, options), 0
    for step in range(STEPS):
        x, signs, ids, gradients = exact_batch(step)
        if by_vjp:
            trainer.apply(bank.vjp(x, ids)[1](signs / 32)[1])
        else:
            trainer.step(x, -1000 * signs, ids=ids, sample_weight=np.full(32, 3))
        follower.step(gradients, clip_norm, moving=[i in ids for i in range(5)])
        average += 0.3 / (1 - 0.7 ** (step + 1)) * (np.stack(follower.values) - average)
    assert (trainer.steps, trainer.skipped) == (STEPS, 0)
    assert_same(bank.weights()[0][0][3], start[3])
    for found, expected in (bank, np.stack(follower.values)), (trainer.averaged(), average):
        bound = 2 * STEPS * epsilon(np.float32) * (np.abs(expected) + 0.5)
        assert_within(found.weights()[0][0], expected, bound)


def test_a_large_bank_trains_in_few_kernels(tier):
    count = 65_536 if ON_A_GPU else 2000
    start = whole((count, 3, 4))
    bank = nn.MLPBank.from_weights([(start, None)], dtype=cm.float16)
    ids = np.r_[0, count - 1, scattered(254, count)]
    x, signs = whole((256, 4), seed=1), np.sign(normal((256, 3)))
    trainer = nn.Trainer(bank, "l1", optim.SGD(256))
    with cm.profile() as profile:
        trainer.step(x, -1000 * signs, ids=ids, sample_weight=np.full(256, 3))
    assert len(profile.kernels) <= 24, str(profile)
    np.subtract.at(start, ids, signs[:, :, None] * x[:, None])
    assert_within(bank.weights()[0][0], start, 1e-5)
    assert_within(bank(x, ids), np.einsum("roi,ri->ro", start[ids], x), 1e-3)


def test_every_tier_runs_the_trained_weights(tier):
    bank, tiers = nn.MLPBank(members(TWO)), cm.get_device().tiers
    x, trainer = normal((320, 4), np.float16), nn.Trainer(bank, optimizer=optim.SGD(0.3))
    orders = scattered(320, 5), np.arange(320) // 64
    jitted = cm.jit(bank.__call__)
    for _ in range(3):
        for other in tiers:
            with cm.max_tier(other):
                for ids in orders:
                    assert_rows(bank(x, ids), list(bank), x, ids, other)
        assert_rows(jitted(x, orders[0]), list(bank), x, orders[0], tier)
        before = values(bank)
        trainer.step(np.float32(x), normal((320, 3)), ids=orders[0])
        assert all(np.abs(a - b).max() > 0.01 for a, b in zip(before, values(bank), strict=True))


def test_device_ids_out_of_range_skip_the_step_unless_their_weight_is_zero(tier):
    bank, expected = (nn.MLPBank(members([SINGLE] * 5)) for _ in range(2))
    x, signs, ids, _ = exact_batch(0)
    trainer, weight = nn.Trainer(bank, "l1", optim.SGD(1)), np.full(32, 3)
    wrong = cm.asarray(np.r_[-1, 5, ids[2:]], cm.int32)
    with pytest.raises(IndexError, match=r"id (-1|5) is out of range"):
        float(trainer.step(x, signs, ids=wrong, sample_weight=weight))
    assert trainer.skipped == 1
    assert_same(values(bank), values(expected))
    with pytest.raises(IndexError, match="id -1 is out of range"):
        trainer.fit(x, signs, ids=wrong, progress=False)

    weight[:2] = 0
    loss = trainer.step(x, -1000 * signs, ids=wrong, sample_weight=weight)
    other = nn.Trainer(expected, "l1", optim.SGD(1))
    assert float(loss) == pytest.approx(
        float(other.step(x, -1000 * signs, ids=ids, sample_weight=weight))
    )
    assert (trainer.steps, trainer.skipped) == (2, 1)
    assert_within(values(bank), values(expected), 1e-6)


def test_nan_in_one_network_skips_the_whole_step(tier):
    bank, target = nn.MLPBank(members(TWO)), normal((200, 3))
    trainer, before = nn.Trainer(bank, optimizer=optim.SGD()), values(bank)
    target[77] = np.nan
    trainer.step(normal((200, 4)), target, ids=scattered(200, 5))
    assert trainer.skipped == 1
    assert_same(np.concatenate(values(bank)), np.concatenate(before))


def test_vjp_takes_any_batch_and_keeps_its_own_ids(tier):
    bank = nn.MLPBank(members([SINGLE] * 5))
    ((weight, _),) = bank.weights()
    weight = np.r_[weight, np.full((1, 3, 4), np.nan)]  # for the id -1
    for rows in (0,), (), (4, 9):
        x, dy, ids = whole((*rows, 4)), whole((*rows, 3), seed=1), scattered(rows, 6) - 1
        on_device = cm.asarray(ids)
        y, backward = bank.vjp(x, on_device)
        on_device[...] = 0
        dx, grads = backward(dy)
        assert y.shape == dy.shape
        assert_within(dx, np.einsum("...o,...oi->...i", dy, weight[ids]), 0.02)
        for number, ((found, bias),) in enumerate(grads):
            assert bias is None
            assert_same(found, dy[ids == number].T @ x[ids == number])


def test_apply_takes_changed_gradients(tier):
    bank = nn.MLPBank(members(TWO))
    trainer = nn.Trainer(bank, optimizer=optim.SGD(1, weight_decay=0.5))
    backward = bank.vjp(normal((20, 4)), scattered(20, 3))[1]
    grads, before = backward(np.zeros((20, 3)))[1], values(bank)
    grads[0][1] = np.ones((3, 21)), np.ones(3)
    grads[1] = [(np.full((3, 4), 2), None)]
    grads[-2][0][0][...] = 3  # It had no row, like the last.
    trainer.apply(grads)
    changes = [np.arange(171) >= 105, 2, 0, 3]
    expected = [old / 2 - change for old, change in zip(before, changes, strict=False)]
    assert_within(np.concatenate(values(bank)), np.concatenate([*expected, before[4]]), 1e-6)
    with pytest.raises(RuntimeError, match="trained since"):
        backward(np.zeros((20, 3)))

    before = values(bank)
    trainer.apply([net.weights() for net in bank])
    assert_within(np.concatenate(values(bank)), -np.concatenate(before) / 2, 1e-6)
    for wrong, error, message in [
        (list(grads)[:4], ValueError, "5 networks, but grads has 4"),
        ([grads[1]] * 5, ValueError, r"2 layers, but grads\[0\] has 1"),
        (None, TypeError, "for each network"),
    ]:
        with pytest.raises(error, match=message):
            trainer.apply(wrong)
    with pytest.raises(ValueError, match="other networks"):
        nn.Trainer(nn.MLPBank(members(sorted(TWO, key=str)))).apply(grads)


def test_apply_sees_what_is_written_to_a_copy_of_the_gradients(tier):
    bank = nn.MLPBank(members(TWO))
    grads, before = (
        bank.vjp(normal((20, 4)), scattered(20, 3))[1](np.zeros((20, 3)))[1],
        values(bank),
    )
    assert not grads[1][0][0].numpy().any()
    grads = copy.deepcopy(grads)
    grads[1][0][0][...] = 2
    nn.Trainer(bank, optimizer=optim.SGD(1)).apply(grads)
    assert_within(values(bank)[1], before[1] - 2, 1e-6)


def trainer_of(encoding=None):
    optimizer = optim.AdamW(optim.Cosine(3e-2, 20, warmup=3), (0.8, 0.9))
    bank = nn.MLPBank(members(TWO, encoding=encoding))
    return nn.Trainer(bank, "l2", optimizer, clip_norm=0.5, ema=0.9, deterministic=True, seed=5)


def fit(trainer, steps):
    """Each network has to learn its own constant."""
    rows = 20_000 if ON_A_GPU else 600
    x, ids = np.abs(normal((rows, trainer.net.in_features))) / 3, scattered(rows, 5)
    return trainer.fit(x, np.eye(5, 3)[ids], steps, rows // 2, ids=ids, progress=False)


@pytest.mark.parametrize("encoded", more_on_a_gpu([False], [True]))
@pytest.mark.long
def test_a_checkpoint_resumes_bit_for_bit(tier, encoded, tmp_path):
    straight, trainer = (trainer_of(hash_grid() if encoded else None) for _ in range(2))
    history = fit(straight, 16)
    assert history[-1] < history[0] / 3
    assert fit(trainer, 8) == history[:8]
    trainer.save(tmp_path / "half")
    copies = cm.load(tmp_path / "half"), pickle.loads(pickle.dumps(trainer)), copy.deepcopy(trainer)
    for resumed in *copies, trainer:
        assert fit(resumed, 8) == history[8:]
        assert file_of(resumed, tmp_path) == file_of(straight, tmp_path)


@pytest.mark.long
def test_deterministic_gradients_repeat(tier):
    rows = 100_000 if ON_A_GPU else 600
    backward = nn.MLPBank(members(TWO)).vjp(normal((rows, 4)), scattered(rows, 5))[1]
    dy = normal((rows, 3), seed=1)
    first, *others = (
        np.concatenate([wide(part) for each in grads for part in flat(each)], None)
        for _, grads in (backward(dy, deterministic=True) for _ in range(3))
    )
    for other in others:
        assert_same(other, first)


@pytest.mark.parametrize("by_vjp", [False, True])
def test_steps_under_jit(tier, by_vjp):
    def train(wrap):
        bank = nn.MLPBank(members(TWO))
        trainer = nn.Trainer(bank, optimizer=optim.SGD(0.1, 0.5), deterministic=True)

        @wrap
        def step(x, target, ids):
            if not by_vjp:
                return trainer.step(x, target, ids=ids)
            return trainer.apply(bank.vjp(x, ids)[1](target / 99, deterministic=True)[1])

        for seed in range(3):
            data = normal((99, 4), np.float16, seed), normal((99, 3)), scattered(99, 5 - seed)
            step(*map(cm.asarray, data))
        assert (trainer.steps, trainer.skipped) == (3, 0)
        return np.concatenate(values(bank))

    assert_within(train(cm.jit), train(lambda step: step), 1e-4)


def test_training_changes_neither_the_originals_nor_earlier_copies():
    nets = members([SINGLE] * 5)
    bank, before = nn.MLPBank(nets), values(nets)
    copies = [bank[i] for i in range(5)], copy.deepcopy(bank)
    x, signs, ids, _ = exact_batch(0)
    nn.Trainer(bank, "l1", optim.SGD()).step(x, signs, ids=ids, sample_weight=np.ones(32))
    for each in nets, *copies:
        assert_same(values(each), before)
    assert (values(bank)[1] != before[1]).any()
    assert_same(values(bank[i] for i in range(5)), values(bank))


@pytest.mark.long
def test_a_step_gives_the_gradient_by_its_input(tier):
    bank = nn.MLPBank(members(TWO))
    x, ids = batch(bank)
    target, group = normal((len(x), 3)), twins(bank, x, ids)
    _, dx = nn.Trainer(bank).step(x, target, ids=ids, input_gradient=True)
    for _, rows, twin in group:
        twin.loss("l2", target[rows], rows.mean())
        assert_within(dx.numpy()[rows], twin.dx, 2 * twin.tolerance * np.abs(twin.dx).max())
