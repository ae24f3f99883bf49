"""Support vector machines, in LIBSVM's layout."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

import coopml as cm

from ..._values import FLOAT32, Value, cast, upload
from ..glsl import kernel
from ..table import Prepared, operator
from .scores import CLASSIFIES, TRANSFORMS, best_labels, class_labels, rows_of

Floats = tuple[float, ...]

_CHOICES = {"post_transform": TRANSFORMS, "kernel_type": ["LINEAR", "POLY", "RBF", "SIGMOID"]}
_MOST_CLASSES = 256
_MOST_SIMILARITIES = 2**26  # Rows are taken in blocks, which have no more.

# From a matrix product, the distance between near points would lose its digits.
_DISTANCES = cm.Kernel(
    """
    int count = vectors.length() / features;
    float sum = 0;
    for (int k = 0; k < features; k++) {
        float difference = x[i / count * features + k] - vectors[k * count + i % count];
        sum += difference * difference;
    }
    squares[i] = sum;
    """,
    name="squared_distances",
)


def _matrix(name: str, numbers: Floats, rows: int) -> Value:
    if rows < 1 or not numbers or len(numbers) % rows:
        raise ValueError(f"its {len(numbers)} {name} do not make {rows} rows")
    return np.array(numbers, np.float32).reshape(rows, -1)


def _vectors(numbers: Floats, count: int) -> Value:
    return np.ascontiguousarray(_matrix("support_vectors", numbers, count).T)


def _function(kind: str, parameters: Floats) -> tuple[Any, ...]:
    if len(parameters) != 3:
        raise ValueError("kernel_params must be gamma, coef0 and the degree")
    return kind, *parameters


def _similarities(x: Value, vectors: Value, function: tuple[Any, ...]) -> Iterator[Value]:
    """The kernel function of each row and each column of `vectors`, in blocks of rows."""
    (kind, gamma, offset, degree), (features, count) = function, vectors.shape
    if x.shape[1] != features:
        raise ValueError(f"it takes {features} features")
    rows = max(_MOST_SIMILARITIES // count, 1)
    for start in range(0, max(len(x), 1), rows):
        block = x[start : start + rows]
        if kind == "RBF":
            squares = cm.empty((len(block), count), cm.float32, device=x.device)
            _DISTANCES(squares.size, x=block, vectors=vectors, squares=squares, features=features)
            yield cm.exp(-gamma * squares)
        elif kind == "LINEAR":
            yield block @ vectors
        else:
            products = gamma * (block @ vectors) + offset
            yield products**degree if kind == "POLY" else cm.tanh(products)


def _prepare_regressor(
    coefficients: Floats = (),
    kernel_params: Floats = (0, 0, 0),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Prepared:
    if not rho or not coefficients or n_supports not in (0, len(coefficients)):
        raise ValueError("it needs rho, and a coefficient for each support vector")
    attributes = {
        "function": _function(kernel_type, kernel_params),
        "rho": rho[0],
        "one_class": one_class,
        "transform": post_transform,
    }
    vectors = _vectors(support_vectors, n_supports) if n_supports else None
    return attributes, [vectors, _matrix("coefficients", coefficients, 1)]


@operator("SVMRegressor", prepare=_prepare_regressor, choices=_CHOICES)
def regressor(
    x: Value,
    vectors: Value,
    coefficients: Value,
    *,
    function: tuple[Any, ...],
    rho: float,
    one_class: int,
    transform: str,
) -> Value:
    x = rows_of(cast(x, FLOAT32))
    blocks = [x] if vectors is None else _similarities(x, vectors, function)
    y = cm.concat([cm.linear(block, coefficients) + rho for block in blocks])
    return 2 * cast(y > 0, FLOAT32) - 1 if one_class else TRANSFORMS[transform](y)


def _prepare_classifier(
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[int, ...] = (),
    coefficients: Floats = (),
    kernel_params: Floats = (0, 0, 0),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: tuple[int, ...] = (),
) -> Prepared:
    labels, counts = class_labels(classlabels_ints, classlabels_strings), vectors_per_class
    classes, attributes = len(labels), {"transform": post_transform}
    if not any(counts):
        weights = _matrix("coefficients", coefficients, classes), _matrix("rho", rho[:1], 1)
        return attributes, [labels, *weights]
    if not 2 <= classes <= _MOST_CLASSES:
        raise ValueError(f"coopml supports 2 to {_MOST_CLASSES} classes, not {classes}")
    if (
        len(counts) != classes
        or min(counts) < 0
        or len(coefficients) != sum(counts) * (classes - 1)
    ):
        raise ValueError("vectors_per_class does not fit its classes and coefficients")
    pairs = classes * (classes - 1) // 2
    if len(rho) != pairs or (len(prob_a), len(prob_b)) not in ((0, 0), (pairs, pairs)):
        raise ValueError(f"rho, prob_a and prob_b need a number for each of {pairs} pairs")
    return attributes | {"function": _function(kernel_type, kernel_params), "counts": counts}, [
        labels,
        _matrix("coefficients", coefficients, classes - 1),
        np.array(rho, np.float32),
        _vectors(support_vectors, sum(counts)),
        np.array([prob_a, prob_b], np.float32) if prob_a else None,
    ]


@operator("SVMClassifier", prepare=_prepare_classifier, choices=_CHOICES, **CLASSIFIES)
def classifier(
    x: Value,
    labels: Value,
    coefficients: Value,
    rho: Value,
    vectors: Value = None,
    calibration: Value = None,
    *,
    transform: str,
    function: tuple[Any, ...] = (),
    counts: tuple[int, ...] = (),
) -> Value:
    x, classes = rows_of(cast(x, FLOAT32)), len(labels)
    if vectors is None:
        scores = cm.linear(x, coefficients) + rho
        return best_labels(labels, scores), TRANSFORMS[transform](scores)

    # A class's vectors have a row of coefficients against each of the other classes.
    owned = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(counts)])]
    sums = cm.concat(
        [
            cm.concat([cm.linear(block[:, own], coefficients[:, own]) for own in owned], 1)
            for block in _similarities(x, vectors, function)
        ]
    )
    first, second = np.triu_indices(classes, 1)
    scores = _columns(sums, first * (classes - 1) + second - 1)
    scores = scores + _columns(sums, second * (classes - 1) + first) + rho
    votes = cm.sum(_table(cast(scores > 0, FLOAT32), classes), 2)
    if calibration is not None:
        chances = cm.sigmoid(-(scores * calibration[0] + calibration[1]))
        wins = _table(cm.clip(chances, 1e-7, 1 - 1e-7), classes)
        scores = cm.empty((len(x), classes), cm.float32, device=x.device)
        kernel("ml/coupling", "couple();", CLASSES=classes)(len(x), wins=wins, chances=scores)
    elif classes == 2:
        scores = cm.concat([-scores, scores], 1)
    return best_labels(labels, votes), TRANSFORMS[transform](scores)


def _columns(x: Value, numbers: Value) -> Value:
    return cm.take(x, upload(numbers.astype(np.int32), x.device), 1, mode="clip")


def _table(wins: Value, classes: int) -> Value:
    """How far each class beats each other one, from how far the first of each pair does."""
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(first))
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    return _columns(cm.concat([wins, 1 - wins, cm.zeros_like(wins[:, :1])], 1), places)
