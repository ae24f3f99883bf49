"""The gradients of `vjp` and of a step, against NumPy in float64."""

import numpy as np
import pytest

import coopml as cm
from autograd import (
    Twin,
    assert_near,
    assert_step,
    filled,
    gradient_list,
    hash_grid,
    more_on_a_gpu,
    network,
    parameters,
    smooth_inputs,
)
from coopml import nn, optim
from launches import dirty_the_pool, running
from layouts import embed
from processes import run_isolated
from reference import (
    ACTIVATIONS,
    assert_same,
    assert_within,
    bfloat16,
    epsilon,
    normal,
    random_layers,
)

SMALL, WIDE = [5, 11, 4], [5, 130, 4]
HIDDEN = [name for name in ACTIVATIONS if name != "softmax"]
each_dtype = pytest.mark.parametrize("dtype", [np.float16, np.float32])
fused_first = pytest.mark.parametrize("dtype", more_on_a_gpu([np.float16], [np.float32]))
each_path = pytest.mark.parametrize(
    ("widths", "dtype"), [(SMALL, np.float16), (SMALL, np.float32), (WIDE, np.float16)], ids=str
)


def assert_vjp(net, x=None, dy=None, **options):
    """x and dy may be Arrays."""
    x = smooth_inputs(net, 150) if x is None else x
    dy = normal((len(x), net.widths[-1]), seed=2) if dy is None else dy
    twin = Twin(net, x)
    twin.backward(dy)
    y, backward = net.vjp(x)
    dx, grads = backward(dy, **options)
    assert {each.dtype for each in (dx, *gradient_list(grads))} == {np.dtype(np.float32)}
    assert_near(y, twin.y, twin.tolerance * np.linalg.norm(twin.y), "y")
    twin.assert_gradients(gradient_list(grads))
    twin.assert_input_gradient(dx)


def assert_l2_step(net, rows=150, **options):
    x, target = smooth_inputs(net, rows), normal((rows, net.widths[-1]), seed=2)
    assert_step(net, x, target, **options)


def mixed_network(widths, dtype=np.float16):
    """Its layers differ in their activations, and in having a bias."""
    first, (weight, _), last = random_layers(widths)
    layers = [first, (weight, None), last]
    return nn.MLP.from_weights(layers, ["sine", "leaky_relu"], "sigmoid", dtype)


SHAPES = [
    *(
        [1, 1],
        [6, 21, 21, 3],
        [17, 127, 9, 65],
        [128, 1, 128],
        [32, 64, 64, 3],
        [8] * 10,
        [128] * 9,
    ),
    *([width] * 5 for width in (16, 32, 64, 128)),
]


@pytest.mark.parametrize("widths", more_on_a_gpu([SMALL], SHAPES), ids=str)
def test_fused_networks(tier, widths):
    dirty_the_pool()
    assert_vjp(network(widths))
    for rows in more_on_a_gpu([300], [20_001]):
        assert_l2_step(network(widths), rows)


def test_a_fused_network_of_mixed_layers(tier):
    dirty_the_pool()
    assert_vjp(mixed_network([17, 127, 9, 33]))


@pytest.mark.parametrize("widths", more_on_a_gpu([[128, 128]], [SMALL, [128] * 4]), ids=str)
@pytest.mark.one_tier_on_a_cpu
def test_fused_networks_without_biases(tier, widths):
    assert_l2_step(network(widths, bias=False))


@pytest.mark.parametrize(
    ("widths", "dtype"),
    more_on_a_gpu(
        [(SMALL, np.float32), (WIDE, np.float16)],
        [
            ([1, 1], np.float32),
            ([17, 127, 9, 65], np.float32),
            ([150, 260, 129, 10], np.float16),
            *(([784, 256, 128, 100, 10], dtype) for dtype in (np.float16, np.float32)),
        ],
    ),
    ids=str,
)
@pytest.mark.one_tier_on_a_cpu
def test_layer_by_layer_networks(tier, widths, dtype):
    dirty_the_pool()
    assert_vjp(network(widths, dtype=dtype))
    assert_l2_step(network(widths, dtype=dtype))


