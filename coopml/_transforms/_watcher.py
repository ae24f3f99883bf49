"""Watching which code a trace runs, and so which state it depends on."""

import os
import pickle
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from .. import _core
from ._name_uses import GLOBAL, IMPORT, WHOLE, uses_in
from ._patterns import is_library
from ._reads import ARGUMENTS, Reads

# What these run has no bearing on a result.
_MUTED = frozenset(
    ["importlib", "logging", "warnings", "pprint", "tqdm", "IPython", "ipykernel", "_pytest"]
)
_CLOCKS = "now", "utcnow", "today"
_USE_OUR_RANDOM = (
    "so every replay would repeat its numbers. Use a generator from cm.random.default_rng, made "
    "outside the function, or pass the numbers in as an array"
)


class Watcher:
    """Each piece of state is noted just before the first function that names it runs."""

    def __init__(self, function: object, objects: list[object], names: list[str]) -> None:
        self.state = Reads()
        self._roots: list[Callable[[Reads], None]] = []
        self._users: set[CodeType] = set()  # the user's code that has run
        self._ours: set[CodeType] = set()
        self._generator_states: dict[int, Any] = {}
        self._muted: FrameType | None = None
        self._draws_entropy = False
        # coopml's own formulas read nothing that changes.
        self._is_idle = (
            not objects
            and isinstance(function, FunctionType)
            and is_library(function.__globals__.get("__name__"))
        )
        if not self._is_idle:
            self._add(lambda state: state.add_arguments(objects, names))
            self._add(lambda state: state.add_root(function, getattr(function, "__name__", "")))
            self._learn([])

    def run(self, function: Callable[[], Any]) -> Any:
        """Calls it. If that fails, or does what no replay could, its assignments are undone."""
        if self._is_idle:
            return function()
        profiler, noise = sys.getprofile(), _torch_noise()
        try:
            sys.setprofile(self._on_event)
            try:
                result = function()
            finally:
                sys.setprofile(profiler if callable(profiler) else None)
                if hasattr(profiler, "enable"):  # cProfile's, before Python 3.12
                    profiler.enable()  # type: ignore[union-attr]
            self._add_imports([name for name, uses in self.state.uses.items() if IMPORT in uses])
            self._learn([])
            self._refuse_random_numbers()
            self._refuse_escapes()
        except BaseException:
            self.state.undo()
            self.state.forget()
            raise
        if noise and noise != _torch_noise():
            self.state.unwatchable = "PyTorch's random numbers"
        return result

    def first_change(self) -> str | None:
        """The name of some state that is no longer as it was first seen."""
        state = self.state
        at = _core.first_change(tuple(state.reads), state.results[ARGUMENTS], state.held)
        return state.paths[at] if at else None

    def _add(self, root: Callable[[Reads], None]) -> None:
        self._roots.append(root)
        root(self.state)

    def _add_imports(self, names: list[Any]) -> None:
        for module in filter(None, map(sys.modules.get, names)):
            self._add(lambda state, module=module: state.add_root(module, module.__name__))  # type: ignore[misc]

    def _learn(self, uses: Any) -> None:
        self.state.learn(uses)
        for at, generator in self.state.generators.items():
            if at not in self._generator_states:
                self._generator_states[at] = generator.__getstate__()

    def _on_event(self, frame: FrameType, event: str, callee: Any) -> None:
        if self._muted is not None:
            if frame is self._muted and event == "return":
                self._muted = None
        elif frame.f_code in self._ours:
            pass
        elif event == "call" and frame.f_code not in self._users:
            self._on_call(frame)
        elif event == "c_call":
            self._on_builtin(frame, callee)

    def _on_call(self, frame: FrameType) -> None:
        code, namespace = frame.f_code, frame.f_globals
        module = str(namespace.get("__name__"))
        if module.partition(".")[0] in _MUTED:
            self._muted = frame
        elif not is_library(module):
            self._users.add(code)
            names = {name for name, _ in uses_in(code)}
            self._add(lambda state: state.add_globals(namespace, names))
            self._add_imports([name for name, use in uses_in(code) if use == IMPORT])
            self._learn([(code, WHOLE), *uses_in(code)])
        elif module.startswith("coopml"):
            self._ours.add(code)
        elif (module, code.co_name) == ("random", "seed") and frame.f_locals.get("a") is None:
            self._draws_entropy = True
        elif code.co_argcount:  # A library's method may read all of its object.
            owner = frame.f_locals.get(code.co_varnames[0])
            if owner is os.environ:
                self.state.add_root(owner, "os.environ")
                self._learn([])
            if self.state.has_met(owner):
                self._learn([(id(owner), WHOLE)])

    def _on_builtin(self, frame: FrameType, callee: Any) -> None:
        name = callee.__name__
        if frame.f_code in self._users:
            if callee.__module__ == "time" or name in _CLOCKS or name == "urandom":
                self.state.unwatchable = f"{name}()"
        elif name == "urandom" and frame.f_code.co_name == "getrandbits":
            # RandomState draws entropy even where it has a seed.
            if self.state.uses.get("RandomState") or self.state.uses.get(f"{GLOBAL}RandomState"):
                self.state.unwatchable = "a new RandomState"
            else:
                self._draws_entropy = True

    def _refuse_random_numbers(self) -> None:
        used = None
        for at, before in reversed(self._generator_states.items()):
            generator = self.state.generators[at]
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
        now = Reads()
        for root in self._roots:
            root(now)
        now.learn((name, use) for name, uses in self.state.uses.items() for use in [*uses, WHOLE])
        places = [
            path for x, path in zip(now.results, now.paths, strict=True) if _core.is_placeholder(x)
        ]
        now.forget()
        if places:
            raise TypeError(
                f"jit: the function stores a new Array in {places[0]}, which a replay would not "
                "do. Return it, or write into an Array that is there, as in x[...] = value"
            )


def _torch_noise() -> bytes | None:
    """The state of PyTorch's generator, which its functions use without naming it."""
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    return generator and generator.get_state().numpy().tobytes()
