"""Compiles and links the extension for another system, with that system's Python and NumPy.

Usage, after a native build: python .ci/cross_compile.py {win32,darwin} FOLDER
"""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import rattler
from rattler.package_streaming import download_and_extract

sys.path.insert(0, "csrc")

from build_support import flags
from build_support.extension import core_extension

NATIVE = Path("build/native")


@dataclass(frozen=True)
class Target:
    compiler: list[str]
    conda_platform: rattler.Platform
    wheel_platform: str
    python_headers: str
    link: list[str]
    module: str


def target_for(system: str, python: Path) -> Target:
    return {
        "win32": Target(
            compiler=["x86_64-w64-mingw32-gcc"],
            conda_platform=rattler.Platform("win-64"),
            wheel_platform="win_amd64",
            python_headers="include",
            link=[f"-L{python / 'libs'}"],
            module="_core.pyd",
        ),
        "darwin": Target(
            compiler=[sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-macos"],
            conda_platform=rattler.Platform("osx-arm64"),
            wheel_platform="macosx_14_0_arm64",
            python_headers="include/python3.11",
            link=["-Wl,-undefined,dynamic_lookup"],
            module="_core.abi3.so",
        ),
    }[system]


async def download_python(platform: rattler.Platform, prefix: Path) -> None:
    sources, spec = ["conda-forge"], "python 3.11.*"
    (found,) = await rattler.Gateway().query(sources, [platform], [spec], recursive=False)
    newest = max(found, key=lambda record: record.version)
    await download_and_extract(rattler.Client(), newest.url, prefix)


def main(system: str, folder: Path) -> None:
    python, packages = folder / "python", folder / "packages"
    target = target_for(system, python)
    asyncio.run(download_python(target.conda_platform, python))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    subprocess.run(
        [*pip, f"--platform={target.wheel_platform}", f"--target={packages}", "numpy"], check=True
    )

    includes = [
        packages / "numpy/_core/include",
        python / target.python_headers,
        NATIVE / "include",
    ]
    options = flags.for_compiling(system, includes, debug=False)

    def compile_one(source: Path) -> Path:
        output = folder / f"{source.parent.name}_{source.stem}.o"
        subprocess.run([*target.compiler, *options, "-c", source, "-o", output], check=True)
        return output

    sources = [*core_extension().sources, NATIVE / "shader_files.c"]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_one, map(Path, sources)))
    module = folder / target.module
    link = [*flags.for_linking(system, debug=False), *target.link]
    link += [f"-l{name}" for name in flags.libraries(system)]
    subprocess.run([*target.compiler, "-shared", *objects, *link, "-o", module], check=True)
    print(f"{module.name}: {module.stat().st_size} bytes", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
    os._exit(0)  # rattler's threads can abort an interpreter that shuts down.
