"""Saving and loading arrays, and objects that describe themselves (see docs/files.md)."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _core
from .._array._dtypes import DTYPES
from .._core import Array, Device
from .._runtime._devices import DeviceLike, get_device, optional_device
from ._file_kinds import is_index
from ._safetensors import CODES, UPGRADE, File, FilePath as FilePath, opened, write
from ._shards import Index, read_index

Description: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, NDArray[Any]]

# The module that defines each of our kinds. A file can make us import nothing else.
_KINDS = {
    **dict.fromkeys(["Linear", "MLP", "MLPBank", "Sequential", "Trainer"], ".nn"),
    **dict.fromkeys(["Embedding", "LayerNorm", "QuantizedLinear"], ".nn"),
    **dict.fromkeys(["Conv2d", "RMSNorm", "Dropout"], ".nn"),
    **dict.fromkeys(["Identity", "Frequency", "TriangleWave", "OneBlob", "Composite"], ".nn"),
    **dict.fromkeys(["SphericalHarmonics", "DenseGrid", "TiledGrid", "HashGrid", "Ones"], ".nn"),
    **dict.fromkeys(["NeuralBRDF", "NeuralTexture", "RadianceCache"], ".graphics"),
}
_classes: dict[str, type[Storable]] = {}


class Contents(Tensors):
    """A file's tensors, and by their ids, the prefixes of the objects that it has so far."""

    def __init__(self) -> None:
        self.prefixes: dict[int, str] = {}


class Storable(ABC):
    """Something that its `save` writes and `coopml.load` reads back.

    A subclass names its kind, as in `class Probe(Storable, kind="mypackage.Probe")`. The names
    without a dot are coopml's. Its files load wherever the class has been defined.
    """

    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if kind is None:
            return
        if "." not in kind and (kind not in _KINDS or not cls.__module__.startswith("coopml.")):
            raise ValueError(f"a kind of your own needs a dot, as in 'mypackage.{kind}'")
        cls._kind, _classes[kind] = kind, cls

    def save(self, path: FilePath) -> None:
        """Write a safetensors file for `coopml.load`. A failed save leaves an older file whole."""
        tensors = Contents()
        description = describe(self, tensors, "")
        _check_arrays(tensors)
        write(path, tensors, object=description)

    @abstractmethod
    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        """Add this object's tensors under `prefix`, and return the fields that describe it."""

    @classmethod
    @abstractmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        """The object again. Raises ValueError or TypeError if the fields and tensors disagree."""


class Reader:
    """A file's tensors, from which objects take theirs. `device` is the one given to `load`."""

    def __init__(self, tensors: Tensors, device: Device | None = None) -> None:
        self.device = device
        self._unread = dict(tensors)
        self._restored: dict[str, Any] = {}  # by prefix

    def restore(self, description: object, prefix: str) -> Storable:
        """The inverse of `describe`."""
        if not isinstance(description, dict):
            raise TypeError(f"its description has {description!r} where an object belongs")
        rest = dict(description)
        kind = str(rest.pop("kind", None))
        if kind == "same":
            if (first := fields(rest, prefix=str)[0]) not in self._restored:
                raise ValueError(f"its description refers to {first!r}, which does not come before")
            return cast("Storable", self._restored[first])
        if kind in _KINDS:
            importlib.import_module(_KINDS[kind], "coopml")
        if kind not in _classes:
            advice = "import the module that defines it" if "." in kind else UPGRADE
            raise ValueError(f"it holds an object of unknown kind {kind!r}; {advice}")
        result = self._restored[prefix] = _classes[kind].__coopml_restore__(rest, self, prefix)
        return result

    def tensor(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32
    ) -> NDArray[Any]:
        """Take a tensor, which must have this shape and dtype. Each can be taken once."""
        if name not in self._unread:
            raise ValueError(f"the tensor {name!r} is missing")
        tensor = self._unread.pop(name)
        found, code = CODES[tensor.dtype.name], CODES[np.dtype(dtype).name]
        if (found, tensor.shape) != (code, tuple(shape)):
            raise ValueError(f"the tensor {name!r} is {found} {tensor.shape}, not {code} {shape}")
        return tensor


def save(path: FilePath, arrays: Mapping[str, Array | NDArray[Any]]) -> None:
    """Write named Arrays or NumPy arrays as a plain safetensors file.

    A failed save leaves an older file whole.
    """
    if not isinstance(arrays, Mapping):
        advice = "; call its own save(path)" if isinstance(arrays, Storable) else ""
        raise TypeError(
            f"save takes a path, then a dict of arrays, not {type(arrays).__name__}{advice}"
        )
    _check_arrays(arrays)
    write(path, arrays)


