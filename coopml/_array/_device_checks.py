"""Checks that run on the device, and the exceptions that the next wait raises for them."""

import atexit
import contextlib
import itertools
import weakref
from collections.abc import Callable, MutableMapping
from typing import NoReturn

from .. import _core
from .._core import Array
from .._runtime._devices import known_devices
from .._transforms import _tracing

_kinds: MutableMapping[int, "Check"] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


class Check:
    """A kind of check. `explain(value, end, detail)` gives the exception for a failure."""

    def __init__(self, explain: Callable[[int, int, int], Exception]) -> None:
        self._explain, self._kind = explain, next(_numbers)
        _kinds[self._kind] = self

    def later(self, values: Array, low: int, end: int, *dependents: Array, detail: int = 0) -> None:
        """Check that these integers are from `low`, at most 0, up to `end`. It does not wait.

        No array from before is then overwritten with anything computed from the `dependents`,
        by default the values themselves, unless they pass.
        """
        if _core.is_tracing() and not _tracing.thread.notes.may_check:
            return
        dependents = dependents or (values,)
        _tracing.once_per_trace(
            _core.check_range, values, low, end, self._kind, detail, *dependents
        )
        if _core.is_tracing():
            _tracing.thread.notes.checks = True
            _tracing.thread.notes.kept.append(self)

    def now(self, values: Array, low: int, end: int, detail: int = 0) -> None:
        """The same, but it waits and raises. Under jit, each call does so."""
        self.later(values, low, end, detail=detail)
        if _core.is_tracing():
            _tracing.thread.notes.awaits_checks = True
        else:
            values.device._raise_failed_checks()


def raise_failure(kind: int, detail: int, value: int, end: int) -> NoReturn:
    """Raises the exception for a failed check.

    The core calls this. The detail's lowest bit tells a signed value.
    """
    raise _kinds[kind]._explain(value if detail & 1 else value % 2**64, end, detail >> 1)


@atexit.register
def _raise_at_exit() -> None:
    """Raises failed checks at exit, for a program that never waits again."""
    for device in known_devices(replace=False):
        with contextlib.suppress(_core.CoopmlError):  # It is lost, or this is a forked child.
            device._raise_failed_checks()


def overflow_error(*_: int) -> OverflowError:
    return OverflowError(
        "a float16 network has met a value beyond 65,504, in its input or in a layer. Scale the "
        "input, or build the network with dtype=cm.float32"
    )


def _steps_error(count: int, *_: int) -> FloatingPointError:
    return FloatingPointError(
        f"a Trainer has skipped {count} steps in a row, whose loss or gradient was not finite. "
        "Look for NaN or infinity in the data, scale it, lower the learning rate, or use float32"
    )


def id_error(value: int, count: int, *_: int, owner: str = "there are") -> IndexError:
    return IndexError(f"the id {value} is out of range: {owner} ids 0 to {count - 1}")


# Kernels report these by themselves. Their order is that of shaders/core/checks.glsl.
_OVERFLOW, _SKIPPED, NETWORK_IDS = Check(overflow_error), Check(_steps_error), Check(id_error)
