"""Putting together and compiling the source of a user's kernel, for one set of argument types."""

import hashlib
import re
import struct
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from .. import _core
from .._array._dtypes import DtypeInfo
from .._core import TIERS, Array, CompileError, Device
from ._arguments import DTYPES, ArrayArgument, Kind, ScalarArgument, describe_scalar
from ._cost import Cost, estimate
from ._rewrite import PREFIX, Callee, Rewriter, Site
from ._text import Place, Text, is_reserved
from ._tokens import ArgumentError, Part, explain_log

COOPVEC = TIERS.index("coopvec")
# lavapipe gives wrong results, silently, past 80 nested branches. Some are coopml's own.
_MOST_CPU_BRANCHES = 64
_DOUBLE = re.compile(r"double|float64_t|(d|f64)(vec|mat)[234x]+|[\d.][\d.eE+-]*(lf|LF)")


def check_names(names: Mapping[str, object], what: str) -> None:
    for name in names:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} cannot name {what} in GLSL")
        if is_reserved(name) or name == "i":
            meaning = "the thread's index" if name == "i" else "part of GLSL"
            raise ValueError(f"{name!r} cannot name {what}, because it is {meaning}")


class Function(Protocol):
    """What a kernel's text can call."""

    def arrays(self, device: Device) -> list[Array]:
        """The arrays that it needs, as they are now."""

    def emit(self, source: "Source", name: str) -> tuple[float, set[Place]]:
        """Define it, taking its arrays in order. Gives its cost and its `out` parameters."""


