"""A table of vectors, looked up by id."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ... import _core
from ..._array._device_checks import Check, id_error
from ..._array._dtypes import DType, device_of
from ..._core import Array
from ..._files._storage import Description
from ..._runtime._devices import DeviceLike
from ..._transforms._jit import jit
from ..._transforms._primitives import constant
from ._array_layer import ArrayLayer, Contents, layer_dtype
from ._batches import check_ids, integer_ids
from ._checks import converted, whole_number
from ._layers import Seed, generator_of

_MOST = 2**31 - 1
_OWNER = "the embedding has"
_IDS = Check(partial(id_error, owner=_OWNER))


class Embedding(ArrayLayer, kind="Embedding"):
    """`weight[ids]`, with standard normal rows drawn from `seed`, and zeros at `padding_idx`.

    That row gets no gradient from lookups.
    """

    _fields: ClassVar = {"num_embeddings": int, "embedding_dim": int, "padding_idx": int}
    _defaults: ClassVar = {"padding_idx": -1}
    _padding = -1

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
        dtype = layer_dtype(dtype)
        shape, _ = self._configure(dtype, num_embeddings, embedding_dim, -1)["weight"]
        weight = generator_of(seed).standard_normal(shape, np.float32)
        if padding_idx is not None:
            count = len(weight)
            self._padding = whole_number("padding_idx", padding_idx, -count, count - 1) % count
            weight[self._padding] = 0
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
            rows = _embedding(table, data)
        else:
            check_ids(data, len(table), _OWNER)
            rows = _rows(table, data := _core.upload(data.astype(np.int32), device))
        if self._padding < 0 or _core.recorder() is None:
            return rows
        return _core.where((data == self._padding)[..., None], constant(rows), rows)

    def __repr__(self) -> str:
        return self._repr_of(self.num_embeddings, self.embedding_dim)

    @property
    def _features(self) -> tuple[None, int]:
        return None, self.embedding_dim

    def _described(self) -> Description:
        return dict(zip(self._fields, (*self._arrays["weight"].shape, self._padding), strict=True))

    def _configure(self, dtype: DType, /, *values: Any) -> Contents:
        count = whole_number("num_embeddings", values[0], 1, _MOST)
        self._padding = whole_number("padding_idx", values[2], -1, count - 1)
        return {"weight": ((count, whole_number("embedding_dim", values[1], 1, _MOST)), dtype)}


def _rows(table: Array, ids: Array) -> Array:
    return _core.gather(table[(slice(None), *[None] * ids.ndim)], ids[..., None])


@jit
def _embedding(table: Array, ids: Array) -> Array:
    """`table[ids]`, with NaN for a bad id.

    Its row must not look right once its exception has been caught.
    """
    known = (ids >= 0) & (ids < len(table))
    return _core.where(known[..., None], _rows(table, ids), np.nan)
