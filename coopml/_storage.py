"""Safetensors files: of arrays, or of objects that describe themselves (see docs/networks.md)."""

from __future__ import annotations

import errno
import importlib
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import Array, Device
from ._devices import DeviceLike, get_device, optional_device

FilePath: TypeAlias = str | os.PathLike[str]
Description: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, NDArray[Any]]

FORMAT_VERSION = 1
# Everything sits under one key: safetensors writes several in any order, so equal objects would
# give different files.
_METADATA_KEY = "coopml"
# The module that defines each kind. A file can name nothing else, so loading runs no foreign code.
_KINDS = {
    **dict.fromkeys(["Linear", "MLP", "MLPBank", "Sequential", "Trainer"], ".nn"),
    **dict.fromkeys(["Embedding", "LayerNorm", "QuantizedLinear"], ".nn"),
    **dict.fromkeys(["Identity", "Frequency", "TriangleWave", "OneBlob", "Composite"], ".nn"),
    **dict.fromkeys(["SphericalHarmonics", "DenseGrid", "TiledGrid", "HashGrid"], ".nn"),
    **dict.fromkeys(["NeuralBRDF", "NeuralTexture", "RadianceCache"], ".graphics"),
}
_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
}
_UPGRADE = "if a newer coopml wrote it, upgrade coopml"


class Storable(ABC):
    """Something that `save` writes and `load` reads back."""

    _kind: ClassVar[str]

    def save(self, path: FilePath) -> None:
        """Write a safetensors file for `coopml.load`. A failed save leaves an older file whole."""
        import json

        tensors: Tensors = {}
        header = {"version": FORMAT_VERSION, "object": describe(self, tensors, "")}
        _write(path, tensors, {_METADATA_KEY: json.dumps(header)})

    @abstractmethod
    def _describe(self, tensors: Tensors, prefix: str) -> Description:
        """Add this object's tensors under `prefix`, and return the fields that describe it."""

    @classmethod
    @abstractmethod
    def _restore(cls, description: Description, reader: Reader, prefix: str) -> Self:
        """The inverse of `_describe`. Raises ValueError or TypeError if the two disagree."""


class Reader:
    """An open file, from which objects take their tensors and their parts."""

    def __init__(self, file: Any, device: Device | None) -> None:
        self.device = device
        self._file = file
        self._unread = set(file.keys())

    def read(self) -> Storable:
        import json

        try:
            header = json.loads(self._file.metadata()[_METADATA_KEY])
        except json.JSONDecodeError as error:
            raise ValueError(f"its description is not JSON ({error})") from None
        # The version comes first, since a later format may change every other field.
        version = header.get("version") if isinstance(header, dict) else None
        if version is not None and version != FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version!r}, and this coopml reads version "
                f"{FORMAT_VERSION}; {_UPGRADE}"
            )
        _, description = fields(header, version=int, object=dict)
        result = self.restore(description, "")
        if self._unread:
            raise ValueError(f"its description leaves out the tensor {min(self._unread)!r}")
        return result

    def restore(self, description: object, prefix: str) -> Storable:
        if not isinstance(description, dict):
            raise TypeError(f"its description has {description!r} where an object belongs")
        rest = dict(description)
        kind = str(rest.pop("kind", None))
        if kind not in _KINDS:
            raise ValueError(f"it holds an object of unknown kind {kind!r}; {_UPGRADE}")
        cls: type[Storable] = getattr(importlib.import_module(_KINDS[kind], __package__), kind)
        return cls._restore(rest, self, prefix)

    def tensor(self, name: str, shape: tuple[int, ...], dtype: str = "F32") -> NDArray[Any]:
        if name not in self._unread:
            raise ValueError(f"the tensor {name!r} is missing")
        self._unread.remove(name)
        stored = self._file.get_slice(name)
        found = stored.get_dtype(), tuple(stored.get_shape())
        if found != (dtype, shape):
            raise ValueError(f"the tensor {name!r} is {found[0]} {found[1]}, not {dtype} {shape}")
        return np.asarray(self._file.get_tensor(name))


