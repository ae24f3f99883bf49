"""Checking a user's data, and bringing it to the device as rows."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._array._device_checks import Check, id_error, overflow_error
from ..._array._host import asnumpy
from ..._core import Array, Device
from ..._functions._creation import Operand, asarray
from ..._functions._views import broadcast_to

if TYPE_CHECKING:
    from ._trainable import Trainable

Data: TypeAlias = Array | NDArray[Any]
FLOAT32 = np.dtype(np.float32)


class LabelError(IndexError, ValueError):
    """A label is no class of the network. NumPy's AxisError has both these bases too."""


def as_data(values: Operand, name: str, device: Device) -> Data:
    """An Array on this device, or else real numbers on the host. Nothing is uploaded."""
    if isinstance(values, Array):
        if values.device is not device:
            values.device._require_usable()
            device._require_usable()
            raise ValueError(
                f"{name} is on device {values.device._label} ({values.device.name}), but the work "
                f"is on device {device._label} ({device.name}); move it with to_device"
            )
    elif type(values) is not np.ndarray:
        values = asnumpy(values)
    if values.dtype.kind not in "fiub" and values.dtype.name != "bfloat16":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    return values


def as_input(net: Trainable, x: Operand, device: Device) -> Data:
    data = as_data(x, "x", device)
    if data.shape[-1:] != (net.in_features,):
        raise ValueError(f"the network takes (..., {net.in_features}), but x is {data.shape}")
    return data


def upload(data: Data, shape: tuple[int, ...], dtype: DTypeLike | None, device: Device) -> Array:
    """`data` with this shape and dtype, on the device. An Array that has both is not copied."""
    if type(data) is not Array or (dtype is not None and data.dtype != dtype):
        data = asarray(data, dtype, device=device)
    return data if data.shape == shape else data.reshape(shape)


def input_rows(net: Trainable, x: Data, rows: int, device: Device) -> Array:
    """A checked input as (rows, in). The layers convert an Array's values as they load them."""
    shape = rows, x.shape[-1]
    if type(x) is Array:
        return upload(x, shape, None if net._encoding is None else FLOAT32, device)
    try:
        with np.errstate(over="raise" if net._input_dtype == np.float16 else None):
            return upload(x, shape, net._input_dtype, device)
    except FloatingPointError:
        raise overflow_error() from None


def as_ids(ids: Operand, count: int, leading: tuple[int, ...], device: Device) -> Array:
    """One id for each row, on the device. Those that come from the host are checked."""
    data = integer_ids(ids, device)
    if not isinstance(data, Array):
        check_ids(data, count)
        data = asarray(data, np.int32, device=device)
    if data.shape != leading:
        try:
            data = broadcast_to(data, leading)
        except ValueError:
            raise ValueError(
                f"ids must be {leading}, one for each row of x, or broadcast to that, not "
                f"{data.shape}"
            ) from None
    return data if len(leading) == 1 else data.reshape(math.prod(leading))


def integer_ids(ids: Operand, device: Device) -> Data:
    data = as_data(ids, "ids", device)
    if data.dtype.kind not in "iu" and (data.size or isinstance(data, Array)):  # [] is float64.
        raise TypeError(f"ids must be integers, not {data.dtype}")
    return data


def check_ids(ids: Data, count: int, owner: str = "there are") -> None:
    if (number := _out_of_range(ids, count)) is not None:
        raise id_error(number, count, owner=owner)


def check_labels(labels: Data, classes: int) -> None:
    if (label := _out_of_range(labels, classes)) is not None:
        raise _label_error(label, classes)


def _label_error(label: int, classes: int, *_: int) -> LabelError:
    return LabelError(
        f"the label {label} is out of range: the network's {classes} outputs stand for "
        f"labels 0 to {classes - 1}"
    )


LABELS = Check(_label_error)


def _out_of_range(numbers: Data, count: int) -> int | None:
    """A number outside 0 to `count` - 1, or None. It waits for numbers that are on the device."""
    ends = (int(numbers.min()), int(numbers.max())) if numbers.size else ()
    return next((each for each in ends if not 0 <= each < count), None)


def as_targets(
    target: Any,
    sample_weight: Operand | None,
    leading: tuple[int, ...],
    outputs: int,
    has_labels: bool,
    device: Device,
) -> tuple[Array, Array | None]:
    """The target and sample weight of a result (*leading, outputs), with one leading axis."""
    target, rows = as_data(target, "target", device), math.prod(leading)
    if has_labels and target.dtype.kind not in "iu":
        raise TypeError(f"cross_entropy takes integer labels, not {target.dtype}")
    expected = leading if has_labels else (*leading, outputs)
    if target.shape != expected and not (target.shape == leading and outputs == 1):
        what = "one label for each row: " if has_labels else ""
        raise ValueError(f"for this x, target must be {what}{expected}, not {target.shape}")
    if not rows:
        raise ValueError(f"a batch needs at least one row, but its leading axes are {leading}")

    weight = None
    if sample_weight is not None:
        given = as_data(sample_weight, "sample_weight", device)
        if given.shape != leading:
            raise ValueError(f"for this x, sample_weight must be {leading}, not {given.shape}")
        weight = upload(given, (rows,), FLOAT32, device)
    # The kernels convert an Array's values as they load them.
    on_host = type(target) is not Array
    if not has_labels:
        return upload(target, (rows, outputs), FLOAT32 if on_host else None, device), weight
    if on_host:
        check_labels(target, outputs)
    return upload(target, (rows,), np.int32 if on_host else None, device), weight
