"""Tracing a function once, and replaying its fused kernels."""

from __future__ import annotations

import functools
import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, overload

from .. import _core
from .._array._host import asnumpy
from .._core import Array
from .._runtime._devices import get_device
from . import _tracing
from ._patterns import is_library
from ._trees import Builder, argument_builder, flatten, leaves, result_builder
from ._watcher import Watcher

if TYPE_CHECKING:
    from ._reads import Read

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES = 256
_MOST_STATES = 4  # for one signature
_TRACES_BEFORE_WARNING = 16
_clock = itertools.count()


class _Trace(NamedTuple):
    graph: _core.Graph
    build_result: Builder
    written_inputs: tuple[int, ...]
    notes: _tracing.Notes
    # The Python state that it depends on, as `_core.first_change` takes it, and its names.
    reads: tuple[Read, ...]
    held: list[object]
    paths: list[str]
    obituaries: list[weakref.ref[Any]]


@dataclass
class _Signature:
    traces: tuple[_Trace, ...] = ()
    last_use: int = 0
    misses: int = 0  # in a row
    culprit: str = ""  # of the last miss


@overload
def jit(function: Callable[P, R], /, *, checks: bool = True) -> Callable[P, R]: ...
@overload
def jit(*, checks: bool = True) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(function: Callable[P, R] | None = None, /, *, checks: bool = True) -> Any:
    """Run a function as a few fused kernels, which are recorded in one call.

    Python runs it again only for a new signature, or after a change in an attribute, a global or a
    closure's variable that it read. The signature is the dtypes, shapes and strides of its arrays,
    and the values of all other arguments. Arrays may sit in tuples, lists, dicts and dataclasses.
    It may write to its Arrays, and use others from outside, but not read any values.

    With `checks=False`, nothing checks the indices, ids and lengths on the device, so no call waits
    for a verdict. One out of range then gives wrong values in place of an exception. Without a
    function, it gives a decorator: `@jit(checks=False)`.
    """
    if function is None:
        return functools.partial(jit, checks=checks)
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    jitted: Any = _Jitted(function, checks)
    if not isinstance(function, FunctionType):
        return functools.update_wrapper(jitted, function, updated=())

    # A function stays one, so that it binds as a method and pickles by its name.
    @functools.wraps(function)
    def replay(*args: Any, **kwargs: Any) -> Any:
        return jitted(*args, **kwargs)

    return replay


