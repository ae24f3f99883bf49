"""Tracing a function once, and replaying its fused kernels."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from . import _core
from ._core import Array

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES = 256
_tracing = threading.local()


class _Trace(NamedTuple):
    graph: _core.Graph
    # What the function returned. The graph gives its Arrays, then each check's evidence and flag.
    result: object
    complaints: tuple[Callable[[Array], str], ...]
    written_inputs: tuple[int, ...]
    locks: tuple[threading.Lock, ...]


def jit(function: Callable[P, R], /) -> Callable[P, R]:
    """Run a function as a few fused kernels, which are recorded in one call.

    Python runs it once for each signature: the dtypes, shapes and strides of its arrays, and the
    values of all other arguments. Arrays may sit in tuples, lists and dicts. It may write to its
    Arrays, and use others from outside, but not read any values.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    jitted: Any = _Jitted(function)
    if not isinstance(function, FunctionType):
        return cast("Callable[P, R]", functools.update_wrapper(jitted, function, updated=()))

    # A function stays one, so that it binds as a method and pickles by its name.
    @functools.wraps(function)
    def replay(*args: Any, **kwargs: Any) -> Any:
        return jitted(*args, **kwargs)

    return replay


class _Jitted:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._traces: dict[Hashable, _Trace] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # Traces belong to one process.
        return jit, (self._function,)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, traces = self._function, self._traces
        if _core.is_tracing():
            return function(*args, **kwargs)
        found: list[Any] = []
        structure = _flatten((args, kwargs) if kwargs else args, found), not kwargs
        inputs = _on_device(found)
        try:
            trace = traces.get((structure, _core.signature(inputs)))
        except TypeError as error:
            raise TypeError(
                f"jit: an argument that is no array, tuple, list or dict must be hashable ({error})"
            ) from None
        if trace is None:
            trace = _trace(function, (args, kwargs), inputs)
            with self._lock:
                if len(traces) == _MOST_SIGNATURES:
                    del traces[next(iter(traces))]
                # Asked again, because tracing may have chosen the default device.
                traces[structure, _core.signature(inputs)] = trace

        for number in trace.written_inputs:
            if found[number] is not inputs[number]:
                raise TypeError(
                    "jit: the function writes to a NumPy array that it was given, which would "
                    "change only a copy on the device. Pass coopml.asarray(x) instead"
                )
        outputs, fault = _run(trace, inputs, trace.locks)
        if outputs is None:  # It writes to memory that it has under two names.
            args, kwargs = _refill((args, kwargs), iter(inputs))
            return function(*args, **kwargs)
        if fault:
            checks = outputs[-2 * len(trace.complaints) :]
            first = [*map(bool, checks[1::2])].index(True)
            raise IndexError(trace.complaints[first](checks[2 * first]))
        return _refill(trace.result, iter(outputs), Array)


def raise_after_run(
    flag: Array, complaint: Callable[[Array], str], evidence: Array | None = None
) -> None:
    """While tracing: each run is to wait for this 0-d flag, and raise IndexError if it is set.

    The message is `complaint` of that run's `evidence`.
    """
    earlier = fault_so_far()
    flag = flag if earlier is None else flag | earlier
    _tracing.checks.append((flag, flag if evidence is None else evidence, complaint))


def fault_so_far() -> Array | None:
    """While tracing: whether any of those flags is set, if there are any."""
    return _tracing.checks[-1][0] if _core.is_tracing() and _tracing.checks else None


def once_per_trace(function: Callable[..., R], *args: Hashable | Array) -> R:
    """`function(*args)`, which nothing may write to. A trace reuses it until an input changes."""
    if not _core.is_tracing():
        return function(*args)
    parts = (
        (x.dtype, x.shape, x.strides, _core.trace_version(x)) if isinstance(x, Array) else x
        for x in args
    )
    if (key := (function, *parts)) not in _tracing.done:
        # Keeping the arguments keeps their buffers' addresses from being used again.
        _tracing.done[key] = function(*args), args
    result: R = _tracing.done[key][0]
    return result


