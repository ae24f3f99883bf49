"""The Python state that some code can reach, as a list of reads that can be repeated.

A read applies a function to the result of an earlier read, and expects a pattern: a value, a weak
reference to the object, a tuple of patterns, or ANY. Reads hold none of the user's objects alive.
"""

import contextlib
import functools
import io
import sys
import weakref
from collections import UserDict, UserList, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence, Set
from operator import attrgetter, call, is_not, itemgetter, methodcaller
from types import (
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ._core import Array
from ._host import asnumpy
from ._name_uses import LOG, NEW_GLOBAL, REFLECTION, SIZE, WHOLE

ANY = NotImplemented
# The results that come before any read's: the call's objects, and what the trace holds.
ARGUMENTS, HELD = 0, 1

_LIBRARIES = sys.stdlib_module_names | {"coopml", "numpy", "ml_dtypes"}
_CONTAINERS = tuple, list, dict, set, deque, UserDict, UserList
# Attributes that lead to the user's functions without being named by them.
_CALLED = "__call__", "__wrapped__", "_modules"
# Objects that only wrap others.
_PARTS: dict[Any, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    (staticmethod, classmethod): ("__func__",),
    property: ("fget",),
    slice: ("start", "stop", "step"),
}
# A copy of a larger array would cost too much memory.
_LARGEST_COPY = 256 << 20
_MISSING = object()


class Read(NamedTuple):
    source: int
    function: Callable[[Any], object]
    pattern: object
    twin: int | None  # an earlier result that this one must be, in place of the pattern


def is_library(module: object) -> bool:
    """Whether this module's own state can be trusted not to change what it computes."""
    name = module if isinstance(module, str) else ""
    # The benchmark pays what a user's code pays.
    return name.partition(".")[0] in _LIBRARIES and not name.startswith("coopml.bench")


class Reads:
    """Follows the names in `uses` from its roots, and goes further whenever there are more."""

    def __init__(self, uses: Mapping[str, set[Hashable]], ran: set[CodeType]) -> None:
        self.reads: list[Read] = []
        self.held: list[object] = []
        self.results: list[Any] = [None, self.held]
        self.paths = ["", ""]
        self.generators: dict[int, object] = {}  # of random numbers on the host, by result
        self.logs: dict[int, int] = {}  # by id, the lengths of containers that are only added to
        self.unwatchable: str | None = None  # the path of something whose state cannot be read
        self._uses, self._ran = uses, ran
        self._made: set[Hashable] = set()
        self._first: dict[int, int] = {}  # by an object's id, the first result that is it
        self._open: list[Callable[[], object]] = []  # what new names can lead further from
        self._undo: list[Callable[[], object]] = []

    def add_arguments(self, objects: list[object], names: list[str]) -> None:
        self.results[ARGUMENTS] = objects
        for number, name in enumerate(names):
            self._follow(ARGUMENTS, number, itemgetter(number), name)

    def add_function(self, function: object) -> None:
        self._follow(HELD, id(function), self._holding(function), getattr(function, "__name__", ""))

    def add_globals(self, namespace: dict[str, object]) -> None:
        if (HELD, id(namespace)) not in self._made:
            at = self._read(HELD, id(namespace), self._holding(namespace), "", ANY)
            self._open.append(lambda: self._names(at, "", is_module=True))

    def add_value(
        self, owner: weakref.ref[Any], getter: Callable[[Any], object], name: str
    ) -> None:
        """Unless the owner is dead, and so was made by the trace."""
        if owner() is not None and self._once(owner, getter):
            at = self._read(HELD, getter, self._holding(owner), name, ANY)
            self._follow(self._read(at, call, call, name, owner), getter, getter, name)

    def extend(self) -> None:
        for step in self._open:  # It grows meanwhile, so nothing recurses.
            step()

    def undo(self) -> None:
        """Put back every binding and container as it was first seen."""
        for step in reversed(self._undo):
            step()

    def forget(self) -> None:
        """Lets go of the user's objects now, and not when the collector finds this one's cycles."""
        self.results, self.generators, self._open, self._undo = [], {}, [], []

    def _holding(self, value: object) -> Callable[[Any], object]:
        self.held.append(value)
        return itemgetter(len(self.held) - 1)

    def _read(
        self, source: int, key: object, function: Any, path: str, pattern: object = _MISSING
    ) -> int:
        """Adds a read, and returns the number of its result."""
        self._made.add((source, key))
        value, number = function(self.results[source]), len(self.results)
        twin = None
        if pattern is _MISSING:
            pattern = _pattern_of(value)
            if pattern is ANY and self._first.setdefault(id(value), number) != number:
                twin = self._first[id(value)]
        self.reads.append(Read(source, function, pattern, twin))
        self.results.append(value)
        self.paths.append(path)
        return number

    def _follow(
        self, source: int, key: object, function: Any, path: str, name: str | None = None
    ) -> None:
        """Reads an object, and then as much of its inside as the uses of `name` need."""
        if (source, key) in self._made:
            return
        at = self._read(source, key, function, path)
        value, pattern = self.results[at], self.reads[-1].pattern
        if generator := _generator_in(value):
            self.generators[at] = generator
        elif pattern is not value and type(value) is not Array:
            self._open.append(lambda: self._enter(at, self._uses.get(name or "", {WHOLE})))

    def _once(self, value: object, what: Hashable) -> bool:
        new = (key := (what, id(value), None)) not in self._made
        self._made.add(key)
        return new

    def _enter(self, at: int, uses: set[Hashable]) -> None:
        value, path = self.results[at], self.paths[at]
        if self._once(value, type):
            self._enter_object(at)
        if isinstance(value, np.ndarray) and uses == {SIZE}:
            if (at, SIZE) not in self._made:
                self._read(at, SIZE, attrgetter("shape", "dtype"), path, (value.shape, value.dtype))
        elif isinstance(value, list | set | deque) and uses == {LOG}:
            if self._once(value, LOG):
                self.logs[id(value)] = len(value)
                self._keep_copy(value)
        elif type(value) is dict and all(type(use) is tuple for use in uses):
            for key in [use[0] for use in uses if type(use) is tuple]:
                self._item(at, key, f"{path}[{key!r}]", None)
        elif self._once(value, WHOLE):
            self._enter_contents(at)

    def _enter_object(self, at: int) -> None:
        value, path = self.results[at], self.paths[at]
        kind = type(value)
        if isinstance(value, FunctionType):
            self._open.append(lambda: self._function(at))
        if isinstance(value, type):
            if is_library(value.__module__):
                return
            self._follow(at, "__bases__", attrgetter("__bases__"), path)
        elif not is_library(kind.__module__):
            self._follow(at, type, type, path)
            self._open.append(lambda: self._slots(at))
        elif self.reads[at - 2].pattern is ANY:
            self._read(at, type, type, path, kind)
        if isinstance(value, weakref.ref):
            self._follow(at, call, call, path)
        for names in (names for kinds, names in _PARTS.items() if isinstance(value, kinds)):
            for name in names:
                self._follow(at, name, attrgetter(name), path)
        if isinstance(value, ModuleType):
            inside = self._read(at, vars, vars, path, ANY)
            self._open.append(lambda: self._names(inside, f"{path}.", is_module=True))
        elif hasattr(value, "__dict__") and (kind is not FunctionType or vars(value)):
            inside = self._read(at, vars, vars, path, ANY)
            ours = kind.__module__.startswith("coopml") and is_library(kind.__module__)
            if not ours and not isinstance(value, type):  # Those gain caches as they are used.
                self._read(inside, tuple, tuple, f"the attributes of {path}", tuple(vars(value)))
                self._keep_copy(vars(value))
            self._open.append(lambda: self._names(inside, f"{path}.", is_ours=ours))

    def _enter_contents(self, at: int) -> None:
        value, path = self.results[at], self.paths[at]
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.unwatchable = path
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            self._follow(at, list, methodcaller("tolist"), path)
        elif hasattr(type(value), "__array__") or isinstance(value, bytearray | memoryview):
            if isinstance(value, np.ndarray) and _is_read_only(value):
                return
            if getattr(value, "nbytes", 0) <= _LARGEST_COPY:
                with contextlib.suppress(TypeError, ValueError, RuntimeError, BufferError):
                    self._read(at, _Contents, _Contents.of(value), path, True)
                    return
            self.unwatchable = path
        elif isinstance(value, _CONTAINERS) or (
            isinstance(value, Mapping | Sequence | Set) and is_library(type(value).__module__)
        ):
            if self.logs.pop(id(value), len(value)) != len(value):
                self.unwatchable = path
            self._keep_copy(value)
            if isinstance(value, Mapping):
                self._items(at, tuple, [f"a key of {path}"] * len(value))
                self._items(at, _values, [f"{path}[{key!r}]" for key in value])
            else:
                self._items(at, tuple, None)

    def _items(self, at: int, listing: Callable[[Any], tuple[Any, ...]], paths: Any) -> None:
        items, path = listing(self.results[at]), self.paths[at]
        patterns = tuple(item if _pattern_of(item) is item else ANY for item in items)
        inside = self._read(at, listing, listing, path, patterns)
        for k, item in enumerate(items):
            if patterns[k] is not item:
                self._follow(inside, k, itemgetter(k), paths[k] if paths else f"{path}[{k}]")

    def _names(self, at: int, prefix: str, is_module: bool = False, is_ours: bool = False) -> None:
        """Follows the entries of a namespace that the code may use."""
        namespace, uses = self.results[at], self._uses
        everything = not (is_module or is_ours) and not REFLECTION.isdisjoint(uses)
        trusted = is_module and is_library(namespace.get("__name__"))
        for name in [*filter(namespace.__contains__, uses)] if is_module else [*namespace]:
            value = namespace[name]
            if is_ours:  # `_net` stands behind the property `net`.
                named = name.removeprefix("_") in uses or name in _CALLED
            elif trusted:
                named = (
                    isinstance(value, ModuleType) or name == "environ" or bool(_generator_in(value))
                )
            else:
                named = name in uses or name in _CALLED
                named |= everything and not str(name).startswith("__")
                named |= isinstance(value, FunctionType) and value.__code__ in self._ran
            if named:
                self._item(at, name, f"{prefix}{name}", None if everything else name)
        for name in [name for name in uses if NEW_GLOBAL in uses[name]] if not prefix else ():
            self._item(at, name, name, name)

    def _item(self, at: int, key: str, path: str, name: str | None) -> None:
        if (at, key) in self._made:
            return
        namespace = self.results[at]
        if key in namespace:
            self._follow(at, key, itemgetter(key), path, name)
        else:
            self._read(at, key, methodcaller("__contains__", key), path, False)
        owner = self.results[self.reads[at - 2].source]
        target = owner if isinstance(owner, type) else namespace
        self._undo.append(functools.partial(_bind, target, key, namespace.get(key, _MISSING)))

    def _slots(self, at: int) -> None:
        value, everything = self.results[at], not REFLECTION.isdisjoint(self._uses)
        for name in slots_of(value):
            if (everything or name in self._uses) and (at, name) not in self._made:
                self._follow(at, name, attrgetter(name), f"{self.paths[at]}.{name}")
                old = getattr(value, name)
                self._undo.append(functools.partial(object.__setattr__, value, name, old))

    def _function(self, at: int) -> None:
        function, path = self.results[at], self.paths[at]
        code = function.__code__
        if code not in self._ran:
            return
        if (at, "__code__") not in self._made:
            self._read(at, "__code__", attrgetter("__code__"), path, weakref.ref(code))
            for name in "__defaults__", "__kwdefaults__":
                if getattr(function, name):
                    self._follow(at, name, attrgetter(name), f"{path}.{name}")
        for k, name in enumerate(code.co_freevars):
            if name in self._uses and (at, k) not in self._made:
                cell = function.__closure__[k]
                with contextlib.suppress(ValueError):  # It is empty.
                    old = cell.cell_contents
                    cells = self._read(at, k, attrgetter("__closure__"), name, ANY)
                    own = self._read(cells, k, itemgetter(k), name, ANY)
                    self._follow(own, k, attrgetter("cell_contents"), name, name)
                    self._undo.append(functools.partial(setattr, cell, "cell_contents", old))

    def _keep_copy(self, container: Any) -> None:
        if isinstance(container, dict | list | set | deque):
            self._undo.append(functools.partial(_refill, container, container.copy()))


class _Contents:
    """Tells whether host data still has these values. All traces share one for each array."""

    _shared: ClassVar[MutableMapping[int, "_Contents"]] = weakref.WeakValueDictionary()

    def __init__(self, data: object) -> None:
        host = asnumpy(data)
        self._layout, self._bytes = (host.dtype, host.shape), host.tobytes()

    @classmethod
    def of(cls, data: object) -> "_Contents":
        contents = cls._shared.get(id(data))
        if contents is None or not contents(data):
            contents = cls._shared[id(data)] = cls(data)
        return contents

    def __call__(self, data: object) -> bool:
        host = asnumpy(data)
        # `startswith` compares in place.
        return (host.dtype, host.shape) == self._layout and self._bytes.startswith(
            host.ravel().view(np.uint8).data
        )


def slots_of(value: object) -> list[str]:
    """The names of its slots that are filled."""
    return [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    ]


def _pattern_of(value: object) -> object:
    """The value itself if nothing in it can change, or else its identity if that can be had."""
    if isinstance(value, (int, float, str, bytes)) or value is None:
        return value
    kind: Any = type(value)
    by_identity = kind.__eq__ is object.__eq__ or isinstance(value, Array | np.ndarray)
    if by_identity and kind.__weakrefoffset__:
        return weakref.ref(value)
    is_compound = isinstance(value, (tuple, Mapping, weakref.ref, Iterator, np.inexact, *_PARTS))
    has_state = hasattr(value, "__dict__") or (not is_library(kind.__module__) and slots_of(value))
    return ANY if is_compound or has_state or not kind.__hash__ else value


def _generator_in(value: object) -> object | None:
    """The host's generator of random numbers that this is, or is a method of."""
    owner = getattr(value, "__self__", value) if callable(value) else value
    # Neither module need have been imported.
    if (numpy := sys.modules.get("numpy.random")) and isinstance(owner, numpy.Generator):
        return getattr(owner, "bit_generator", None)
    kinds = (numpy.RandomState, numpy.BitGenerator) if numpy else ()
    is_pythons = type(owner) is getattr(sys.modules.get("random"), "Random", None)
    return owner if is_pythons or isinstance(owner, kinds) else None


def _is_read_only(data: object) -> bool:
    """Whether no other view can write it either."""
    while isinstance(data, np.ndarray) and not data.flags.writeable:
        data = data.base
    return data is None or type(data) is bytes


def _values(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    return tuple(mapping.values())


def _bind(target: Any, key: str, value: object) -> None:
    if isinstance(target, type):
        if vars(target).get(key) is not value:
            setattr(target, key, value)
    elif value is _MISSING:
        target.pop(key, None)
    else:
        target[key] = value


def _refill(container: Any, items: Any) -> None:
    listings = (tuple, _values) if isinstance(container, dict) else (tuple,)
    if len(container) != len(items) or any(
        any(map(is_not, listing(container), listing(items))) for listing in listings
    ):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(items)