class _Jitted:
    def __init__(self, function: Callable[..., Any], checks: bool) -> None:
        self._function, self._checks = function, checks
        scope, _, name = getattr(function, "__qualname__", "").rpartition(".")
        self._method = name if scope and not scope.endswith("<locals>") else None
        self._signatures: dict[Hashable, _Signature] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # Traces belong to one process.
        return functools.partial(jit, checks=self._checks), (self._function,)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _core.is_tracing():
            with _tracing.checking(self._checks):
                return self._function(*args, **kwargs)
        # `self` is watched and not taken apart, even if it is a dataclass.
        receives = self._method is not None and bool(args) and self._is_receiver(type(args[0]))
        objects, rest = ([args[0]], args[1:]) if receives else ([], args)
        found: Any = rest
        structure: Hashable
        if kwargs or not _core.all_arrays(rest):
            found = []
            structure = flatten((rest, kwargs) if kwargs else rest, found, objects), not kwargs
            inputs = _on_device(found)
        else:
            structure, inputs = None, rest
        if _core.recorder() is not None:  # The tape must see each primitive.
            return self._call_plainly(args[:receives], rest, kwargs, inputs)
        if receives:
            structure = structure, id(args[0])
        try:
            signature = self._signatures.get((structure, _core.signature(inputs)))
        except TypeError as error:
            raise TypeError(
                f"jit: an argument that is no array, tuple, list or dict must be hashable ({error})"
            ) from None
        for trace in signature.traces if signature else ():
            assert signature
            if not trace.reads or not (at := _core.first_change(trace.reads, objects, trace.held)):
                signature.last_use, signature.misses = next(_clock), 0
                break
            signature.culprit = trace.paths[at]
        else:
            # The first run needs the hooks' owners, even those that the function has made itself.
            trace, culprit, _owners = _trace(
                self._function, args, kwargs, inputs, objects, receives, self._checks
            )
            # Asked again, because tracing may have chosen the default device.
            self._keep((structure, _core.signature(inputs)), trace, culprit)

        for number in trace.written_inputs:
            if found[number] is not inputs[number]:
                raise TypeError(
                    "jit: the function writes to a NumPy array that it was given, which would "
                    "change only a copy on the device. Pass coopml.asarray(x) instead"
                )
        notes = trace.notes
        # Without jit, values from the host are checked at once.
        waits = notes.awaits_checks or (notes.checks and any(type(x) is not Array for x in found))
        if notes.hooks or notes.draws:
            outputs = _run_with_hooks(trace, inputs, waits)
        else:
            outputs = trace.graph.run(inputs, b"", waits)
        if outputs is None:  # It writes to memory that it has under two names.
            return self._call_plainly(args[:receives], rest, kwargs, inputs)
        return trace.build_result(iter(outputs))

    def _call_plainly(
        self, receiver: tuple[Any, ...], args: Any, kwargs: Any, inputs: tuple[Array, ...]
    ) -> Any:
        args, kwargs = argument_builder((args, kwargs))(iter(inputs))
        return self._function(*receiver, *args, **kwargs)

    def _is_receiver(self, kind: type) -> bool:
        has_method = hasattr(kind, self._method or "")
        return has_method and not (is_library(kind.__module__) or issubclass(kind, tuple))

    def _keep(self, key: Hashable, trace: _Trace, culprit: str | None) -> None:
        """Caches a trace under its signature.

        `culprit` names what keeps the trace from being replayed, if anything does.
        """
        signatures = self._signatures
        with self._lock:
            if key not in signatures and len(signatures) == _MOST_SIGNATURES:
                del signatures[min(signatures, key=lambda each: signatures[each].last_use)]
            signature = signatures.setdefault(key, _Signature())
            signature.last_use = next(_clock)
            signature.misses += 1
            if culprit is None:
                _drop_with_its_objects(trace, signature)
                signature.traces = (trace, *signature.traces[: _MOST_STATES - 1])
        if signature.misses == _TRACES_BEFORE_WARNING:
            warnings.warn(
                f"jit has traced {_name_of(self._function)} for {signature.misses} calls in a row, "
                f"which is slow, because {culprit or signature.culprit} may differ each time. Pass "
                "what changes as an array, or write it into an Array that stays",
                RuntimeWarning,
                stacklevel=4,
            )


def _drop_with_its_objects(trace: _Trace, signature: _Signature) -> None:
    """Arranges to drop a trace when an object that it has read dies.

    It cannot match again, and only holds memory.
    """
    place, graph = weakref.ref(signature), id(trace.graph)

    def drop(path: str, _: object) -> None:
        if own := place():
            own.traces = tuple(each for each in own.traces if id(each.graph) != graph)
            own.culprit = path

    for read, path in zip(trace.reads, trace.paths[2:], strict=True):
        if type(read.pattern) is weakref.ref and (value := read.pattern()) is not None:
            trace.obituaries.append(weakref.ref(value, functools.partial(drop, path)))


def _run_with_hooks(
    trace: _Trace, inputs: tuple[Array, ...], waits: bool
) -> tuple[Array, ...] | None:
    hooks, outputs = trace.notes.hooks, None
    try:
        late = b"".join([before(owner()) or b"" for owner, before, _ in hooks])
        if trace.notes.draws:
            with _tracing.draw_lock:
                outputs = trace.graph.run(inputs, late, waits)
        else:
            outputs = trace.graph.run(inputs, late, waits)
    finally:
        for owner, _, on_failure in hooks if outputs is None else ():
            if on_failure:
                on_failure(owner())
    return outputs


