"""The table of primitives: the few operations that all functions of arrays are written in.

A primitive runs in the core, whose planner also settles its shapes and dtypes, or is a function
here. Its gradient comes from rules, in `_rules/`, or else from its definition in other primitives.
Views are no primitives: gradients belong to memory, whichever view reads or writes it.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, cast

from .. import _core
from .._core import Array
from ._jit import jit

Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    """`function(dy, **values)` gives the gradient of each argument in `of`, or None for zero.

    Only the values that it `reads` are saved. Besides the arguments, those may be `y`, the result;
    `shape`, that of the first in `of`; and `wanted`, those in `of` whose gradients are needed.
    Broadcast axes are summed afterwards. Gradients are float32, or float64 for float64 values.
    """

    of: tuple[str, ...]
    reads: tuple[str, ...]
    function: Callable[..., Any]


@dataclass(eq=False)
class Primitive:
    name: str
    run: Callable[..., Any]
    parameters: tuple[str, ...]
    definition: Callable[..., Any] | None = None
    rules: list[Rule] = field(default_factory=list)
    inline: bool = False  # Under `grad`, its definition runs in its place.
    fuses: bool = False  # Each gradient of its definition is a few fused kernels.
    writes: bool = False  # into its first argument
    updates: bool = False  # Its output's earlier values still count, so `dy` stays theirs too.

    def __call__(self, *args: Any) -> Any:
        tape = _core.recorder()
        return self.run(*args) if tape is None else tape.record(self, args)


PRIMITIVES: dict[str, Primitive] = {}


def primitive(run: Callable[..., Any], name: str = "", of: str = "", **options: Any) -> Primitive:
    """Adds a row to the table. `of` names the parameters of a function of the core."""
    name = name or run.__name__.lstrip("_")
    assert name not in PRIMITIVES, name
    PRIMITIVES[name] = Primitive(name, run, tuple(of.split()) or parameters_of(run), **options)
    return PRIMITIVES[name]


def formula(definition: Function) -> Function:
    """A jitted function whose gradient computes it again, and so saves only its arguments."""
    return cast("Function", primitive(jit(definition), definition=definition, fuses=True))


def gradient_of(name: str, of: str) -> Callable[[Function], Function]:
    """Gives a primitive the rule for these arguments."""

    def register(function: Function) -> Function:
        reads = parameters_of(function)[1:]
        PRIMITIVES[name].rules.append(Rule(tuple(of.split()), reads, function))
        return function

    return register


def definition_of(name: str, **options: bool) -> Callable[[Function], Function]:
    def register(definition: Function) -> Function:
        vars(PRIMITIVES[name]).update(options, definition=definition)
        return definition

    return register


def parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    code = inspect.unwrap(function).__code__
    return tuple(code.co_varnames[: code.co_argcount])


class _Recording:
    """No Python runs as it is entered or left, so Ctrl-C cannot leave a tape behind."""

    __enter__, __exit__ = property(attrgetter("_enter")), property(attrgetter("_exit"))

    def __init__(self, tape: object) -> None:
        self._enter = partial(_core.set_recorder, tape)
        self._exit = partial(_core.set_recorder, _core.recorder())


recording = cast("Callable[[object], AbstractContextManager[None]]", _Recording)


def constant(x: Array) -> Array:
    """`x`, or under `grad` a copy through which no gradient flows."""
    if _core.recorder() is None:
        return x
    with recording(None):
        return x.copy()


def _matmul(a: Any, b: Any, dtype: Any, precision: str, out: Array | None = None) -> Array:
    return _core.matmul(a, b, out, dtype, precision)


# The core hands these to the thread's tape by their names.
for _name in _core.OPERATIONS:
    primitive(getattr(_core, _name), of="a b c")
primitive(Array.astype, "copy", "x dtype")
primitive(Array.numpy, "download", "x")
primitive(lambda x, value: x.__setitem__(..., value), "assign", writes=True)
primitive(_core.reduce, of="name x axes keepdims dtype")
primitive(_core.scan, of="name x axis dtype include_initial")
primitive(_core.sort, of="x descending keep values positions")
primitive(_core.fft, of="x axis length kept parts inverse scale doubles")
primitive(_core.gather, of="x positions clips")
primitive(_core.scatter, of="x positions values", writes=True, updates=True)
primitive(_matmul, of="a b dtype precision")
primitive(_core.linear, of="x weight bias activation residual dtype precision format")
primitive(_core.conv2d, of="x weight bias residual slide groups activation")
primitive(_core.pool2d, of="x size slide averages rounds_up counts_padding")
primitive(_core.attention, of="q k v mask length scale fill causal")
