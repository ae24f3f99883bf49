"""Watching which of the user's code a trace runs, and so which state it depends on."""

import pickle
import sys
from collections.abc import Callable, Hashable
from types import CodeType, FrameType, FunctionType
from typing import Any

from . import _core
from ._name_uses import IMPORT, WHOLE, uses_in
from ._reads import ARGUMENTS, Reads, is_library

_USE_OUR_RANDOM = (
    "so every replay would repeat its numbers. Use a generator from cm.random.default_rng, made "
    "outside the function, or pass the numbers in as an array"
)


class Watcher:
    """Each piece of state is noted just before the first function that names it runs."""

    def __init__(self, function: object, objects: list[object], names: list[str]) -> None:
        self._uses: dict[str, set[Hashable]] = {}
        self._ran: set[CodeType] = set()
        self._roots = function, objects, names
        self._globals: list[dict[str, object]] = []
        self._generator_states: dict[int, Any] = {}
        self._muted: FrameType | None = None
        self._draws_entropy = False
        # coopml's own formulas read nothing that changes.
        self._is_idle = (
            not objects
            and isinstance(function, FunctionType)
            and is_library(function.__globals__.get("__name__"))
        )
        self.state = Reads(self._uses, self._ran)
        if not self._is_idle:
            self._add_roots(self.state)

    def run(self, function: Callable[[], Any]) -> Any:
        """Calls it. If that fails, or does what no replay could, its changes are undone."""
        if self._is_idle:
            return function()
        profiler = sys.getprofile()
        try:
            sys.setprofile(self._on_event)
            try:
                result = function()
            finally:
                sys.setprofile(profiler if callable(profiler) else None)
                if hasattr(profiler, "enable"):  # cProfile's, before Python 3.12
                    profiler.enable()  # type: ignore[union-attr]
            self._extend()
            self._refuse_random_numbers()
            self._refuse_escapes()
        except BaseException:
            self.state.undo()
            self.state.forget()
            raise
        return result

    def first_change(self) -> str | None:
        """The name of some state that is no longer as it was first seen."""
        state = self.state
        at = _core.first_change(tuple(state.reads), state.results[ARGUMENTS], state.held)
        return state.paths[at] if at else None

    def _add_roots(self, state: Reads) -> None:
        function, objects, names = self._roots
        state.add_arguments(objects, names)
        state.add_function(function)
        for namespace in self._globals:
            state.add_globals(namespace)

    def _on_event(self, frame: FrameType, event: str, callee: Any) -> None:
        if self._muted is not None:
            if frame is self._muted and (event == "return" or callee is print):
                self._muted = None
        elif event == "call" and frame.f_code not in self._ran:
            self._on_call(frame)
        elif event == "c_call":
            self._on_builtin(frame, callee)

    def _on_call(self, frame: FrameType) -> None:
        module = frame.f_globals.get("__name__")
        if not is_library(module):
            self._ran.add(frame.f_code)
            self._globals.append(frame.f_globals)
            self.state.add_globals(frame.f_globals)
            for name, uses in uses_in(frame.f_code).items():
                self._uses.setdefault(name, set()).update(uses)
            self._extend()
        elif module in ("importlib._bootstrap", "logging", "warnings"):
            self._muted = frame  # They run code that has no bearing on the result.

    def _on_builtin(self, frame: FrameType, callee: Any) -> None:
        if callee is print:
            self._muted = frame
        elif frame.f_code in self._ran:
            if callee.__module__ == "time" or "rand" in callee.__name__:
                self.state.unwatchable = f"{callee.__name__}()"
        elif callee.__name__ == "urandom" and frame.f_code.co_name == "getrandbits":
            self._draws_entropy = True

    def _extend(self) -> None:
        for name in [name for name, uses in self._uses.items() if IMPORT in uses]:
            if module := sys.modules.get(name):
                self.state.add_function(module)
        self.state.extend()
        for at, generator in self.state.generators.items():
            if at not in self._generator_states:
                self._generator_states[at] = generator.__getstate__()

    def _refuse_random_numbers(self) -> None:
        used = None
        for at, before in reversed(self._generator_states.items()):
            generator: Any = self.state.generators[at]
            if pickle.dumps(generator.__getstate__()) != pickle.dumps(before):
                generator.__setstate__(before)
                used = self.state.paths[at]
        if used is not None:
            raise TypeError(f"jit: the function draws from {used} on the host, {_USE_OUR_RANDOM}")
        if self._draws_entropy:
            raise TypeError(f"jit: the function seeds a generator on the host, {_USE_OUR_RANDOM}")

    def _refuse_escapes(self) -> None:
        if not self.state.logs and self.first_change() is None:
            return
        now = Reads({name: {WHOLE} for name in self._uses}, self._ran)
        self._add_roots(now)
        now.extend()
        results = now.results
        now.forget()
        for value, path in zip(results, now.paths, strict=True):
            if _core.is_placeholder(value):
                raise TypeError(
                    f"jit: the function stores a new Array in {path}, which a replay would not do. "
                    "Return it, or write into an Array that is there, as in x[...] = value or "
                    "x += value"
                )
