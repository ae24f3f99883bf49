"""lavapipe, Mesa's CPU Vulkan driver, kept in the user's cache for machines without a GPU."""

import struct
import sys
from pathlib import Path

import numpy as np

from .._core import CoopmlError
from . import _settings

# Debian's and Ubuntu's lavapipe can be too old to have cooperative matrices.
_PACKAGE = "mesa-lavapipe >=26.2"
# From ELF's specification and GNU's additions to it.
_ELF_64, _DYNAMIC_SYMBOLS, _SYMBOL_SIZE, _WEAK, _UNIQUE = b"\x7fELF\x02\x01", 11, 24, 2, 10


def manifest() -> Path | None:
    """The installed driver's manifest, for the Vulkan loader. Never uses the network."""
    prefix = _prefix()
    try:
        if (prefix / "lib/libvulkan_lvp.so").is_file():
            return next(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"), None)
    except OSError:
        pass  # An unreadable cache must not keep coopml from the system's drivers.
    return None


def install() -> Path:
    """Download the driver unless it is there and whole, and return its manifest."""
    prefix = _prefix()
    failure = f"cannot install the CPU driver in {prefix}"
    if sys.platform != "linux":
        raise CoopmlError(f"{failure}: it is only offered on Linux")
    from . import _conda_forge

    try:
        _conda_forge.install(prefix, [_PACKAGE])
        for library in [*prefix.glob("lib/libLLVM*.so*"), *prefix.glob("lib/libvulkan_lvp.so")]:
            _weaken_unique_symbols(library)
    except OSError as error:
        raise CoopmlError(f"{failure}: {error}") from error
    if installed := manifest():
        return installed
    raise CoopmlError(f"{failure}: the package {_PACKAGE} has no Vulkan driver in it")


def _weaken_unique_symbols(library: Path) -> None:
    """Turns a library's GNU unique symbols into weak ones.

    A process has one of each "unique" symbol, so an OpenCL driver's LLVM would take this one's.
    PoCL then aborts at its first kernel.
    """
    data = np.memmap(library, mode="r")
    if bytes(data[: len(_ELF_64)]) != _ELF_64:
        return
    start, count = struct.unpack("<40xQ12xH", bytes(data[:62]))
    for kind, offset, size in struct.iter_unpack("<4xI16xQQ24x", bytes(data[start:][: 64 * count])):
        bindings = slice(offset + 4, offset + size, _SYMBOL_SIZE)  # in the high halves of these
        if kind == _DYNAMIC_SYMBOLS and (unique := data[bindings] >> 4 == _UNIQUE).any():
            np.memmap(library, mode="r+")[bindings][unique] -= (_UNIQUE - _WEAK) << 4


def _prefix() -> Path:
    return _settings.cache_dir() / "cpu-driver"
