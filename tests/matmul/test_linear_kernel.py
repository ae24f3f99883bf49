"""linear: a product, bias, activation and residual in one kernel."""

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import _core
from launches import more_on_a_gpu, running
from layouts import embed
from reference import ACTIVATIONS, assert_same, assert_within, bfloat16, normal, whole, wide

POINTWISE = [name for name in ACTIVATIONS if name != "softmax"]
# Every tier's epilogue calls the one function that the test of the whole range checks.
TYPICAL = ["relu", "gelu", "exp"]


def layer(rows, inputs, outputs, dtype):
    weight = normal((outputs, inputs), dtype, seed=1, scale=inputs**-0.5)
    return normal((*rows, inputs), dtype, scale=2), weight, normal(outputs, dtype, seed=2)


def assert_linear(result, x, weight, bias=None, activation=None, residual=0):
    expected = reference.linear(x, weight, bias, activation) + wide(residual)
    error = reference.linear_bound(x, weight, bias, activation)
    error += reference.rounding_bound(expected, reference.working_dtype(x.dtype))
    assert_within(result, expected, error + reference.rounding_bound(expected, result.dtype))


def test_every_activation_has_a_reference():
    assert set(_core.ACTIVATIONS) == set(ACTIVATIONS)


@pytest.mark.parametrize("activation", more_on_a_gpu(TYPICAL, sorted({*POINTWISE} - {*TYPICAL})))
def test_activations_share_the_kernel(tier, activation):
    host = layer((70,), 64, 67, np.float16)
    device = [cm.asarray(each) for each in host]
    with running("matmul", tier, alone=True):
        result = cm.linear(*device, activation)
    assert result.dtype == np.float16
    assert_linear(result, *host, activation)


def activate(values, activation):
    return cm.linear(values[:, None], np.ones((1, 1), values.dtype), None, activation)[:, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", POINTWISE)
@pytest.mark.needs_dtype_of("dtype")
def test_activations_over_their_whole_range(activation, dtype):
    sizes = np.concatenate([np.linspace(0, 12, 500), [1e-20, 20.625, 50, 88, 100, 1e3, 1e4]])
    if activation != "sine":
        sizes = np.append(sizes, [1e13, 1e30])
    z = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = reference.rounded(ACTIVATIONS[activation](wide(z)), dtype)
        bound = reference.activation_bound(wide(z), 0, activation, dtype)
    assert_within(activate(z, activation), expected, bound)


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu", "softplus"])
def test_large_inputs_pass_unchanged(activation):
    z = np.float32([20.625, 100, np.inf])
    assert_same(activate(z, activation), z)


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "sigmoid", "tanh", "exp", "sine"])
def test_activations_of_infinity(activation):
    z = np.float32([-np.inf, np.inf])
    with np.errstate(invalid="ignore"):
        assert_same(activate(z, activation), ACTIVATIONS[activation](z))


@pytest.mark.parametrize("outputs", more_on_a_gpu([1, 1000], [10]))
def test_softmax_covers_whole_rows(tier, outputs):
    host = layer((2, 35), 64, outputs, np.float16)
    assert_linear(cm.linear(*host, "softmax"), *host, "softmax")


def test_softmax_of_extreme_scores():
    scores = np.float32([1000, 1000, -1000, -np.inf])
    result = cm.linear(np.float32([[0], [np.nan]]), np.ones((4, 1), np.float32), scores, "softmax")
    assert_within(result, [[0.5, 0.5, 0, 0], [np.nan] * 4], 2 * reference.epsilon(np.float32))


@pytest.mark.parametrize("dtype", [bfloat16, np.float32, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_other_dtypes(dtype):
    host = layer((70,), 33, 67, dtype)
    result = cm.linear(*host, "tanh")
    assert result.dtype == dtype
    assert_linear(result, *host, "tanh")


@pytest.mark.parametrize("rows", [(), (0,), (1,), (127,), (129,), (257,), (2, 3, 5)], ids=str)
def test_any_batch(tier, rows):
    host = layer(rows, 3, 2, np.float16)
    assert_linear(cm.linear(*host), *host)


def test_no_inputs_leave_the_activated_bias():
    x, weight = np.ones((2, 0), np.float32), np.ones((2, 0), np.float32)
    assert cm.linear(x, weight, np.float32([-1, 3]), "relu").tolist() == [[0, 3], [0, 3]]


@pytest.mark.parametrize(
    "shape", more_on_a_gpu([(2, 70, 67), (67,), (2, 1, 1)], [(70, 67)]), ids=str
)
def test_the_residual_broadcasts_and_follows_the_activation(tier, shape):
    host, residual = layer((2, 70), 64, 67, np.float16), normal(shape, np.float16, seed=3)
    assert_linear(cm.linear(*host, "relu", residual=residual), *host, "relu", residual)


def test_the_residual_shares_the_kernel(tier):
    host, residual = layer((128,), 64, 64, np.float16), normal((128, 64), np.float16, seed=3)
    x, weight, bias, skip = (cm.asarray(each) for each in (*host, residual))
    with running("matmul", tier, alone=True):
        result = cm.linear(x, weight, bias, "relu", residual=skip, dtype=cm.float32)
    assert result.dtype == np.float32
    assert_linear(result, *host, "relu", residual)


def test_every_operand_may_be_a_view(tier):
    host, residual = layer((2, 35), 65, 67, np.float16), normal((2, 35, 67), np.float16, seed=3)
    *views, skip = (embed(each, before=1, steps=-2) for each in (*host, residual))
    assert_linear(cm.linear(*views, "relu", residual=skip), *host, "relu", residual)


def test_a_deep_product_gets_its_bias_and_activation_once(tier):
    x, weight = whole((9, 4100), np.float16, seed=0), whole((17, 4100), np.float16, seed=1)
    bias, residual = whole(17, np.float16, seed=2), whole((9, 17), np.float16, seed=3)
    result = cm.linear(x, weight, bias, "relu", residual=residual, dtype=cm.float32)
    assert_same(result, np.float32(reference.linear(x, weight, bias, "relu") + residual))


def test_a_float32_bias_joins_the_sum_unrounded(tier):
    x = np.full((64, 64), 64, np.float16)
    result = cm.linear(x, x, np.full(64, 1 - 64**3, np.float32))
    assert_same(result, np.ones((64, 64), np.float16))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": np.ones((5, 4), "f4")}, r"linear.*\(5, 4\).*\(2, 3\)"),
        ({"x": np.float32(1)}, "linear"),
        ({"weight": np.ones(3, "f4")}, "weight"),
        ({"weight": np.ones((1, 2, 3), "f4")}, "weight"),
        ({"bias": np.ones(3, "f4")}, "bias"),
        ({"residual": np.ones((4, 2), "f4")}, r"residual|\(4, 2\)"),
        ({"residual": np.ones((3, 5, 2), "f4")}, r"residual|\(3, 5, 2\)"),
        ({"residual": np.ones(2, "f4"), "activation": "softmax"}, "softmax"),
        ({"activation": "swoosh"}, "swoosh"),
        ({"precision": "fastest"}, "fastest"),
    ],
)
def test_bad_arguments_are_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        cm.linear(**{"x": np.ones((5, 3), "f4"), "weight": np.ones((2, 3), "f4")} | change)
