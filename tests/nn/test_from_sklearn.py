"""Converted models give what scikit-learn gives."""

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

from coopml import nn
from reference import assert_within, normal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = normal((40, 5), np.float64)
SETTINGS = {"hidden_layer_sizes": (7,), "max_iter": 5, "random_state": 0}


@pytest.mark.parametrize(
    ("labels", "activation", "columns"),
    [
        pytest.param(X[:, 0] > 0, "logistic", slice(1, 2), id="binary"),
        pytest.param(X[:, :3].argmax(axis=1), "relu", slice(3), id="multiclass"),
        pytest.param(X[:, :3] > 0, "tanh", slice(3), id="multilabel"),
    ],
)
def test_classifiers_give_probabilities(labels, activation, columns):
    model = MLPClassifier(activation=activation, **SETTINGS).fit(X, labels)
    net = nn.MLP.from_sklearn(model)
    assert net.dtype == np.float32
    assert_within(net(X), model.predict_proba(X)[:, columns], 1e-5)


@pytest.mark.parametrize("target", [X[:, 0], X[:, :3]], ids=["one", "several"])
def test_regressors_give_predictions(target):
    model = MLPRegressor(activation="identity", **SETTINGS).fit(X, target)
    assert_within(nn.MLP.from_sklearn(model)(X), model.predict(X).reshape(len(X), -1), 1e-5)


@pytest.mark.skipif("loss" not in MLPRegressor().get_params(), reason="needs scikit-learn 1.7")
def test_a_poisson_regressor_keeps_its_exponential():
    model = MLPRegressor(loss="poisson", **SETTINGS).fit(X, X[:, 0] ** 2)
    assert_within(nn.MLP.from_sklearn(model)(X)[:, 0], model.predict(X), 1e-4)


def test_other_objects_are_refused():
    with pytest.raises(ValueError, match="MLPClassifier is not fitted"):
        nn.MLP.from_sklearn(MLPClassifier())
    with pytest.raises(TypeError, match="not Pipeline; pass its last step"):
        nn.MLP.from_sklearn(make_pipeline(MLPClassifier()))
