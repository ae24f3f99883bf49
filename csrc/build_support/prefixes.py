"""Finds the Khronos headers, Vulkan's loader and glslang: on this machine, or on conda-forge."""

import logging
import os
import re
import runpy
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from setuptools.errors import PlatformError

from . import switches

Version = tuple[int, ...]

# Elsewhere the loader comes with the driver, and the rest must be installed: conda-forge has no
# shared glslang for Windows.
ON_LINUX = sys.platform == "linux"
_START, SUFFIX = {"win32": ("", ".dll"), "darwin": ("lib", ".dylib")}.get(
    sys.platform, ("lib", ".so")
)

GLSLANG_LIBRARY = f"{_START}glslang{SUFFIX}"
LIMITS_LIBRARY = f"{_START}glslang-default-resource-limits{SUFFIX}"
LOADER_LIBRARY = "libvulkan.so.1"


@dataclass(frozen=True)
class Prefixes:
    """Where each part comes from. A prefix is a folder that holds include/ and lib/."""

    headers: Path
    glslang: Path
    opencl: Path
    spirv: Path
    loader: Path | None = None


@dataclass(frozen=True)
class _Requirement:
    package: str  # on conda-forge
    oldest: Version
    version_in: Callable[[Path], Version]  # () if the prefix lacks it

    @property
    def spec(self) -> str:
        return f"{self.package} >={'.'.join(map(str, self.oldest))}"


def local_prefixes() -> list[Path]:
    """The places to search on this machine, best first."""
    named = [os.environ.get(name) for name in ("VULKAN_SDK", "CONDA_PREFIX")]
    usual = [sys.base_prefix, "/opt/homebrew", "/usr/local", "/usr"]
    return [Path(each).absolute() for each in [*named, *usual] if each]


def find_library(prefix: Path, name: str) -> Path | None:
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    # lib64 comes before lib, which holds the 32-bit libraries where both exist.
    folders = [prefix / "lib" / multiarch] if multiarch else []
    folders += [prefix / "lib64", prefix / "lib", prefix / "bin"]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def library(prefix: Path, name: str) -> Path:
    if found := find_library(prefix, name):
        return found
    raise PlatformError(f"{name} is not in {prefix}; try COOPML_BUILD_FROM=conda-forge")


def find(downloads: Path) -> Prefixes:
    """Take each part from the first prefix where it is new enough, and download the others."""
    candidates = [] if switches.only_conda_forge() else local_prefixes()
    found = {
        part: next((p for p in candidates if needed.version_in(p) >= needed.oldest), downloads)
        for part, needed in _REQUIREMENTS.items()
        if ON_LINUX or part != "loader"
    }
    if missing := [_REQUIREMENTS[part].spec for part in found if found[part] == downloads]:
        _download(downloads, missing)
    for part, prefix in found.items():
        logging.info("%s: from %s", _REQUIREMENTS[part].package, prefix)
    return Prefixes(**found)


def _download(prefix: Path, specs: list[str]) -> None:
    if not ON_LINUX:
        raise PlatformError(
            f"the build needs {', '.join(specs)}: install the Vulkan SDK, set VULKAN_SDK, and "
            "copy the folders of any headers that it lacks into its include/"
        )
    # Run by path, since coopml cannot be imported until it is built.
    install = runpy.run_path("coopml/_runtime/_conda_forge.py")["install"]
    try:
        install(prefix, specs)
    except OSError as error:
        raise PlatformError(
            f"{error}\nTo build without a download, set VULKAN_SDK to a folder whose include/ and "
            f"lib/ have {', '.join(specs)}, with shared libraries."
        ) from None


def _numbers_in(header: Path, *patterns: str) -> Version:
    text = header.read_text(encoding="utf-8", errors="replace") if header.is_file() else ""
    matches = [re.search(pattern, text) for pattern in patterns]
    if not all(matches):
        return ()
    return tuple(int(number) for match in matches if match for number in match.groups())


def _headers_version(prefix: Path) -> Version:
    return _numbers_in(
        prefix / "include/vulkan/vulkan_core.h",
        r"#define VK_HEADER_VERSION_COMPLETE VK_MAKE_API_VERSION\(0, (\d+), (\d+),",
        r"#define VK_HEADER_VERSION (\d+)",
    )


def _loader_version(prefix: Path) -> Version:
    loader = find_library(prefix, LOADER_LIBRARY)
    return tuple(map(int, re.findall(r"\d+", loader.resolve().name))) if loader else ()


def _glslang_version(prefix: Path) -> Version:
    # Many packages of glslang have only static libraries, which cannot be loaded at run time.
    if not (find_library(prefix, GLSLANG_LIBRARY) and find_library(prefix, LIMITS_LIBRARY)):
        return ()
    return _numbers_in(
        prefix / "include/glslang/build_info.h",
        r"#define GLSLANG_VERSION_MAJOR (\d+)",
        r"#define GLSLANG_VERSION_MINOR (\d+)",
    )


def _has(header: str, word: str, version: Version) -> Callable[[Path], Version]:
    """For headers that state no version: a word that first came in this one."""
    return lambda prefix: version if _numbers_in(prefix / header, rf"{word}\D*(\d)") else ()


_REQUIREMENTS = {
    "opencl": _Requirement(
        "opencl-headers", (2023,), _has("include/CL/cl_ext.h", "CL_DEVICE_UUID_KHR", (2023,))
    ),
    "spirv": _Requirement(
        "spirv-headers",
        (1, 4, 341),
        _has("include/spirv/unified1/spirv.h", "SpvFPEncodingFloat8E4M3EXT", (1, 4, 341)),
    ),
    "headers": _Requirement("libvulkan-headers", (1, 4, 341), _headers_version),
    # Older loaders ignore VK_ADD_DRIVER_FILES, through which the CPU driver is found.
    "loader": _Requirement("libvulkan-loader", (1, 3, 207), _loader_version),
    "glslang": _Requirement("glslang", (16, 0), _glslang_version),
}
