"""The coopvec tier: when networks take it, and what its float16 sums may change."""

import numpy as np
import pytest

import coopml as cm
import reference
from banks import assert_rows, members
from coopml import nn, optim
from processes import run_isolated, run_script
from reference import ACTIVATIONS, assert_same, assert_within, normal, random_layers

pytestmark = pytest.mark.skipif("coopvec" not in cm.get_device().tiers, reason="needs that tier")

# The second passes through shared memory.
SHAPES = pytest.mark.parametrize("widths", [[6, 21, 21, 3], [70, 100, 75]], ids=str)


def on_vectors(call, name="mlp"):
    with cm.profile() as profile:
        result = call()
    assert {k.tier for k in profile.kernels if k.name == name} == {"coopvec"}, str(profile)
    return result


def assert_output(net, x):
    arguments = x, net.weights(), net.activation, net.output_activation, np.float16
    with np.errstate(all="ignore"):
        bound = reference.mlp_bound(*arguments, half_sums=True)
        assert_within(on_vectors(lambda: net(x)), reference.mlp(*arguments), bound)


def network(layers, *activations):
    return nn.MLP.from_weights(layers, *activations, dtype=cm.float16)


def evaluate(widths, activation):
    net = network(random_layers(widths), activation, activation)
    assert_output(net, normal((150, widths[0]), np.float16))


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "softmax"])
def test_every_activation(activation):
    run_isolated(evaluate, [9, 19, 11], activation, debug="vector_inference=1")


@pytest.mark.parametrize(
    ("widths", "activation"), [([32] * 3, "relu"), ([64] * 3, "relu"), ([6, 21, 3], "gelu")]
)
def test_networks_that_are_faster_on_matrices_stay_there(widths, activation):
    with cm.profile() as profile:
        nn.MLP(widths, activation)(cm.asarray(normal((9, widths[0]), np.float16)))
    assert [kernel.tier for kernel in profile.kernels] == ["coopmat"]


@SHAPES
def test_the_weights_stay_current_in_training(widths):
    net, x = network(random_layers(widths)), normal((150, widths[0]), np.float16)
    trainer, before = nn.Trainer(net, optimizer=optim.Adam(lr=0.05)), net(x).numpy()
    for _ in range(3):
        trainer.step(x, np.zeros_like(before))
        assert_output(net, x)
    assert np.abs(net(x).numpy() - before).max() > 0.1


@pytest.mark.parametrize("outputs", [3, 75])
@pytest.mark.parametrize("in_bank", [False, True])
def test_sums_that_overflow_float16_are_repeated_in_float32(outputs, in_bank):
    signs = np.repeat([1.0, -1.0], 32)
    net = network([(np.tile(256 * signs, (outputs, 1)), np.arange(outputs))], None, "relu")
    x = np.zeros((150, 64), np.float16)
    x[::7] = 256
    result = on_vectors(lambda: nn.MLPBank([net, net])(x, 1) if in_bank else net(x))
    assert_same(result, np.tile(np.arange(outputs, dtype=np.float16), (150, 1)))


@SHAPES
def test_a_row_does_not_depend_on_its_neighbours(widths):
    nets = members([(widths, "relu", None, True)] * 5)
    bank, x = nn.MLPBank(nets), normal((4000, widths[0]), np.float16)
    ids, order = np.arange(4000) // 800, np.random.default_rng(0).permutation(4000)
    coherent = on_vectors(lambda: bank(x, ids))
    assert_rows(coherent, nets, x, ids, "coopvec")
    expected = coherent.numpy()
    x[::9, 0] = expected[::9] = np.nan
    assert_same(on_vectors(lambda: bank(x[order], ids[order])), expected[order])
    assert_same(nets[0](x[:800]), expected[:800])


LOSE_THE_TIER = """
    import coopml as cm

    y = cm.nn.MLP.from_weights([([[2, 3]], None)], dtype=cm.float16)([1, 1])
    assert y.tolist() == [5]
    assert "coopvec" not in y.device.tiers and "coopmat" in y.device.tiers
"""


@pytest.mark.parametrize("fault", ["wrong_tier=3", "broken_tier=3"])
def test_it_is_dropped_if_it_fails_its_self_test(fault, empty_cache_dir):
    variables = {"COOPML_CACHE_DIR": empty_cache_dir, "PYTHONWARNINGS": "always"}
    assert "coopvec tier fails" in run_script(LOSE_THE_TIER, debug=fault, **variables).stderr
