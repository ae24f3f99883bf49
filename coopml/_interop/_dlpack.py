"""DLPack in both directions, through host memory. NumPy makes and consumes the capsules."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._array._dtypes import dtype_of
from .._core import Array
from .._runtime._devices import DeviceLike, optional_device

# Numbers from dlpack.h.
_CPU = 1
_DEVICE_TYPES = {"opencl": 4, "vulkan": 7}
_UINT, _BFLOAT = 1, 4
_IS_COPIED = 2


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, and so of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _VersionedTensor(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def from_dlpack(
    x: object, /, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Array:
    """The values of any object with `__dlpack__`, such as a PyTorch tensor, as an Array.

    An Array that stays on its device shares its memory with the result, unless `copy` is true.
    Everything else is copied through the host, and raises BufferError with `copy=False`.
    """
    chosen = optional_device(device)
    if isinstance(x, Array) and chosen in (None, x.device):
        return x.copy() if copy else x[...]
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__; use asarray")
    if copy is not None and not copy:
        raise BufferError("from_dlpack: copy=False, but reaching the device takes a copy")
    return _core.asarray(host_values(x) if is_foreign(x) else x, None, chosen, None)


def is_foreign(x: object) -> bool:
    """Whether `x` is another library's. NumPy exports neither bfloat16 nor swapped bytes."""
    return hasattr(x, "__dlpack__") and not isinstance(x, Array | np.ndarray)


def host_values(producer: Any) -> NDArray[Any]:
    if hasattr(producer, "resolve_neg"):  # PyTorch changes signs lazily, and exports none of that.
        producer = producer.resolve_conj().resolve_neg()
    source = _HostSource(producer)
    host = np.from_dlpack(source)
    if host.size and not source.has_memory:  # As PyTorch's lazy zeros. NumPy would invent values.
        raise BufferError("this tensor has no memory behind it: pass its clone()")
    return host.view(dtype_of("bfloat16")) if source.is_bfloat16 else host


def dlpack_device(x: Array) -> tuple[int, int]:
    return _DEVICE_TYPES[x.device.api], x.device.index


def to_dlpack(
    x: Array,
    /,
    *,
    stream: object = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """A DLPack capsule with a finished copy of the values in host memory."""
    if stream is not None:
        raise ValueError(f"__dlpack__: an Array takes stream=None, not {stream!r}")
    # Given no device, a consumer still gets the host: none of them can read the device's memory.
    if dl_device is not None and tuple(dl_device) != (_CPU, 0):
        raise BufferError(f"__dlpack__: an Array exports only to the CPU, not to {dl_device}")
    if copy is not None and not copy:
        raise BufferError("__dlpack__: copy=False, but leaving the device takes a copy")
    is_bfloat16 = x.dtype.name == "bfloat16"
    host = x.numpy().view(np.uint16) if is_bfloat16 else x.numpy()
    # NumPy 2.0 lacks the keyword. Its TypeError makes the consumer try again without.
    capsule = host.__dlpack__(max_version=max_version) if max_version else host.__dlpack__()
    tensor, versioned = _contents(capsule)
    if is_bfloat16:
        tensor.code = _BFLOAT
    if versioned:
        versioned.flags |= _IS_COPIED
    return capsule


class _HostSource:
    """A producer as NumPy can read it: in host memory, and with bfloat16 relabelled as uint16."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.is_bfloat16 = self.has_memory = False

    def __dlpack__(self, /, **options: Any) -> Any:
        if self._producer.__dlpack_device__()[0] != _CPU:
            options["dl_device"] = (_CPU, 0)
        capsule = self._producer.__dlpack__(**options)
        tensor, _ = _contents(capsule)
        self.has_memory = bool(tensor.data)
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.is_bfloat16 = _UINT, True
        return capsule


def _contents(capsule: object) -> tuple[_Tensor, _VersionedTensor | None]:
    """The structures inside an unused capsule, valid while it lives."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    try:
        versioned = _VersionedTensor.from_address(pointer(capsule, b"dltensor_versioned"))
    except ValueError:
        return _Tensor.from_address(pointer(capsule, b"dltensor")), None
    if versioned.major != 1:
        raise BufferError(f"coopml reads DLPack 1, not version {versioned.major}")
    return versioned.tensor, versioned
