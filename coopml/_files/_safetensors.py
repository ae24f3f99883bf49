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

from ._atomic_write import replacing

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1
UPGRADE = "if a newer coopml wrote it, upgrade coopml"
# safetensors' name for each dtype.
CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
}
# Everything sits under one key: safetensors writes several in any order, so equal objects would
# give different files.
_KEY = "coopml"
_OPENING = f'{{"version": {FORMAT_VERSION}, "crc32": "'
_BLANK = "00000000"
# safetensors' order of tensors, the widest first, which keeps each of them aligned.
_ORDER = "U64", "I64", "F64", "F32", "U32", "I32", "BF16", "F16", "U16", "I16", "I8", "U8", "BOOL"
_LONGEST_INDEX = 100_000_000  # safetensors reads no more.


def write(path: FilePath, arrays: Mapping[str, Any], **header: object) -> None:
    """The bytes of safetensors' own `save`, which would hold two more copies of them in memory."""
    import json

    tensors = {name: np.asarray(arrays[name]) for name in sorted(arrays)}
    text = json.dumps({"version": FORMAT_VERSION, "crc32": _BLANK, **header})
    crc = zlib.crc32(text.encode())
    for name, tensor in tensors.items():
        crc = _add_to_checksum(crc, name, tensor)

    index: dict[str, object] = {"__metadata__": {_KEY: text.replace(_BLANK, f"{crc:08x}", 1)}}
    names, end = sorted(tensors, key=lambda name: _ORDER.index(_code(tensors[name]))), 0
    for name in names:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        index[name] = {"dtype": _code(tensor), "shape": tensor.shape, "data_offsets": (start, end)}
    encoded = json.dumps(index, ensure_ascii=False, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    if len(encoded) > _LONGEST_INDEX:
        raise ValueError(
            f"cannot save {os.fspath(path)}: its names and description take {len(encoded):,} "
            f"bytes, and safetensors allows {_LONGEST_INDEX:,}"
        )
    with replacing(path) as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name in names:
            file.write(_bytes_of(tensors[name]))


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
    label = f"{name}:{_code(tensor)}:{','.join(map(str, tensor.shape))}:"
    return zlib.crc32(_bytes_of(tensor), zlib.crc32(label.encode(), crc))


def _code(tensor: NDArray[Any]) -> str:
    return CODES[tensor.dtype.name]


def _bytes_of(tensor: NDArray[Any]) -> memoryview:
    """As the file holds them: row-major and little-endian. Only other layouts are copied."""
    ordered = tensor.byteswap() if tensor.dtype.byteorder == ">" else tensor
    return np.ascontiguousarray(ordered).reshape(-1).view(np.uint8).data
