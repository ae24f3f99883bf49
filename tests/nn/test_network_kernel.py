"""Networks against the reference: fused up to 128 wide, and layer by layer beyond."""

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from launches import allocation, dirty_the_pool, has_half_sums, more_on_a_gpu, running
from layouts import embed
from processes import run_isolated
from reference import ACTIVATIONS, assert_same, assert_within, normal, random_layers


def network(layers, activation="relu", output_activation=None, dtype=np.float16):
    return nn.MLP.from_weights(
        layers, activation=activation, output_activation=output_activation, dtype=dtype
    )


def assert_output(result, x, layers, activation="relu", output_activation=None, dtype=np.float16):
    arguments = x, layers, activation, output_activation, dtype
    assert result.dtype == dtype
    with np.errstate(all="ignore"):
        assert_within(
            result, reference.mlp(*arguments), reference.mlp_bound(*arguments, has_half_sums())
        )


def assert_fused(tier, layers, activation="relu", output_activation=None, dtype=np.float16):
    host = normal((150, layers[0][0].shape[1]), dtype)
    net, x = network(layers, activation, output_activation, dtype), cm.asarray(host)
    net(x)  # The first call on a tier may arrange the weights for it.
    with running("mlp", tier, alone=True):
        result = net(x)
    assert_output(result, host, layers, activation, output_activation, dtype)


@pytest.mark.parametrize(
    "widths",
    [[1, 1], [6, 21, 21, 3], [32, 64, 64, 16], [17, 127, 9, 65], [128, 128, 128], [8] * 10],
    ids=str,
)
def test_float16_networks_are_one_kernel(tier, widths):
    assert_fused(tier, random_layers(widths))


@pytest.mark.skipif(cm.get_device().kind == "cpu", reason="each shape is slow to compile")
@pytest.mark.parametrize("seed", range(12))
def test_any_widths(tier, seed):
    rng = np.random.default_rng(seed)
    widths = rng.integers(1, [33, 65, 97, 129][seed % 4], rng.integers(2, 6)).tolist()
    assert_fused(tier, random_layers(widths), *[["relu"], ["sigmoid", "tanh"], ["relu"]][seed % 3])


@pytest.mark.parametrize("widths", [[6, 21, 21, 3], [128, 128, 127]], ids=str)
def test_float32_networks_stay_float32(tier, widths):
    assert_fused("portable", random_layers(widths), dtype=np.float32)


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "softmax"])
@pytest.mark.one_tier_on_a_cpu
def test_activations(tier, activation):
    assert_fused(tier, random_layers([5, 11, 3]), activation, activation)


@pytest.mark.parametrize("outputs", [3, 33])
def test_softmax_ignores_padding(tier, outputs):
    first, (weight, bias) = random_layers([5, 11, outputs])
    assert_fused(tier, [first, (weight, bias - 200)], output_activation="softmax")


def test_biases_are_optional_in_each_layer(tier):
    first, second, third = random_layers([5, 11, 9, 3])
    assert_fused(tier, [(first[0], None), second, (third[0], None)])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_known_answer_with_biases_and_odd_widths(tier, dtype):
    layers = [(np.ones((5, 3)), np.ones(5)), (np.ones((2, 5)), np.array([0.5, -0.5]))]
    assert network(layers, dtype=dtype)(np.array([1, 2, 3], dtype)).tolist() == [35.5, 34.5]


def test_padding_is_not_exported():
    layers = network(random_layers([6, 21, 21, 3])).weights()
    assert sum(weight.size + bias.size for weight, bias in layers) == 675


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_any_batch(tier, dtype):
    layers = random_layers([3, 2])
    net = network(layers, dtype=dtype)
    dirty_the_pool()
    for rows in [(0,), (), (1,), (127,), (128,), (129,), (257,), (40_001,), (2, 3, 5), (2, 0)]:
        x = normal((*rows, 3), dtype)
        assert_output(net(x), x, layers, dtype=dtype)


@pytest.mark.parametrize(
    "layout",
    [{"before": (1, 0)}, {"before": 1, "after": 7}, {"steps": -2}, {"order": (1, 0)}],
    ids=str,
)
def test_the_input_may_be_any_view(tier, layout):
    layers, x = random_layers([8, 11, 3]), normal((70, 8), np.float16)
    assert_output(network(layers)(embed(x, **layout)), x, layers)


