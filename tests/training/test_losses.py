"""Every loss, and the gradients that a step takes from it, against NumPy in float64."""

import numpy as np
import pytest

import coopml as cm
from autograd import Twin, assert_step, more_on_a_gpu, network, parameters, smooth_inputs
from coopml import nn, optim
from layouts import embed
from reference import assert_same, bfloat16, normal

REGRESSIONS = [
    "l1",
    "l2",
    "relative_l1",
    "relative_l2",
    "relative_l2_luminance",
    "mape",
    "smape",
    "huber",
]
LOSSES = [*REGRESSIONS, "cross_entropy", "binary_cross_entropy"]
# One of each way to use a row: value by value, as a colour, and as a distribution.
FEW = ["l2", "relative_l2_luminance", "cross_entropy"]
SMALL, WIDE = [5, 11, 4], [5, 130, 4]
ROWS = 150
each_dtype = pytest.mark.parametrize("dtype", more_on_a_gpu([np.float32], [np.float16]))


def batch(net, loss):
    """Inputs and targets. A relative loss magnifies the errors of outputs near 0, so those go."""
    rng = np.random.default_rng(2)
    x = smooth_inputs(net, 2 * ROWS)
    y = Twin(net, x).y
    kept = np.argsort(-np.abs(y).min(axis=1))[:ROWS]
    x, y = x[kept], y[kept]
    if loss == "cross_entropy":
        return x, rng.integers(y.shape[1], size=ROWS, dtype=np.int32)
    if loss == "binary_cross_entropy":
        return x, np.clip(rng.uniform(-0.5, 1.5, y.shape), 0, 1).astype(np.float32)
    # Both sides of the output and of Huber's delta, but clear of the kink of |d|.
    return x, np.float32(y + rng.choice([-1, 1], y.shape) * rng.uniform(0.1, 2, y.shape))


def sample_weights():
    return np.random.default_rng(3).uniform(-0.5, 3, ROWS).clip(0).astype(np.float32)


def assert_loss(loss, widths=SMALL, output=None, dtype=np.float16):
    """With and without sample weights. Dividing by the output passes its error on twice more."""
    for weights in (None, sample_weights()):
        net = network(widths, output=output, dtype=dtype)
        assert_step(net, *batch(net, loss), loss, weights, slack=3 if "relative" in loss else 1)


@pytest.mark.parametrize("loss", more_on_a_gpu(FEW, [each for each in LOSSES if each not in FEW]))
@pytest.mark.one_tier_on_a_cpu
def test_losses_of_fused_networks(tier, loss):
    assert_loss(loss)


@pytest.mark.parametrize("loss", LOSSES)
def test_losses_of_float32_networks(loss):
    assert_loss(loss, dtype=np.float32)


@pytest.mark.parametrize("loss", more_on_a_gpu(["l2"], ["cross_entropy", "smape", "huber"]))
@pytest.mark.one_tier_on_a_cpu
def test_losses_of_wide_networks(tier, loss):
    assert_loss(loss, WIDE)


@pytest.mark.parametrize(
    ("loss", "output", "outputs"),
    more_on_a_gpu(
        [("cross_entropy", "softmax", 4), ("binary_cross_entropy", "sigmoid", 4)],
        [
            ("cross_entropy", "softmax", 19),
            ("binary_cross_entropy", "sigmoid", 1),
            *(("cross_entropy", output, 128) for output in (None, "softmax")),
            *((loss, "sigmoid", 32) for loss in ("smape", "relative_l2_luminance")),
            ("l2", "softmax", 10),
            ("relative_l2_luminance", "exp", 3),
        ],
    ),
)
@each_dtype
def test_losses_after_an_output_activation(tier, loss, output, outputs, dtype):
    assert_loss(loss, [5, 11, outputs], output, dtype)


@pytest.mark.one_tier_on_a_cpu
@pytest.mark.parametrize("widths", [[5, 11, 6], [5, 130, 9]], ids=["fused", "by_layers"])
def test_the_luminance_of_two_colours(tier, widths):
    assert_loss("relative_l2_luminance_sum", widths)


@each_dtype
def test_hubers_delta(tier, dtype):
    net = network(SMALL, dtype=dtype)
    assert_step(net, *batch(net, "huber"), "huber", huber_delta=0.3)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
@each_dtype
def test_cross_entropies_stay_finite_at_large_logits(tier, loss, dtype):
    first, (weight, _) = network(SMALL).weights()
    net = nn.MLP.from_weights([first, (weight, [256, -256, 0, 128])], dtype=dtype)
    assert_step(net, *batch(net, loss), loss)


@pytest.mark.parametrize("loss", more_on_a_gpu(["l2"], ["cross_entropy"]))
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_row_of_weight_0_counts_as_0_whatever_its_target(tier, loss, dtype):
    x, target = batch(network(SMALL), loss)
    weights, results = sample_weights(), []
    for spoilt in (False, True):
        if spoilt:
            target[weights == 0] = np.nan if loss == "l2" else 0
        net = network(SMALL, dtype=dtype)
        trainer = nn.Trainer(net, loss, optim.SGD(1), deterministic=True)
        results.append([trainer.step(x, target, sample_weight=weights), *parameters(net)])
        assert trainer.skipped == 0
    for clean, found in zip(*results, strict=True):
        assert_same(found, clean)


@pytest.mark.parametrize(
    ("x_dtype", "target_dtype"),
    more_on_a_gpu(
        [(np.float32, np.float32), (np.uint8, bfloat16)],
        [(np.float16, np.float16), (bfloat16, np.int32), (np.float64, np.float64)],
    ),
)
@pytest.mark.one_tier_on_a_cpu
def test_strided_operands_of_other_dtypes(tier, x_dtype, target_dtype):
    for order in ([0, 1], [1, 0]):
        net = network(SMALL)
        x = np.abs(normal((3 * ROWS, 5), scale=3)).astype(x_dtype)
        x = x[Twin(net, x).smooth_rows()][:ROWS]
        target = normal((ROWS, 4), target_dtype, seed=4, scale=3)
        views = embed(x, 1, 2, [-1, 2], order), embed(target, 3, 1, [2, -1], order)
        assert_step(net, *views, "l2", embed(sample_weights(), 1, 1, -2))


@pytest.mark.parametrize("dtype", more_on_a_gpu([np.int32], [np.uint8, np.int16, np.int64]))
@pytest.mark.one_tier_on_a_cpu
@pytest.mark.needs_dtype_of("dtype")
def test_strided_labels_of_any_integer_dtype(tier, dtype):
    net = network(SMALL)
    x, labels = batch(net, "cross_entropy")
    assert_step(net, x, embed(labels.astype(dtype), 1, 1, -2), "cross_entropy")


def test_a_broadcast_target(tier):
    net = network(SMALL)
    target = cm.broadcast_to(cm.asarray(normal(4)), (ROWS, 4))
    assert_step(net, smooth_inputs(net, ROWS), target)
