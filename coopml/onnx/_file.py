"""Reading a model's file, and the files of its weights."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def read_model(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    """The model without its external weights, and its path if it has one."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if isinstance(source, onnx.ModelProto):
        model = source
    elif path or isinstance(source, bytes | bytearray | memoryview):
        try:
            model = onnx.ModelProto.FromString(path.read_bytes() if path else bytes(source))  # type: ignore[arg-type]
        except DecodeError:
            model = onnx.ModelProto()
    else:
        raise TypeError(f"load takes a path, bytes or a ModelProto, not {type(source).__name__}")
    # A file that is cut between two fields still parses. The opsets come after the graph.
    declared = {each.domain or "ai.onnx" for each in model.opset_import}
    used = {node.domain or "ai.onnx" for node in model.graph.node} & {"ai.onnx", "ai.onnx.ml"}
    if not (model.graph.output and declared and used <= declared):
        raise ValueError(f"{path or 'the data'} is truncated, or is not an ONNX model")
    return model, path


def external_files(path: Path) -> list[Path]:
    """The files of weights that a model names."""
    found = {_entries(x).get("location", "") for x in _external_tensors(read_model(path)[0])}
    return [path.parent / location for location in sorted(found)]


def _external_tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """The tensors whose data is in other files, even in attributes, branches or functions."""
    if isinstance(message, onnx.TensorProto):
        yield from [message] * (message.data_location == onnx.TensorProto.EXTERNAL)
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _external_tensors(part)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


class TensorReader:
    """Reads no more from a file of weights than it holds, however many tensors point into it."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._pieces: dict[tuple[Path, int, int], NDArray[np.uint8]] = {}
        self._taken = Counter[Path]()

    def read(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"the tensor {tensor.name!r} is damaged: its shape is {tensor.dims}")
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            try:
                return onnx.numpy_helper.to_array(tensor)
            except ValueError as error:
                raise ValueError(f"the tensor {tensor.name!r} is damaged: {error}") from None

        entries = _entries(tensor)
        path = _beside(self._model_path, entries.get("location", ""))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        size = math.prod(tensor.dims) * dtype.itemsize
        try:
            start, declared = int(entries.get("offset", 0)), int(entries.get("length", size))
        except ValueError:
            start = declared = -1
        if start < 0 or declared != size:
            raise ValueError(
                f"the tensor {tensor.name!r} is damaged: {entries} does not fit its shape"
            )
        if (length := path.stat().st_size) < start + size:
            raise ValueError(
                f"{path} is truncated at {length} bytes: {tensor.name!r} ends at {start + size}"
            )
        real = path.resolve()
        if (real, start, size) not in self._pieces:
            self._taken[real] += size
            if self._taken[real] > length:
                raise ValueError(
                    f"the tensor {tensor.name!r} is damaged: tensors overlap in {path}"
                )
            self._pieces[real, start, size] = np.fromfile(path, np.uint8, size, offset=start)
        return self._pieces[real, start, size].view(dtype).reshape(tuple(tensor.dims))


def _linked_folder(path: Path) -> Path | None:
    """The folder that a link leads into first. What lies there may be a link again."""
    if not path.is_symlink():
        return None
    return Path(os.path.realpath(path.parent / path.readlink().parent))


def _beside(model_path: Path | None, location: str) -> Path:
    if model_path is None:
        raise ValueError(
            f"the model keeps its weights in {location!r}: load it by its path, so they are found"
        )
    path = model_path.parent / location
    # A download cache holds the model and its weights as links into one other folder.
    real = Path(os.path.realpath(path))  # `resolve` may raise RuntimeError for a loop of links.
    inside = real.is_relative_to(model_path.parent.resolve())
    linked = path.is_symlink() and (store := _linked_folder(path)) == _linked_folder(model_path)
    linked = linked and not (store and store.is_relative_to(model_path.parent.resolve()))
    if Path(location).is_absolute() or not (inside or linked):
        raise ValueError(
            f"the external weights {location!r} lie outside the folder of {model_path}"
        )
    if not path.is_file():
        raise FileNotFoundError(
            f"{model_path} needs the external weights {path}, which are missing"
        )
    return path
