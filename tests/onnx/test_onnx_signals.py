"""Random tensors and spectra."""

import pickle

import numpy as np
import pytest

import coopml as cm
import coopml.onnx
from onnx_graphs import build, check, normal

N = 20_000


def draws(model, calls=2, **inputs):
    return [model(inputs)["y"].numpy() for _ in range(calls)]


@pytest.mark.parametrize(
    ("node", "dtype", "mean", "deviation"),
    [
        ("RandomNormalLike <mean = 3., scale = 2.> (x)", np.float32, 3, 2),
        ("RandomUniformLike <low = -1., high = 5., dtype = 10> (x)", np.float16, 2, 3**0.5),
        pytest.param(f"RandomNormal <shape = [{N}]> ()", np.float32, 0, 1, marks=pytest.mark.long),
        pytest.param(
            f"RandomUniform <shape = [{N}]> ()", np.float32, 0.5, 12**-0.5, marks=pytest.mark.long
        ),
        pytest.param("Dropout(x, ratio, yes)", np.float32, 1, 0.5, marks=pytest.mark.long),
    ],
)
def test_each_replay_draws_from_the_distribution(node, dtype, mean, deviation):
    model = cm.onnx.load(build(f"(float[n] x) => (y) {{ y = {node} }}", ratio=0.2, yes=True))
    first, second = draws(model, x=np.ones(N, np.float32))
    assert (first.dtype, first.shape) == (dtype, (N,))
    assert abs(first.mean(dtype=float) - mean) < 6 * deviation / N**0.5
    assert abs(first.std(dtype=float) - deviation) < 6 * deviation / N**0.5
    assert abs(np.corrcoef(first, second)[0, 1]) < 6 / N**0.5


def test_a_seed_gives_each_loaded_model_the_same_sequence():
    proto, x = build("(float[9] x) => (y) { y = RandomNormalLike <seed = 0.> (x) }"), normal(9)
    model = cm.onnx.load(proto)
    first, second = draws(model, x=x)
    assert (first != second).all()
    np.testing.assert_array_equal(draws(cm.onnx.load(proto), x=x), [first, second])
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(draws(copy, x=x), draws(model, x=x))


def test_without_a_seed_equal_nodes_differ_and_follow_the_shared_generator():
    nodes = "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)"
    model, runs = cm.onnx.load(build(f"(float[9] x) => (y) {{ {nodes} }}")), []
    for _ in range(2):
        cm.random.seed(1)
        runs += draws(model, 1, x=normal(9))
    cm.random.seed()
    assert runs[0].all()
    np.testing.assert_array_equal(*runs)


@pytest.mark.long
def test_multinomial_samples_by_the_softmax():
    text = f"(float[2, 4] x) => (y) {{ y = Multinomial <sample_size = {N}> (x) }}"
    shares = np.array([[0.1, 0, 0.6, 0.3], [0.25] * 4])
    with np.errstate(divide="ignore"):
        (y,) = draws(cm.onnx.load(build(text)), 1, x=np.log(shares) + 100)
    found = np.array([np.bincount(row, minlength=4) / N for row in y])
    assert y.dtype == np.int32
    assert (abs(found - shares) <= 6 * np.sqrt(shares / N)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opset", "node", "shape"),
    [
        (17, "STFT(x, five, window, twenty)", (2, 103)),
        (17, "STFT(x, five, window)", (2, 20, 1)),
        (17, "STFT <onesided = 0> (x, five, , twenty)", (1, 51, 1)),
        (17, "DFT <onesided = 1> (x, twenty)", (2, 13, 3, 1)),
        (17, "DFT <axis = 2, inverse = 1> (x, five)", (2, 3, 8, 2)),
        (20, "DFT(x)", (2, 3, 7, 2)),
        (20, "DFT <inverse = 1, onesided = 1> (x, , one)", (2, 9, 3, 2)),
        (17, "MelWeightMatrix(twenty, samples, rate, low, high)", (1,)),
        (17, "MelWeightMatrix(samples, twenty, rate, low, high)", (1,)),
    ],
)
def test_spectra_match_onnxruntime(opset, node, shape):
    constants = {"one": 1, "five": 5, "twenty": 20, "window": normal(20)}
    constants |= {"samples": 400, "rate": 16000, "low": 20.0, "high": 8000.0}
    model = build(f"(float{list(shape)} x) => (float y) {{ y = {node} }}", opset, **constants)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    check(model, x=normal(*shape))
