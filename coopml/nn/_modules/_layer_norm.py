"""Layer normalisation, with its weights."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..._array._dtypes import DType, device_of
from ..._core import Array
from ..._files._storage import Description, Reader, Tensors, fields
from ..._functions._creation import asarray
from ..._functions._normalisation import layer_norm
from ..._runtime._devices import DeviceLike
from ..._transforms._jit import jit
from ._array_layer import ArrayLayer, layer_dtype, stored_dtype
from ._batches import as_data
from ._checks import converted, whole_number
from ._layers import Weights


class LayerNorm(ArrayLayer, kind="LayerNorm"):
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axes, in one kernel.

    The weight starts as ones and the bias as zeros. They and the arithmetic are float32, and
    `dtype` is the result's.
    """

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
        self._shape, self._eps = _checked_shape(normalized_shape), _checked_eps(eps)
        arrays: dict[str, NDArray[Any]] = {}
        if elementwise_affine:
            arrays["weight"] = np.ones(self._shape, np.float32)
            if bias:
                arrays["bias"] = np.zeros(self._shape, np.float32)
        self._hold(arrays, layer_dtype(dtype), device)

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
        arrays = {"weight": converted(weight, np.float32, "weight")}
        shape = arrays["weight"].shape
        if bias is not None:
            arrays["bias"] = converted(bias, np.float32, "bias")
            if arrays["bias"].shape != shape:
                raise ValueError(f"bias {arrays['bias'].shape} does not match weight {shape}")
        self = cls.__new__(cls)
        self._shape, self._eps = _checked_shape(shape), _checked_eps(eps)
        self._hold(arrays, layer_dtype(dtype), device)
        return self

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

    @property
    def bias(self) -> Array | None:
        """The bias itself, on the device, or None."""
        return self._on(self.device).get("bias")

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
        return _layer_norm(
            data, arrays.get("weight"), arrays.get("bias"), self._eps, count, self._dtype
        )

    def weights(self) -> Weights:
        """`[(weight, bias)]` as float32 NumPy copies, or no pair if it has no weight."""
        copies = {name: values.copy() for name, values in self._on_host().items()}
        return [(copies["weight"], copies.get("bias"))] if copies else []

    def __repr__(self) -> str:
        parts = [self._shape[0] if len(self._shape) == 1 else self._shape, f"eps={self._eps}"]
        if "bias" not in self._arrays:
            parts.append("bias=False" if self._arrays else "elementwise_affine=False")
        return self._repr_of(*parts)

    @property
    def _features(self) -> tuple[int, int]:
        return self._shape[-1], self._shape[-1]

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        tensors.update({prefix + name: values for name, values in self._on_host().items()})
        return {
            "dtype": self._dtype.name,
            "normalized_shape": list(self._shape),
            "eps": self._eps,
            "weight": "weight" in self._arrays,
            "bias": "bias" in self._arrays,
        }

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        name, shape, eps, has_weight, has_bias = fields(
            description, dtype=str, normalized_shape=list, eps=float, weight=bool, bias=bool
        )
        shape, dtype = _checked_shape(shape), stored_dtype(name)
        if not (has_weight or has_bias):
            return cls(shape, eps, False, dtype=dtype, device=reader.device)
        weight = reader.tensor(f"{prefix}weight", shape)
        bias = reader.tensor(f"{prefix}bias", shape) if has_bias else None
        return cls.from_weights(weight, bias, eps=eps, dtype=dtype, device=reader.device)


@jit
def _layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: float, count: int, dtype: DType
) -> Array:
    y = layer_norm(x.astype(np.float32, copy=False), weight, bias, eps, axis=(*range(-count, 0),))
    return y.astype(dtype, copy=False)


def _checked_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    lengths = shape if isinstance(shape, Sequence) else [shape]
    if not lengths:
        raise ValueError("normalized_shape needs at least one axis")
    return tuple(whole_number("a length of normalized_shape", n, 1, 2**31 - 1) for n in lengths)


def _checked_eps(eps: float) -> float:
    if not 0 <= float(eps) < np.inf:
        raise ValueError(f"eps must be finite and not negative, not {eps!r}")
    return float(eps)
