"""Building, calling and copying networks. test_network_kernel.py has the kernels' numerics."""

import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from processes import run_script
from reference import assert_same, assert_within, normal, random_layers

LAYERS = random_layers([6, 21, 21, 3])
X = normal((33, 6), seed=1)


def same_weights(a, b):
    return pickle.dumps(a.weights()) == pickle.dumps(b.weights())


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_mlp_matches_numpy(tier, dtype):
    y = nn.MLP.from_weights(LAYERS, "tanh", "softmax", dtype)(X)
    arguments = X, LAYERS, "tanh", "softmax", dtype
    assert isinstance(y, cm.Array)
    assert y.dtype == dtype
    assert_within(y, reference.mlp(*arguments), reference.mlp_bound(*arguments))


def test_biases_and_odd_widths():
    net = nn.MLP.from_weights([(np.ones((5, 3)), np.ones(5)), (np.ones((2, 5)), [0.5, -0.5])])
    assert net([1, 2, 3]).tolist() == [35.5, 34.5]
    assert net(np.ones((0, 3))).shape == (0, 2)
    assert net(cm.ones((4, 7, 3), cm.float32)).shape == (4, 7, 2)
    assert sum(w.size + b.size for w, b in nn.MLP([6, 21, 21, 3]).weights()) == 675
    with pytest.raises(ValueError, match="4"):
        net(np.ones((2, 4)))


def test_each_hidden_layer_may_have_its_own_activation():
    net = nn.MLP.from_weights(LAYERS, ["sine", None], "sigmoid")
    expected = X
    for layer, name in zip(LAYERS, ["sine", None, "sigmoid"], strict=True):
        expected = reference.linear(expected, *layer, name)
    assert_within(net(X), expected, 1e-5)
    assert (net.activation, net.output_activation) == (("sine", "none"), "sigmoid")
    assert nn.MLP([2, 3, 4, 5], ["silu", "silu"]).activation == "silu"


def test_default_dtypes():
    assert nn.MLP([2, 3]).dtype == nn.Linear(2, 3).dtype == np.float16
    assert nn.MLP.from_weights(LAYERS).dtype == np.float32
    assert nn.Linear.from_weights(*LAYERS[0]).dtype == np.float32


def test_the_seed_decides_the_weights():
    assert same_weights(nn.MLP([4, 8, 2], seed=0), nn.MLP([4, 8, 2], seed=0))
    assert not same_weights(nn.MLP([4, 8, 2], seed=0), nn.MLP([4, 8, 2], seed=1))
    assert not same_weights(nn.Linear(4, 8, seed=None), nn.Linear(4, 8, seed=None))
    assert [bias for _, bias in nn.MLP([4, 8, 2], bias=False).weights()] == [None, None]


@pytest.mark.parametrize("activation", ["relu", None])
def test_random_weights_keep_the_signal_through_many_layers(activation):
    weights = nn.MLP([128] * 13, activation).weights()
    assert 0.3 < reference.mlp(normal((64, 128)), weights, activation).std() < 3


def test_weights_are_exact_copies_in_and_out():
    weight, bias = normal((3, 2)), normal(3)
    net = nn.MLP.from_weights([(weight, bias)], dtype=cm.float16)
    for each in (weight, bias, *net.weights()[0]):
        each[...] = 0
    assert_same(net.weights()[0][0], normal((3, 2)))
    assert_same(net.weights()[0][1], normal(3))


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.asfortranarray, cm.asarray]
    + [lambda w, t=t: w.astype(t) for t in (">f8", np.int8, reference.bfloat16)],
)
def test_weights_come_in_any_real_form(convert):
    weight = reference.whole((3, 4))
    assert_same(nn.Linear.from_weights(convert(weight)).weights()[0][0], weight)


