"""Running any model on host arrays, in batches: what `coopml run` and `coopml.dask` share."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._array._dtypes import dtype_of
from .._core import Array
from ..nn import Trainer
from ._storage import FilePath, load

Model: TypeAlias = Callable[..., Any]
# Arrays by name. The only input or output of a model may go by None.
Named: TypeAlias = dict[str | None, NDArray[Any]]


def open_model(path: FilePath, dtype: DTypeLike | None = None) -> Model:
    """An ONNX file's model, or what one of coopml's own files holds. Only ONNX takes `dtype`."""
    if _is_onnx(Path(path)):
        return cast("Model", _onnx(path).load(path, dtype))
    held = load(path)
    if isinstance(held, Trainer):
        held = held.net
    if not callable(held):
        what = "only arrays" if isinstance(held, dict) else f"a {type(held).__name__}"
        raise ValueError(f"{path} holds {what}, and no model that can be called")
    if dtype is not None and getattr(held, "dtype", None) != dtype_of(dtype):
        raise ValueError(f"a dtype is for ONNX files, and {path} keeps the one it was saved with")
    return cast("Model", held)


def files_of(path: FilePath) -> list[Path]:
    """All that `open_model` reads."""
    path = Path(path)
    return [path, *(_onnx(path)._file.external_files(path) if _is_onnx(path) else ())]


def run_model(model: Model, inputs: Named, batch_size: int | None = None) -> Named:
    """One call's outputs on the host, or those of `run_rows` where batches are needed."""
    fixed, lengths = _fixed_rows(model), {len(x) for x in inputs.values() if x.ndim}
    has_rows = len(lengths) == 1 and any(x.ndim > 1 for x in inputs.values())
    if batch_size or (has_rows and fixed and lengths != {fixed}):
        return run_rows(model, inputs, batch_size)
    return _call(model, inputs)


def run_rows(model: Model, inputs: Named, batch_size: int | None) -> Named:
    """Like `run_model`, for a model with a row in each output for each row of its inputs.

    A 0-d input goes whole to every batch. A model with a fixed batch size gets batches of that.
    """
    rows, fixed = count_rows(inputs), _fixed_rows(model)
    batch_rows = fixed or batch_size or max(rows, 1)
    joined: Named = {}
    for start in range(0, max(rows, 1), batch_rows):
        count = min(batch_rows, rows - start)
        batch = {name: x[start : start + batch_rows] if x.ndim else x for name, x in inputs.items()}
        outputs = (
            _call_padded(model, batch, batch_rows)
            if fixed and count < batch_rows
            else _call(model, batch)
        )
        if start and _dtypes(outputs) != _dtypes(joined):
            raise ValueError(
                f"the model cannot run in batches: it gave {', '.join(_dtypes(joined))} at first, "
                f"and then {', '.join(_dtypes(outputs))}"
            )
        for name, y in outputs.items():
            _check_shape(name, y, (count, *joined.get(name, y).shape[1:]))
            if count == rows:
                joined[name] = y
                continue
            if not start:
                joined[name] = np.empty((rows, *y.shape[1:]), y.dtype)
            joined[name][start : start + count] = y
    return joined


def count_rows(inputs: Mapping[str | None, Any]) -> int:
    """The length of the first axis, which all inputs that have one must share."""
    lengths = {name: x.shape[0] for name, x in inputs.items() if x.ndim}
    if not lengths:
        raise ValueError("running in batches needs an input with at least one axis")
    if len(set(lengths.values())) > 1:
        listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"the inputs need the same number of rows, but {listing}")
    return int(next(iter(lengths.values())))


def input_names(model: Model) -> list[str]:
    declared = _declared(model)
    return [p.name for p in _parameters(model)] if declared is None else list(declared)


def label(what: str, name: str | None) -> str:
    return what if name is None else f"{what} {name!r}"


def _dtypes(outputs: Named) -> list[str]:
    return sorted(f"{y.dtype} {label('output', name)}" for name, y in outputs.items())


def _onnx(path: FilePath) -> Any:
    try:
        return importlib.import_module("coopml.onnx")  # It needs an extra.
    except ImportError as error:
        raise ValueError(f"cannot load {path} as an ONNX file: {error}") from None


