"""A model's inputs and outputs, and the checks of what a caller passes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import coopml as cm

from ._values import DType, Value, is_float


class Tensor(NamedTuple):
    """What a model declares of an input or output. What it leaves open is None.

    A length in `shape` that can vary is a name or None. `labels` names the columns of a
    classifier's probabilities, where ONNX has a map for each row.
    """

    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    labels: tuple[int | str, ...] | None = None

    def __repr__(self) -> str:
        lengths = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        kind = "?" if self.dtype is None else "str" if self.dtype.kind == "U" else self.dtype.name
        return f"{kind}[{', '.join(map(str, lengths))}]"


def check_names(given: Mapping[str, object], declared: Mapping[str, Tensor]) -> None:
    unknown = [f"{name!r} is not one of them" for name in given if name not in declared]
    missing = [f"{name!r} is missing" for name in declared if name not in given]
    if unknown or missing:
        names = ", ".join(declared) or "none"
        raise ValueError(f"the model's inputs are {names}: {'; '.join(unknown + missing)}")


def accepted(name: str, value: Any, declared: Tensor) -> Value:
    """An Array, or a NumPy array of the declared dtype. Its shape has been checked."""
    dtype, shape, _ = declared
    x = value if type(value) in (np.ndarray, cm.Array) else _as_array(name, value, dtype)
    if dtype is not None and x.dtype != dtype:
        x = _converted(name, x, dtype)
    if x.dtype.kind == "c":
        raise TypeError(f"the input {name!r} must be real numbers, not {x.dtype}")
    if shape is not None:
        fits = x.ndim == len(shape)
        for own, length in zip(x.shape, shape, strict=False):
            if type(length) is int and own != length:
                fits = False
        if not fits:
            raise ValueError(f"the input {name!r} must be {declared}, but has shape {x.shape}")
    return x


def _as_array(name: str, value: Any, dtype: DType | None) -> Value:
    try:
        x = cm.asnumpy(value)
    except ValueError as error:
        raise ValueError(f"the input {name!r} is not an array: {error}") from None
    # Python's integers serve as floats, and an empty list as anything.
    plain = isinstance(value, int | list | tuple) and x.dtype.kind == "i"
    return (
        x.astype(dtype) if dtype is not None and ((plain and is_float(dtype)) or not x.size) else x
    )


def _converted(name: str, x: Value, dtype: DType) -> Value:
    if not (is_float(x.dtype) if is_float(dtype) else x.dtype.kind in "biu"):
        raise TypeError(f"the input {name!r} must be {dtype}, not {x.dtype}")
    if not is_float(dtype) and not np.can_cast(x.dtype, dtype):
        host = np.asarray(x)
        if not np.array_equal(host, host.astype(dtype)):
            raise ValueError(f"the input {name!r} must be {dtype}, and has values that do not fit")
    return x if isinstance(x, cm.Array) else x.astype(dtype)


def check_indices(name: str, x: Value, length: int) -> bool:
    """Raise IndexError for one that is out of range, and say whether all count from the front."""
    # Read as unsigned, negative numbers are large: one pass settles the usual case.
    if not x.size or x.view(f"u{x.itemsize}").max() < min(length, 2 ** (8 * x.itemsize - 1)):
        return True
    for index in x.min(), x.max():
        if not -length <= index < length:
            raise IndexError(
                f"the input {name!r} holds {index}, but picks from a table of {length} entries"
            )
    return bool(x.min() >= 0)
