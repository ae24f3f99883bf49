"""Bundles glslang and the fallback loader, under the names that coopml/_runtime opens."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools.errors import PlatformError

from .prefixes import (
    GLSLANG_LIBRARY,
    LIMITS_LIBRARY,
    LOADER_LIBRARY,
    ON_LINUX,
    SUFFIX,
    Prefixes,
    library,
)

FOLDER = "_libs"
_COMPILER = {
    GLSLANG_LIBRARY: f"libcoopml-glslang{SUFFIX}",
    LIMITS_LIBRARY: f"libcoopml-glslang-limits{SUFFIX}",
}


def bundle(prefixes: Prefixes, folder: Path) -> None:
    """Replace the folder's contents with the libraries."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if prefixes.loader:
        shutil.copyfile(library(prefixes.loader, LOADER_LIBRARY), folder / LOADER_LIBRARY)
        set_search_path(folder / LOADER_LIBRARY, None)
        _check_loads(folder / LOADER_LIBRARY)
    copy = _copy_privately if ON_LINUX else _copy_with_spirv_tools
    for name, private_name in _COMPILER.items():
        copy(prefixes.glslang, name, folder / private_name)
        _check_loads(folder / private_name)


def set_search_path(binary: Path, path: str | None) -> None:
    """Make this its only RUNPATH, so that no folder of the building machine stays in it."""
    _patchelf(binary, "--remove-rpath")
    if path:
        _patchelf(binary, "--set-rpath", path)


def _copy_privately(prefix: Path, name: str, target: Path) -> None:
    # A process holds one library per soname, and Mesa's drivers need their own SPIRV-Tools.
    if target.exists():
        return
    shutil.copyfile(library(prefix, name), target)
    _patchelf(target, "--set-soname", target.name)
    for needed in _patchelf(target, "--print-needed").split():
        if needed.startswith(("libSPIRV", "libglslang")):
            stem = needed.removeprefix("lib").partition(".so")[0]
            dependency = target.with_name(f"libcoopml-{stem}.so")
            _copy_privately(prefix, needed, dependency)
            _patchelf(target, "--replace-needed", needed, dependency.name)
    set_search_path(target, "$ORIGIN")


def _copy_with_spirv_tools(prefix: Path, name: str, target: Path) -> None:
    source = library(prefix, name)
    shutil.copyfile(source, target)
    for dependency in source.parent.glob(f"*SPIRV-Tools*{SUFFIX}"):
        shutil.copyfile(dependency, target.with_name(dependency.name))


def _check_loads(path: Path) -> None:
    # Otherwise a C++ runtime that is too old would show only when the first kernel is compiled.
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    _run([sys.executable, "-c", script, str(path.absolute())], f"{path.name} does not load here")


def _patchelf(binary: Path, *arguments: str) -> str:
    # A build without isolation may run in an environment that was not activated.
    search = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    program = shutil.which("patchelf", path=search)
    if program is None:
        raise PlatformError("the build needs patchelf: pip install patchelf")
    return _run([program, *arguments, str(binary)], f"patchelf failed on {binary.name}")


def _run(command: list[str], failure: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise PlatformError(f"{failure}: {result.stderr.strip()}")
    return result.stdout
