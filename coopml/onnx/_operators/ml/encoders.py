"""The operators that scikit-learn's encoders are exported as. Strings arrive as their codes."""

import math
from typing import Any

import numpy as np

import coopml as cm

from ..._values import FLOAT32, Value, cast, held_as, is_float, saturated
from ..table import Prepared, operator

_DTYPES = {"strings": np.int32, "int64s": np.int64, "floats": np.float32, "tensor": None}
_MOST_FEATURES = 2**24


def _only_list(prefix: str, attributes: dict[str, Any]) -> tuple[str, Value]:
    """The kind and the entries of the one attribute that has this prefix."""
    kinds = [kind for kind in _DTYPES if f"{prefix}_{kind}" in attributes]
    if len(kinds) != 1:
        raise ValueError(f"it needs one list of {prefix}, not {len(kinds)}")
    return kinds[0], np.ravel(np.asarray(attributes[f"{prefix}_{kinds[0]}"], _DTYPES[kinds[0]]))


def _prepare_one_hot(zeros: int = 1, **categories: Any) -> Prepared:
    return {"zeros": zeros}, [_only_list("cats", categories)[1]]


@operator("OneHotEncoder", prepare=_prepare_one_hot, strings=("cats_strings",))
def one_hot(x: Value, categories: Value, *, zeros: int) -> Value:
    if is_float(x.dtype):
        x = saturated(x, held_as(np.dtype(np.int64), x.device))
    hot = x[..., None] == categories
    if zeros:
        return cast(hot, FLOAT32)
    # An unknown category is an error, which the check of an index raises.
    places = cm.where(cm.any(hot, -1), cm.argmax(hot, -1), len(categories))
    return cast(cm.take(categories, places)[..., None] == categories, FLOAT32)


def _dictionary(keys: Value, values: Value, default: Value) -> Prepared:
    """Sorted keys, and their values followed by the default. Of equal keys, the last counts."""
    if not 0 < len(keys) == len(values) or np.size(default) != 1:
        raise ValueError("it needs a value for each key, and one default")
    keys, places = np.unique(keys[::-1], return_index=True)
    return {}, [keys, np.append(values[::-1][places], np.asarray(default).astype(values.dtype))]


def _look_up(x: Value, keys: Value, values: Value) -> Value:
    places = cm.searchsorted(keys, x)
    nearest = cm.take(keys, places, mode="clip")
    found = (nearest == x) | (cm.isnan(nearest) & cm.isnan(x))
    return cm.take(values, cm.where(found, places, len(keys)), mode="clip")


def _encodes_as_strings(attributes: Any, _: bool) -> bool:
    """It also gives a tensor of strings its default, while that can be told from numbers."""
    is_text = "values_tensor" in attributes and attributes["values_tensor"].dtype.kind in "OSU"
    if is_text:
        attributes["values_strings"] = tuple(attributes.pop("values_tensor").flat)
    return "values_strings" in attributes


def _prepare_labels(
    default_string: int,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Value = None,
    **lists: Any,
) -> Prepared:
    (_, keys), (kind, values) = _only_list("keys", lists), _only_list("values", lists)
    if default_tensor is None:
        number = default_float if is_float(values.dtype) else default_int64
        default_tensor = default_string if kind == "strings" else number
    return _dictionary(keys, values, default_tensor)


operator(
    "LabelEncoder",
    prepare=_prepare_labels,
    strings=("keys_strings", "keys_tensor", "values_strings", "default_string", "default_tensor"),
    gives_strings=_encodes_as_strings,
)(_look_up)


def _maps_to_strings(attributes: Any, given_strings: bool) -> bool:
    """It also notes the direction, which follows from the input's type alone."""
    attributes["to_strings"] = not given_strings
    return not given_strings


def _prepare_categories(
    cats_int64s: tuple[int, ...],
    cats_strings: tuple[int, ...],
    default_string: int,
    to_strings: bool,
    default_int64: int = -1,
) -> Prepared:
    numbers, codes = np.array(cats_int64s, np.int64), np.array(cats_strings, np.int32)
    if to_strings:
        return _dictionary(numbers, codes, default_string)
    return _dictionary(codes, numbers, default_int64)


operator(
    "CategoryMapper",
    prepare=_prepare_categories,
    strings=("cats_strings", "default_string"),
    gives_strings=_maps_to_strings,
)(_look_up)


@operator("FeatureVectorizer")
def vectoriser(*inputs: Value, inputdimensions: tuple[int, ...]) -> Value:
    if len(inputs) != len(inputdimensions) or not all(
        0 <= width <= _MOST_FEATURES for width in inputdimensions
    ):
        raise ValueError(f"each input needs a width, from 0 to {_MOST_FEATURES:,}")
    columns = []
    for x, width in zip(map(cm.atleast_2d, inputs), inputdimensions, strict=True):
        rows = cast(x.reshape(len(x), math.prod(x.shape[1:]))[:, :width], FLOAT32)
        columns.append(cm.pad(rows, ((0, 0), (0, width - rows.shape[1]))))
    return cm.concat(columns, 1)