def save(path: FilePath, arrays: Mapping[str, Array | NDArray[Any]]) -> None:
    """Write named Arrays or NumPy arrays as a plain safetensors file.

    A failed save leaves an older file whole.
    """
    if not isinstance(arrays, Mapping):
        advice = "; call its own save(path)" if isinstance(arrays, Storable) else ""
        raise TypeError(
            f"save takes a path, then a dict of arrays, not {type(arrays).__name__}{advice}"
        )
    for name, array in arrays.items():
        if not isinstance(name, str):
            raise TypeError(f"cannot save {name!r}: an array's name must be a string")
        if name == "__metadata__":
            raise ValueError(f"cannot save {name!r}: safetensors keeps that name for itself")
        if not isinstance(array, Array | np.ndarray | np.generic):
            raise TypeError(f"cannot save {name!r}: expected an array, not {type(array).__name__}")
        if array.dtype.name not in _DTYPES.values():
            raise TypeError(f"cannot save {name!r}: coopml has no dtype {array.dtype}")
    _write(path, arrays, None)


def load(path: FilePath, *, device: DeviceLike | None = None) -> Any:
    """Read a safetensors file: the object whose `save` wrote it, or else a dict of Arrays.

    `device` is where the Arrays go, or where the object runs NumPy inputs. A damaged file raises
    ValueError, and so does one with a dtype that coopml or the device lacks.
    """
    from safetensors import SafetensorError, safe_open

    name = os.fspath(path)
    chosen = optional_device(device)
    # Python's own errors for a missing or unreadable file carry its name and errno.
    Path(name).open("rb").close()
    try:
        with safe_open(name, framework="numpy") as file:
            if _METADATA_KEY in (file.metadata() or {}):
                return Reader(file, chosen).read()
            return _read_arrays(file, chosen)
    except (SafetensorError, OSError) as error:
        reason = f"it is cut short, or is not a safetensors file ({error})"
    except (ValueError, TypeError, RecursionError) as error:
        reason = str(error)
    raise ValueError(f"cannot load {name}: {reason}")


def describe(obj: Storable, tensors: Tensors, prefix: str) -> Description:
    return {"kind": obj._kind, **obj._describe(tensors, prefix)}


def fields(description: object, /, **types: type) -> list[Any]:
    """The values of exactly these fields. Ignoring an unknown one could give wrong results."""
    given = description if isinstance(description, Mapping) else {}
    for name, expected in types.items():
        if type(given.get(name)) is not expected:
            raise ValueError(f"its description needs a field {name!r} of type {expected.__name__}")
    if unknown := given.keys() - types.keys():
        raise ValueError(f"its description has the unknown field {min(unknown)!r}; {_UPGRADE}")
    return [given[name] for name in types]


def _read_arrays(file: Any, device: Device | None) -> dict[str, Array]:
    codes = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
    for name, code in codes.items():
        if code not in _DTYPES:
            raise ValueError(f"the tensor {name!r} is {code}, and coopml has {', '.join(_DTYPES)}")
        feature = _DTYPES[code].removeprefix("u")
        if code.endswith("64") and feature not in get_device(device).features:
            raise ValueError(
                f"the tensor {name!r} is {code}, and the device has no {feature}; read the file "
                "with safetensors.numpy.load_file, and give asarray a narrower dtype"
            )
    if "BF16" in codes.values():
        importlib.import_module("ml_dtypes")  # safetensors asks NumPy for the dtype by name.
    return {name: _core.asarray(file.get_tensor(name), None, device, None) for name in codes}


def _write(
    path: FilePath, arrays: Mapping[str, Array | NDArray[Any]], metadata: dict[str, str] | None
) -> None:
    import safetensors.numpy

    # safetensors copies raw memory, whatever the strides say.
    tensors = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    write_file(path, safetensors.numpy.save(tensors, metadata))


def write_file(path: FilePath, data: bytes | memoryview) -> None:
    """A failure or an interruption leaves no part of it, and an older file whole."""
    name = os.fspath(path)
    try:
        if name.endswith(os.sep):
            raise _os_error(errno.EISDIR)
        _write_atomically(Path(os.path.realpath(name)), data)
    except OSError as error:
        # Name the user's file rather than the temporary one.
        raise OSError(error.errno, error.strerror, name) from None


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _write_atomically(target: Path, data: bytes | memoryview) -> None:
    exists = target.exists()
    if exists and not target.is_file():
        # Renaming would replace a pipe or a device instead of writing to it.
        target.write_bytes(data)
        return
    # Renaming would also get past a file's own write protection.
    if exists and not os.access(target, os.W_OK):
        raise _os_error(errno.EACCES)
    # Not from tempfile, whose files only their owner can read.
    temporary = target.with_name(f".coopml-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if exists:
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