def test_batch_axes_that_cannot_merge(tier):
    layers, x = random_layers([8, 11, 3]), normal((3, 23, 8), np.float16)
    assert_output(network(layers)(embed(x, after=1, order=(1, 0, 2))), x, layers)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_inputs_are_converted_to_the_networks_dtype(tier, dtype):
    layers, x = random_layers([3, 2]), reference.sample((70, 3), dtype)
    assert_output(network(layers)(cm.asarray(x)), x, layers)


def test_float16_networks_round_values_but_not_sums_or_biases(tier):
    if tier == "coopvec":
        pytest.skip("that tier rounds them")
    identity, nudged = np.eye(2), 1 + 2**-12
    amplify = np.array([[1024, -1024], [1024, 1024]]), np.array([0, -2047 - 2**-4])
    for weight, bias, x in [
        (identity, [0, 0], [nudged, 1]),
        (identity * [nudged, 1], [0, 0], [1, 1]),
        (identity, [nudged - 1, 0], [1, 1]),
    ]:
        assert network([(weight, np.array(bias)), amplify])(np.float32(x)).tolist() == [0, 0.9375]
    cancel = np.full((2, 2), 64), np.array([1 - 2**15, 0.5 - 2**15])
    assert network([cancel, (identity, np.zeros(2))])(np.float32([256, 256])).tolist() == [1, 0.5]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_infinity_and_nan_stay_in_their_rows_and_out_of_the_padding(tier, activation, dtype):
    layers = [(np.abs(weight) + 0.1, bias) for weight, bias in random_layers([5, 11, 3])]
    x = normal((70, 5), dtype)
    x[1, 0], x[17, -1], x[33, 2], x[-1, -1] = np.inf, -np.inf, np.nan, np.inf
    result = network(layers, activation, dtype=dtype)(x).numpy()
    assert np.isnan(result).any(axis=1).nonzero()[0].tolist() == [33]
    with np.errstate(all="ignore"):
        expected = reference.mlp(x, layers, activation, dtype=dtype)
    ordinary = reference.mlp_bound(
        np.nan_to_num(x, posinf=10, neginf=-10), layers, activation, None, dtype, has_half_sums()
    )
    assert_within(result, expected, ordinary)


def test_a_fused_network_allocates_only_its_output(tier):
    net, x = network(random_layers([32, 64, 64, 16])), cm.ones((5001, 32), cm.float16)
    net(x)
    cm.synchronize()
    before = x.device.memory().in_use
    result = net(x)
    assert x.device.memory().in_use - before == allocation(result.nbytes)


@pytest.mark.parametrize("widths", more_on_a_gpu([[70, 129, 67]], [[300, 64, 10]]), ids=str)
def test_wider_networks_give_the_same_numbers(tier, widths):
    layers, x = random_layers(widths), normal((150, widths[0]))
    assert_output(network(layers, "relu", "softmax")(x), x, layers, "relu", "softmax")


def evaluate_without_quads():
    for widths in [6, 21, 21, 3], [32, 64, 64, 16]:
        assert_fused("coopmat", random_layers(widths))


@pytest.mark.skipif(cm.get_device().vendor != "NVIDIA", reason="others run that kernel anyway")
def test_the_kernel_for_unknown_layouts():
    run_isolated(evaluate_without_quads, debug="no_quads=1", COOPML_MAX_TIER="coopmat")


def test_one_network_serves_every_tier():
    layers, x = random_layers([6, 21, 21, 3]), normal((150, 6), np.float16)
    net, tiers = network(layers), cm.get_device().tiers
    for tier in [*tiers, *reversed(tiers)]:
        with cm.max_tier(tier), running("mlp", tier):
            assert_output(net(x), x, layers)


def test_queued_work_outlives_its_network(tier):
    layers = random_layers([3, 2])
    result = network(layers)(np.zeros((70, 3), np.float16))
    dirty_the_pool()
    assert_same(result, np.tile(layers[0][1].astype(np.float16), (70, 1)))


@pytest.mark.parametrize("shape", [(), (4,), (5, 2)], ids=str)
def test_the_wrong_input_width_is_named(shape):
    with pytest.raises(ValueError, match="3"):
        network(random_layers([3, 2]))(np.ones(shape, np.float16))
