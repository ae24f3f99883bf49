"""The Python state that some code can reach, as a list of reads that can be repeated.

A read applies a function to the result of an earlier read, and expects a pattern of _patterns.py.
Reads hold none of the user's objects alive.
"""

import builtins
import contextlib
import gc
import io
import weakref
from collections import UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from operator import attrgetter, call, itemgetter, methodcaller
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, is_placeholder
from ._name_uses import ANY_ATTRIBUTE, ANY_GLOBAL, ATTRIBUTE, CELL, GLOBAL, ITEM, SIZE, STORE, WHOLE
from ._patterns import (
    ANY,
    WRAPPERS,
    Contents,
    generator_in,
    is_library,
    is_read_only,
    pattern_of,
    slots_of,
)

# The results that come before any read's: the call's objects, and what the trace holds.
ARGUMENTS, HELD = 0, 1

_CONTAINERS = tuple, list, dict, set, deque, UserDict, UserList
_MEASURES = {SIZE, *((ATTRIBUTE, name) for name in ("shape", "dtype", "ndim", "size"))}
_LOGS = {(ATTRIBUTE, name) for name in ("append", "extend", "add")}  # They read nothing.
# Attributes that lead to the user's functions without being named by them.
_CALLED = "__call__", "__wrapped__", "_modules", "registry", "_net", "_loss"
# Beyond these, to compare costs more than to trace.
_MOST_BYTES, _MOST_ITEMS = 256 << 20, 20_000
_MISSING = object()


class Read(NamedTuple):
    source: int
    function: Callable[[Any], object]
    pattern: object
    twin: int | None  # an earlier result that this one must be, in place of the pattern


