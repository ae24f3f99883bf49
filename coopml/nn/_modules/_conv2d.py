"""A convolutional layer."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..._array._dtypes import DType, device_of
from ..._core import Array
from ..._files._storage import Description
from ..._functions._creation import asarray
from ..._functions._neural._convolution import Padding, Pair, conv2d, sides_of, slide_of
from ..._runtime._devices import DeviceLike
from ._array_layer import ArrayLayer, Contents, layer_dtype
from ._batches import as_data
from ._checks import converted, whole_number
from ._layers import Seed, activation_names, random_weights


class Conv2d(ArrayLayer, kind="Conv2d"):
    """`coopml.conv2d` with float32 weights drawn from `seed`, which it rounds to `dtype` to run."""

    _fields: ClassVar = {
        "shape": list,
        "bias": bool,
        "stride": list,
        "padding": list,
        "dilation": list,
        "groups": int,
        "activation": str,
    }

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        activation: str | None = None,
        dtype: DTypeLike = np.float16,
        seed: Seed = "auto",
        device: DeviceLike | None = None,
    ) -> None:
        inputs, rest = divmod(_count("in_channels", in_channels), _count("groups", groups))
        if rest:
            raise ValueError(f"{in_channels} input channels do not make {groups} equal groups")
        shape = out_channels, inputs, *sides_of("kernel_size", kernel_size)
        options = stride, padding, dilation, groups, activation
        self._configure(layer_dtype(dtype), shape, bias, *options)
        widths = math.prod(shape[1:]), out_channels
        ((weight, zeros),) = random_weights(widths, [self._activation], bool(bias), seed)
        arrays = {"weight": weight.reshape(shape)} | ({} if zeros is None else {"bias": zeros})
        self._hold(arrays, layer_dtype(dtype), device)

    @classmethod
    def from_weights(
        cls,
        weight: Array | ArrayLike,
        bias: Array | ArrayLike | None = None,
        *,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
        activation: str | None = None,
        dtype: DTypeLike = np.float32,
        device: DeviceLike | None = None,
    ) -> Self:
        """A layer with copies of an (out, in / groups, height, width) weight and an (out,) bias."""
        given = {"weight": weight} | ({} if bias is None else {"bias": bias})
        arrays = {name: converted(x, np.float32, name) for name, x in given.items()}
        self, shape = cls.__new__(cls), arrays["weight"].shape
        options = stride, padding, dilation, groups, activation
        self._configure(layer_dtype(dtype), shape, bias is not None, *options)
        if bias is not None and arrays["bias"].shape != shape[:1]:
            raise ValueError(f"bias {arrays['bias'].shape} does not match weight {shape}")
        self._hold(arrays, layer_dtype(dtype), device)
        return self

    @property
    def weight(self) -> Array:
        """The float32 weight itself, on the device."""
        return self._on(self.device)["weight"]

    @property
    def bias(self) -> Array | None:
        """The float32 bias itself, on the device, or None."""
        return self._on(self.device).get("bias")

    def __call__(self, x: Array | ArrayLike, /) -> Array:
        """Map (batch, in, height, width) to (batch, out, height, width)."""
        device = device_of(x) or self.device
        x, arrays = asarray(as_data(x, "x", device), self._dtype, device=device), self._on(device)
        # The kernel takes the channels last.
        weight = arrays["weight"].transpose(0, 2, 3, 1).astype(self._dtype).transpose(0, 3, 1, 2)
        return conv2d(x, weight, arrays.get("bias"), activation=self._activation, **self._options)

    def __repr__(self) -> str:
        outputs, inputs, *size = self._arrays["weight"].shape
        usual = {"stride": [1, 1], "padding": [[0, 0]] * 2, "dilation": [1, 1], "groups": 1}
        return self._repr_of(
            inputs * self._options["groups"],
            outputs,
            size,
            **{name: value for name, value in self._options.items() if value != usual[name]},
            bias=None if "bias" in self._arrays else False,
            activation=None if self._activation == "none" else self._activation,
        )

    def _described(self) -> Description:
        sizes = {"shape": [*self._arrays["weight"].shape], "bias": "bias" in self._arrays}
        return {**sizes, **self._options, "activation": self._activation}

    def _configure(self, dtype: DType, /, *values: Any) -> Contents:
        shape, has_bias, stride, padding, dilation, groups, activation = values
        shape, groups = (
            tuple(_count("a weight's length", n) for n in shape),
            _count("groups", groups),
        )
        if len(shape) != 4 or shape[0] % groups:
            raise ValueError(
                f"a weight is (out, in / groups, height, width): {shape} misfits {groups} groups"
            )
        stride, dilation, *ends = slide_of(stride, dilation, padding)
        self._options: dict[str, Any] = {
            "stride": [_count("stride", n) for n in stride],
            "padding": [
                [whole_number("padding", n, 0, 2**31 - 1) for n in pair]
                for pair in zip(*ends, strict=True)
            ],
            "dilation": [_count("dilation", n) for n in dilation],
            "groups": groups,
        }
        (self._activation,) = activation_names(None, activation, 1)
        bias: Contents = {"bias": (shape[:1], np.float32)} if has_bias else {}
        return {"weight": (shape, np.float32), **bias}


def _count(name: str, value: int) -> int:
    return whole_number(name, value, 1, 2**31 - 1)