def hold_during_run(lock: threading.Lock) -> None:
    """If tracing: each run is to hold this lock."""
    if _core.is_tracing():
        _tracing.locks.add(lock)


def _run(
    trace: _Trace, inputs: tuple[Array, ...], locks: tuple[threading.Lock, ...]
) -> tuple[tuple[Array, ...] | None, bool]:
    """The outputs, and whether a check has failed."""
    if locks:
        # Ctrl-C can strike inside an ExitStack, and leave a lock held for good.
        with locks[0]:
            return _run(trace, inputs, locks[1:])
    return trace.graph.run_checked(inputs) if trace.complaints else (trace.graph.run(inputs), False)


def _trace(function: Callable[..., Any], arguments: Any, inputs: tuple[Array, ...]) -> _Trace:
    checks: list[tuple[Array, Array, Callable[[Array], str]]] = []
    locks: set[threading.Lock] = set()
    results = []

    def run(*stand_ins: Array) -> tuple[Array, ...]:
        args, kwargs = _refill(arguments, iter(stand_ins))
        before = _identify((args, kwargs))
        _tracing.checks, _tracing.locks, _tracing.done = checks, locks, {}
        try:
            results.append(function(*args, **kwargs))
        finally:
            _tracing.done.clear()
        if _identify((args, kwargs)) != before:
            raise TypeError(
                "jit: the function changes a list or dict that it was given, which a replay would "
                "not do. Return the new values, or write into the arrays with x[...] = value"
            )
        if isinstance(results[0], Iterator):
            raise TypeError("jit: an iterator cannot be replayed. Return a tuple or a list")
        outputs: list[Any] = []
        _flatten(results[0], outputs, Array)
        return *outputs, *(each for flag, evidence, _ in checks for each in (evidence, flag))

    name = getattr(function, "__name__", "fused").lstrip("_")
    graph = _core.trace(name, run, inputs)
    complaints = tuple(complaint for *_, complaint in checks)
    written = tuple(filter(graph.writes, range(len(inputs))))
    # All runs take their locks in one order, so none waits for another in a circle.
    return _Trace(graph, results[0], complaints, written, tuple(sorted(locks, key=id)))


def _on_device(arrays: list[Any]) -> tuple[Array, ...]:
    for each in arrays:
        if type(each) is not Array:
            device = next((x.device for x in arrays if type(x) is Array), None)
            return tuple(
                x if type(x) is Array else _core.asarray(x, None, device, None) for x in arrays
            )
    return tuple(arrays)


def _flatten(tree: Any, arrays: list[Any], kinds: Any = (Array, np.ndarray)) -> Any:
    """Append the tree's arrays, and return a key for all the rest of it."""
    if isinstance(tree, kinds):
        arrays.append(tree)
        return None
    kind = type(tree)
    if isinstance(tree, (tuple, list)):
        return kind, *[_flatten(item, arrays, kinds) for item in tree]
    if isinstance(tree, dict):
        return kind, *[(name, _flatten(item, arrays, kinds)) for name, item in tree.items()]
    # As keys, -0.0 would equal 0.0, and NaN nothing.
    if kind is float:
        return kind, tree.hex()
    if isinstance(tree, np.generic):
        return kind, tree.tobytes()
    return kind, (tree.start, tree.stop, tree.step) if kind is slice else tree


def _refill(tree: Any, arrays: Iterator[Array], kinds: Any = (Array, np.ndarray)) -> Any:
    """A copy of the tree with other arrays."""
    if isinstance(tree, kinds):
        return next(arrays)
    if isinstance(tree, (tuple, list)):
        items = [_refill(item, arrays, kinds) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    if isinstance(tree, dict):
        copy = tree.copy()
        copy.update({name: _refill(item, arrays, kinds) for name, item in tree.items()})
        return copy
    return tree


def _identify(tree: Any) -> Any:
    arrays: list[Any] = []
    return _flatten(tree, arrays), [id(each) for each in arrays]