def test_finite_weights_must_not_become_infinite():
    with pytest.raises(ValueError, match=r"layer 0's weight holds 65520.*overflows float16"):
        nn.Linear.from_weights([[1, 65520]], dtype=cm.float16)
    with pytest.raises(ValueError, match=r"layer 0's bias.*overflows float16.*coopml.float32"):
        nn.Linear.from_weights([[1]], [-1e5], dtype=cm.float16)
    with pytest.raises(ValueError, match="overflows float32"):
        nn.Linear.from_weights([[1e39]])
    kept = np.float32([[65519, np.inf, np.nan]])
    assert_same(nn.Linear.from_weights(kept, dtype=cm.float16).weights()[0][0], kept)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: nn.MLP([4]), ValueError, "two or more widths"),
        (lambda: nn.MLP([4, 0, 2]), ValueError, "positive"),
        (lambda: nn.MLP([4, 2.5]), TypeError, "integers"),
        (lambda: nn.MLP(4, 2), TypeError, "sequence"),
        (lambda: nn.Linear(-1, 2), ValueError, "positive"),
        (lambda: nn.MLP([4, 2], "ReLU"), ValueError, "unknown activation 'ReLU'.* relu"),
        (lambda: nn.MLP([4, 2], output_activation=np.tanh), TypeError, "a name or None"),
        (lambda: nn.MLP([4, 3, 2], "softmax"), ValueError, "only be the output"),
        (lambda: nn.MLP([4, 3, 2], ["relu", "relu"]), ValueError, "1 hidden layers, but has 2"),
        (lambda: nn.MLP([4, 2], dtype=cm.float64), TypeError, "not float64"),
        (lambda: nn.MLP([4, 2], device="no such name"), ValueError, "no device matches"),
        (lambda: nn.MLP.from_weights([]), ValueError, "at least one layer"),
        (lambda: nn.MLP.from_weights([np.ones((2, 2))]), TypeError, "must be a pair"),
        (lambda: nn.MLP.from_weights(LAYERS[::-1]), ValueError, r"\(21, 21\).*\(3, 21\)"),
        (lambda: nn.Linear.from_weights(np.ones(3)), ValueError, r"matrix, not \(3,\)"),
        (lambda: nn.Linear.from_weights(np.ones((0, 3))), ValueError, "non-empty"),
        (lambda: nn.Linear.from_weights([[1, 2]], [1, 2]), ValueError, r"bias \(2,\)"),
        (lambda: nn.Linear.from_weights([[1j]]), TypeError, "real numbers"),
        (lambda: nn.Linear.from_weights([[Fraction(1)]]), TypeError, "real numbers"),
        (lambda: nn.Sequential(), ValueError, "at least one"),
        (lambda: nn.Sequential(nn.Linear(2, 3), "relu"), TypeError, "module 1"),
        (
            lambda: nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.MLP([4, 5]))),
            ValueError,
            "gives 3 features.*takes 4",
        ),
    ],
)
def test_bad_arguments_name_their_fault(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_sequential_runs_networks_and_functions_in_order():
    first = nn.Linear.from_weights(*LAYERS[0], activation="relu")
    net = nn.Sequential(first, nn.Sequential(nn.MLP.from_weights(LAYERS[1:])), cm.tanh)
    assert_within(net(X), reference.mlp(X, LAYERS, "relu", "tanh"), 1e-5)
    assert (len(net), net[0], len(net[1:])) == (3, first, 2)
    assert same_weights(net, nn.MLP.from_weights(LAYERS))


def test_a_function_at_the_start_gets_an_array():
    assert isinstance(nn.Sequential(lambda x: 2 * x)(X), cm.Array)


def test_repr():
    net = nn.Sequential(
        nn.Linear(2, 3, bias=False, activation="silu"),
        nn.Sequential(nn.MLP([3, 4, 5], output_activation="exp", dtype=cm.float32), cm.tanh),
    )
    assert repr(net).splitlines() == [
        "Sequential(",
        "    Linear(2, 3, activation='silu', bias=False, dtype=float16),",
        "    Sequential(",
        "        MLP([3, 4, 5], activation='relu', output_activation='exp', dtype=float32),",
        "        tanh,",
        "    ),",
        ")",
    ]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_network_that_has_run_can_be_copied(clone):
    net = nn.Sequential(nn.Linear(6, 6, device=cm.get_device()), nn.MLP.from_weights(LAYERS))
    expected = net(X)
    twin = clone(net)
    assert twin[0] is not net[0]
    assert_same(twin(X), expected)
    assert ("device=" in repr(twin)) == (clone is copy.deepcopy)


def test_weights_reach_the_device_once_and_run_in_one_kernel():
    net, x = nn.MLP([6, 21, 21, 3]), cm.asarray(X, cm.float16)
    net(x)
    with cm.profile() as profile:
        net(x)
    assert len(profile.kernels) == 1


@pytest.mark.skipif(len(cm.devices()) < 2, reason="needs two devices")
def test_an_array_runs_on_its_own_device():
    first, second = cm.devices()[:2]
    net = nn.MLP.from_weights(LAYERS, device=second)
    assert net(X).device is second
    assert net(cm.asarray(X, device=first)).device is first


def test_building_saving_and_loading_need_no_device_and_no_other_library(tmp_path):
    run_script(f"""
        import sys
        import numpy
        before = set(sys.modules)
        import coopml as cm
        heavy = {{"torch", "sklearn", "safetensors", "json", "numpy.random", "coopml.bench"}}
        assert not heavy & (set(sys.modules) - before), heavy & set(sys.modules)
        cm.nn.MLP([2, 3]).save({str(tmp_path / "net")!r})
        repr(cm.load({str(tmp_path / "net")!r}))
        assert not cm._runtime._devices.known_devices()
    """)


def test_bias_is_one_flag_or_one_for_each_layer():
    weights = nn.MLP([4, 3, 2], bias=(False, True)).weights()
    assert [bias is not None for _, bias in weights] == [False, True]
    for wrong in ["relu", (True, False)]:
        with pytest.raises(TypeError, match="bias"):
            nn.Linear(4, 3, wrong)
