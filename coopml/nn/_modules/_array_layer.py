"""What layers share whose weights are plain Arrays."""

from __future__ import annotations

import threading
from abc import abstractmethod
from copy import deepcopy
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ... import _core
from ..._array._dtypes import DType, dtype_of
from ..._core import Array, Device
from ..._files._storage import Description, Reader, Tensors, fields
from ..._runtime._devices import DeviceLike, get_device, optional_device
from ..._transforms import _tracing
from ._layers import Weights
from ._module import Module, Variable

# The shape and dtype of each of a layer's arrays.
Contents: TypeAlias = dict[str, tuple[tuple[int, ...], DTypeLike]]

_FLOATS = "float16", "bfloat16", "float32"
_moving = threading.Lock()


class ArrayLayer(Module):
    """The base of layers whose weights are plain arrays.

    Its weights wait on the host until they are first needed, and then live on that device. A
    subclass calls `_hold` once, and keeps only plain values in attributes of its own.
    """

    _fields: ClassVar[dict[str, type]]  # of its description, but for the dtype
    _defaults: ClassVar[dict[str, Any]] = {}  # fields that a file leaves out at these values
    _trained: ClassVar[tuple[str, ...]] = "weight", "bias"

    @property
    def dtype(self) -> DType:
        """The dtype of the result."""
        return self._dtype

    @property  # type: ignore[misc]
    def device(self) -> Device:
        """Where inputs that are not yet on a device run: where the weights are, or will go."""
        return self._device or self._home or get_device()

    @abstractmethod
    def __call__(self, x: Array | ArrayLike, /) -> Array: ...

    def weights(self) -> Weights:
        """`[(weight, bias)]` as float32 NumPy copies, or no pair if it has no weight."""
        copies = {name: values.astype(np.float32) for name, values in self._on_host().items()}
        return [(copies["weight"], copies.get("bias"))] if "weight" in copies else []

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_arrays": self._on_host(), "_home": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = type(self).__new__(type(self))
        vars(copy).update(deepcopy(ArrayLayer.__getstate__(self), memo), _device=self._device)
        if self._home is not None:
            copy._on(self._home)
        return copy

    @property
    def _features(self) -> tuple[int | None, int] | None:
        """The last axes of the input, unless that is ids, and of the result; if it fixes them."""
        return None

    def _described(self) -> Description:
        """The values of its `_fields`."""
        raise NotImplementedError

    def _configure(self, dtype: DType, /, *values: Any) -> Contents:
        """Checks and keeps those values."""
        raise NotImplementedError

    def _hold(
        self, arrays: dict[str, NDArray[Any]], dtype: DType, device: DeviceLike | None
    ) -> None:
        """Keeps the weights. Nothing may change `arrays` afterwards."""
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

    def _repr_of(self, *parts: object, **options: object) -> str:
        named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
        return super()._repr_of(*parts, *named, f"dtype={self._dtype}")

    def _own_variables(self) -> dict[str, Variable]:
        def stored(name: str, device: Device | None, _: bool) -> Array:
            self._on(self._home or self._device or device or get_device())
            return cast("Array", self._arrays[name])

        return {
            name: Variable(
                self,
                Variable.of(x).key if isinstance(x, Array) else (id(self), name),
                x.size,
                partial(stored, name),
                has_master=x.dtype != np.float32,
            )
            for name, x in self._arrays.items()
            if name in self._trained
        }

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        tensors.update({prefix + name: values for name, values in self._on_host().items()})
        own = self._described().items()
        return {
            "dtype": self._dtype.name,
            **{k: v for k, v in own if (k, v) not in self._defaults.items()},
        }

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        name, *values = fields(cls._defaults | description, dtype=str, **cls._fields)
        self, dtype = cls.__new__(cls), stored_dtype(name)
        contents = self._configure(dtype, *values).items()
        self._hold(
            {k: reader.tensor(prefix + k, *kind) for k, kind in contents}, dtype, reader.device
        )
        return self


def layer_dtype(dtype: DTypeLike) -> DType:
    result = dtype_of(dtype)
    if result.name not in _FLOATS:
        raise TypeError(f"this layer is float16, bfloat16 or float32, not {result}")
    return dtype_of(result.name)


def stored_dtype(name: str) -> DType:
    if name not in _FLOATS:
        raise ValueError(f"this layer is float16, bfloat16 or float32, not {name}")
    return dtype_of(name)
