"""What `seed` means to everything that draws its first weights."""

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from processes import run_script

MAKERS = {
    "MLP": lambda **seed: nn.MLP([3, 2], **seed).weights()[0][0],
    "Linear": lambda **seed: nn.Linear(3, 2, **seed).weights()[0][0],
    "MLPBank": lambda **seed: nn.MLPBank.random(1, [3, 2], **seed).weights()[0][0],
    "Embedding": lambda **seed: nn.Embedding(2, 3, dtype=cm.float32, **seed).weights()[0][0],
    "DenseGrid": lambda **seed: nn.DenseGrid(1, 1, 3, 1, **seed).table(),
    "TiledGrid": lambda **seed: nn.TiledGrid(1, 1, 3, 1, **seed).table(),
    "HashGrid": lambda **seed: nn.HashGrid(1, 1, 3, 1, **seed).table(),
    "from_config": lambda **seed: nn.from_config({}, 1, 1, **seed).net.weights()[0][0],
}


@pytest.mark.parametrize("name", MAKERS)
def test_layers_differ_unless_they_have_one_integer_seed(name):
    seeds = [{}, {}, {"seed": None}, {"seed": None}, {"seed": 0}, {"seed": 1}, {"seed": 1}]
    weights = [MAKERS[name](**seed).tobytes() for seed in seeds]
    assert len(set(weights)) == 6
    assert weights[-1] == weights[-2]
    with pytest.raises(ValueError, match="'auto', not 'random'"):
        MAKERS[name](seed="random")


def test_an_integer_seed_gives_numpys_draws():
    def rng():
        return np.random.default_rng(7)

    dense = rng().uniform(-(1.2**0.5), 1.2**0.5, 6).astype(np.float32)
    table = (rng().random(6, np.float32) - 0.5) * 2e-4
    wanted = dense, dense, dense, rng().standard_normal(6, np.float32), table, table, table
    for make, values in zip(MAKERS.values(), wanted, strict=False):
        np.testing.assert_array_equal(make(seed=7).ravel(), values)


def test_every_run_makes_the_same_layers_whatever_seeded_ones_come_between():
    wanted = [nn.Linear(2, 1).weights()[0][0].tolist() for _ in range(2)]
    run_script(f"""
        from coopml import nn
        first = nn.Linear(2, 1)
        nn.Linear(2, 1, seed=0), nn.Linear(2, 1, seed=None)
        nn.DenseGrid(1, 1, 1, 1, table=[[0], [1]])
        assert [net.weights()[0][0].tolist() for net in (first, nn.Linear(2, 1))] == {wanted}
    """)


@pytest.mark.parametrize("seed", ["auto", None])
def test_jit_refuses_weights_that_it_would_repeat(seed):
    with pytest.raises(TypeError, match="make it outside"):
        cm.jit(lambda x: nn.Linear(2, 1, seed=seed)(x))(np.ones(2, np.float32))
