"""A dense layer with weights of a few bits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ... import _core
from ..._array._dtypes import DType, device_of, finfo
from ..._array._indexing import take
from ..._core import Array, Device
from ..._files._storage import Description, Reader, Tensors, fields
from ..._functions._creation import asarray
from ..._runtime._devices import DeviceLike, get_device, optional_device
from . import _affine, _blocks
from ._affine import Quantized
from ._array_layer import ArrayLayer, layer_dtype, stored_dtype
from ._batches import as_data
from ._blocks import GGUF_FORMATS, Blocks, Format, gguf_format, in_pieces
from ._checks import converted, real_array, whole_number
from ._layers import Weights, activation_names
from ._rounding import round_to_q4_k

_USUAL_GROUP_SIZES = {4: 64, 8: 128}


class QuantizedLinear(ArrayLayer, kind="QuantizedLinear"):
    """`activation(x @ weight.T + bias)`, with weights that are unpacked inside the kernel.

    Make one with `from_weights`, `from_blocks`, `from_codes` or `Linear.quantize`. Inputs stay
    floats, and add up in float32.
    """

    FORMATS: ClassVar = tuple(GGUF_FORMATS)
    """The names of the block formats that `from_blocks` takes."""

    _trained = ()
    _format: Format
    _inputs: int
    _outputs: int
    _activation: str

    def __init__(self) -> None:
        raise TypeError("make a QuantizedLinear with from_weights, from_blocks or Linear.quantize")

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

        4 bits give blocks of Q4_K, if its float16 scales reach the weights. Otherwise, or if
        `group_size` is given, that many weights of a row share a scale and a zero point, which take
        32 bits. It is a multiple of 32: by default 64 for 4 bits, and 128 for 8.
        """
        format, dtype = _affine_format(bits, group_size), layer_dtype(dtype)
        values = real_array(weight, "weight")
        if values.ndim != 2 or values.size == 0:
            raise ValueError(f"weight must be a non-empty (out, in) matrix, not {values.shape}")
        self = cls._begin(values.shape, activation)
        if bits == 4 and group_size is None and _suits_q4_k(values, dtype):
            blocks = round_to_q4_k(values, get_device(device))
            return self._take(in_pieces(blocks), GGUF_FORMATS["Q4_K"], bias, dtype, device)
        stored = (
            _affine.quantize(rows, format.bits, format.group_size)
            for rows in in_pieces(values, _affine.PIECE)
        )
        return self._take_affine(stored, format, bias, dtype, device)

    @classmethod
    def from_blocks(
        cls,
        blocks: Blocks | list[Blocks],
        format: str,
        bias: Array | ArrayLike | None = None,
        *,
        activation: str | None = None,
        dtype: DTypeLike = np.float16,
        device: DeviceLike | None = None,
    ) -> Self:
        """A layer of weights that are already quantised, in one of GGUF's `FORMATS`.

        `blocks` is uint8, with a row of whole blocks for each output. It is copied to the device.
        A list of those gives one layer with all their outputs.
        """
        kind = gguf_format(format)
        parts: list[Any] = blocks if isinstance(blocks, list) and blocks else [blocks]
        for part in parts:
            if not isinstance(part, Array | np.ndarray) or part.dtype != np.uint8:
                given = getattr(part, "dtype", type(part).__name__)
                raise TypeError(f"blocks must be an array of uint8, not {given}")
            if part.ndim != 2 or part.size == 0 or part.shape[1] % kind.block_bytes:
                raise ValueError(
                    f"blocks of {kind.name} must be (out, a multiple of {kind.block_bytes}), "
                    f"not {part.shape}"
                )
        if len(widths := {part.shape[1] for part in parts}) > 1:
            raise ValueError(f"rows of blocks must have one length, not {sorted(widths)}")
        inputs = widths.pop() // kind.block_bytes * kind.block
        self = cls._begin((sum(map(len, parts)), inputs), activation)
        home = optional_device(device) or device_of(parts[0]) or get_device()
        pieces = (piece for part in parts for piece in in_pieces(part))
        return self._take(pieces, kind, bias, layer_dtype(dtype), device, home)

    @classmethod
    def from_codes(
        cls,
        codes: ArrayLike,
        scales: ArrayLike,
        zero_points: ArrayLike,
        bias: Array | ArrayLike | None = None,
        *,
        bits: int,
        group_size: int,
        in_features: int | None = None,
        activation: str | None = None,
        dtype: DTypeLike = np.float16,
        device: DeviceLike | None = None,
    ) -> Self:
        """A layer whose weights are exactly `scale * (code - zero_point)`, as ONNX stores them.

        `codes` is uint8, with a row of whole groups for each output. Of two 4-bit codes, the first
        is in a byte's low half. `scales` is (out, groups), and `zero_points` broadcasts to that.
        `in_features` may end within the last group.
        """
        format, codes = _affine_format(bits, group_size), np.asarray(codes)
        scales, size = converted(scales, np.float32, "scales"), format.block
        if codes.dtype != np.uint8:
            raise TypeError(f"codes must be an array of uint8, not {codes.dtype}")
        if scales.ndim != 2 or scales.size == 0:
            raise ValueError(f"scales must be a non-empty (out, groups) matrix, not {scales.shape}")
        outputs, most = len(scales), scales.shape[1] * size
        if codes.shape != (shape := (outputs, most * format.bits // 8)):
            raise ValueError(f"scales of {scales.shape} need codes of {shape}, not {codes.shape}")
        inputs = most if in_features is None else in_features
        inputs = whole_number("in_features", inputs, most - size + 1, most)
        zeros = converted(zero_points, np.float32, "zero_points")
        if (zeros == zeros.clip(0, 2**format.bits - 1).round()).all():
            zeros = zeros.astype(np.uint8)
        stored = Quantized(codes, scales, np.broadcast_to(zeros, scales.shape))
        self = cls._begin((outputs, inputs), activation)
        return self._take_stored(stored, format, bias, layer_dtype(dtype), device)

    @property
    def in_features(self) -> int:
        """The last axis of the input."""
        return self._inputs

    @property
    def out_features(self) -> int:
        """The last axis of the result."""
        return self._outputs

    @property
    def format(self) -> str | None:
        """The name of GGUF's block format, or None for groups with a scale and a zero point."""
        return self._format.name if self._format.name in GGUF_FORMATS else None

    @property
    def bits(self) -> int:
        """Of one weight's code."""
        return self._format.bits

    @property
    def group_size(self) -> int:
        """How many weights of a row share a scale."""
        return self._format.group_size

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
            self._format[:3],
        )

    def rows(
        self,
        ids: Array | ArrayLike,
        /,
        *,
        dtype: DTypeLike | None = None,
        mode: Literal["raise", "wrap", "clip"] = "raise",
    ) -> Array:
        """The weight's rows (..., in) at these ids, as an embedding. `mode` is as in `take`."""
        words = take(self._on(device_of(ids) or self.device)["words"], ids, 0, mode=mode)
        dtype = self._dtype if dtype is None else layer_dtype(dtype)
        flat = words.reshape(-1, words.shape[-1])
        values = _core.unpack(flat, self._inputs, self._format[:3], dtype)
        return values.reshape(*words.shape[:-1], self._inputs)

    def weights(self) -> Weights:
        """`[(weight, bias)]` as float32 NumPy copies, with the weight as it was rounded."""
        words = asarray(self._arrays["words"], device=self._home or self.device)
        weight = _core.unpack(words, self._inputs, self._format[:3], np.float32)
        bias = self._arrays.get("bias")
        return [(np.asarray(weight), None if bias is None else np.array(bias))]

    def __repr__(self) -> str:
        bias = None if "bias" in self._arrays else False
        return self._repr_of(
            *self._features, **self._named_format(), activation=self.activation, bias=bias
        )

    def __getstate__(self) -> dict[str, Any]:
        # As in a file. The order of the words belongs to the kernels, and may change with them.
        tensors: Tensors = {}
        self.__coopml_describe__(tensors, "")
        plain = {name: np.ascontiguousarray(values) for name, values in tensors.items()}
        named = {f"_{name}": value for name, value in self._named_format().items()}
        return super().__getstate__() | {"_arrays": plain, "_format": None} | named

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        held, rest = self._arrays, (self._arrays.get("bias"), self._dtype, None)
        if "blocks" in held:
            self._take([held["blocks"]], gguf_format(state["_format"]), *rest)
            return
        format = _affine_format(vars(self).pop("_bits"), vars(self).pop("_group_size"))
        self._take_stored(Quantized(*(held[name] for name in Quantized._fields)), format, *rest)

    @property
    def _features(self) -> tuple[int, int]:
        return self._inputs, self._outputs

    def _named_format(self) -> dict[str, Any]:
        if self.format:
            return {"format": self.format}
        return {"bits": self.bits, "group_size": self.group_size}

    @classmethod
    def _begin(cls, shape: tuple[int, ...], activation: str | None) -> Self:
        self = cls.__new__(cls)
        self._outputs, self._inputs = shape
        (self._activation,) = activation_names(None, activation, 1)
        return self

    def _take(
        self,
        pieces: Iterable[Blocks],
        format: Format,
        bias: Array | ArrayLike | None,
        dtype: DType,
        device: DeviceLike | None,
        home: Device | None = None,
    ) -> Self:
        """Given a device, the weights go there at once, so the host never holds a whole model."""
        arrays = {} if bias is None else {"bias": converted(bias, np.float32, "bias")}
        if arrays and (shape := arrays["bias"].shape) != (self._outputs,):
            weight = self._outputs, self._inputs
            raise ValueError(f"bias {shape} does not match weight {weight}, which is (out, in)")
        self._format = format
        self._hold(arrays, dtype, device)
        if home := home or self._device:
            self._on(home)
        self._arrays["words"] = _blocks.to_words(pieces, format, self._outputs, self._inputs, home)
        return self

    def _take_affine(
        self,
        stored: Iterable[Quantized],
        format: Format,
        bias: Array | ArrayLike | None,
        dtype: DType,
        device: DeviceLike | None,
    ) -> Self:
        largest = float(finfo(dtype).max)
        pieces = (_affine.to_blocks(each, format, largest) for each in stored)
        return self._take(pieces, format, bias, dtype, device)

    def _take_stored(self, stored: Quantized, format: Format, *rest: Any) -> Self:
        smallest = _affine.smallest_format(stored, format.bits, format.group_size)
        rows = max(_affine.PIECE // self._inputs, 1)
        pieces = (
            Quantized._make(each[n : n + rows] for each in stored)
            for n in range(0, self._outputs, rows)
        )
        return self._take_affine(pieces, smallest, *rest)

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        host = self._on_host()
        blocks = _blocks.from_words(host.pop("words"), self._format, self._inputs)
        named = (
            {"blocks": blocks}
            if self.format
            else _affine.from_blocks(blocks, self._format)._asdict()
        )
        tensors.update({prefix + name: values for name, values in (named | host).items()})
        fractional = not self.format and named["zero_points"].dtype != np.uint8
        return {
            "dtype": self._dtype.name,
            "inputs": self._inputs,
            "outputs": self._outputs,
            **self._named_format(),
            **({"float_zero_points": True} if fractional else {}),
            "bias": "bias" in host,
            "activation": self._activation,
        }

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        in_blocks = "format" in description
        own: dict[str, type] = {"format": str} if in_blocks else {"bits": int, "group_size": int}
        own |= {"float_zero_points": bool} if "float_zero_points" in description else {}
        dtype, inputs, outputs, has_bias, activation, *named = fields(
            description, dtype=str, inputs=int, outputs=int, bias=bool, activation=str, **own
        )
        format = gguf_format(named[0]) if in_blocks else _affine_format(*named[:2])
        if min(inputs, outputs) < 1:
            raise ValueError(f"a layer cannot have {inputs} inputs and {outputs} outputs")
        self = cls._begin((outputs, inputs), activation)
        bias = reader.tensor(f"{prefix}bias", (outputs,)) if has_bias else None
        rest = format, bias, stored_dtype(dtype), reader.device
        if in_blocks:
            shape = outputs, _blocks.row_bytes(format, inputs)
            return self._take([reader.tensor(f"{prefix}blocks", shape, np.uint8)], *rest)
        groups = -(-inputs // format.block)
        code_bytes = groups * format.block * format.bits // 8
        zero_dtype = np.float32 if any(named[2:]) else np.uint8
        stored = Quantized(
            reader.tensor(f"{prefix}codes", (outputs, code_bytes), np.uint8),
            reader.tensor(f"{prefix}scales", (outputs, groups)),
            reader.tensor(f"{prefix}zero_points", (outputs, groups), zero_dtype),
        )
        return self._take_stored(stored, *rest)


def _affine_format(bits: int, group_size: int | None) -> Format:
    if bits not in _USUAL_GROUP_SIZES:
        raise ValueError(f"bits must be 4 or 8, not {bits!r}")
    if group_size is None:
        group_size = _USUAL_GROUP_SIZES[bits]
    if (size := whole_number("group_size", group_size, 32, 2**16)) % 32:
        raise ValueError(f"group_size must be a multiple of 32, not {group_size}")
    return _affine.format_of(int(bits), size)


def _suits_q4_k(weight: NDArray[Any], dtype: DType) -> bool:
    """Whether Q4_K's float16 scales reach each row as well as the layer's dtype does."""
    least, most = 0 if dtype == np.float16 else 2.0**-12, 2.0**15
    peaks = _affine.peaks(weight)
    return bool(peaks.max() <= most and peaks.min(initial=most, where=peaks > 0) >= least)
