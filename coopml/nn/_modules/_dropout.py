"""Dropout."""

from __future__ import annotations

from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ... import _core
from ..._array._dtypes import DType, device_of
from ..._core import Array
from ..._files._storage import Description
from ..._functions._creation import asarray
from ..._runtime._devices import DeviceLike
from ..._transforms._tracing import depends_on
from ._array_layer import ArrayLayer, Contents
from ._checks import finite_number
from ._layers import Seed, generator_of
from ._module import Module


class Dropout(ArrayLayer, kind="Dropout"):
    """While `training`, zeroes each value with probability `p`, and scales the rest to make up.

    After `eval()`, it passes its input on. The state of its random numbers is saved with it.
    """

    _fields: ClassVar = {"p": float, "training": bool}

    def __init__(
        self, p: float = 0.5, *, seed: Seed = "auto", device: DeviceLike | None = None
    ) -> None:
        self._configure(np.dtype(np.float32), p, True)
        state = generator_of(seed).integers(2**32, size=4, dtype=np.uint32)
        self._hold({"state": state}, np.dtype(np.float32), device)

    @property
    def p(self) -> float:
        """The share of values that it zeroes."""
        return self._p

    def __call__(self, x: Array | ArrayLike, /) -> Array:
        """An array of the shape and dtype of `x`."""
        x = asarray(x, device=device_of(x) or self.device)
        if _core.is_tracing():
            depends_on(self, attrgetter("training"), "a Dropout's training")
        if not self.training or not self._p:
            return x
        from ...random import Generator  # On first use, to keep `import coopml` quick.

        generator = Generator.__new__(Generator)
        generator._state = self._on(self._home or self._device or x.device)["state"]
        kept = generator.random(x.shape, np.float32) >= self._p
        return _core.where(kept, x * (1 / (1 - self._p) if self._p < 1 else 0.0), 0)

    def __repr__(self) -> str:
        return Module._repr_of(self, self._p)

    def _described(self) -> Description:
        return {"p": self._p, "training": self.training}

    def _configure(self, dtype: DType, /, *values: Any) -> Contents:
        self._p, self.training = finite_number("p", values[0]), values[1]
        if not 0 <= self._p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {self._p}")
        return {"state": ((4,), np.uint32)}
