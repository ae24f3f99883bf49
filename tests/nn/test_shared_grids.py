"""A grid is one object, whichever Composites, networks, kernels and jitted functions hold it."""

import copy
import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
import encoding_reference as exact
from coopml import nn, optim
from reference import normal
from training import POINTS, TARGET, assert_saves_as

DATA = Path(__file__).parents[1] / "data"
RATE, LINE = 0.5, POINTS[:, :1]


def grids(count):
    return [nn.DenseGrid(1, 1, 2, 4, table=normal((5, 2), seed=seed)) for seed in range(count)]


def trainer_of(*parts, **options):
    net = nn.Linear(4, 3, dtype=cm.float32, encoding=nn.Composite(*parts), seed=0)
    return nn.Trainer(net, optimizer=optim.SGD(RATE), **options)


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=64 * np.finfo(np.float32).eps)


def assert_steps(trainer, step=None):
    """A step moves the table of each part, as the user holds it, down the exact gradient."""
    net, parts = trainer.net, trainer.net.encoding.parts
    ((weight, bias),) = net.weights()
    y = exact.encode(net.encoding, POINTS) @ weight.T + bias
    assert_close(net(POINTS), y)
    dfeatures = 2 * (y - TARGET) / y.size @ weight
    wanted = {part: part.table() for part in parts}
    for part, x, upstream in zip(parts, POINTS.T, np.split(dfeatures, 2, 1), strict=True):
        wanted[part] -= RATE * exact.table_gradient(part, x[:, None], upstream)
    (step or trainer.step)(POINTS, TARGET)
    for part, table in wanted.items():
        assert_close(part.table(), table)
        assert_close(part(LINE), exact.encode(part, LINE))
    assert_close(net.encoding.table(), np.concatenate([*wanted.values()], axis=None))


def kernels_of_a_step(trainer):
    trainer.step(POINTS, TARGET)
    with cm.profile() as profile:
        trainer.step(POINTS, TARGET)
    return [kernel.name for kernel in profile.kernels]


def test_a_composite_trains_its_grids_with_no_further_kernel():
    a, b = grids(2)
    a(LINE)
    trainer, twin = trainer_of(nn.Composite(a), b), trainer_of(nn.Composite(a, b))
    assert trainer.net.encoding.parts == (a, b)
    assert_steps(trainer)
    assert_steps(twin)
    alone = trainer_of(nn.DenseGrid(2, 1, 4, 4))
    assert kernels_of_a_step(trainer) == kernels_of_a_step(twin) == kernels_of_a_step(alone)


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_grid_given_twice_learns_from_both_places(deterministic):
    (grid,) = grids(1)
    assert_steps(trainer_of(grid, grid, deterministic=deterministic))


def test_fixed_point_sums_have_room_for_every_use_of_a_grid():
    core = nn.Composite(*[nn.DenseGrid(1, 1, 1, 1)] * 4)._on(cm.get_device())
    found = core.table_gradient(cm.zeros((4, 4), cm.float32), cm.full((4, 4), 1.5, "f4"), True)
    assert found.tolist() == [24, 0]


@pytest.mark.parametrize("wrap", [lambda step: step, cm.jit], ids=["eager", "jit"])
def test_composites_that_overlap_take_turns(wrap):
    a, b, c = grids(3)
    steps = {}
    for parts in (a, b), (c, a), (b, a), (b, b):
        trainer = trainer_of(*parts)
        steps[trainer] = wrap(trainer.step)
        for each in steps.items():
            assert_steps(*each)


def test_apply_reaches_a_grid_that_another_composite_took():
    a, b, c = grids(3)
    trainer = trainer_of(a, b)
    nn.Composite(c, a)

    def step(x, target):
        y, backward = trainer.net.vjp(x)
        trainer.apply(backward(2 * (y - target) / y.size)[1])

    assert_steps(trainer, step)


def test_jitted_functions_and_kernels_follow_a_grid_into_a_composite():
    a, b = grids(2)
    jitted, out = cm.jit(a), cm.empty(1, cm.float32)
    kernel = cm.Kernel("float y[2]; grid(float[1](0.25), y); result[i] = y[1];", {"grid": b})
    jitted(LINE)
    kernel(1, result=out)
    assert_steps(trainer_of(a, b))
    kernel(1, result=out)
    assert_close(jitted(LINE), exact.encode(a, LINE))
    assert out.item() == b.table()[1, 1]


def test_backward_knows_which_grids_were_trained():
    a, b = grids(2)
    both, dy = trainer_of(a, b), np.ones((64, 3))
    on_a, on_b = (nn.Linear(2, 3, dtype=cm.float32, encoding=grid) for grid in (a, b))
    of_both, of_b = both.net.vjp(POINTS)[1], on_b.vjp(LINE)[1]
    nn.Trainer(on_a).step(LINE, TARGET)
    assert of_b(dy)[1].encoding.shape == (5, 2)
    with pytest.raises(RuntimeError, match="trained since"):
        of_both(dy)
    assert_steps(both)
    with pytest.raises(RuntimeError, match="trained since"):
        of_b(dy)


@pytest.mark.parametrize("order", [(0, 1), (0, 0)])
def test_copies_share_grids_as_the_originals_do(order, tmp_path):
    originals = grids(2)
    trainer = trainer_of(*(originals[index] for index in order), ema=0.5)
    assert_steps(trainer)
    table, held = trainer.net.encoding.table(), (originals[0], trainer)
    trainer.save(tmp_path / "trainer")
    twins = [cm.load(tmp_path / "trainer"), nn.Trainer(trainer.averaged(), "l2", trainer.optimizer)]
    for grid, twin in copy.deepcopy(held), pickle.loads(pickle.dumps(held)):
        assert twin.net.encoding.parts[0] is grid
        twins.append(twin)
    for twin in twins:
        np.testing.assert_array_equal(twin.net.encoding.table(), table)
        assert_steps(twin)
    np.testing.assert_array_equal(trainer.net.encoding.table(), table)


def test_a_banks_networks_copy_no_table_until_they_train():
    bank = nn.MLPBank.random(2, [4, 3], encoding=nn.Composite(*grids(2)))
    first, second = (net.encoding._values() for net in bank)
    assert np.shares_memory(first, second)


def test_a_composite_is_freed_without_the_collector():
    parts = grids(2)
    gc.disable()
    try:
        table = weakref.ref(nn.Composite(*parts)._parameters)
        assert table() is None
    finally:
        gc.enable()


def test_a_stored_pickle_of_encodings_still_opens(tmp_path):
    """The file is never written again."""
    encodings = pickle.loads((DATA / "encodings-v1.pickle").read_bytes())
    assert_saves_as(encodings, DATA / "encodings-v1.safetensors", tmp_path)
