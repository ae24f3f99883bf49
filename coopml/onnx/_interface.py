"""A model's inputs and outputs, and the checks of what a caller passes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

import coopml as cm

from ._values import CODE, NARROW, DType, Value, is_float


class Tensor(NamedTuple):
    """What a model declares of an input or output. What it leaves open is None.

    A length in `shape` that can vary is a name or None. `labels` names the columns of a
    classifier's probabilities, where ONNX has a map for each row. `within` says what holds the
    tensors, from the outside in: "seq" is a list of them, and "optional" may be None.
    """

    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    labels: tuple[int | str, ...] | None = None
    within: tuple[str, ...] = ()

    @property
    def type(self) -> str:
        """The type as onnxruntime writes it, such as "tensor(float)"."""
        number = 0 if self.dtype is None else helper.np_dtype_to_tensor_dtype(self.dtype)
        text = f"tensor({TensorProto.DataType.Name(number).lower()})"
        if self.labels:
            text = f"seq(map({'string' if isinstance(self.labels[0], str) else 'int64'},{text}))"
        return self._wrapped(text)

    def _wrapped(self, text: str) -> str:
        return "".join(f"{kind}(" for kind in self.within) + text + ")" * len(self.within)

    def __repr__(self) -> str:
        lengths = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        kind = "?" if self.dtype is None else "str" if self.dtype.kind == "U" else self.dtype.name
        return self._wrapped(f"{kind}[{', '.join(map(str, lengths))}]")


def check_names(given: Mapping[str, object], declared: Mapping[str, Tensor]) -> None:
    unknown = [f"{name!r} is not one of them" for name in given if name not in declared]
    needed = (name for name, tensor in declared.items() if "optional" not in tensor.within)
    missing = [f"{name!r} is missing" for name in needed if name not in given]
    if unknown or missing:
        names = ", ".join(declared) or "none"
        raise ValueError(f"the model's inputs are {names}: {'; '.join(unknown + missing)}")


def accepted(name: str, value: Any, declared: Tensor, codes: dict[str, int]) -> Value:
    """An Array, or a NumPy array of the declared dtype. Its shape has been checked.

    Strings become their `codes`, to which those are added that the model does not know.
    """
    dtype, shape, _, within = declared
    if within and within[0] == "optional":
        held = declared._replace(within=within[1:])
        return None if value is None else accepted(name, value, held, codes)
    if within:
        if not isinstance(value, list | tuple):
            raise TypeError(f"the input {name!r} must be a list, not {type(value).__name__}")
        # The tensors of a sequence often differ from the one shape that is declared.
        return [accepted(name, each, Tensor(dtype, None), codes) for each in value]
    if dtype is not None and dtype.kind == "U":
        value, dtype = _encoded(name, value, codes), CODE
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


def _encoded(name: str, value: Any, codes: dict[str, int]) -> Value:
    strings = np.asarray(value, object)
    words = [each.decode() if isinstance(each, bytes) else each for each in strings.flat]
    for kind in set(map(type, words)):
        if not issubclass(kind, str):
            raise TypeError(f"the input {name!r} must be strings, not {kind.__name__}")
    found = [codes.setdefault(word, len(codes)) for word in words]
    return np.array(found, CODE).reshape(strings.shape)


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
    if dtype in NARROW:
        x = np.asarray(x)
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
