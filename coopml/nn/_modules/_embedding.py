"""A table of vectors, looked up by id."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ... import _core
from ..._array._device_checks import Check, id_error
from ..._array._dtypes import device_of
from ..._core import Array
from ..._files._storage import Description, Reader, Tensors, fields
from ..._runtime._devices import DeviceLike
from ..._transforms._jit import jit
from ._array_layer import ArrayLayer, layer_dtype, stored_dtype
from ._batches import check_ids, integer_ids
from ._checks import converted, whole_number
from ._layers import Seed, Weights, generator_of

_MOST = 2**31 - 1
_OWNER = "the embedding has"
_IDS = Check(partial(id_error, owner=_OWNER))


class Embedding(ArrayLayer, kind="Embedding"):
    """`weight[ids]`, with standard normal rows drawn from `seed`, and zeros at `padding_idx`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike = np.float16,
        seed: Seed = "auto",
        device: DeviceLike | None = None,
    ) -> None:
        count = whole_number("num_embeddings", num_embeddings, 1, _MOST)
        width = whole_number("embedding_dim", embedding_dim, 1, _MOST)
        dtype = layer_dtype(dtype)
        weight = generator_of(seed).standard_normal((count, width), np.float32)
        if padding_idx is not None:
            weight[whole_number("padding_idx", padding_idx, -count, count - 1)] = 0
        self._hold({"weight": weight.astype(dtype, copy=False)}, dtype, device)

    @classmethod
    def from_weights(
        cls,
        weight: Array | ArrayLike,
        *,
        dtype: DTypeLike = np.float32,
        device: DeviceLike | None = None,
    ) -> Self:
        """A layer with a copy of a (num_embeddings, embedding_dim) table."""
        table = converted(weight, layer_dtype(dtype), "weight")
        if table.ndim != 2 or table.size == 0:
            raise ValueError(
                "weight must be a non-empty (num_embeddings, embedding_dim) matrix, not "
                f"{table.shape}"
            )
        self = cls.__new__(cls)
        self._hold({"weight": table}, table.dtype, device)
        return self

    @property
    def num_embeddings(self) -> int:
        """The number of rows."""
        return int(self._arrays["weight"].shape[0])

    @property
    def embedding_dim(self) -> int:
        """The length of a row."""
        return int(self._arrays["weight"].shape[1])

    @property
    def weight(self) -> Array:
        """The table itself, on the device: `coopml.linear(x, layer.weight)` is a tied output."""
        return self._on(self.device)["weight"]

    def __call__(self, ids: Array | ArrayLike, /) -> Array:
        """Map integers (...) to rows (..., embedding_dim). It does not wait.

        An id out of range, as any negative one is, raises IndexError: at the next wait, if the ids
        are already on the device.
        """
        device = device_of(ids) or self.device
        data = integer_ids(ids, device)
        table = self._on(device)["weight"]
        if isinstance(data, Array):
            _IDS.later(data, 0, len(table))
            return _embedding(table, data)
        check_ids(data, len(table), _OWNER)
        return _rows(table, _core.upload(data.astype(np.int32), device))

    def weights(self) -> Weights:
        """`[(weight, None)]`, with a float32 NumPy copy of the table."""
        return [(self._on_host()["weight"].astype(np.float32), None)]

    def __repr__(self) -> str:
        return self._repr_of(self.num_embeddings, self.embedding_dim)

    @property
    def _features(self) -> tuple[None, int]:
        return None, self.embedding_dim

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        tensors[f"{prefix}weight"] = self._on_host()["weight"]
        return {
            "dtype": self._dtype.name,
            "num_embeddings": self.num_embeddings,
            "embedding_dim": self.embedding_dim,
        }

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        name, *shape = fields(description, dtype=str, num_embeddings=int, embedding_dim=int)
        dtype = stored_dtype(name)
        weight = reader.tensor(f"{prefix}weight", tuple(shape), dtype)
        return cls.from_weights(weight, dtype=dtype, device=reader.device)


def _rows(table: Array, ids: Array) -> Array:
    return _core.gather(table[(slice(None), *[None] * ids.ndim)], ids[..., None])


@jit
def _embedding(table: Array, ids: Array) -> Array:
    """A bad id's row must not look right once its exception has been caught."""
    known = (ids >= 0) & (ids < len(table))
    return _core.where(known[..., None], _rows(table, ids), np.nan)
