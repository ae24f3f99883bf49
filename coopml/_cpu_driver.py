"""lavapipe, Mesa's CPU Vulkan driver, kept in the user's cache for machines without a GPU."""

import sys
from pathlib import Path

from . import _settings
from ._core import CoopmlError

# Debian's and Ubuntu's lavapipe can be too old to have cooperative matrices.
_PACKAGE = "mesa-lavapipe >=26.2"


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
    except OSError as error:
        raise CoopmlError(f"{failure}: {error}") from error
    if installed := manifest():
        return installed
    raise CoopmlError(f"{failure}: the package {_PACKAGE} has no Vulkan driver in it")


def _prefix() -> Path:
    return _settings.cache_dir() / "cpu-driver"
