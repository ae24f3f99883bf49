"""Isotropic materials, each a small network."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import DTypeLike, NDArray

import coopml as cm
from coopml import nn
from coopml.storage import Description, Reader, Storable, Tensors, describe, fields

from . import _brdf_fit, _brdf_kernels
from ._brdf_split import split_bank
from ._common import FilePath, Values, as_float32, named_constants

Names: TypeAlias = tuple[str | None, ...]
_NAMES_SHOWN = 4


class NeuralBRDF(Storable, kind="NeuralBRDF"):
    """Materials as networks from two directions to reflectance, as in Sztrajman et al., 2021.

    `networks` is a bank, or a list that makes one, and is copied. Each network maps
    Rusinkiewicz's half and difference vectors to log(1 + BRDF) in linear RGB. `names` has a name or
    None for each. In a `Kernel`, it is the function `vec3 name(id, vec3 wi, vec3 wo)`.
    """

    def __init__(
        self, networks: nn.MLPBank | Iterable[nn.MLP], names: Iterable[str | None] | None = None
    ) -> None:
        bank = deepcopy(networks) if isinstance(networks, nn.MLPBank) else nn.MLPBank(networks)
        if (bank.in_features, bank.out_features) != (6, 3):
            raise ValueError(
                f"a material has 6 inputs and 3 outputs, not {bank.in_features} and "
                f"{bank.out_features}"
            )
        if bank.encoding is not None:
            raise ValueError(f"a material takes no encoding, and these have {bank.encoding!r}")
        self._bank = bank
        self._names = (None,) * len(bank) if names is None else _checked_names(names)
        if len(self._names) != len(bank):
            raise ValueError(f"there are {len(self._names)} names for {len(bank)} materials")
        self._ids = _ids_by_name(self._names)

    @classmethod
    def from_npz(
        cls,
        path: FilePath,
        dtype: DTypeLike = np.float16,
        *,
        device: cm.Device | int | str | None = None,
    ) -> Self:
        """The published networks, from a NumPy archive of `names`, `w1`, `b1`, ... `w3`, `b3`.

        Each weight is (materials, in, out), and each bias is (materials, out). Further layers may
        follow. A damaged archive raises ValueError.
        """
        chosen = None if device is None else cm.get_device(device)
        if np.dtype(dtype) not in (np.float16, np.float32):
            raise TypeError(f"a material is float16 or float32, not {np.dtype(dtype)}")
        with Path(path).open("rb") as stream:
            try:
                with NpzFile(stream) as file:
                    # NumPy stops where a header says, and so may never reach a checksum.
                    if damaged := file.zip and file.zip.testzip():
                        raise ValueError(f"{damaged} is damaged")
                    depth = max(3, sum(key[:1] == "w" and key[1:].isdigit() for key in file))
                    layers = [(file[f"w{n}"].mT, file[f"b{n}"]) for n in range(1, depth + 1)]
                    # An array of empty strings can claim any size.
                    names = file["names"].tolist() if file["names"].itemsize else None
                return cls(nn.MLPBank.from_weights(layers, dtype=dtype, device=chosen), names)
            except cm.CoopmlError:
                raise
            except Exception as error:  # zipfile, its decompressors and NumPy each have their own.
                reason = str(error) or "it is cut short"
                raise ValueError(f"cannot load materials from {path}: {reason}") from None

    @classmethod
    def fit(
        cls,
        wi: Values,
        wo: Values,
        values: Values,
        ids: Values | None = None,
        *,
        names: Iterable[str | None] | None = None,
        hidden: Sequence[int] = (32, 32),
        steps: int = 4000,
        batch_size: int = 1024,
        lr: float = 0.01,
        dtype: DTypeLike = np.float16,
        seed: int | None = 0,
        progress: bool = True,
    ) -> Self:
        """New materials, trained on (..., 3) `values` of their BRDFs at these directions.

        `ids` says whose each sample is, if there are several materials. All four broadcast.
        Samples below the horizon are ignored. A step draws `batch_size` for each material.
        """
        listed = None if names is None else _checked_names(names)
        if ids is None and listed is not None and len(listed) > 1:
            raise TypeError(f"to fit {len(listed)} materials, ids must say whose each sample is")
        if operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        device = _device_of(wi, wo, values, ids) or cm.get_device()
        numbers = _as_ids(0 if ids is None else ids, _ids_by_name(listed or ()))
        wi, wo, values = _broadcast(device, numbers, wi=wi, wo=wo, values=values)
        if not values.size:
            raise ValueError(f"there are no samples: their shape is {values.shape}")
        lowest, highest = int(numbers.min()), int(numbers.max())
        count = max(highest + 1, 1) if listed is None else len(listed)
        if lowest < 0 or highest >= count:
            wrong = lowest if lowest < 0 else highest
            raise IndexError(f"id {wrong} is out of range for {count} materials")

        bank = _brdf_fit.new_bank(count, hidden, dtype, seed, device)
        numbers = cm.broadcast_to(cm.asarray(numbers, cm.int32, device=device), wi.shape[:-1])
        labels = [name or index for index, name in enumerate(listed or [None] * count)]
        samples = _brdf_fit.usable_samples(wi, wo, values, numbers, labels)
        _brdf_fit.train(bank, samples, steps, batch_size, lr, seed, progress)
        # The copy is on the host, where a first call under jit can read it.
        return cls(bank, listed)

    @staticmethod
    def sample_directions(
        count: int, seed: int | None = 0, *, device: cm.Device | int | str | None = None
    ) -> tuple[cm.Array, cm.Array]:
        """Random (count, 3) unit vectors `wi` and `wo` to fit at, dense near the specular peak."""
        points = cm.random.default_rng(seed, device=device).random((count, 3), cm.float32)
        return _brdf_kernels.spread_directions(points)

    @classmethod
    def concat(cls, parts: Iterable[NeuralBRDF]) -> Self:
        """Copies of all their materials, in order. The networks' shapes may differ."""
        parts = list(parts)
        for part in parts:
            if not isinstance(part, NeuralBRDF):
                raise TypeError(f"concat takes a list of NeuralBRDFs, not of {type(part).__name__}")
        networks = [net for part in parts for net in part._bank]
        bank = nn.MLPBank(networks, device=parts[0].device if parts else None)
        return cls(bank, [name for part in parts for name in part.names])

    def select(self, materials: Values) -> Self:
        """Copies of the materials with these ids or names, in this order."""
        chosen = np.ravel(_as_ids(materials, self._ids)).tolist()
        bank = nn.MLPBank([self._bank[index] for index in chosen], device=self.device)
        return type(self)(bank, [self._names[index] for index in chosen])

    def networks(self) -> nn.MLPBank:
        """A copy of the networks, as the constructor takes them."""
        return deepcopy(self._bank)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the networks. Results are float32 whatever it is."""
        return self._bank.dtype

    @property
    def device(self) -> cm.Device:
        """Where it runs NumPy inputs."""
        return self._bank.device

    @property
    def names(self) -> Names:
        """Each material's name, or None."""
        return self._names

    def index(self, name: str) -> int:
        """The id of the material with this name."""
        return _id_of(name, self._ids)

    def __call__(self, wi: Values, wo: Values, ids: Values | None = None) -> cm.Array:
        """The BRDF in linear RGB, as (..., 3) float32: per steradian, and without the cosine.

        `wi` points to the light and `wo` to the viewer. Both are (..., 3), of any length, in a
        frame whose normal is +z. `ids` is (...), of integers or names, and may be left out for a
        single material. All three broadcast. Below the horizon the result is 0. It does not wait.
        """
        if ids is None and len(self) > 1:
            raise TypeError(f"ids must say which of the {len(self)} materials each row has")
        device = _device_of(wi, wo, ids) or self.device
        numbers = _as_ids(0 if ids is None else ids, self._ids)
        wi, wo = _broadcast(device, numbers, wi=wi, wo=wo)
        inputs, hidden = _brdf_kernels.network_inputs(wi, wo, self._split.in_features, self.dtype)
        return _brdf_kernels.reflectance(self._split(inputs, numbers), hidden)

    def to_glsl(
        self, name: str = "brdf", *, cooperative: bool = False, set: int = 0, binding: int = 0
    ) -> nn.Export:
        """`source` and `weights` for a shader of your own, which then calls `name(id, wi, wo)`.

        `name_ID_gold` is the id of the material "gold". The options are those of `MLP.to_glsl`.
        """
        function = self._exported()
        return nn.export_shader(function, name, cooperative=cooperative, set=set, binding=binding)

    def to_hlsl(self, name: str = "brdf", *, set: int = 0, binding: int = 0) -> nn.Export:
        """As `to_glsl`, with the same bytes, in HLSL that also compiles as Slang."""
        return nn.export_shader(self._exported(), name, "hlsl", set=set, binding=binding)

    def __coopml_function__(self) -> cm.KernelFunction:
        return _brdf_kernels.kernel_function(self._split)

    def __len__(self) -> int:
        return len(self._bank)

    def __repr__(self) -> str:
        shown = [*map(repr, self._names[:_NAMES_SHOWN]), *["..."] * (len(self) > _NAMES_SHOWN)]
        names = f", names=[{', '.join(shown)}]" if self._ids else ""
        return f"{type(self).__name__}({self._bank!r}{names})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._bank, self._names)

    @cached_property
    def _split(self) -> nn.MLPBank:
        return split_bank(self._bank, self.device)

    def _exported(self) -> cm.KernelFunction:
        ids = named_constants("ID", self._ids)
        return _brdf_kernels.exported_function(split_bank(self._bank, None), ids)

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        return {"bank": describe(self._bank, tensors, f"{prefix}bank."), "names": [*self._names]}

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        stored, names = fields(description, bank=dict, names=list)
        bank: Any = reader.restore(stored, f"{prefix}bank.")
        return cls(bank, names)


