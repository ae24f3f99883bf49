"""The attributes of a user's Module in a file. Loading them runs none of the user's code."""

import math
from typing import Any

import numpy as np

from ... import _core
from ..._array._dtypes import dtype_of
from ..._core import Array
from ..._files._safetensors import CODES
from ..._files._storage import Reader, Storable, Tensors, describe, described_before, fields
from ..._functions._creation import asarray

_SEQUENCES = {"tuple": tuple, "list": list}


def describe_value(value: Any, tensors: Tensors, prefix: str) -> Any:
    """A number, a string or None as it is, and anything else as a dict that names its kind."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is float:
        return {"kind": "float", "name": str(value)}
    if kind in (tuple, list):
        items = [describe_value(x, tensors, f"{prefix}{k}.") for k, x in enumerate(value)]
        return {"kind": kind.__name__, "items": items}
    if kind is dict and all(type(key) in (int, str) for key in value):
        items = [describe_value(x, tensors, f"{prefix}{key}.") for key, x in value.items()]
        return {"kind": "dict", "items": items, "keys": [*value]}
    if isinstance(value, Storable):
        return describe(value, tensors, prefix)
    if kind is Array and (same := described_before(value, tensors, prefix)):
        return same
    if isinstance(value, Array | np.ndarray | np.generic):
        tensors[prefix[:-1]] = values = np.array(value)
        name = "Array" if kind is Array else "ndarray" if kind is np.ndarray else "scalar"
        return {"kind": name, "dtype": values.dtype.name, "shape": [*values.shape]}
    if isinstance(value, np.dtype) or (kind is type and issubclass(value, np.generic)):
        return {"kind": "dtype", "name": np.dtype(value).name}
    name = getattr(value, "__name__", "")
    if name in _core.OPERATIONS and getattr(_core, name) is value:
        return {"kind": "function", "name": name}
    raise TypeError(
        f"cannot save {prefix[:-1]}, which is {value!r}: a file holds Modules, arrays, numbers, "
        "strings, dtypes and coopml's elementwise functions, and tuples, lists and dicts of them"
    )


def restore_value(described: Any, reader: Reader, prefix: str) -> Any:
    if not isinstance(described, dict):
        return described
    rest = dict(described)
    match kind := rest.pop("kind", None):
        case "tuple" | "list":
            items = enumerate(fields(rest, items=list)[0])
            return _SEQUENCES[kind](restore_value(x, reader, f"{prefix}{k}.") for k, x in items)
        case "dict":
            pairs = zip(*fields(rest, keys=list, items=list), strict=True)
            return {key: restore_value(x, reader, f"{prefix}{key}.") for key, x in pairs}
        case "Array" | "ndarray" | "scalar":
            name, shape = fields(rest, dtype=str, shape=list)
            values = reader.tensor(prefix[:-1], tuple(shape), _dtype(name))
            if kind != "Array":
                return values.copy() if kind == "ndarray" else values[()]
            return reader._restored.setdefault(prefix, asarray(values, device=reader.device))
        case "float":
            return float(fields(rest, name=str)[0])
        case "dtype":
            return _dtype(fields(rest, name=str)[0])
        case "function" if rest.get("name") in _core.OPERATIONS:
            return getattr(_core, rest["name"])
    return reader.restore(described, prefix)


def _dtype(name: str) -> np.dtype[Any]:
    if name not in CODES:
        raise ValueError(f"coopml has no dtype {name!r}")
    return dtype_of(name)
