"""Collects the licences of the third-party code in a build, from where that code came from."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

from setuptools.errors import PlatformError

from . import switches
from .prefixes import Prefixes


def collect(prefixes: Prefixes, folder: Path) -> None:
    """Write one text file a project into the folder."""
    # Each project's package names: conda-forge's, then Debian's and other distributions'.
    texts = {
        "glslang": _text(prefixes.glslang, "glslang", "glslang-dev"),
        "SPIRV-Tools": _text(prefixes.glslang, "spirv-tools"),
        "SPIRV-Headers": _text(prefixes.spirv, "spirv-headers"),
        "OpenCL-Headers": _text(prefixes.opencl, "opencl-headers", "opencl-c-headers"),
        "Vulkan-Headers": _text(
            prefixes.headers, "libvulkan-headers", "libvulkan-dev", "vulkan-headers"
        ),
    }
    if prefixes.loader:
        texts["Vulkan-Loader"] = _text(
            prefixes.loader, "libvulkan-loader", "libvulkan1", "vulkan-loader", "vulkan-icd-loader"
        )
    folder.mkdir()
    for project, text in texts.items():
        if text:
            (folder / f"{project}.txt").write_bytes(text)
        elif switches.only_conda_forge():
            raise PlatformError(f"the licence of {project} was not found")
        else:
            logging.warning(
                "the licence of %s was not found; to distribute this build, add it, or on Linux "
                "build with COOPML_BUILD_FROM=conda-forge",
                project,
            )


def _text(prefix: Path, *packages: str) -> bytes:
    for package in packages:
        for place in _places(prefix, package):
            candidates = sorted(place.rglob("*")) if place.is_dir() else [place]
            if files := [path for path in candidates if path.is_file()]:
                return b"\n\n".join(path.read_bytes() for path in files)
    return b""


def _places(prefix: Path, package: str) -> Iterator[Path]:
    # conda keeps licences in its package cache, not in the prefix.
    for record in prefix.glob(f"conda-meta/{package}-[0-9]*.json"):
        yield prefix / "pkgs" / record.stem / "info/licenses"
        if cache := json.loads(record.read_bytes()).get("extracted_package_dir"):
            yield Path(cache, "info/licenses")
    yield prefix / "share/doc" / package / "copyright"
    yield prefix / "share/licenses" / package
