"""What jit expects of an object that a trace has read, as csrc/python/reads.c compares it.

A pattern is a value, a weak reference to the object, a tuple of patterns, or ANY.
"""

import functools
import sys
import weakref
from collections.abc import Hashable, Iterator, Mapping, MutableMapping
from types import BuiltinMethodType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, ClassVar

import numpy as np

from .._array._host import asnumpy
from .._core import Array

ANY = NotImplemented
# Objects that only wrap others.
WRAPPERS: dict[Any, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__", "__name__"),
    functools.partial: ("func", "args", "keywords"),
    (staticmethod, classmethod): ("__func__",),
    property: ("fget",),
    slice: ("start", "stop", "step"),
}


@functools.cache
def is_library(module: Hashable) -> bool:
    """Whether this module's own state can be trusted not to change what it computes."""
    name = module if isinstance(module, str) else "builtins"
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names:  # A user's file may have taken the name.
        file = getattr(sys.modules.get(package), "__file__", None)
        return not file or file.startswith((sys.base_prefix, sys.base_exec_prefix))
    # The benchmark pays what a user's code pays.
    return package in ("coopml", "numpy", "ml_dtypes") and not name.startswith("coopml.bench")


def pattern_of(value: Any) -> object:
    """The value itself if nothing in it can change, or else its identity if that can be had."""
    if isinstance(value, int | float | str | bytes) or value is None:
        return value
    kind: Any = type(value)
    if kind is BuiltinMethodType and isinstance(value.__self__, ModuleType | None):
        return value
    by_identity = kind.__eq__ is object.__eq__ or isinstance(value, Array | np.ndarray)
    if by_identity and kind.__weakrefoffset__:
        return weakref.ref(value)
    is_compound = isinstance(
        value, (tuple, Mapping, weakref.ref, Iterator, np.inexact, np.void, *WRAPPERS)
    )
    has_state = hasattr(value, "__dict__") or (not is_library(kind.__module__) and slots_of(value))
    has_state = has_state or kind.__name__ in ("ContextVar", "dict_values")
    return ANY if is_compound or has_state or not kind.__hash__ else value


def slots_of(value: object) -> list[str]:
    """The names of its slots that are filled."""
    return [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    ]


def generator_in(value: object) -> Any:
    """The host's generator of random numbers that this is, or is a method of, or else None."""
    owner = value.__self__ if isinstance(value, MethodType | BuiltinMethodType) else value
    # Neither module need have been imported.
    if (numpy := sys.modules.get("numpy.random")) and isinstance(owner, numpy.Generator):
        return getattr(owner, "bit_generator", None)
    kinds = (numpy.RandomState, numpy.BitGenerator) if numpy else ()
    is_pythons = type(owner) is getattr(sys.modules.get("random"), "Random", None)
    return owner if is_pythons or isinstance(owner, kinds) else None


def is_read_only(data: object) -> bool:
    """Whether no other view of this NumPy array can write it either."""
    while isinstance(data, np.ndarray) and not data.flags.writeable:
        data = data.base
    return data is None or type(data).__name__ in ("bytes", "mmap")


class Contents:
    """Tells whether host data still has these values. All traces share one for each array."""

    _shared: ClassVar[MutableMapping[int, "Contents"]] = weakref.WeakValueDictionary()

    def __init__(self, data: object) -> None:
        host = _on_host(data)
        self._layout, self._bytes = (host.dtype, host.shape), host.tobytes()

    @classmethod
    def of(cls, data: object) -> "Contents":
        contents = cls._shared.get(id(data))
        if contents is None or not contents(data):
            contents = cls._shared[id(data)] = cls(data)
        return contents

    def __call__(self, data: object) -> bool:
        host = _on_host(data)
        # `startswith` compares in place.
        return (host.dtype, host.shape) == self._layout and self._bytes.startswith(
            host.ravel().view(np.uint8).data
        )


def _on_host(data: Any) -> np.ndarray:
    return asnumpy(data.detach() if getattr(data, "requires_grad", False) else data)
