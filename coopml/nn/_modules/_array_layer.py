"""What layers share whose weights are plain Arrays, and which no trainer changes."""

import threading
from abc import abstractmethod
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ... import _core
from ..._array._dtypes import DType, dtype_of
from ..._core import Array, Device
from ..._files._storage import Storable
from ..._runtime._devices import DeviceLike, get_device, optional_device
from ..._transforms import _tracing
from ._layers import Weights

_FLOATS = "float16", "bfloat16", "float32"
_moving = threading.Lock()


class ArrayLayer(Storable):
    """Its weights wait on the host until they are first needed, and then live on that device.

    A subclass calls `_hold` once, and keeps only plain values in attributes of its own.
    """

    @property
    def dtype(self) -> DType:
        """The dtype of the result."""
        return self._dtype

    @property
    def device(self) -> Device:
        """Where inputs that are not yet on a device run: where the weights are, or will go."""
        return self._device or self._home or get_device()

    @abstractmethod
    def __call__(self, x: Array | ArrayLike, /) -> Array: ...

    @abstractmethod
    def weights(self) -> Weights: ...

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process.
        return {**vars(self), "_arrays": self._on_host(), "_device": None, "_home": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = type(self).__new__(type(self))
        vars(copy).update(deepcopy(ArrayLayer.__getstate__(self), memo), _device=self._device)
        if self._home is not None:
            copy._on(self._home)
        return copy

    @property
    @abstractmethod
    def _features(self) -> tuple[int | None, int]:
        """The last axes of the input, unless that is ids, and of the result."""

    def _hold(
        self, arrays: dict[str, NDArray[Any]], dtype: DType, device: DeviceLike | None
    ) -> None:
        """Nothing may change `arrays` afterwards."""
        self._arrays: dict[str, Any] = arrays
        self._dtype, self._device = dtype, optional_device(device)
        self._home: Device | None = None

    def _on(self, device: Device) -> dict[str, Array]:
        """The weights themselves, or on any other device than theirs a copy for one use."""
        if self._home is None:
            with _moving:
                if self._home is None:
                    home = self._device or device
                    self._arrays = {k: _core.upload(v, home) for k, v in self._arrays.items()}
                    self._home = home
        if device is self._home:
            return self._arrays
        if _core.is_tracing():
            _tracing.thread.notes.unwatchable = "a layer's weights on another device"
        return {name: _core.upload(values, device) for name, values in self._on_host().items()}

    def _on_host(self) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(values) for name, values in self._arrays.items()}

    def _repr_of(self, *parts: object) -> str:
        device = [] if self._device is None else [f"device={self._device._label!r}"]
        listing = ", ".join([*map(str, parts), f"dtype={self._dtype}", *device])
        return f"{type(self).__name__}({listing})"


def layer_dtype(dtype: DTypeLike) -> DType:
    result = dtype_of(dtype)
    if result.name not in _FLOATS:
        raise TypeError(f"this layer is float16, bfloat16 or float32, not {result}")
    return dtype_of(result.name)


def stored_dtype(name: str) -> DType:
    if name not in _FLOATS:
        raise ValueError(f"this layer is float16, bfloat16 or float32, not {name}")
    return dtype_of(name)
