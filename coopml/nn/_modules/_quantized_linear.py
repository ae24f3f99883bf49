"""A dense layer with weights of 4 or 8 bits."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ... import _core
from ..._array._dtypes import device_of, finfo
from ..._core import Array
from ..._files._storage import Description, Reader, Tensors, fields
from ..._functions._creation import asarray
from ..._runtime._devices import DeviceLike
from . import _quantization
from ._array_layer import ArrayLayer, layer_dtype, stored_dtype
from ._batches import as_data
from ._checks import converted, real_array, whole_number
from ._layers import Weights, activation_names
from ._quantization import Quantized

_USUAL_GROUP_SIZES = {4: 64, 8: 128}


class QuantizedLinear(ArrayLayer, kind="QuantizedLinear"):
    """`activation(x @ weight.T + bias)`, with weights that are unpacked inside the kernel.

    Make one with `from_weights` or `Linear.quantize`. Inputs stay floats, and add up in float32.
    """

    _trained = ()
    _bits: int
    _group_size: int
    _inputs: int
    _outputs: int
    _activation: str

    def __init__(self) -> None:
        raise TypeError("make a QuantizedLinear with its from_weights, or with Linear.quantize")

    @classmethod
    def from_weights(
        cls,
        weight: Array | ArrayLike,
        bias: Array | ArrayLike | None = None,
        *,
        bits: int = 4,
        group_size: int | None = None,
        activation: str | None = None,
        dtype: DTypeLike = np.float16,
        device: DeviceLike | None = None,
    ) -> Self:
        """Round an (out, in) weight to 4 or 8 bits. The (out,) bias stays float32.

        Each `group_size` weights of a row share a scale and a zero point, which take 32 bits. It is
        a multiple of 32: by default 64 for 4 bits, and 128 for 8.
        """
        self = cls._with_format(bits, group_size, activation)
        values = real_array(weight, "weight")
        if values.ndim != 2 or values.size == 0:
            raise ValueError(f"weight must be a non-empty (out, in) matrix, not {values.shape}")
        if bias is not None:
            bias = converted(bias, np.float32, "bias")
            if bias.shape != values.shape[:1]:
                raise ValueError(
                    f"bias {bias.shape} does not match weight {values.shape}, which is (out, in)"
                )
        stored = _quantization.quantize(values, self._bits, self._group_size)
        self._take(stored, values.shape[1], bias, layer_dtype(dtype), device)
        return self

    @property
    def in_features(self) -> int:
        """The last axis of the input."""
        return self._inputs

    @property
    def out_features(self) -> int:
        """The last axis of the result."""
        return self._outputs

    @property
    def bits(self) -> int:
        """4 or 8."""
        return self._bits

    @property
    def group_size(self) -> int:
        """How many weights of a row share a scale and a zero point."""
        return self._group_size

    @property
    def activation(self) -> str | None:
        """The activation's name, or None."""
        return None if self._activation == "none" else self._activation

    @property
    def nbytes(self) -> int:
        """The bytes that the layer takes on the device."""
        return sum(values.nbytes for values in self._arrays.values())

    def __call__(
        self,
        x: Array | ArrayLike,
        /,
        *,
        residual: Array | ArrayLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """Map (..., in) to (..., out). `residual` and `dtype` are as in `coopml.linear`."""
        device = device_of(x) or self.device
        data = as_data(x, "x", device)
        if data.shape[-1:] != (self._inputs,):
            raise ValueError(f"the layer takes (..., {self._inputs}), but x is {data.shape}")
        if not isinstance(data, Array) or data.dtype != self._dtype:
            data = asarray(data, self._dtype, device=device)
        arrays = self._on(device)
        return _core.linear(
            data,
            arrays["words"],
            arrays.get("bias"),
            self._activation,
            residual,
            dtype,
            "highest",
            self._outputs,
            self._bits,
            self._group_size,
        )

    def weights(self) -> Weights:
        """`[(weight, bias)]` as float32 NumPy copies, with the weight as it was rounded."""
        stored, bias = self._stored()
        return [(_quantization.dequantize(stored, self._bits, self._inputs), bias)]

    def __repr__(self) -> str:
        options = {"bits": self._bits, "group_size": self._group_size}
        bias = None if "bias" in self._arrays else False
        return self._repr_of(*self._features, **options, activation=self.activation, bias=bias)

    def __getstate__(self) -> dict[str, Any]:
        # As in a file. The order of the words belongs to the kernels, and may change with them.
        tensors: Tensors = {}
        self.__coopml_describe__(tensors, "")
        plain = {name: np.ascontiguousarray(values) for name, values in tensors.items()}
        return super().__getstate__() | {"_arrays": plain}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "codes" in (held := self._arrays):
            stored = Quantized(*(held[name] for name in Quantized._fields))
            self._take(stored, self._inputs, held.get("bias"), self._dtype, None)

    @property
    def _features(self) -> tuple[int, int]:
        return self._inputs, self._outputs

    @classmethod
    def _with_format(cls, bits: int, group_size: int | None, activation: str | None) -> Self:
        if bits not in _USUAL_GROUP_SIZES:
            raise ValueError(f"bits must be 4 or 8, not {bits!r}")
        if group_size is None:
            group_size = _USUAL_GROUP_SIZES[bits]
        self = cls.__new__(cls)
        self._bits, self._group_size = int(bits), whole_number("group_size", group_size, 32, 2**16)
        if self._group_size % 32:
            raise ValueError(f"group_size must be a multiple of 32, not {group_size}")
        (self._activation,) = activation_names(None, activation, 1)
        return self

    def _take(
        self,
        stored: Quantized,
        inputs: int,
        bias: NDArray[Any] | None,
        dtype: np.dtype[Any],
        device: DeviceLike | None,
    ) -> None:
        _quantization.check(stored, self._bits, float(finfo(dtype).max))
        self._inputs, self._outputs = inputs, len(stored.codes)
        arrays = {"words": _quantization.to_words(stored)}
        self._hold(arrays if bias is None else arrays | {"bias": bias}, dtype, device)

    def _stored(self) -> tuple[Quantized, NDArray[Any] | None]:
        host = self._on_host()
        stored = _quantization.from_words(
            host["words"], self._bits, self._group_size, *self._features
        )
        return stored, host["bias"].copy() if "bias" in host else None

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        stored, bias = self._stored()
        named = stored._asdict() | ({} if bias is None else {"bias": bias})
        tensors.update({prefix + name: values for name, values in named.items()})
        return {
            "dtype": self._dtype.name,
            "inputs": self._inputs,
            "outputs": self.out_features,
            "bits": self._bits,
            "group_size": self._group_size,
            "bias": bias is not None,
            "activation": self._activation,
        }

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        dtype, inputs, outputs, bits, group_size, has_bias, activation = fields(
            description,
            dtype=str,
            inputs=int,
            outputs=int,
            bits=int,
            group_size=int,
            bias=bool,
            activation=str,
        )
        self = cls._with_format(bits, group_size, activation)
        if min(inputs, outputs) < 1:
            raise ValueError(f"a layer cannot have {inputs} inputs and {outputs} outputs")
        groups = -(-inputs // group_size)
        stored = Quantized(
            reader.tensor(f"{prefix}codes", (outputs, groups * group_size * bits // 8), np.uint8),
            reader.tensor(f"{prefix}scales", (outputs, groups)),
            reader.tensor(f"{prefix}zero_points", (outputs, groups), np.uint8),
        )
        bias = reader.tensor(f"{prefix}bias", (outputs,)) if has_bias else None
        self._take(stored, inputs, bias, stored_dtype(dtype), reader.device)
        return self
