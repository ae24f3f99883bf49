"""The container: safetensors, with a version and a checksum in its metadata (see docs/files.md)."""

from __future__ import annotations

import contextlib
import importlib
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._array._dtypes import DTYPES
from ._atomic_write import replacing

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1
UPGRADE = "if a newer coopml wrote it, upgrade coopml"
# safetensors' name for each dtype.
CODES = {name: info.code for name, info in DTYPES.items()}
# Everything sits under one key: safetensors writes several in any order, so equal objects would
# give different files.
_KEY = "coopml"
_OPENING = f'{{"version": {FORMAT_VERSION}, "crc32": "'
_PAIRS = "complex128"
_BLANK = "00000000"


def write(path: FilePath, arrays: Mapping[str, Any], **header: object) -> None:
    import json

    from safetensors import SafetensorError
    from safetensors.numpy import save

    # safetensors ignores strides.
    tensors = {name: np.asarray(arrays[name], order="C") for name in sorted(arrays)}
    # safetensors has no complex128, so those are stored as pairs along a further axis.
    if wide := [name for name, tensor in tensors.items() if tensor.dtype.name == "complex128"]:
        header[_PAIRS] = wide
        tensors |= {name: tensors[name].astype(complex)[..., None].view(float) for name in wide}
    text = json.dumps({"version": FORMAT_VERSION, "crc32": _BLANK, **header})
    crc = zlib.crc32(text.encode())
    for name, tensor in tensors.items():
        crc = _add_to_checksum(crc, name, tensor)
    try:
        # Not `save_file`, which would replace a link or a pipe, and drop a file's permissions.
        data = save(tensors, {_KEY: text.replace(_BLANK, f"{crc:08x}", 1)})
    except SafetensorError as error:
        raise ValueError(f"cannot save {os.fsdecode(path)}: {error}") from None
    with replacing(path) as file:
        file.write(data)


class File:
    """An open file. `header` has our metadata's fields other than the version and the checksum."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.metadata = metadata = file.metadata() or {}
        self._text: str = metadata.get(_KEY, "")
        if _KEY not in metadata and any(text.startswith(_OPENING) for text in metadata.values()):
            raise ValueError(f"it is damaged: its metadata has lost the key {_KEY!r}")
        self.header = _parsed(self._text) if _KEY in metadata else {}
        self.codes = {name: file.get_slice(name).get_dtype() for name in sorted(file.keys())}
        self._pairs = self.header.pop(_PAIRS, [])
        self._checksum = str(self.header.pop("crc32")) if "crc32" in self.header else None

    def tensors(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """One by one. They can be trusted only once the loop has ended without an error."""
        for name, code in self.codes.items():
            if code not in CODES.values():
                known = ", ".join(CODES.values())
                raise ValueError(f"the tensor {name!r} is {code}, and coopml has {known}")
        if "BF16" in self.codes.values():
            importlib.import_module("ml_dtypes")  # safetensors asks NumPy for the dtype by name.
        crc = zlib.crc32(self._text.replace(self._checksum or _BLANK, _BLANK, 1).encode())
        for name in self.codes:
            tensor = self._file.get_tensor(name)
            if self._checksum is not None:
                crc = _add_to_checksum(crc, name, tensor)
            if name in self._pairs:
                if self.codes[name] != "F64" or tensor.shape[-1:] != (2,):
                    raise ValueError(f"the tensor {name!r} does not hold complex128 as pairs")
                tensor = tensor.view(complex)[..., 0]
            yield name, tensor
        if self._checksum not in (None, f"{crc:08x}"):
            raise ValueError("it is damaged, or was edited: its checksum does not match")


@contextlib.contextmanager
def opened(path: FilePath) -> Iterator[File]:
    """The file, in a block that is `blaming` it."""
    from safetensors import SafetensorError, safe_open

    with blaming(path):
        try:
            with safe_open(os.fsdecode(path), framework="numpy") as file:
                yield File(file)
        except (SafetensorError, OSError) as error:
            raise ValueError(f"it is cut short, or is not a safetensors file ({error})") from None


@contextlib.contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Within the block, any complaint about the file's contents is a ValueError that names it."""
    try:
        yield
        return
    except RecursionError:
        reason = "its description is nested too deeply"
    except (ValueError, TypeError, OverflowError) as error:
        reason = str(error)
    raise ValueError(f"cannot load {os.fsdecode(path)}: {reason}")


def _parsed(text: str) -> dict[str, Any]:
    import json

    try:
        header = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"its description is not JSON ({error})") from None
    # The version comes first, since a later format may change every other field.
    if not isinstance(header, dict) or type(header.get("version")) is not int:
        raise ValueError("its description needs a field 'version' of type int")
    if (version := header.pop("version")) != FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, and this coopml reads version {FORMAT_VERSION}; "
            + UPGRADE
        )
    return header


def _add_to_checksum(crc: int, name: str, tensor: NDArray[Any]) -> int:
    label = f"{name}:{CODES[tensor.dtype.name]}:{','.join(map(str, tensor.shape))}:"
    stored = tensor.byteswap() if tensor.dtype.byteorder == ">" else tensor
    return zlib.crc32(stored.reshape(-1).view(np.uint8).data, zlib.crc32(label.encode(), crc))