def load(path: FilePath, *, device: DeviceLike | None = None) -> Any:
    """Read a safetensors file: the object whose `save` wrote it, or else a dict of Arrays.

    An index, such as model.safetensors.index.json, gives the Arrays of all its shards. Tied
    weights are one Array under several names. `device` is where the Arrays go, or where the object
    runs NumPy inputs. A damaged file raises ValueError, and so does one of another kind, or with a
    dtype that coopml or the device lacks.
    """
    chosen = optional_device(device)
    if is_index(path):
        return _read_shards(read_index(path), chosen)
    with opened(path) as file:
        return _read_object(file, chosen) if file.header else _read_arrays(file, chosen)


def describe(obj: Storable, tensors: Tensors, prefix: str) -> Description:
    """An object's kind and fields. Its tensors are added under `prefix`."""
    if not hasattr(obj, "_kind"):
        raise TypeError(f"cannot save a {type(obj).__name__}: its class names no kind")
    # Weights that are shared must stay so.
    if getattr(obj, "_variables", dict)() and (same := described_before(obj, tensors, prefix)):
        return same
    return {"kind": obj._kind, **obj.__coopml_describe__(tensors, prefix)}


def described_before(obj: object, tensors: Tensors, prefix: str) -> Description | None:
    """A reference to this object, unless this is its first place in the file."""
    first = (
        tensors.prefixes.setdefault(id(obj), prefix) if isinstance(tensors, Contents) else prefix
    )
    return None if first == prefix else {"kind": "same", "prefix": first}


def fields(description: object, /, **types: type) -> list[Any]:
    """The values of exactly these fields. Ignoring an unknown one could give wrong results."""
    given = description if isinstance(description, Mapping) else {}
    for name, expected in types.items():
        if type(given.get(name)) is not expected:
            raise ValueError(f"its description needs a field {name!r} of type {expected.__name__}")
    if unknown := given.keys() - types.keys():
        raise ValueError(f"its description has the unknown field {min(unknown)!r}; {UPGRADE}")
    return [given[name] for name in types]


def _check_arrays(arrays: Mapping[str, object]) -> None:
    for name, array in arrays.items():
        if not isinstance(name, str):
            raise TypeError(f"cannot save {name!r}: an array's name must be a string")
        if name == "__metadata__":
            raise ValueError(f"cannot save {name!r}: safetensors keeps that name for itself")
        if not isinstance(array, Array | np.ndarray | np.generic):
            raise TypeError(f"cannot save {name!r}: expected an array, not {type(array).__name__}")
        if np.any(getattr(array, "mask", False)):
            raise TypeError(f"cannot save {name!r}: a file holds no mask; use its filled(value)")
        if array.dtype.name not in CODES:
            raise TypeError(f"cannot save {name!r}: coopml has no dtype {array.dtype}")


def _read_object(file: File, device: Device | None) -> Storable:
    reader = Reader(dict(file.tensors()), device)
    (description,) = fields(file.header, object=dict)
    result = reader.restore(description, "")
    if reader._unread:
        raise ValueError(f"its description leaves out the tensor {min(reader._unread)!r}")
    return result


def _read_arrays(file: File, device: Device | None) -> dict[str, Array]:
    needs = {info.code: info.feature for info in DTYPES.values() if info.feature}
    for name, code in file.codes.items():
        if code in needs and needs[code] not in get_device(device).features:
            raise ValueError(
                f"the tensor {name!r} is {code}, and the device has no {needs[code]}; read the "
                "file with safetensors.numpy.load_file, and give asarray a narrower dtype"
            )
    arrays = {name: _core.asarray(tensor, None, device, None) for name, tensor in file.tensors()}
    return _with_ties(arrays, file.metadata)


def _read_shards(index: Index, device: Device | None) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for shard, names in index.shards.items():
        is_index(shard)  # Names the kind of any other file.
        with opened(shard) as file:
            found = _read_arrays(file, device)
            if missing := names - found.keys():
                raise ValueError(
                    f"it lacks the tensor {min(missing)!r}, which the index puts there"
                )
        # A tensor that the index leaves out is kept too, but never replaces another.
        arrays.update((name, x) for name, x in found.items() if name in names or name not in arrays)
    return _with_ties(arrays, index.metadata)


def _with_ties(arrays: dict[str, Array], metadata: Mapping[str, object]) -> dict[str, Array]:
    """PyTorch's writers store a shared tensor once. The metadata maps its other names to that."""
    ties = {
        name: arrays[stored]
        for name, stored in metadata.items()
        if isinstance(stored, str) and stored in arrays and name != "format"
    }
    return dict(sorted((ties | arrays).items()))
