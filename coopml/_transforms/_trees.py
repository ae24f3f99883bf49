"""Taking the arrays out of a jitted function's arguments and results, and putting others in."""

import copy
import weakref
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from .._core import Array, is_placeholder
from .._interop._dlpack import is_foreign
from ._patterns import is_library, slots_of

Builder: TypeAlias = Callable[[Iterator[Array]], Any]

_PLAIN = frozenset([type(None), bool, int, str, bytes])


def flatten(tree: Any, arrays: list[Any], objects: list[object]) -> Hashable:
    """Append the tree's arrays, and the objects that have state. Return a key for the rest."""
    kind: Any = type(tree)
    if kind is Array or isinstance(tree, np.ndarray):
        arrays.append(tree)
        return None
    if (
        kind in _PLAIN
        or isinstance(tree, np.dtype)
        or (kind is type and is_library(tree.__module__))
    ):
        return kind, tree
    if kind is tuple or kind is list:
        return kind, *[flatten(item, arrays, objects) for item in tree]
    # As keys, -0.0 would equal 0.0, and NaN nothing.
    if kind is float:
        return kind, tree.hex()
    if kind is complex:
        return kind, tree.real.hex(), tree.imag.hex()
    if isinstance(tree, np.generic):
        return kind, tree.tobytes()
    if kind is slice:
        return kind, tree.start, tree.stop, tree.step
    if is_foreign(tree):
        arrays.append(tree)
        return None
    if _is_record(tree):
        return kind, *[(key, flatten(item, arrays, objects)) for key, item in _parts(tree)]
    objects.append(tree)
    if kind is MethodType:
        return kind, id(tree.__self__), id(tree.__func__)
    # An id does not keep the object alive. Its state is watched, so a successor may have it too.
    if kind.__eq__ is object.__eq__ or (not kind.__hash__ and hasattr(tree, "__dict__")):
        return kind, id(tree)
    return kind, tree


def leaves(tree: object, path: str) -> Iterator[tuple[str, object]]:
    """All that `flatten` does not take apart, each with the expression that gives it."""
    if not _is_record(tree):
        yield path, tree
        return
    for key, item in _items(tree):
        yield from leaves(item, f"{path}[{key!r}]")
    for name, value in _attributes(tree).items():
        yield from leaves(value, f"{path}.{name}")


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of a tree, with `function(leaf)` in the place of each of its `leaves`."""
    if not _is_record(tree):
        return function(tree)
    return _copier(tree, lambda part: lambda _: mapped(function, part))(iter(()))


def argument_builder(tree: Any) -> Builder:
    """Makes copies of a tree, with other arrays in the places that `flatten` finds."""
    if isinstance(tree, Array | np.ndarray) or is_foreign(tree):
        return next
    return _copier(tree, argument_builder) if _is_record(tree) else lambda _: tree


def result_builder(tree: Any, arrays: list[Array], existing: Container[int]) -> Builder:
    """The same for a result, whose Arrays it appends. They may be in any object that is new.

    `existing` has the ids of objects that the caller had before, which it must not keep alive.
    """
    entered: set[int] = set()

    def build(part: Any) -> Builder:
        if isinstance(part, Array):
            arrays.append(part)
            return next
        is_known = id(part) in existing
        if isinstance(part, np.ndarray | set | bytearray) and not is_known:
            return lambda _: part.copy()
        is_new = not is_known and not isinstance(part, type | FunctionType | ModuleType)
        if id(part) not in entered and (_is_record(part) or is_new):
            count = len(arrays)
            entered.add(id(part))
            builder = _copier(part, build)
            kind: Any = type(part)
            is_plain = kind.__new__ is object.__new__ and not is_library(kind.__module__)
            if _is_record(part) or is_plain or any(map(is_placeholder, arrays[count:])):
                entered.remove(id(part))
                return builder
            del arrays[count:]
        if is_known and type(part).__weakrefoffset__:
            reference = weakref.ref(part)
            return lambda _: reference()
        return lambda _: part

    return build(tree)


def _is_record(tree: object) -> bool:
    """Whether it stands for its contents, and has no identity that matters."""
    kind: Any = type(tree)
    if options := getattr(kind, "__dataclass_params__", None):
        is_value = options.eq and (options.frozen or not kind.__hash__)
        return bool(is_value) and not hasattr(kind, "_variables")  # as a Module has
    return issubclass(kind, (tuple, list, dict))


def _attributes(tree: object) -> dict[str, Any]:
    return {**getattr(tree, "__dict__", {}), **{k: getattr(tree, k) for k in slots_of(tree)}}


def _items(tree: object) -> list[tuple[Any, Any]]:
    if isinstance(tree, dict):
        return [*tree.items()]
    return [*enumerate(tree)] if isinstance(tree, tuple | list | deque) else []


def _parts(tree: object) -> list[tuple[Any, Any]]:
    return _items(tree) if type(tree) is dict else [*_items(tree), *_attributes(tree).items()]


def _copier(tree: Any, build: Callable[[Any], Builder]) -> Builder:
    kind: Any = type(tree)
    items = [(key, build(item)) for key, item in _items(tree)]
    if kind is tuple or kind is list:
        return lambda arrays: kind([builder(arrays) for _, builder in items])
    attributes = [(name, build(value)) for name, value in _attributes(tree).items()]

    original = None if kind.__new__ is object.__new__ else tree

    def make(arrays: Iterator[Array]) -> Any:
        if issubclass(kind, tuple):
            made = tuple.__new__(kind, [builder(arrays) for _, builder in items])
        else:
            made = object.__new__(kind) if original is None else copy.copy(original)
            for key, builder in items:
                made[key] = builder(arrays)
        for name, builder in attributes:
            object.__setattr__(made, name, builder(arrays))
        return made

    return make
