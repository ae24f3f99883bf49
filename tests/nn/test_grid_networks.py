"""A float16 network on a grid, which may be one kernel that reads a float16 copy of the table."""

import numpy as np
import pytest

import coopml as cm
import encoding_reference as exact
import reference
from autograd import filled
from coopml import nn
from launches import has_half_sums, more_on_a_gpu
from reference import assert_same, assert_within, epsilon, normal, random_layers

pytestmark = pytest.mark.one_tier_on_a_cpu

GRIDS = {
    "hash": lambda: filled(nn.HashGrid, 3, 5, 2, 8, 3, 1.7),
    "one-level": lambda: filled(nn.DenseGrid, 1, 1, 2, 9, interpolation="smoothstep"),
    "wide": lambda: filled(nn.HashGrid, 4, 16, 8, 9, 2, 1.3, bounds=(-1, 2)),
    "tcnn": lambda: filled(nn.HashGrid, 2, 8, 4, 10, layout="tcnn"),
    "tiled": lambda: filled(nn.TiledGrid, 2, 7, 6, 3),
    "odd": lambda: filled(nn.HashGrid, 2, 3, 3, 6, 4),
}


def on_grid(name):
    grid = GRIDS[name]()
    x = np.random.default_rng(0).uniform(-0.1, 1.1, (1001, grid.dims)).astype(np.float32)
    return nn.MLP.from_weights(
        random_layers([grid.width, 20, 3]), dtype=cm.float16, encoding=grid
    ), x


def assert_output(found, net, x):
    layers = net.weights()
    arguments = exact.encode(net.encoding, x), layers, "relu", None, np.float16
    # The features' roundings, and the entries', through the layers.
    rounding = epsilon(np.float16) * np.abs(net.encoding.table()).max()
    spread = np.abs(layers[1][0]) @ np.abs(layers[0][0]).sum(1)
    bound = reference.mlp_bound(*arguments, has_half_sums()) + rounding * spread
    assert_within(found, reference.mlp(*arguments), bound)


@pytest.mark.parametrize("name", more_on_a_gpu([*GRIDS][:1], [*GRIDS][1:]))
def test_rows_give_the_same_bits_in_a_batch_of_any_size(tier, name):
    net, x = on_grid(name)
    few = net(x[:3]).numpy()  # too few for a copy of the table
    whole = net(cm.asarray(np.tile(x, (8, 1)).T.copy()).T)[: len(x)].numpy()
    assert_output(whole, net, x)
    assert_same(few, whole[:3])
    assert_same(net(x[:3]), few)
    assert net(x[:0]).shape == (0, 3)


def test_each_write_to_the_table_shows_in_the_next_call(tier):
    net, x = on_grid("hash")
    table, traced = net.parameters()["encoding.table"], cm.jit(net)
    negate = cm.jit(lambda: cm.negative(table, out=table))
    for write in negate, negate, lambda: table.__setitem__(..., normal(table.shape, seed=5)):
        net(x), traced(x)
        write()
        assert_output(net(x[:3]), net, x[:3])
        assert_output(net(x), net, x)
        assert_output(traced(x), net, x)


def test_an_overflow_after_a_grid_is_raised(tier):
    grid = GRIDS["hash"]()
    layers = [(weight * 3000, bias) for weight, bias in random_layers([grid.width, 20, 3])]
    with pytest.raises(OverflowError, match="65,504"):
        nn.MLP.from_weights(layers, dtype=cm.float16, encoding=grid)(np.full((5, 3), 0.3)).numpy()