class Source:
    """Collects the definitions. `layouts` is what `_core.user_layouts` gave for all the arrays."""

    def __init__(self, device: Device, layouts: bytes, debug: bool, with_runs: bool) -> None:
        self.device = device
        self.has_runs = self.has_own_vectors = False
        self.tier = 0
        self.staged_pitch = 0  # of shaders/user/subgroup.glsl, if any network needs that
        self.vector_shapes: set[object] = set()  # of the networks on cooperative vectors
        self.sites: list[Site] = []
        self.fixed_scalars = bytearray()  # they follow those of the call
        self.signatures: dict[str, str] = {}  # of the networks, for errors
        self._allowed_tiers = layouts[0]
        self._arrays: list[ArrayArgument] = []
        self._word = 0
        for number, (dtype, rank, *flags) in enumerate(struct.iter_unpack("BB??", layouts[1:])):
            dtype_name = list(DTYPES)[dtype]
            self._arrays.append(ArrayArgument("", number, self._word, dtype_name, rank, *flags))
            self._word += 1 + 2 * rank
        self._taken = 0
        self._written = debug << len(self._arrays) - 1
        self._pieces: list[str] = []
        self._included: set[str | DtypeInfo] = set()
        self._parts: list[Part] = []
        self._prefixes = 0
        self._declarations: list[str] = []
        self._unused: list[str] = []
        self._refusal: Exception | None = None
        self._is_repeatable = True
        self._with_runs = with_runs
        self._functions: set[str] = set()
        self.include("user/arrays.glsl", DEBUG=int(debug))

    def take_array(self) -> int:
        """The number of the next array."""
        self._taken += 1
        return self._taken - 1

    def add(self, code: str) -> None:
        self._pieces.append(code)

    def include(self, path: str, **defines: object) -> None:
        """Include a file of shaders/ after those of its defines that are not None."""
        self._pieces += [
            f"#define {k} {value}" for k, value in defines.items() if value is not None
        ]
        self._pieces.append(f'#include "{path}"')

    def include_once(self, path: str, **defines: object) -> None:
        if path not in self._included:
            self._included.add(path)
            self.include(path, **defines)

    def new_prefix(self) -> str:
        self._prefixes += 1
        return f"cm{self._prefixes}U"

    def add_text(
        self,
        text: Text,
        kinds: Mapping[str, Kind],
        functions: Mapping[str, Function],
        entry: tuple[str, str] | None = None,
    ) -> tuple[Cost, str]:
        """Add the kernel's own text, or one whose function `entry[0]` is to be named `entry[1]`.

        Gives its cost, and the format of its scalars for the struct module.
        """
        check_names(kinds, "an argument")
        arguments = {name: self._take(name, kind) for name, kind in kinds.items()}
        codes = (each.format for each in arguments.values() if isinstance(each, ScalarArgument))
        scalar_format = "=" + "".join(codes)
        prefix, callees, costs = self.new_prefix(), {}, {}
        for name, function in functions.items():
            costs[name], results = function.emit(self, prefix + name)
            callees[name] = Callee(prefix + name, results)
        if entry is None:
            arguments["i"] = ScalarArgument("i", "int", DTYPES["int32"], "cm_thread", "")
        else:
            callees[entry[0]] = Callee(entry[1], set())

        self._check_features(text)
        self._functions |= {*text.functions, *callees}
        rewriter = Rewriter(
            text, prefix, arguments, callees, self.sites, self._functions, self._with_runs
        )
        if rewriter.loops:
            self.has_runs = True
            self.include_once("user/runs.glsl")
        self.add(rewriter.code(len(self._parts) + 1))
        self._parts += text.parts
        self._is_repeatable &= rewriter.is_repeatable
        self._unused += [name for name in kinds if name not in rewriter.used]
        for array in rewriter.written:
            self._written |= 1 << array.number
            if kinds[array.name] is np.ndarray:
                self._refusal = TypeError(
                    f"the kernel writes to {array.name}, which is on the host, so only a copy "
                    f"would change. Pass coopml.asarray({array.name}), and read that afterwards"
                )
        return estimate(text, arguments, costs, entry and entry[0]), scalar_format

    def compile(self, name: str, arrays: list[Array]) -> _core.UserKernel:
        defines = [
            f"#define STAGED_PITCH {self.staged_pitch}",
            f"#define REPEATS_LAST {int(self.staged_pitch > 0 and self._is_repeatable)}",
        ]
        code = "\n".join([*defines, *self._pieces, ""])
        digest = hashlib.sha256(code.encode()).hexdigest()
        kernel = _core.UserKernel(name, code, digest, self.tier, self._written, self.device)
        words = self._word - self._arrays[-1].word - 1
        try:
            kernel.compile(arrays, bytes(4 * words))
        except CompileError as error:
            raise self._explained(str(error)) from None
        # Only now, because a syntax error can hide a use or feign one.
        if self._unused:
            names = ", ".join(map(repr, self._unused))
            raise TypeError(f"{name} got arguments that its text does not use: {names}")
        if self._refusal:
            raise self._refusal
        return kernel

    def _take(self, name: str, kind: Kind) -> ArrayArgument | ScalarArgument:
        argument: ArrayArgument | ScalarArgument
        if kind is Array or kind is np.ndarray:
            argument = self._arrays[self.take_array()]._replace(name=name)
            self._declarations.append(f"{argument.dtype.glsl} {name}[]")
        else:
            argument = describe_scalar(name, kind, self._word, self.device)
            self._word += struct.calcsize("=" + argument.format) // 4
            self._declarations.append(f"{argument.type} {name}")
        if (dtype := argument.dtype) not in self._included:
            self._included.add(dtype)
            self.include("user/dtype.glsl", T=dtype.tag, BYTES=dtype.size, TYPE=dtype.glsl)
        return argument

    def _check_features(self, text: Text) -> None:
        """Refuses GLSL that needs features which the device lacks.

        glslang accepts these for any device, and a driver that lacks them may crash.
        """
        if "coopvecNV" in text.words:
            if not self._allowed_tiers >> COOPVEC & 1:
                message = f"the coopvec tier is not available on {self.device.name}"
                raise text.error(text.words.index("coopvecNV"), message)
            self.tier, self.has_own_vectors = COOPVEC, True
        is_cpu = self.device.kind == "cpu"
        if is_cpu and (deep := text.nested_deeper_than(_MOST_CPU_BRANCHES, "if")):
            message = f"a CPU driver takes {_MOST_CPU_BRANCHES} nested branches, `else if` included"
            raise text.error(deep, f"{message}: use a switch")
        if "float64" not in self.device.features:
            for at, word in enumerate(text.words):
                if _DOUBLE.fullmatch(word):
                    raise text.error(at, f"{self.device.name} has no float64")

    def _explained(self, log: str) -> CompileError:
        called = re.search(r"'(\w+)' : no matching overloaded function", log)
        explained = explain_log(PREFIX.sub("", log), self._parts)
        if explained is None:
            if linked := re.search(rf"(Recursion|No function def).*\s+{PREFIX.pattern}(\w+)", log):
                fault = "is recursive, which GLSL forbids"
                fault = fault if linked[1] == "Recursion" else "is declared but never defined"
                return CompileError(f"the function {linked[2]!r} {fault}")
            return CompileError(log)
        message, place = explained
        kind = CompileError
        if missing := re.match(r"'(\w+)' : undeclared identifier", message):
            kind, message = ArgumentError, f"{missing[1]!r} is neither declared nor an argument"
            if self._unused:
                message += f" (given but not used: {', '.join(map(repr, self._unused))})"
        elif called and called[1] in self.signatures and "no matching" in message:
            name = PREFIX.sub("", called[1])
            message = f"these arguments do not fit {name}({self.signatures[called[1]]})"
        elif message.startswith("'cm_locate'"):
            message = "an index must be an integer"
        elif stored := re.match(r"'cm_store_(\w+)'", message):
            dtype = next(name for name, each in DTYPES.items() if each.tag == stored[1])
            message = f"a {dtype} element takes a {DTYPES[dtype].glsl}: convert the value first"
        listing = f"\nThe arguments are: {', '.join(self._declarations)}" * bool(self._declarations)
        return kind(f"{message}\nin {place}{listing}")
