"""Layer and root-mean-square normalisation, with their weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..._array._dtypes import DType, device_of
from ..._core import Array
from ..._files._storage import Description
from ..._functions._creation import asarray
from ..._functions._neural._normalisation import _layer_norm, _rms_norm
from ..._runtime._devices import DeviceLike
from ._array_layer import ArrayLayer, Contents, layer_dtype
from ._batches import as_data
from ._checks import converted, whole_number


class _Norm(ArrayLayer):
    _fields: ClassVar = {"normalized_shape": list, "eps": float, "weight": bool, "bias": bool}
    _centres: ClassVar[bool]

    @property
    def normalized_shape(self) -> tuple[int, ...]:
        """The last axes of the input."""
        return self._shape

    @property
    def eps(self) -> float:
        """What is added to the variance."""
        return self._eps

    @property
    def weight(self) -> Array | None:
        """The weight itself, on the device, or None."""
        return self._on(self.device).get("weight")

    def __call__(self, x: Array | ArrayLike, /) -> Array:
        """Normalise (..., *normalized_shape). An Array runs on its own device."""
        device = device_of(x) or self.device
        data, count = as_data(x, "x", device), len(self._shape)
        if data.shape[-count:] != self._shape:
            expected = ", ".join(map(str, self._shape))
            raise ValueError(f"the layer takes (..., {expected}), but x is {data.shape}")
        if not isinstance(data, Array):
            data = asarray(data, np.float32, device=device)
        arrays = self._on(device)
        options = self._eps, (*range(-count, 0),), self._dtype
        if self._centres:
            return _layer_norm(data, arrays.get("weight"), arrays.get("bias"), *options)
        return _rms_norm(data, arrays.get("weight"), *options)

    def __repr__(self) -> str:
        return self._repr_of(
            self._shape[0] if len(self._shape) == 1 else self._shape,
            eps=self._eps,
            elementwise_affine=None if self._arrays else False,
            bias=False if self._centres and len(self._arrays) == 1 else None,
        )

    @property
    def _features(self) -> tuple[int, int]:
        return self._shape[-1], self._shape[-1]

    def _start(self, dtype: DTypeLike, device: DeviceLike | None, *values: Any) -> None:
        names = self._configure(layer_dtype(dtype), *values)
        arrays = {name: np.full(self._shape, name == "weight", np.float32) for name in names}
        self._hold(arrays, layer_dtype(dtype), device)

    @classmethod
    def _from_arrays(
        cls, weight: Any, bias: Any, eps: float, dtype: DTypeLike, device: DeviceLike | None
    ) -> Self:
        arrays = {"weight": converted(weight, np.float32, "weight")}
        shape = arrays["weight"].shape
        if bias is not None:
            arrays["bias"] = converted(bias, np.float32, "bias")
            if arrays["bias"].shape != shape:
                raise ValueError(f"bias {arrays['bias'].shape} does not match weight {shape}")
        self = cls.__new__(cls)
        self._configure(layer_dtype(dtype), shape, eps, True, bias is not None)
        self._hold(arrays, layer_dtype(dtype), device)
        return self

    def _described(self) -> Description:
        held = {name: name in self._arrays for name in ("weight", "bias")}
        return {"normalized_shape": list(self._shape), "eps": self._eps, **held}

    def _configure(self, dtype: DType, /, *values: Any) -> Contents:
        shape, eps, has_weight, has_bias = values
        lengths = shape if isinstance(shape, Sequence) else [shape]
        if not lengths:
            raise ValueError("normalized_shape needs at least one axis")
        if not 0 <= float(eps) < np.inf:
            raise ValueError(f"eps must be finite and not negative, not {eps!r}")
        name, self._eps = "a length of normalized_shape", float(eps)
        self._shape = tuple(whole_number(name, n, 1, 2**31 - 1) for n in lengths)
        names = ["weight"] * bool(has_weight or has_bias)
        names += ["bias"] * bool(has_bias and self._centres)
        return dict.fromkeys(names, (self._shape, np.float32))


class LayerNorm(_Norm, kind="LayerNorm"):
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axes, in one kernel.

    The weight starts as ones and the bias as zeros. They and the arithmetic are float32, and
    `dtype` is the result's.
    """

    _centres = True

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float16,
        device: DeviceLike | None = None,
    ) -> None:
        has_bias = elementwise_affine and bias
        self._start(dtype, device, normalized_shape, eps, elementwise_affine, has_bias)

    @classmethod
    def from_weights(
        cls,
        weight: Array | ArrayLike,
        bias: Array | ArrayLike | None = None,
        *,
        eps: float = 1e-5,
        dtype: DTypeLike = np.float32,
        device: DeviceLike | None = None,
    ) -> Self:
        """A layer with copies of a weight and a bias, whose shape is the one that it normalises."""
        return cls._from_arrays(weight, bias, eps, dtype, device)

    @property
    def bias(self) -> Array | None:
        """The bias itself, on the device, or None."""
        return self._on(self.device).get("bias")


class RMSNorm(_Norm, kind="RMSNorm"):
    """`x / sqrt(mean(x ** 2) + eps) * weight` over the last axes. The rest is as in LayerNorm."""

    _centres = False

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-6,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike = np.float16,
        device: DeviceLike | None = None,
    ) -> None:
        self._start(dtype, device, normalized_shape, eps, elementwise_affine, False)

    @classmethod
    def from_weights(
        cls,
        weight: Array | ArrayLike,
        *,
        eps: float = 1e-6,
        dtype: DTypeLike = np.float32,
        device: DeviceLike | None = None,
    ) -> Self:
        """A layer with a copy of a weight, whose shape is the one that it normalises."""
        return cls._from_arrays(weight, None, eps, dtype, device)
