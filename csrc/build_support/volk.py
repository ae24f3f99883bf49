"""Decides whether Vulkan's functions come through volk, or from linking the loader."""

import logging
from pathlib import Path

from setuptools.errors import PlatformError

from . import switches
from .prefixes import ON_LINUX, local_prefixes


def find() -> Path | None:
    """The folder with volk.c and volk.h, or None to link the loader."""
    choice = switches.volk() if ON_LINUX else "require"  # Only there is a loader bundled.
    if choice == "off":
        return None
    for prefix in local_prefixes():
        for folder in (prefix / "include/volk", prefix / "include"):
            if _has_volk(folder):
                logging.info("volk: from %s", folder)
                return folder
    if choice == "require":
        raise PlatformError(
            "this build requires volk, but volk.c and volk.h were not found. Set VULKAN_SDK, or "
            "install them (on Debian and Ubuntu: libvulkan-volk-dev)."
        )
    logging.info("volk: not found, so the bundled loader is linked")
    return None


def _has_volk(folder: Path) -> bool:
    # GNU Radio has an unrelated library with a volk/volk.h.
    source, header = folder / "volk.c", folder / "volk.h"
    return source.is_file() and header.is_file() and b"volkInitialize" in header.read_bytes()