class Reads:
    """Follows names from its roots, and goes further whenever it learns of more uses.

    A use is of a name, of a code object, which has run, or of the id of an object whose library
    code has.
    """

    def __init__(self) -> None:
        self.reads: list[Read] = []
        self.held: list[object] = []
        self.results: list[Any] = [None, self.held]
        self.paths = ["", ""]
        self.uses: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self.generators: dict[int, Any] = {}  # of random numbers on the host, by result
        self.logs: dict[int, int] = {}  # by id, the lengths of containers that are only added to
        self.unwatchable: str | None = None  # the path of something whose state cannot be read
        self._made: set[Hashable] = set()
        self._first: dict[int, int] = {}  # by an object's id, the first result that is it
        self._waiting: defaultdict[Hashable, list[Callable[[], object]]] = defaultdict(list)
        self._due: deque[Callable[[], object]] = deque()  # a queue, so that nothing recurses
        self._undo: list[Callable[[], object]] = []

    def add_arguments(self, objects: list[object], names: list[str]) -> None:
        self.results[ARGUMENTS] = objects
        for number, name in enumerate(names):
            self._follow(ARGUMENTS, number, itemgetter(number), name)

    def add_root(self, value: object, name: str) -> None:
        if self._once(id(value), HELD):
            self._follow(HELD, id(value), self._holding(value), name)

    def add_globals(self, namespace: dict[str, object], names: Iterable[str]) -> None:
        """Watches the globals of a namespace that some code uses by these names."""
        if id(namespace) not in self._first:
            self._first[id(namespace)] = self._read(HELD, self._holding(namespace), "", ANY)
        at = self._first[id(namespace)]
        for name in [name for name in names if name.startswith(GLOBAL)]:
            every = (
                [key for key in namespace if not key.startswith("__")] if name == ANY_GLOBAL else []
            )
            for key in every or [name.removeprefix(GLOBAL)]:
                if key in namespace or key not in vars(builtins):
                    self._due.append(partial(self._item, at, key, key, GLOBAL + key, ANY_GLOBAL))

    def add_value(
        self, owner: weakref.ref[Any], getter: Callable[[Any], object], name: str
    ) -> None:
        """Watches `getter(owner)`, unless the owner is dead, and so was made by the trace."""
        if owner() is not None and self._once(id(owner), getter):
            at = self._read(HELD, self._holding(owner), name, ANY)
            self._read(self._read(at, call, name, owner), getter, name)

    def learn(self, uses: Iterable[tuple[Hashable, Hashable]]) -> None:
        for name, use in uses:
            if use not in self.uses[name]:
                self.uses[name].add(use)
                self._due += self._waiting.get(name, ())
        while self._due:
            self._due.popleft()()

    def has_met(self, value: object) -> bool:
        return (id(value), type) in self._made

    def undo(self) -> None:
        """Put back what the code has assigned to, and containers that hold a trace's Arrays."""
        for action in reversed(self._undo):
            action()

    def forget(self) -> None:
        """Lets go of the user's objects now, and not when the collector finds this one's cycles."""
        for each in self.generators, self._waiting, self._due, self._undo, self.results:
            each.clear()

    def _holding(self, value: object) -> Callable[[Any], object]:
        self.held.append(value)
        return itemgetter(len(self.held) - 1)

    def _once(self, *key: Hashable) -> bool:
        new = key not in self._made
        self._made.add(key)
        return new

    def _when(self, names: Iterable[Hashable], action: Callable[[], object]) -> None:
        """Runs the action if one of these is used, and again after each new use."""
        for name in names:
            self._waiting[name].append(action)
            if self.uses.get(name):
                self._due.append(action)

    def _read(self, source: int, function: Any, path: str, pattern: object = _MISSING) -> int:
        """Adds a read, and returns the number of its result."""
        value, number, twin = function(self.results[source]), len(self.results), None
        if pattern is _MISSING:
            pattern = pattern_of(value)
            if pattern is ANY and self._first.setdefault(id(value), number) != number:
                twin = self._first[id(value)]
        self.reads.append(Read(source, function, pattern, twin))
        self.results.append(value)
        self.paths.append(path)
        return number

    def _follow(self, source: int, key: object, get: Any, path: str, *names: Hashable) -> None:
        """Reads an object, and then as much of its inside as the uses of these names need."""
        if not self._once(source, key, None):
            return
        at = self._read(source, get, path)
        value = self.results[at]
        if generator := generator_in(value):
            self.generators[at] = generator
        elif self.reads[-1].pattern is not value and type(value) is not Array:
            self._when(names, partial(self._enter, at, names))
            self._due.append(partial(self._enter, at, names))

    def _enter(self, at: int, names: tuple[Hashable, ...]) -> None:
        value, path = self.results[at], self.paths[at]
        uses = {use for name in names for use in self.uses.get(name, ())} - {STORE}
        uses = uses if uses else {WHOLE}
        try:
            if isinstance(value, ModuleType):
                self._enter_module(at, uses)
                return
            if self._once(id(value), type):
                self._enter_object(at)
            self._enter_contents(at, uses)
        except Exception:  # Proxies and lazy objects may refuse to be looked at.
            self.unwatchable = path

    def _enter_module(self, at: int, uses: set[Any]) -> None:
        module, path = self.results[at], self.paths[at]
        trusted = is_library(module.__name__)
        if all(use[0] == ATTRIBUTE for use in uses):
            for name in [name for _, name in uses if name in vars(module)]:
                value = vars(module)[name]
                if not trusted or isinstance(value, ModuleType) or generator_in(value):
                    self._follow(at, name, attrgetter(name), f"{path}.{name}", name)
        elif not trusted and self._once(at, vars):
            self._names(self._read(at, vars, path, ANY), f"{path}.", [ANY_ATTRIBUTE])

    def _enter_object(self, at: int) -> None:
        value, path = self.results[at], self.paths[at]
        kind = type(value)
        if isinstance(value, type):
            if is_library(value.__module__):
                return
            self._follow(at, "__bases__", attrgetter("__bases__"), path)
        elif not is_library(kind.__module__):
            self._follow(at, type, type, path)
            for name in slots_of(value):
                self._when([name, ANY_ATTRIBUTE], partial(self._attribute, at, name))
        elif self.reads[at - 2].pattern is ANY:
            self._read(at, type, path, kind)
        for name in (n for kinds, ns in WRAPPERS.items() if isinstance(value, kinds) for n in ns):
            self._follow(at, name, attrgetter(name), path)
        if isinstance(value, FunctionType):
            self._when([value.__code__], partial(self._enter_function, at))
        elif isinstance(value, weakref.ref):
            self._follow(at, call, call, path)
        elif isinstance(value, ContextVar):
            self._follow(at, call, methodcaller("get", None), path)
        elif kind.__name__ == "_lru_cache_wrapper":  # Nothing else shows its results.
            self._items(at, gc.get_referents, path)
        if hasattr(value, "__dict__"):
            self._enter_attributes(at)

    def _enter_attributes(self, at: int) -> None:
        value, path = self.results[at], self.paths[at]
        inside, module = self._read(at, vars, path, ANY), type(value).__module__
        if is_library(module) and str(module).startswith("coopml"):
            for name in vars(value):  # `_net` stands behind the property `net`.
                self._entry(inside, name, f"{path}.{name}", [name.removeprefix("_")])
            return
        self._read(inside, tuple, f"the attributes of {path}", tuple(vars(value)))
        self._names(inside, f"{path}.", [ANY_ATTRIBUTE, id(value)])
        self._undo.append(partial(self._drop_new, vars(value), set(vars(value))))

    def _enter_function(self, at: int) -> None:
        function, path = self.results[at], self.paths[at]
        self._read(at, attrgetter("__code__"), path, weakref.ref(function.__code__))
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name):
                self._follow(at, name, attrgetter(name), f"{path}.{name}")
        names = function.__code__.co_freevars
        cells = self._read(at, attrgetter("__closure__"), path, ANY) if names else at
        for k, name in enumerate(names):
            cell = function.__closure__[k]
            with contextlib.suppress(ValueError):  # It is empty.
                self._undo_store(
                    CELL + name, partial(setattr, cell, "cell_contents", cell.cell_contents)
                )
                own = self._read(cells, itemgetter(k), name, ANY)
                self._follow(own, k, attrgetter("cell_contents"), name, CELL + name)

    def _enter_contents(self, at: int, uses: set[Any]) -> None:
        value, path = self.results[at], self.paths[at]
        is_container = isinstance(value, _CONTAINERS) or (
            isinstance(value, Collection) and is_library(type(value).__module__)
        )
        if isinstance(value, np.ndarray) and uses <= _MEASURES:
            self._read(at, attrgetter("shape", "dtype"), path, (value.shape, value.dtype))
        elif is_container and uses == {SIZE}:
            self._read(at, len, path)
        elif isinstance(value, list | set | deque) and uses <= _LOGS:
            self.logs.setdefault(id(value), len(value))
            self._undo.append(partial(_refill, value, value.copy()))
        elif type(value) is dict and all(use[0] == ITEM for use in uses):
            self._undo.append(partial(_refill, value, value.copy()))
            for _, key in uses:
                self._item(at, key, f"{path}[{key!r}]")
        elif not self._once(id(value), WHOLE) or type(value).__name__ == "_Environ":
            pass
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            self._follow(at, list, methodcaller("tolist"), path)
        elif hasattr(type(value), "__array__") or isinstance(value, bytearray | memoryview):
            self._enter_data(at)
        elif is_container:
            self._enter_container(at)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.unwatchable = path

    def _enter_data(self, at: int) -> None:
        value, path = self.results[at], self.paths[at]
        # To look at one with chunks would compute it, or read it from disk.
        if hasattr(type(value), "chunks") or is_read_only(value):
            return
        if getattr(value, "nbytes", 0) > _MOST_BYTES:
            self.unwatchable = path
        else:
            self._read(at, Contents.of(value), path, True)

    def _enter_container(self, at: int) -> None:
        value, path = self.results[at], self.paths[at]
        if self.logs.pop(id(value), len(value)) != len(value) or len(value) > _MOST_ITEMS:
            self.unwatchable = path
            return
        if isinstance(value, dict | list | set | deque):
            self._undo.append(partial(_refill, value, value.copy()))
        self._items(at, tuple, path)
        if isinstance(value, Mapping):
            self._items(at, methodcaller("values"), path, [*value])

    def _items(self, at: int, listing: Any, path: str, keys: list[Any] | None = None) -> None:
        source = at if listing is tuple else self._read(at, listing, path, ANY)
        items = tuple(self.results[source])
        patterns = tuple(item if pattern_of(item) is item else ANY for item in items)
        inside = self._read(source, tuple, path, patterns)
        for k, item in enumerate(items):
            if patterns[k] is not item:
                self._follow(inside, k, itemgetter(k), f"{path}[{keys[k] if keys else k!r}]")

    def _names(self, at: int, prefix: str, wildcards: list[Hashable]) -> None:
        """Follows each entry of a namespace once the code may use it."""
        for name, value in [*self.results[at].items()]:
            runs = [value.__code__] if isinstance(value, FunctionType) else []
            names = [name, *([] if str(name).startswith("__") else wildcards)]
            self._entry(at, name, f"{prefix}{name}", names, *runs)

    def _entry(self, at: int, key: str, path: str, names: list[Hashable], *more: Hashable) -> None:
        action = partial(self._item, at, key, path, *names)
        self._when([*names, *more], action)
        if key in _CALLED:
            self._due.append(action)

    def _item(self, at: int, key: str, path: str, *names: Hashable) -> None:
        namespace, owner = self.results[at], self.results[self.reads[at - 2].source]
        if not self._once(at, key):
            return
        if key in namespace:
            self._follow(at, key, itemgetter(key), path, *names)
        else:
            self._read(at, methodcaller("__contains__", key), path, False)
        target = owner if isinstance(owner, type) else namespace
        self._undo_store(
            names[0] if names else key, partial(_bind, target, key, namespace.get(key, _MISSING))
        )

    def _attribute(self, at: int, name: str) -> None:
        value = self.results[at]
        self._undo_store(name, partial(object.__setattr__, value, name, getattr(value, name)))
        self._follow(at, name, attrgetter(name), f"{self.paths[at]}.{name}", name, ANY_ATTRIBUTE)

    def _stores(self, name: Hashable) -> bool:
        return STORE in self.uses.get(name, ())

    def _undo_store(self, name: Hashable, action: Callable[[], object]) -> None:
        self._undo.append(lambda: self._stores(name) and action())

    def _drop_new(self, attributes: Any, old: set[str]) -> None:
        for name in set(attributes) - old if isinstance(attributes, dict) else ():
            if self._stores(name) or is_placeholder(attributes[name]):
                del attributes[name]


def _bind(target: Any, key: str, value: object) -> None:
    if isinstance(target, type):
        setattr(target, key, value)
    elif value is _MISSING:
        target.pop(key, None)
    else:
        target[key] = value


def _refill(container: Any, items: Any) -> None:
    if _holds_placeholder(container, depth=3):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(items)


def _holds_placeholder(value: Any, depth: int) -> bool:
    if depth and isinstance(value, dict | list | tuple | deque):
        items = value.values() if isinstance(value, dict) else value
        return any(_holds_placeholder(item, depth - 1) for item in items)
    return is_placeholder(value)
