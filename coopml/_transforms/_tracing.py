"""What the library's functions tell the trace that they run in."""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _core
from .._core import Array, Device

R = TypeVar("R")
Owner = TypeVar("Owner")

# Held from a draw of random numbers until its generator's state has advanced.
draw_lock = threading.RLock()


class Hook(NamedTuple):
    owner: weakref.ref[Any]
    before: Callable[[Any], bytes | None]
    on_failure: Callable[[Any], None] | None


@dataclass
class Notes:
    """What a replay needs besides its kernels."""

    hooks: list[Hook] = field(default_factory=list)
    late_size: int = 0
    draws: bool = False  # It must hold `draw_lock`.
    checks: bool = False  # It has checks on the device,
    awaits_checks: bool = False  # and raises their failures before it returns.
    kept: list[object] = field(default_factory=list)
    # The rest is dropped once the trace is made.
    may_check: bool = True
    owners: list[object] = field(default_factory=list)
    dependencies: list[tuple[weakref.ref[Any], Callable[[Any], object], str]] = field(
        default_factory=list
    )
    unwatchable: str | None = None
    # Copies that are views without jit, by their buffers, each with its count of writes.
    false_views: dict[int, tuple[Array, int]] = field(default_factory=dict)
    done: dict[Hashable, Any] = field(default_factory=dict)


class _Thread(threading.local):
    notes: Notes


thread = _Thread()
_constants: MutableMapping[Hashable, Array] = weakref.WeakValueDictionary()


def compile_together(function: Callable[[], Array | None]) -> None:
    """Compiles the kernels of a function of the library's on all cores, and runs none of them."""
    thread.notes = Notes()
    try:
        _core.trace("rehearsal", lambda: () if (x := function()) is None else (x,), ())
    finally:
        del thread.notes


def at_each_run(
    owner: Owner,
    before: Callable[[Owner], bytes | None],
    on_failure: Callable[[Owner], None] | None = None,
    late_size: int = 0,
) -> int:
    """While tracing: each run is to call `before` first, and `on_failure` if it then raises.

    `before` gives `late_size` bytes of late values for the kernels, whose offset is returned.
    """
    notes = thread.notes
    notes.hooks.append(Hook(weakref.ref(owner), before, on_failure))
    notes.owners.append(owner)
    depends_on(owner, type, f"a {type(owner).__name__}")
    notes.late_size += late_size
    return notes.late_size - late_size


def depends_on(owner: Owner, getter: Callable[[Owner], object], name: str) -> None:
    """While tracing: the trace holds only while `getter(owner)` stays what it is at the end."""
    thread.notes.dependencies.append((weakref.ref(owner), getter, name))


def drawing() -> AbstractContextManager[bool]:
    """The lock for a draw. If this thread traces, each run will hold it too."""
    if _core.is_tracing():
        thread.notes.draws = True
    return draw_lock


@contextmanager
def checking(checks: bool) -> Iterator[None]:
    """While tracing: without `checks`, the block makes none on the device."""
    notes = thread.notes
    before = notes.may_check
    notes.may_check &= checks
    try:
        yield
    finally:
        notes.may_check = before


def once_per_trace(function: Callable[..., R], *args: Hashable | Array) -> R:
    """`function(*args)`, which nothing may write to. A trace reuses it until an input changes."""
    if not _core.is_tracing():
        return function(*args)
    parts = (
        (x.dtype, x.shape, x.strides, _core.trace_version(x)) if isinstance(x, Array) else x
        for x in args
    )
    done = thread.notes.done
    if (key := (function, *parts)) not in done:
        # Keeping the arguments keeps their buffers' addresses from being used again.
        done[key] = function(*args), args
    result: R = done[key][0]
    return result


def constant(values: np.ndarray, device: Device) -> Array:
    """Row-major host data that a trace reads. All traces share one copy of equal values."""
    import hashlib

    key = (
        device,
        values.dtype,
        values.shape,
        hashlib.sha256(values.ravel().view(np.uint8).data).digest(),
    )
    if (array := _constants.get(key)) is None:
        array = _constants[key] = _core.upload(values, device)
    thread.notes.kept.append(array)
    return array