@pytest.mark.parametrize(
    ("widths", "dtype"),
    more_on_a_gpu(
        [([5, 11, 11, 4], np.float32)], [([5, 11, 9, 4], np.float16), ([5, 130, 9, 4], np.float16)]
    ),
    ids=str,
)
def test_steps_of_mixed_layers(tier, widths, dtype):
    assert_l2_step(mixed_network(widths, dtype))


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.parametrize("dtype", more_on_a_gpu([np.float32], [np.float16]))
def test_activations(tier, name, dtype):
    for hidden, output in more_on_a_gpu([(name, None)], [("tanh", name)]):
        assert_vjp(network(SMALL, hidden, output, dtype=dtype))


@pytest.mark.parametrize("outputs", more_on_a_gpu([4, 130], [19, 128]))
@each_dtype
@pytest.mark.one_tier_on_a_cpu
def test_softmax_ignores_padding(tier, outputs, dtype):
    ((weight, bias),) = random_layers([5, outputs])
    # Padding's logits of 0 would outweigh these.
    assert_vjp(nn.MLP.from_weights([(weight, bias - 12)], "relu", "softmax", dtype))


@pytest.mark.parametrize("activation", more_on_a_gpu(["gelu"], ["gelu_tanh", "silu", "softplus"]))
@fused_first
@pytest.mark.one_tier_on_a_cpu
def test_activations_at_large_inputs(tier, activation, dtype):
    net = nn.MLP.from_weights([([[1]], None)], output_activation=activation, dtype=dtype)
    x = np.float32([[20.625], [100], [60_000], [-100], [-60_000]])
    y, backward = net.vjp(x)
    assert_within(y, x.clip(0), 2 * epsilon(np.float32) * x.clip(1))
    assert_within(backward(np.ones_like(x))[0], x > 0, 2 * epsilon(np.float32))


@fused_first
def test_any_batch(tier, dtype):
    layers = [(np.array([[1, 2, 3], [4, 5, 6]]), np.array([1, -1]))]
    for rows in (0, 1, 127, 129, 257):
        dirty_the_pool()
        net, ones = nn.MLP.from_weights(layers, dtype=dtype), np.ones((rows, 3), np.float32)
        y, backward = net.vjp(ones)
        dx, [(weight, bias)] = backward(ones[:, :2])
        assert (y.tolist(), dx.tolist()) == ([[7, 14]] * rows, [[5, 7, 9]] * rows)
        assert (weight.tolist(), bias.tolist()) == ([[rows] * 3] * 2, [rows] * 2)
        if rows:
            assert_step(net, ones, ones[:, :2], "l1")


@fused_first
def test_tiny_gradients(tier, dtype):
    net = nn.MLP.from_weights([(np.eye(2, 3), [0, 0])], dtype=dtype)
    dx, grads = net.vjp(np.float32([[1, 0, 0]]))[1](np.float32([[2**-33, 0]]))
    assert [np.ravel(each)[0] for each in (dx, *gradient_list(grads))] == [2**-33] * 3


@each_path
@pytest.mark.parametrize("size", [1e-30, 1e15])
def test_upstream_gradients_of_any_size(tier, widths, dtype, size):
    net = network(widths, dtype=dtype)
    x, dy = smooth_inputs(net, 150), normal((150, 4), seed=2)
    assert_vjp(net, x, dy * np.float32(size))
    assert_step(net, x, dy, sample_weight=np.full(150, size, np.float32))


@each_path
@pytest.mark.parametrize("growth", [1e6, 1e-6])
def test_gradients_that_change_size_along_the_batch(tier, widths, dtype, growth):
    rows = max(more_on_a_gpu([6000], [100_000]))
    net = network(widths, dtype=dtype)
    x, dy = smooth_inputs(net, rows), normal((rows, 4), seed=2)
    # A jump shows sums that were not rescaled, and a slope shows sums that were dropped.
    for exponents in (np.arange(rows) > 0.7 * rows, np.linspace(0, 1, rows)):
        sizes = np.float32(growth**exponents)
        assert_vjp(net, x, dy * sizes[:, None])
        assert_step(network(widths, dtype=dtype), x, dy, sample_weight=sizes)


