"""What classifiers and regressors share: their inputs, their labels and their last function."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ..._values import Value, upload


def _softmax_of_nonzero(scores: Value) -> Value:
    counts = cm.abs(scores) > 1e-7
    return cm.where(counts, cm.softmax(cm.where(counts, scores, -math.inf)), 0)


def _probit(chances: Value) -> Value:
    """By Winitzki's approximation of the inverse of erf, as in onnxruntime and ONNX's reference."""
    x, a = 2 * chances - 1, 0.147
    log = cm.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + log / 2
    return cm.copysign(cm.sqrt(2 * (cm.sqrt(middle * middle - log / a) - middle)), x)


# In the order of TreeEnsemble's numbers for them.
TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": cm.softmax,
    "LOGISTIC": cm.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
# The traits of a classifier.
CLASSIFIES: dict[str, Any] = {
    "outputs": 2,
    "strings": ("classlabels_strings",),
    "gives_strings": lambda attributes, _: "classlabels_strings" in attributes,
}


def class_labels(integers: Sequence[int], codes: Sequence[int]) -> NDArray[Any]:
    if not (integers or codes):
        raise ValueError("it has no class labels")
    return np.array(codes, np.int32) if codes else np.array(integers, np.int64)


def best_labels(labels: Value, scores: Value) -> Value:
    return cm.take(upload(labels, scores.device), cm.argmax(scores, 1), mode="clip")


def rows_of(x: Value) -> Value:
    if x.ndim not in (1, 2):
        raise ValueError("the input must be one row of features, or a matrix of rows")
    return cm.atleast_2d(x)
