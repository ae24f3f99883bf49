"""Pipelines that skl2onnx exports give scikit-learn's answers."""

import pickle

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

import coopml as cm
from onnx_graphs import count

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

HIDDEN = np.random.default_rng(0).normal(size=(200, 10))
# Some features are far beyond float16, as raw ones often are.
X = ((HIDDEN + 2) * np.logspace(-3, 6, 10)).astype(np.float32)
TOLERANCES = {None: 1e-5, cm.float16: 4e-3}


def run(pipeline, x, dtype=None, **options):
    model = pickle.loads(pickle.dumps(cm.onnx.load(to_onnx(pipeline, x[:1], **options), dtype)))
    model(X=x)
    with cm.profile() as profile:
        outputs = [np.asarray(y) for y in model(X=x).values()]
    return model, outputs, [kernel.name for kernel in profile.kernels]


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_scaler_and_an_mlp_regressor(dtype):
    network = MLPRegressor(hidden_layer_sizes=(32, 16), max_iter=20, random_state=0)
    pipeline = make_pipeline(StandardScaler(), network).fit(X, HIDDEN[:, 0] * HIDDEN[:, 9])
    network.coefs_[-1] *= 1e5  # As if it had learned prices.
    _, (y,), kernels = run(pipeline, X, dtype)
    right = pipeline.predict(X)
    np.testing.assert_allclose(y[:, 0], right, 0, TOLERANCES[dtype] * abs(right).max())
    assert (count(kernels, "mlp"), count(kernels, "matmul")) == (1, 0)


@pytest.mark.parametrize(
    ("labels", "dtype", "zipmap"),
    [
        ([3, 7, 9], None, True),
        (["ant", "bee", "émeu"], cm.float16, True),
        (["no", "yes"], None, False),
    ],
)
def test_a_scaler_and_an_mlp_classifier(labels, dtype, zipmap):
    network = MLPClassifier((32,), "tanh", max_iter=20, learning_rate_init=0.02, random_state=0)
    classes = np.array(labels)[HIDDEN[:, -len(labels) :].argmax(1)]
    pipeline = make_pipeline(StandardScaler(), network).fit(X, classes)
    model, (found, chances), kernels = run(pipeline, X, dtype, options={"zipmap": zipmap})
    np.testing.assert_allclose(chances, pipeline.predict_proba(X), 0, TOLERANCES[dtype])
    clear = np.diff(np.sort(pipeline.predict_proba(X)))[:, -1] > 2 * TOLERANCES[dtype]
    assert found[clear].tolist() == pipeline.predict(X)[clear].tolist()
    assert [*model.outputs.values()][1].labels == (tuple(labels) if zipmap else None)
    assert count(kernels, "mlp") == 1


@pytest.mark.parametrize("labels", [[0, 1], ["ant", "bee", "cat"]])
def test_logistic_regression(labels):
    classes = np.array(labels)[HIDDEN[:, : len(labels)].argmax(1)]
    pipeline = make_pipeline(MinMaxScaler(), LogisticRegression()).fit(X, classes)
    _, (found, chances), _ = run(pipeline, X)
    np.testing.assert_allclose(chances, pipeline.predict_proba(X), 0, 1e-5)
    assert found.tolist() == pipeline.predict(X).tolist()


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_an_imputer_a_normalizer_and_ridge_regression(norm):
    x = np.where(HIDDEN > 1.5, np.nan, HIDDEN).astype(np.float32)
    x[3] = 0
    pipeline = make_pipeline(SimpleImputer(), Normalizer(norm), Ridge()).fit(x, HIDDEN[:, :2])
    _, (y,), _ = run(pipeline, x)
    np.testing.assert_allclose(y, pipeline.predict(x), 0, 1e-5)