def _checked_names(names: Iterable[str | None]) -> Names:
    if isinstance(names, str):
        raise TypeError(f"names must be a list, such as [{names!r}]")
    if isinstance(names, set | frozenset):
        raise TypeError("names must be in the materials' order, and a set has none")
    listed = tuple(names)
    for name, uses in Counter(name for name in listed if name is not None).items():
        if not isinstance(name, str):
            raise TypeError(f"a material's name must be a string or None, not {name!r}")
        if uses > 1:
            raise ValueError(f"{uses} materials have the name {str(name)!r}")
    return tuple(None if name is None else str(name) for name in listed)


def _ids_by_name(names: Names) -> dict[str, int]:
    return {name: index for index, name in enumerate(names) if name is not None}


def _id_of(name: str, known: dict[str, int]) -> int:
    if name not in known:
        import difflib

        close = difflib.get_close_matches(str(name), known, 1)
        advice = f"; did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"no material has the name {name!r}{advice}")
    return known[name]


def _as_ids(ids: Values, known: dict[str, int]) -> cm.Array | NDArray[Any]:
    """Integers, which stay on the host if they were there, so that a bank checks them."""
    data = ids if isinstance(ids, cm.Array) else cm.asnumpy(ids)
    if data.dtype.kind == "O" and all(isinstance(each, str) for each in np.ravel(data)):
        data = np.asarray(data, str)  # as pandas holds text
    if data.dtype.kind in "UT":
        numbers = [_id_of(name, known) for name in data.reshape(-1).tolist()]
        return np.array(numbers, np.int32).reshape(data.shape)
    if data.dtype.kind not in "iu" and data.size:
        raise TypeError(f"ids must be integers or names, not {data.dtype}")
    return data


def _device_of(*operands: object) -> cm.Device | None:
    return next((each.device for each in operands if isinstance(each, cm.Array)), None)


def _broadcast(device: cm.Device, ids: cm.Array | NDArray[Any], **triples: Any) -> list[cm.Array]:
    """The triples as float32 Arrays, with the leading axes of all of them and of the ids."""
    arrays = {name: as_float32(each, name, device) for name, each in triples.items()}
    for name, array in arrays.items():
        if array.shape[-1:] != (3,):
            raise ValueError(f"{name} must be (..., 3), not {array.shape}")
    try:
        shape = np.broadcast_shapes((*ids.shape, 3), *(each.shape for each in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(
            f"the leading axes do not broadcast: {shapes}, and ids is {ids.shape}"
        ) from None
    return [
        each if each.shape == shape else cm.broadcast_to(each, shape) for each in arrays.values()
    ]
