"""Putting a checkpoint's tensors on the device, at the size that they have in the file."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import coopml as cm
from coopml import nn

from ._checkpoint import FLOATS, Tensor


class Dense:
    """A float weight, with the two methods of `nn.QuantizedLinear` that a model uses."""

    def __init__(self, weight: NDArray[Any], bias: NDArray[Any] | None, device: cm.Device) -> None:
        self._weight, self._scale = cm.asarray(weight, device=device), None
        self._bias = None if bias is None else cm.asarray(bias, device=device)
        if weight.itemsize == 2 and weight.dtype != cm.float16:
            self._weight, self._scale = _as_float16(self._weight)

    def __call__(self, x: cm.Array, *, dtype: Any) -> cm.Array:
        x = x.astype(self._weight.dtype, copy=False)
        y = self._scaled(cm.linear(x, self._weight, dtype=dtype))
        return y if self._bias is None else y + self._bias

    def rows(self, ids: cm.Array, *, dtype: Any, mode: Literal["clip"]) -> cm.Array:
        return self._scaled(cm.take(self._weight, ids, axis=0, mode=mode).astype(dtype))

    def _scaled(self, x: cm.Array) -> cm.Array:
        return x if self._scale is None else x * self._scale


def _as_float16(weight: cm.Array) -> tuple[cm.Array, cm.Array]:
    """A bfloat16 weight as float16 times a power of two.

    A product's operands have one dtype, and bfloat16 inputs would be eight times less exact. This
    holds every weight exactly, down to 2 ** -31 of the largest.
    """
    exponent = max(math.frexp(float(_largest(weight)))[1] - 15, -100)
    scale = cm.asarray(2.0**exponent, cm.float32, device=weight.device)
    return _divided(weight, cm.asarray(2.0**-exponent, cm.float32, device=weight.device)), scale


@cm.jit
def _largest(weight: cm.Array) -> cm.Array:
    return cm.max(cm.abs(weight.astype(cm.float32)))


@cm.jit
def _divided(weight: cm.Array, reciprocal: cm.Array) -> cm.Array:
    return (weight.astype(cm.float32) * reciprocal).astype(cm.float16)


Linear = Dense | nn.QuantizedLinear


class Weights:
    """Uploads tensors by name, and tells `report` how many of the file's bytes each took."""

    def __init__(
        self,
        tensors: dict[str, Tensor],
        bits: int | None,
        device: cm.Device,
        report: Callable[[int], object],
    ) -> None:
        self._tensors, self._bits, self._report, self.device = tensors, bits, report, device
        self._constants: dict[tuple[float, ...], cm.Array] = {}
        is_float32 = not bits and all(each.format == "F32" for each in tensors.values())
        # That of the products' inputs, and of the cache.
        self.dtype = np.dtype(cm.float32 if is_float32 else cm.float16)

    def __contains__(self, name: str) -> bool:
        return f"{name}.weight" in self._tensors

    def sizes(self) -> list[int]:
        """The bytes that each tensor will take on the device."""
        return [
            math.prod(each.shape) * (33 if bits == 8 else 18) // 32
            if (bits := self._bits_of(name.removesuffix(".weight"), each))
            else each.data.nbytes
            for name, each in self._tensors.items()
        ]

    def gain(self, name: str) -> cm.Array | None:
        """A norm's weight, if the model has that norm."""
        if name not in self:
            return None
        return cm.asarray(self._read([f"{name}.weight"])[0], cm.float32, device=self.device)

    def constant(self, values: tuple[float, ...]) -> cm.Array:
        """One Array for equal values, so that `jit` computes only once what depends on them."""
        if values not in self._constants:
            self._constants[values] = cm.asarray(values, cm.float32, device=self.device)
        return self._constants[values]

    def linear(self, *names: str) -> Linear:
        """A layer with the outputs of all of these, which are of one kind."""
        first, bias = self._tensors[f"{names[0]}.weight"], None
        parts = self._read([f"{name}.weight" for name in names])
        if f"{names[0]}.bias" in self._tensors:
            bias = np.concatenate(self._read([f"{name}.bias" for name in names])).astype(np.float32)
        if first.format not in FLOATS:
            return nn.QuantizedLinear.from_blocks(parts, first.format, bias, device=self.device)
        weight = np.concatenate(parts) if len(parts) > 1 else parts[0]
        if bits := self._bits_of(names[0], first):
            return nn.QuantizedLinear.from_weights(weight, bias, bits=bits, device=self.device)
        return Dense(weight, bias, self.device)

    def joined(self, *names: str) -> list[Linear]:
        """As few layers as give the outputs of these, in order."""

        def kind(name: str) -> tuple[str, bool]:
            return self._tensors[f"{name}.weight"].format, f"{name}.bias" in self._tensors

        return [self.linear(*group) for _, group in itertools.groupby(names, kind)]

    def _bits_of(self, name: str, tensor: Tensor) -> int | None:
        if not self._bits or tensor.format not in FLOATS or len(tensor.shape) == 1:
            return None
        # Errors in the output's weight go straight into the logits.
        return 8 if name == ("output" if "output" in self else "token_embd") else self._bits

    def _read(self, names: list[str]) -> list[Any]:
        parts = [self._tensors[name].data for name in names]
        self._report(sum(part.nbytes for part in parts))
        return parts
