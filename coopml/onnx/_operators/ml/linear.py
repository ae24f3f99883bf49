"""The operators of ai.onnx.ml that scikit-learn's scalers and linear models are exported as."""

from functools import partial
from typing import Any

import numpy as np

import coopml as cm

from ..._values import FLOAT32, Value, cast, is_float, upload, widened
from ..normalisation import over_largest, unit_vectors
from ..table import Prepared, operator
from .scores import CLASSIFIES, TRANSFORMS, best_labels, class_labels

Floats = tuple[float, ...]


def _as_weights(*names: str, **attributes: Any) -> Prepared:
    lists = [attributes.pop(name, None) for name in names]
    return attributes, [numbers and np.float32(numbers) for numbers in lists]


@operator("Scaler", prepare=partial(_as_weights, "offset", "scale"))
def scaler(x: Value, offset: Value, scale: Value) -> Value:
    x = widened(x) if offset is None else widened(x) - offset
    return cast(x if scale is None else x * scale, FLOAT32)


@operator("Normalizer", choices={"norm": ["MAX", "L1", "L2"]})
def normaliser(x: Value, *, norm: str = "MAX") -> Value:
    x = cast(x, FLOAT32)
    return over_largest(x, -1) if norm == "MAX" else unit_vectors(x, p=int(norm[1]))


@operator("Binarizer")
def binariser(x: Value, *, threshold: float = 0.0) -> Value:
    return cast(x > threshold, x.dtype)


@operator("Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: tuple[int, ...] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    old = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    new = upload(np.array(imputed_value_floats or imputed_value_int64s, x.dtype), x.device)
    return cm.where(cm.isnan(x) if np.isnan(old) else x == old, new, x)


@operator("ArrayFeatureExtractor", either=(1,), moves=True)
def features(x: Value, indices: Value) -> Value:
    return cm.take(cm.atleast_2d(x), indices.reshape(-1), -1)


@operator("ZipMap", moves=True)
def zip_map(
    x: Value, *, classlabels_int64s: tuple[int, ...] = (), classlabels_strings: tuple[str, ...] = ()
) -> Value:
    """Passes the rows on as an array. The model's description of the output has the labels."""
    return x


_LINEAR: dict[str, Any] = {
    "prepare": partial(_as_weights, "coefficients", "intercepts"),
    "choices": {"post_transform": TRANSFORMS},
}


def _scores(x: Value, coefficients: Value, intercepts: Value) -> Value:
    x = cm.atleast_2d(cast(x, FLOAT32))
    return cm.linear(x, coefficients.reshape(-1, x.shape[-1]), intercepts)


@operator("LinearRegressor", **_LINEAR)
def regressor(
    x: Value,
    coefficients: Value,
    intercepts: Value,
    *,
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    return TRANSFORMS[post_transform](_scores(x, coefficients, intercepts))


@operator("LinearClassifier", **CLASSIFIES, **_LINEAR)
def classifier(
    x: Value,
    coefficients: Value,
    intercepts: Value,
    *,
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[int, ...] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    scores = _scores(x, coefficients, intercepts)
    labels = class_labels(classlabels_ints, classlabels_strings)
    if scores.shape[1] == 1 < len(labels):  # The second of two classes.
        scores = cm.concat([-scores, scores], 1)
    return best_labels(labels, scores), TRANSFORMS[post_transform](scores)