@pytest.mark.parametrize("widths", more_on_a_gpu([], [[64] * 5, [100, 128, 90, 3]]), ids=str)
def test_sums_that_leave_the_registers_take_many_tiles_and_repeat(tier, widths):
    net, rows = network(widths), 80_001
    sizes = np.geomspace(1e-3, 1e3, rows, dtype=np.float32)
    x = np.resize(smooth_inputs(net, 997), (rows, widths[0]))
    dy = normal((rows, widths[-1]), seed=2) * sizes[:, None]
    assert_vjp(net, x, dy)
    assert_step(network(widths), x, dy / sizes[:, None], sample_weight=sizes)
    first, second = (gradient_list(net.vjp(x)[1](dy, deterministic=True)[1]) for _ in range(2))
    for found, expected in zip(first, second, strict=True):
        assert_same(found, expected)
    x[rows // 2] = np.nan
    trainer = nn.Trainer(net)
    trainer.apply(net.vjp(x)[1](dy)[1])
    assert trainer.skipped == 1


@each_path
def test_rows_without_a_gradient_do_not_upset_the_others(tier, widths, dtype):
    net = network(widths, dtype=dtype)
    x, dy = smooth_inputs(net, 3000), normal((3000, 4), seed=2, scale=1e-12)
    dy[:1000] = dy[1500:2500] = 0
    assert_vjp(net, x, dy)
    dx, grads = net.vjp(x)[1](0 * dy)
    assert not any(np.any(np.asarray(each)) for each in (dx, *gradient_list(grads)))


def steep_network(widths):
    """Its forward pass is tame, but its backward pass multiplies by tens of thousands."""
    (first, bias), (second, last) = random_layers(widths)
    layers = [(first / 2**12, bias / 2**12), (np.sign(second) * 2**15, last)]
    return nn.MLP.from_weights(layers, dtype=np.float16)


@pytest.mark.parametrize("widths", [SMALL, WIDE], ids=str)
def test_training_recovers_from_an_overflow_by_itself(tier, widths):
    net, x, target = steep_network(widths), normal((150, 5)), normal((150, 4), seed=2)
    twin, start = Twin(net, x), parameters(net)
    twin.loss("l2", target)
    expected = twin.gradients
    rate = 2**15 / max(np.abs(each).max() for each in expected)
    trainer = nn.Trainer(net, optimizer=optim.SGD(rate))
    for count in range(1, 20):
        trainer.step(x, target)
        if trainer.skipped < count:
            break
        assert all(map(np.array_equal, parameters(net), start))
    # Layer by layer, each product scales its own gradient, and nothing overflows.
    assert (widths == SMALL) <= trainer.skipped < count
    # The last layer's changes are lost beside its weights.
    for old, new, gradient in zip(start[:2], parameters(net), expected, strict=False):
        assert_near((old - new) / rate, gradient, twin.tolerance * np.linalg.norm(gradient))


def test_an_overflow_in_vjp_shows_and_is_never_applied(tier):
    net, x = steep_network(SMALL), normal((150, 5))
    y, backward = net.vjp(x)
    _, grads = backward(normal(y.shape, seed=1))
    assert not np.isfinite(grads[0][0].numpy()).all()
    trainer = nn.Trainer(net)
    trainer.apply(grads)
    assert trainer.skipped == 1


@each_path
def test_strided_operands_and_leading_axes(tier, widths, dtype):
    net = network(widths, dtype=dtype)
    x, dy = smooth_inputs(net, 150), normal((150, 4), bfloat16, seed=2)
    assert_vjp(net, embed(x, 1, 2, [-1, 2]), embed(dy, 2, 1, order=[1, 0]))

    dx, grads = net.vjp(x)[1](dy, deterministic=True)
    stacked = net.vjp(x.reshape(3, 50, 5))[1](dy.reshape(3, 50, 4), deterministic=True)
    assert_same(stacked[0], dx.reshape(3, 50, 5))
    for found, expected in zip(gradient_list(stacked[1]), gradient_list(grads), strict=True):
        assert_same(found, expected)


ENCODINGS = {
    "hash": hash_grid,
    "composite": lambda: nn.Composite(
        nn.Frequency(1, 2),
        filled(nn.DenseGrid, 1, 2, 1, base_resolution=3, interpolation="smoothstep"),
        nn.Identity(2, 2.0, -1.0),
    ),
    "hash-3d": lambda: filled(nn.HashGrid, 3, log2_size=14, scale=1.2),
    "hash-4d": lambda: filled(nn.HashGrid, 4, 3, 8, 10, 3, interpolation="smoothstep"),
    "nearest": lambda: filled(nn.DenseGrid, 2, 3, 1, 4, interpolation="nearest"),
    "tiled": lambda: filled(nn.TiledGrid, 3, 5, 4, 4),
    "frequency": lambda: nn.Frequency(3, 6),
    "wide": lambda: nn.Frequency(12, 6),
    "triangle": lambda: nn.TriangleWave(3, 5),
    "blob": lambda: nn.OneBlob(2, 8),
    "harmonics": lambda: nn.SphericalHarmonics(4, unit_cube=True),
}


@pytest.mark.parametrize("name", more_on_a_gpu([*ENCODINGS][:1], [*ENCODINGS][1:]))
@pytest.mark.parametrize("deterministic", [False, True])
@each_dtype
@pytest.mark.one_tier_on_a_cpu
def test_encoded_networks(tier, name, deterministic, dtype):
    encoding = ENCODINGS[name]()
    net = network([encoding.width, 11, 4], dtype=dtype, encoding=encoding)
    assert_vjp(net, deterministic=deterministic)
    assert_l2_step(net, deterministic=deterministic)


@pytest.mark.parametrize("size", [1e-30, 1e15])
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.one_tier_on_a_cpu
def test_a_tables_gradients_of_any_size(tier, size, deterministic):
    net = network([4, 11, 4], encoding=ENCODINGS["hash"]())
    x, dy = smooth_inputs(net, 150), normal((150, 4), seed=2)
    assert_vjp(net, x, dy * np.float32(size), deterministic=deterministic)
    weights = np.full(150, size, np.float32)
    assert_step(net, x, dy, sample_weight=weights, deterministic=deterministic)


@pytest.mark.parametrize("name", more_on_a_gpu([], ["hash", "composite"]))
def test_an_encoding_before_a_wide_network(tier, name):
    encoding = ENCODINGS[name]()
    net = network([encoding.width, 130, 4], encoding=encoding)
    assert_vjp(net)
    assert_l2_step(net)


@each_path
def test_deterministic_gradients(tier, widths, dtype):
    assert_vjp(network(widths, dtype=dtype), deterministic=True)
    assert_l2_step(network(widths, dtype=dtype), 1000, deterministic=True)


@pytest.mark.parametrize("widths", more_on_a_gpu([SMALL], [[64] * 5, [128] * 5]), ids=str)
def test_a_fused_step_is_two_kernels(tier, widths):
    trainer = nn.Trainer(network(widths))
    for rows in (1, 5000):
        x, target = (cm.asarray(normal((rows, width))) for width in (widths[0], widths[-1]))
        trainer.step(x, target)  # The first may arrange the weights, and clear the state.
        with running("", tier), cm.profile() as profile:
            trainer.step(x, target)
        assert len(profile.kernels) == 2, str(profile)


def step_on_one_row_repeated(tier, rows):
    x, target = (cm.broadcast_to(cm.asarray(normal(width)), (rows, width)) for width in (5, 4))
    with cm.max_tier(tier):
        return float(nn.Trainer(network(SMALL)).step(x, target))


@pytest.mark.one_tier_on_a_cpu
def test_a_fused_step_keeps_nothing_for_each_row(tier):
    # The limit has no room for one float32 a row. Each workgroup's sums take some of it.
    rows = 2**16 if cm.get_device().kind == "cpu" else 2**24
    found = run_isolated(step_on_one_row_repeated, tier, rows, COOPML_MEMORY_LIMIT=4 * rows)
    twin = Twin(network(SMALL), normal((1, 5)))
    expected = twin.loss("l2", normal((1, 4)))
    assert found == pytest.approx(expected, rel=twin.tolerance)


def check_small_network():
    net = network(SMALL)
    assert_vjp(net, smooth_inputs(net, 150))


@pytest.mark.parametrize("debug", ["same_layouts=1", "plain_fragments=1,wide_index=1,max_push=32"])
@pytest.mark.long
def test_the_paths_of_other_devices(debug):
    if "same_layouts" in debug and cm.get_device().vendor not in ("NVIDIA", "Mesa"):
        pytest.skip("this device's accumulators may differ in layout")
    run_isolated(check_small_network, debug=debug)