def _trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    inputs: tuple[Array, ...],
    objects: list[object],
    receives: bool,
    checks: bool,
) -> tuple[_Trace, str | None, list[object]]:
    """The trace, what keeps it from being replayed if anything does, and its hooks' owners."""
    notes, builders = _tracing.Notes(may_check=checks), []
    parameters = _parameters(function)
    names = {
        id(x): path for path, x in _leaves(parameters[receives:], args[receives:], kwargs).items()
    }
    names |= dict(zip(map(id, args[:receives]), (*parameters, "self"), strict=False))
    watcher = Watcher(function, objects, [names[id(each)] for each in objects])

    def call(stand_ins: tuple[Array, ...]) -> Any:
        own_args, own_kwargs = argument_builder((args[receives:], kwargs))(iter(stand_ins))
        before = _leaves(parameters[receives:], own_args, own_kwargs)
        result = function(*args[:receives], *own_args, **own_kwargs)
        after = _leaves(parameters[receives:], own_args, own_kwargs)
        for path in before | after:
            if before.get(path, before) is not after.get(path, after):
                raise TypeError(
                    f"jit: the function changes a list or dict, or a dataclass, that it was given, "
                    f"at {path}. A replay would not: return the new values, or write into the "
                    "arrays with x[...] = value"
                )
        if any(_core.trace_version(x)[2] != writes for x, writes in notes.false_views.values()):
            raise TypeError(
                "jit: the function writes into a[i], where i is an Array, which would change only "
                "a copy. Write a[i, j] = value or a[i] += value instead"
            )
        if isinstance(result, Iterator):
            raise TypeError("jit: an iterator cannot be replayed. Return a tuple or a list")
        return result

    def run(*stand_ins: Array) -> tuple[Array, ...]:
        _tracing.thread.notes = notes
        try:
            result = watcher.run(lambda: call(stand_ins))
        finally:
            del _tracing.thread.notes
            notes.done.clear()
            notes.false_views.clear()
        outputs: list[Array] = []
        builders.append(result_builder(result, outputs, set(map(id, watcher.state.results))))
        return tuple(outputs)

    graph = _core.trace(_name_of(function).lstrip("_"), run, inputs)
    state = watcher.state
    culprit = notes.unwatchable or state.unwatchable or watcher.first_change()
    for dependency in notes.dependencies:
        state.add_value(*dependency)
    written = tuple(filter(graph.writes, range(len(inputs))))
    owners, notes.owners, notes.dependencies = notes.owners, [], []
    trace = _Trace(
        graph, builders[0], written, notes, tuple(state.reads), state.held, state.paths, []
    )
    state.forget()
    return trace, culprit, owners


def _parameters(function: object) -> tuple[str, ...]:
    code = function.__code__ if isinstance(function, FunctionType) else None
    return code.co_varnames[: code.co_argcount] if code else ()


def _leaves(names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, object]:
    named = [(names[k] if k < len(names) else f"argument {k}", x) for k, x in enumerate(args)]
    return dict(pair for name, x in [*named, *kwargs.items()] for pair in leaves(x, name))


def _name_of(function: object) -> str:
    return getattr(function, "__name__", "fused")


def _on_device(arrays: list[Any]) -> tuple[Array, ...]:
    for each in arrays:
        if type(each) is not Array:
            device = next((x.device for x in arrays if type(x) is Array), None) or get_device()
            return tuple(x if type(x) is Array else on_device(x, device) for x in arrays)
    return tuple(arrays)


def on_device(values: Any, device: _core.Device) -> Array:
    """Uploads an argument.

    64 bits become 32 where the device has no more, as a network or an index would take them.
    """
    values = asnumpy(values)
    if values.dtype.kind == "c":
        values = values if "float64" in device.features else values.astype("complex64")
    elif values.itemsize == 8 and values.dtype.name.removeprefix("u") not in device.features:
        narrow = values.astype(f"{values.dtype.kind}4")
        values = narrow if narrow.dtype.kind == "f" or (narrow == values).all() else values
    return _core.asarray(values, None, device, None)
