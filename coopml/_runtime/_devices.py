"""Finding devices, and choosing the default one."""

from __future__ import annotations

import operator
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .. import _core
from .._core import Device, NoDeviceError
from . import _settings

DeviceLike: TypeAlias = Device | int | str

_LIBRARIES = Path(__file__).parents[1] / "_libs"
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
_ADVICE = (
    "Install your GPU's driver for Vulkan 1.2 or OpenCL 2.0, or later (on Debian and Ubuntu: "
    "mesa-vulkan-drivers for AMD and Intel). In a container, NVIDIA's OpenCL needs the 'compute' "
    "driver capability, and its Vulkan needs 'graphics' and libEGL (libegl1). To run without a "
    "GPU, through Vulkan: coopml install-cpu-driver"
)

_lock = threading.RLock()
_found: list[Device] = []
_default: Device | None = None


class SoftwareDeviceWarning(UserWarning):
    """No GPU was found, so kernels run on a CPU driver."""


class DeviceMemory(NamedTuple):
    """What `Device.memory` returns, in bytes."""

    in_use: int
    reserved: int
    total: int


class MatrixShape(NamedTuple):
    """An item of `Device.matrix_shapes`: an (m, k) @ (k, n) product, and its dtypes' names."""

    m: int
    n: int
    k: int
    operand: str
    accumulator: str


def devices(api: str | None = None) -> list[Device]:
    """Every usable device, best first. Empty if there is none.

    A GPU that both APIs reach is listed once. With `api`, "vulkan" or "opencl", the list has that
    API's devices.
    """
    if api is not None:
        _settings.index_of("API", api, "devices")
    try:
        return _of_api(api)
    except NoDeviceError:
        return []


def get_device(which: DeviceLike | None = None) -> Device:
    """The default device, or the one with this index or with this text in its name.

    "vulkan" and "opencl" give that API's best device, and "opencl:1" the one with that index.
    """
    if which is not None:
        return _look_up(which)
    if _default is None:
        return _choose_default()
    if _default._current() is not _default:
        set_device(_default._label)
    return _default


def set_device(which: DeviceLike) -> None:
    """Make new arrays on this device from now on, in every thread."""
    global _default
    device = _look_up(which)
    _core.set_default_device(device)
    _default = device


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for all queued work: on every device, or on the one given."""
    for each in _one_or_all(device):
        each._synchronize()
        each._raise_failed_checks()


def empty_cache(device: DeviceLike | None = None) -> None:
    """Give unused pooled memory back to the driver: on every device, or on the one given."""
    for each in _one_or_all(device):
        each._empty_cache()


@contextmanager
def max_tier(tier: str) -> Iterator[None]:
    """Within the block, this thread's operations use no tier above this one."""
    previous = _core.swap_max_tier(_settings.index_of("tier", tier, "max_tier"))
    try:
        yield
    finally:
        _core.swap_max_tier(previous)


def optional_device(which: DeviceLike | None) -> Device | None:
    return None if which is None else _look_up(which)


def missing_apis() -> dict[str, str]:
    """Why each API that has no device has none, once devices have been looked for."""
    problems = zip(_core.APIS, _core.api_problems(), strict=True)
    return {api: problem.decode(errors="replace") for api, problem in problems if problem}


def known_devices(*, replace: bool = True) -> list[Device]:
    """The devices found so far, without starting a driver. A lost one gives way to a new one."""
    for index, device in enumerate(_found if replace else ()):
        while (current := device._current()) is not device:
            _found[index] = device = current
    return _found


def report(level: str, message: str) -> None:
    """Deliver a message that the C core queued."""
    if level == "warning":
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    else:
        import logging  # Here, to keep `import coopml` quick.

        severity = logging.ERROR if level == "validation error" else logging.WARNING
        logging.getLogger("coopml.vulkan").log(severity, "%s", message)


def _one_or_all(which: DeviceLike | None) -> list[Device]:
    return known_devices() if which is None else [_look_up(which)]


def _require_devices() -> list[Device]:
    with _lock:
        if not _found:
            _found.extend(sorted(_start_drivers(), key=operator.attrgetter("index")))
    return known_devices()


def _of_api(api: str | None) -> list[Device]:
    return [d for d in _require_devices() if (d.api == api if api else d._label == d.index)]


def _start_drivers() -> list[Device]:
    from . import _cpu_driver

    try:
        return _core.find_devices(
            fallback_loader=os.fsencode(_LIBRARIES / "libvulkan.so.1" if _SUFFIX == ".so" else ""),
            compiler=os.fsencode(_LIBRARIES / f"libcoopml-glslang{_SUFFIX}"),
            compiler_limits=os.fsencode(_LIBRARIES / f"libcoopml-glslang-limits{_SUFFIX}"),
            cache_dir=os.fsencode(_settings.cache_dir() / "kernels"),
            cpu_driver=os.fsencode(_cpu_driver.manifest() or ""),
            debug=_settings.debug(),
            validate=_settings.validate(),
            max_tier=_settings.max_tier(),
            memory_limit=_settings.memory_limit(),
            apis=_settings.apis(),
        )
    except NoDeviceError as error:
        overrides = [name for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES") if os.getenv(name)]
        hidden = f" {overrides[0]} is set, which hides all other drivers." if overrides else ""
        raise NoDeviceError(f"{error}.{hidden} {_ADVICE}") from None


def _look_up(which: DeviceLike, source: str = "") -> Device:
    if isinstance(which, Device):
        return which
    if isinstance(which, bool) or not (isinstance(which, str) or hasattr(which, "__index__")):
        raise TypeError(f"a device is a Device, an index, an API or part of a name, not {which!r}")
    return matching_devices(which, source)[0]


def matching_devices(which: int | str, source: str = "") -> list[Device]:
    """All the devices that `get_device` could take this for, best first: at least one."""
    text = which.strip().lower() if isinstance(which, str) else str(operator.index(which))
    api, _, rest = text.partition(":")
    found = _of_api(api if api in _core.APIS else None)
    if api in _core.APIS:
        if not found:
            raise ValueError(f"{source}no device matches {which!r}: {missing_apis()[api]}")
        if not (text := rest.strip()):
            return found
    if text.isdecimal() or not isinstance(which, str):
        matches = [d for d in found if d.index == int(text)]
    else:
        matches = [d for d in found if text and (text in d.name.lower() or text == d.kind)]
    if not matches:
        listing = ", ".join(f"{d._label}: {d.name}" for d in found)
        raise ValueError(f"{source}no device matches {which!r}; the devices are {listing}")
    return matches


def _choose_default() -> Device:
    with _lock:
        if _default is not None:
            return _default
        chosen = _settings.device()
        device = _look_up(chosen, "COOPML_DEVICE: ") if chosen else _of_api(None)[0]
        set_device(device)
    if device.kind == "cpu" and not chosen:
        warnings.warn(
            f"no GPU was found, so coopml runs on {device.name}, a CPU driver that is far slower. "
            "Choose it with coopml.set_device or COOPML_DEVICE to silence this warning.",
            SoftwareDeviceWarning,
            stacklevel=3,
        )
    return device
