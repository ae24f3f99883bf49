"""Options for GCC, MinGW-w64 and Clang. A `system` is a value of sys.platform."""

from pathlib import Path

from . import switches

# Python's own flags have -fwrapv, which would hide signed overflow.
_SANITIZE = [
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "-fno-wrapv",
    "-fno-omit-frame-pointer",
    "-O1",
    "-g1",
]
# MinGW-w64's own printf has C99's formats, and Python's headers know only MSVC's word size.
_WINDOWS = ["-D__USE_MINGW_ANSI_STDIO=1", "-DMS_WIN64="]


def for_compiling(system: str, includes: list[Path], *, debug: bool) -> list[str]:
    return [
        "-std=c11",
        *(["-Og", "-g"] if debug else ["-O2", "-g0"]),
        *(_SANITIZE if switches.sanitizers() else []),
        *(_WINDOWS if system == "win32" else ["-fvisibility=hidden"]),
        "-Wall",
        "-Wextra",
        *(["-Werror"] if switches.warnings_are_errors() else []),
        "-DPy_LIMITED_API=0x030B0000",
        f"-I{Path('csrc').absolute()}",
        *(f"-isystem{folder.absolute()}" for folder in includes),
    ]


def for_linking(system: str, *, debug: bool) -> list[str]:
    strip = [] if debug or system == "darwin" else ["-s"]
    # On Windows, the compiler's runtime is not on the user's machine.
    runtime = ["-static"] if system == "win32" else []
    return [*(_SANITIZE if switches.sanitizers() else strip), *runtime]


def libraries(system: str) -> list[str]:
    return {"win32": ["python3"], "darwin": []}.get(system, ["m", "pthread", "dl"])
