"""Compiles coopml._core, and puts the bundled libraries beside it."""

import copy
import os
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from setuptools import Extension
from setuptools.command.build_ext import build_ext

from . import flags, libraries, licences, prefixes, shaders

# A fixed place, unlike pip's temporary folders: downloads are reused, and clang-tidy finds the
# headers and compile_flags.txt after the build.
_WORK = Path("build/native")


def core_extension() -> Extension:
    csrc = Path("csrc")
    sources = [p for layer in ("gpu", "ops", "python") for p in sorted((csrc / layer).rglob("*.c"))]
    # Listing the other inputs is what puts them into the sdist.
    inputs = [*csrc.rglob("*.h"), *csrc.rglob("*.py"), *shaders.files()]
    return Extension(
        "coopml._core",
        sources=[path.as_posix() for path in sources],
        depends=sorted(path.as_posix() for path in inputs),
        py_limited_api=True,
    )


def _count_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()


class BuildCore(build_ext):
    """Always builds everything: time stamps would miss a changed switch or a removed shader."""

    def finalize_options(self) -> None:
        super().finalize_options()
        if sys.platform == "win32" and not self.compiler:
            self.compiler = "mingw32"  # The core uses GCC's built-in functions.

    def get_libraries(self, ext: object) -> list[str]:
        # For MinGW-w64, setuptools would add the library of one version of Python.
        return flags.libraries(sys.platform)

    def run(self) -> None:
        self.force = True
        self._prefixes = prefixes.find(downloads=(_WORK / "conda-forge").absolute())
        super().run()
        # In an editable install, this is now the source tree.
        folder = Path(self.get_ext_fullpath(self.extensions[0].name)).with_name(libraries.FOLDER)
        libraries.bundle(self._prefixes, folder)
        licences.collect(self._prefixes, folder / "licenses")

    def build_extension(self, ext: Extension) -> None:
        include = self._gather_headers()
        includes, debug = [include, Path(sysconfig.get_path("include"))], bool(self.debug)
        options = flags.for_compiling(sys.platform, includes, debug=debug)
        (_WORK / "compile_flags.txt").write_text("\n".join(options) + "\n")
        table = _WORK / "shader_files.c"
        shaders.write_table(table)

        with ThreadPoolExecutor(_count_cores()) as pool:
            objects = list(pool.map(lambda path: self._compile(str(path), options), ext.sources))

        # setuptools compiles one file at a time, so it is left only the table and the link.
        rest = copy.copy(ext)
        rest.sources = [str(table)]
        rest.extra_compile_args = options
        rest.extra_objects = objects
        rest.extra_link_args = flags.for_linking(sys.platform, debug=debug)
        super().build_extension(rest)
        if prefixes.ON_LINUX:
            libraries.set_search_path(Path(self.get_ext_fullpath(ext.name)), None)

    def _compile(self, source: str, options: list[str]) -> str:
        objects = self.compiler.compile(
            [source], output_dir=self.build_temp, extra_postargs=options
        )
        return str(objects[0])

    def _gather_headers(self) -> Path:
        """Copy the chosen third-party headers into one folder.

        Searching their own folders could find others first: the one with glslang often has older
        Vulkan headers too.
        """
        include = _WORK / "include"
        shutil.rmtree(include, ignore_errors=True)
        for folder in (
            self._prefixes.headers / "include/vulkan",
            self._prefixes.headers / "include/vk_video",
            self._prefixes.glslang / "include/glslang",
            self._prefixes.opencl / "include/CL",
            self._prefixes.spirv / "include/spirv",
            Path(np.get_include(), "numpy"),
        ):
            for header in folder.rglob("*.h"):
                target = include / header.relative_to(folder.parent)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(header, target)
        return include
