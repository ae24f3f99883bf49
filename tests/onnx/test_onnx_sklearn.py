"""Pipelines that skl2onnx exports give scikit-learn's answers."""

import pickle

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn import ensemble, svm
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

import coopml as cm
from onnx_graphs import assert_close, count, runtime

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


def compare(proto, tolerance=1e-5, **inputs):
    outputs = pickle.loads(pickle.dumps(cm.onnx.load(proto)))(inputs)
    for name, right in runtime(proto)(**inputs).items():
        if right.dtype.kind != "f":
            assert outputs[name].tolist() == right.tolist()
        else:
            assert_close({name: outputs[name]}, {name: right}, tolerance)


def targets(kind):
    if isinstance(kind, int):
        return HIDDEN[:, :kind] * HIDDEN[:, -kind:] if kind > 1 else HIDDEN[:, 0] * HIDDEN[:, 9]
    return np.array(kind)[(HIDDEN[:, :3].sum(1) * len(kind) / 3).astype(int) % len(kind)]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


FEW = {"n_estimators": 9, "random_state": 0}
ANIMALS = ["ant", "bee", "émeu"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (ensemble.RandomForestClassifier(min_samples_leaf=5, **FEW), ANIMALS),
        slow(ensemble.RandomForestClassifier(**FEW), [4, 8]),
        slow(ensemble.RandomForestClassifier(min_samples_leaf=7, **FEW), range(20)),
        slow(ensemble.RandomForestRegressor(**FEW), 1),
        slow(ensemble.ExtraTreesRegressor(**FEW), 3),
        slow(ensemble.GradientBoostingClassifier(**FEW), ["no", "yes"]),
        slow(ensemble.GradientBoostingClassifier(**FEW), [3, 5, 7]),
        slow(ensemble.GradientBoostingRegressor(**FEW), 1),
        slow(ensemble.HistGradientBoostingClassifier(max_iter=9), [0, 1]),
        slow(ensemble.HistGradientBoostingClassifier(max_iter=9), ANIMALS),
        slow(ensemble.HistGradientBoostingRegressor(max_iter=9), 1),
        pytest.param(svm.SVC(probability=True, random_state=0), ANIMALS, marks=pytest.mark.long),
        slow(svm.SVC(probability=True, random_state=0), [4, 8]),
        slow(svm.SVC(kernel="poly", coef0=1, probability=True, random_state=0), range(6)),
        slow(svm.SVC(kernel="sigmoid"), [4, 8]),
        slow(svm.SVC(kernel="linear"), ANIMALS),
        slow(svm.SVR(), 1),
        slow(svm.SVR(kernel="poly"), 1),
        slow(svm.OneClassSVM(), 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_trees_and_support_vector_machines(estimator, kind):
    x, new = HIDDEN.astype(np.float32), np.float32(np.random.default_rng(1).normal(size=(77, 10)))
    if "Hist" in type(estimator).__name__:
        x[::7, :2] = new[::3, 1] = np.nan
    estimator.fit(x, targets(kind))
    options = {"zipmap": False} if hasattr(estimator, "classes_") else None
    proto = to_onnx(estimator, x[:1], options=options)
    compare(proto, 1e-4 if "SV" in type(estimator).__name__ else 1e-5, X=new)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [OneHotEncoder(handle_unknown="ignore"), OrdinalEncoder()])
def test_a_pipeline_that_encodes_strings_and_integers(encoder):
    rng = np.random.default_rng(2)
    table = np.empty((200, 3), object)
    table[:, 0], table[:, 1] = rng.choice(ANIMALS, 200).tolist(), rng.choice([2, 30], 200).tolist()
    table[:, 2] = HIDDEN[:, 0].tolist()
    steps = [("s", encoder, [0]), ("n", encoder, [1]), ("x", StandardScaler(), [2])]
    forest = ensemble.RandomForestRegressor(**FEW)
    pipeline = make_pipeline(ColumnTransformer(steps), forest).fit(table, targets(1))
    kinds = {"s": StringTensorType, "n": Int64TensorType, "x": FloatTensorType}
    proto = to_onnx(pipeline, initial_types=[(k, kind([None, 1])) for k, kind in kinds.items()])
    table[0, :2] = "unknown", 5
    s, n, x = np.hsplit(table, 3)
    compare(proto, s=s, n=n.astype(np.int64), x=x.astype(np.float32))
