"""Running any model on host arrays, in batches: what `coopml run` and `coopml.dask` share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import Array
from ._dtypes import dtype_of
from ._storage import FilePath, load
from .nn import Trainer

Model: TypeAlias = Callable[..., Any]
# Arrays by name. The only input or output of a model may go by None.
Named: TypeAlias = dict[str | None, NDArray[Any]]


def open_model(path: FilePath, dtype: DTypeLike | None = None) -> Model:
    """An ONNX file's model, or what one of coopml's own files holds. Only ONNX takes `dtype`."""
    if _is_onnx(Path(path)):
        try:
            from .onnx import load as load_onnx  # It needs an extra.
        except ImportError as error:
            raise ValueError(f"cannot load {path} as an ONNX file: {error}") from None
        return load_onnx(path, dtype)
    held = load(path)
    if isinstance(held, Trainer):
        held = held.net
    if not callable(held):
        what = "only arrays" if isinstance(held, dict) else f"a {type(held).__name__}"
        raise ValueError(f"{path} holds {what}, and no model that can be called")
    if dtype is not None and getattr(held, "dtype", None) != dtype_of(dtype):
        raise ValueError(f"a dtype is for ONNX files, and {path} keeps the one it was saved with")
    return cast("Model", held)


def run_model(model: Model, inputs: Named, batch_size: int | None = None) -> Named:
    """One call's outputs on the host, or with a `batch_size` those of `run_rows`."""
    return _call(model, inputs) if batch_size is None else run_rows(model, inputs, batch_size)


def run_rows(model: Model, inputs: Named, batch_size: int | None) -> Named:
    """Like `run_model`, for a model with a row in each output for each row of its inputs.

    A 0-d input goes whole to every batch.
    """
    rows = count_rows(inputs)
    step = batch_size or max(rows, 1)
    joined: Named = {}
    for start in range(0, max(rows, 1), step):
        count = min(step, rows - start)
        batch = {name: x[start : start + step] if x.ndim else x for name, x in inputs.items()}
        outputs = _call(model, batch)
        if start and _dtypes(outputs) != _dtypes(joined):
            raise ValueError(
                f"the model cannot run in batches: it gave {', '.join(_dtypes(joined))} at first, "
                f"and then {', '.join(_dtypes(outputs))}"
            )
        for name, y in outputs.items():
            expected = (count, *joined.get(name, y).shape[1:])
            if y.shape != expected:
                raise ValueError(
                    f"the model cannot run in batches: for {count} rows, its "
                    f"{label('output', name)} is {y.shape}, not {expected}"
                )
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


def label(what: str, name: str | None) -> str:
    return what if name is None else f"{what} {name!r}"


def _dtypes(outputs: Named) -> list[str]:
    return sorted(f"{y.dtype} {label('output', name)}" for name, y in outputs.items())


def _is_onnx(path: Path) -> bool:
    if path.suffix.lower() in (".onnx", ".safetensors"):
        return path.suffix.lower() == ".onnx"
    with path.open("rb") as file:
        return file.read(9)[4:] != b"\0\0\0\0{"  # A safetensors header's length, then its JSON.


def _call(model: Model, inputs: Named) -> Named:
    # The inputs stay on the host, where a model can check ids and choose their dtype.
    if isinstance(declared := getattr(model, "inputs", None), Mapping):
        result = model(_by_name(inputs, list(declared)))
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