def _is_onnx(path: Path) -> bool:
    if path.suffix.lower() in (".onnx", ".safetensors"):
        return path.suffix.lower() == ".onnx"
    with path.open("rb") as file:
        return file.read(9)[4:] != b"\0\0\0\0{"  # A safetensors header's length, then its JSON.


def _call(model: Model, inputs: Named) -> Named:
    # The inputs stay on the host, where a model can check ids and choose their dtype.
    if (declared := _declared(model)) is not None:
        named = _by_name(inputs, list(declared))
        result = model({name: _converted(x, declared.get(name)) for name, x in named.items()})
    elif None in inputs and len(inputs) == 1 and not _needs_several(model):
        result = model(inputs[None])
    else:
        result = _call_by_name(model, inputs)
    outputs = result if isinstance(result, Mapping) else {None: result}
    for name, y in outputs.items():
        if not isinstance(y, Array | np.ndarray):
            raise TypeError(
                f"a model must return an array or a dict of arrays, but its {label('output', name)}"
                f" is a {type(y).__name__}"
            )
    return {name: np.asarray(y) for name, y in outputs.items()}


def _fixed_rows(model: Model) -> int | None:
    """The length of the first axis, if an ONNX model allows only one."""
    declared = _declared(model) or {}
    lengths = {x.shape[0] for x in declared.values() if getattr(x, "shape", None)}
    return length if len(lengths) == 1 and isinstance(length := lengths.pop(), int) else None


def _call_padded(model: Model, inputs: Named, rows: int) -> Named:
    """Run a short batch with two kinds of padding, on which its outputs must not depend."""
    count = count_rows(inputs)

    def filled(mode: Any) -> Named:
        batch = {
            name: np.pad(x, [(0, rows - count)] + [(0, 0)] * (x.ndim - 1), mode) if x.ndim else x
            for name, x in inputs.items()
        }
        outputs = _call(model, batch)
        for name, y in outputs.items():
            _check_shape(name, y, (rows, *y.shape[1:]))
        return {name: y[:count] for name, y in outputs.items()}

    outputs = filled("constant")
    for name, y in filled("edge").items() if count else ():
        if not np.array_equal(y, outputs[name], equal_nan=y.dtype.kind != "U"):
            raise ValueError(
                f"the model takes {rows} rows, and {count} cannot be padded to that, since the "
                f"rows of its {label('output', name)} depend on each other"
            )
    return outputs


def _check_shape(name: str | None, y: NDArray[Any], expected: tuple[int, ...]) -> None:
    if y.shape != expected:
        raise ValueError(
            f"the model cannot run in batches: for {expected[0]} rows, its "
            f"{label('output', name)} is {y.shape}, not {expected}"
        )


def _declared(model: Model) -> Mapping[str, Any] | None:
    declared = getattr(model, "inputs", None)
    return declared if isinstance(declared, Mapping) else None


def _converted(x: NDArray[Any], declared: Any) -> NDArray[Any]:
    """Converts integers to the float dtype that an ONNX model declares.

    Tables of counts are saved as integers.
    """
    dtype = getattr(declared, "dtype", None)
    return (
        x.astype(dtype) if x.dtype.kind in "biu" and getattr(dtype, "kind", "") in ("f", "V") else x
    )


def _by_name(inputs: Named, names: list[str]) -> dict[str, NDArray[Any]]:
    if None in inputs and (len(inputs) > 1 or len(names) != 1):
        raise ValueError(f"the model takes {', '.join(names)}, so each input needs its name")
    return {names[0] if name is None else name: x for name, x in inputs.items()}


def _parameters(model: Model) -> list[inspect.Parameter]:
    return list(inspect.signature(model).parameters.values())


def _required(parameters: list[inspect.Parameter]) -> list[str]:
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return [p.name for p in named if p.default is p.empty]


def _needs_several(model: Model) -> bool:
    try:
        return len(_required(_parameters(model))) > 1
    except ValueError:  # A function written in C may have no signature.
        return False


def _call_by_name(model: Model, inputs: Named) -> Any:
    parameters = _parameters(model)
    names = [p.name for p in parameters]
    given = _by_name(inputs, names)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if set(_required(parameters)) - given.keys() or not (takes_any or given.keys() <= set(names)):
        listing = ", ".join(given) or "nothing"
        raise ValueError(f"the model takes {', '.join(names)}, but was given {listing}")
    first = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY and p.name in given]
    return model(*[given.pop(name) for name in first], **given)
