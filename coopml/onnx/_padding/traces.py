"""Choosing which lengths to pad, and keeping the traces."""

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import coopml as cm

from .._stages import thawed
from .._values import Value, held_as, upload
from .lengths import Length, NoRuleError, Scope
from .tensors import Padded, has_lengths, raw, run_padded

_LEAST_CAPACITY = 64
# Shapes that come so often, among the last so many different ones, get a trace without padding.
_USES_FOR_EXACT = _RECENT = 4
_MOST_KEYS, _MOST_VARIANTS = 64, 8
_MOST_NUMBERS = 8  # in a shape
_FAILURES = ArithmeticError, IndexError, TypeError, ValueError

# A stage's outputs, from a way to run a node, the indices that are checked, and its inputs.
Function: TypeAlias = Callable[[Callable[..., Any], frozenset[str], list[Value]], list[Value]]
Exact: TypeAlias = Callable[[], list[Value]]


@dataclass(slots=True)
class Loose:
    """A tensor of this shape, at the start of a larger array."""

    array: cm.Array
    shape: tuple[int, ...]


_behind: dict[int, tuple[Loose, object]] = {}  # by the id of a view that a caller holds


def tightened(x: Value, is_output: bool = False) -> Value:
    """A view without the padding. An output's is remembered, in case it comes back as an input."""
    if type(x) is not Loose:
        return x
    view = x.array[tuple(map(slice, x.shape))]
    if is_output:
        _behind[id(view)] = x, weakref.ref(view, partial(_behind.pop, id(view)))
    return view


def loosened(x: Value) -> Value:
    return _behind.get(id(x), (x,))[0]


def _capacity_above(n: int) -> int:
    """The next power of two or, for long axes, one and a half times one."""
    power = max(1 << n.bit_length(), _LEAST_CAPACITY)
    return power * 3 // 4 if 256 <= n < power * 3 // 4 else power


class PaddedTraces:
    """The padded traces of one stage."""

    def __init__(self, function: Function, device: cm.Device) -> None:
        self._function, self._device = function, device
        # For each kind of call and each of its numbers: the one value that it has had, or -1.
        self._seen: dict[Hashable, list[int]] = {}
        self._recent: dict[Hashable, int] = {}
        self._variants: dict[Hashable, list[_Variant]] = {}
        self._lock = threading.Lock()
        self.obstacle = ""  # why the last trace failed

    def __call__(
        self, checked: frozenset[str], arguments: list[Value], exact: Exact
    ) -> list[Value]:
        """The stage's outputs. `exact` gives them without padding."""
        kinds: list[Hashable] = [checked]
        numbers: list[int] = []
        rooms: list[int] = []
        batches = {0, 1}
        for x in arguments:
            if type(x) is Loose:
                kinds.append((x.array.dtype, len(x.shape)))
                numbers += x.shape
                rooms += x.array.shape
            elif type(x) is list:
                return exact()
            elif x is None or (type(x) is tuple and not _is_shape(x)):
                kinds.append(x)
            else:
                own = thawed(x).ravel().tolist() if type(x) is tuple else x.shape
                kinds.append(x[2] if type(x) is tuple else (x.dtype, x.ndim))
                numbers += own
                rooms += own
                if type(x) is not tuple and x.ndim > 1:
                    batches.add(own[0])
        kind = tuple(kinds)
        with self._lock:
            changing = self._changing(kind, numbers, rooms)
        if not (lengths := sorted({*itertools.compress(numbers, changing)} - batches)):
            return exact()

        spare = {n: room for n, room in zip(numbers, rooms, strict=True) if room > n}
        capacities: dict[int, int] = {}
        for n in lengths:  # A mask is one longer than a cache, and they should grow together.
            shared = capacities.get(n - 1, 0)
            capacities[n] = spare.get(n) or (shared if shared >= n else _capacity_above(n))
        symbols = {n: (number, capacities[n]) for number, n in enumerate(lengths)}
        layout = tuple(
            [symbols.get(n, n) if i else n for n, i in zip(numbers, changing, strict=True)]
        )
        return self._run(kind, layout, lengths, arguments, exact)

    def _changing(self, kind: Hashable, numbers: list[int], rooms: list[int]) -> list[bool]:
        """Whether each number has been others before. Broadcast and empty axes do not count."""
        seen = _kept(self._seen, kind, numbers, _MOST_KEYS)
        if seen == numbers == rooms:
            return []
        key = kind, *numbers
        self._recent[key] = uses = _kept(self._recent, key, 0, _RECENT) + 1
        self._seen[kind] = seen = [
            old if n in (0, 1, old) else n if old in (0, 1) else -1
            for old, n in zip(seen, numbers, strict=True)
        ]
        is_rare = uses < _USES_FOR_EXACT
        found = zip(seen, numbers, rooms, strict=True)
        return [room > n or (old < 0 < n and is_rare) for old, n, room in found]

    def _run(
        self,
        kind: Any,
        layout: tuple[Any, ...],
        lengths: list[int],
        arguments: list[Value],
        exact: Exact,
    ) -> list[Value]:
        with self._lock:
            variants = _kept(self._variants, (kind, layout), [], _MOST_KEYS)
        variant: _Variant
        for variant in variants:
            if variant.scope and (values := variant.scope.evaluate(lengths)):
                break
        else:
            if len(variants) >= _MOST_VARIANTS or not all(each.scope for each in variants):
                return exact()
            variant, values = _Variant(self._function, kind[0], layout, lengths, arguments), None
        arrays = [
            _with_room(x, shape, self._device)
            for x, shape in zip(arguments, variant.capacities, strict=True)
            if shape is not None
        ]

        def replay() -> Any:
            dtype = held_as(np.dtype(np.int64), self._device)
            return variant.replay(cm.asarray(lengths, dtype, device=self._device), *arrays)

        try:
            results = replay()
        except _FAILURES as error:
            if variant.scope and _succeeds(replay):
                raise  # A wait has found the fault of an earlier call, and only tells of it once.
            reason = str(error) if isinstance(error, NoRuleError) else f"padding fails: {error}"
        else:
            if values is None:
                assert variant.scope
                variants.append(variant)
                values = variant.scope.evaluate(lengths)
            return variant.outputs(results, values)
        # If the inputs are at fault, this tells why in their own terms, and nothing is noted.
        found = exact()
        if not variant.scope:
            self.obstacle = reason
            variants.append(variant)
        return found


def _succeeds(function: Callable[[], Any]) -> bool:
    try:
        function()
    except _FAILURES:
        return False
    return True


def _kept(cache: dict[Hashable, Any], key: Hashable, default: Any, most: int) -> Any:
    """`setdefault` for a cache that drops what has been unused the longest."""
    cache[key] = value = cache.pop(key, default)
    if len(cache) > most:
        del cache[next(iter(cache))]
    return value


def _is_shape(x: tuple[Any, ...]) -> bool:
    return bool(x[1] == np.int64 and len(x[0]) <= 8 * _MOST_NUMBERS)


def _with_room(x: Value, shape: tuple[int, ...], device: cm.Device) -> Value:
    if type(x) is Loose and x.array.shape == shape:
        return x.array
    if (x := tightened(x)).shape == shape:
        return upload(x, device)
    array = (
        cm.empty(shape, x.dtype, device=device)
        if isinstance(x, cm.Array)
        else np.zeros(shape, x.dtype)
    )
    array[tuple(map(slice, x.shape))] = x
    return upload(array, device)


class _Variant:
    """A trace for one layout, which holds while its scope's comparisons come out the same."""

    def __init__(
        self,
        function: Function,
        checked: frozenset[str],
        layout: tuple[Any, ...],
        lengths: list[int],
        arguments: list[Value],
    ) -> None:
        self.capacities: list[tuple[int, ...] | None] = []
        self._traced: dict[str, Any] = {}
        inputs, entries = list[Any](), iter(layout)
        for x in arguments:
            is_tensor = x is not None and type(x) is not tuple
            count = len(x.shape) if is_tensor else len(x[0]) // 8 if x and _is_shape(x) else 0
            own = [*itertools.islice(entries, count)]
            rooms = tuple(each[1] if type(each) is tuple else each for each in own)
            self.capacities.append(rooms if is_tensor else None)
            inputs.append((is_tensor, own, None if is_tensor else x))
        tops = [top for _, top in sorted({each for each in layout if type(each) is tuple})]
        self.replay = cm.jit(
            _padded_function(function, checked, inputs, lengths, tops, self._traced)
        )

    @property
    def scope(self) -> Scope | None:
        """None until it has been traced."""
        return self._traced.get("scope")

    def outputs(self, results: Sequence[Value], values: Any) -> list[Value]:
        found = []
        for x, (places, shape) in zip(results, self._traced["outputs"], strict=True):
            numbers = tuple([values[n.place] if type(n) is Length else n for n in places])
            if shape is not None:
                x = np.array(numbers, np.int64).reshape(shape)
            elif numbers and numbers != x.shape:
                x = Loose(x, numbers)
            found.append(x)
        return found


def _padded_function(
    function: Function,
    checked: frozenset[str],
    inputs: list[Any],
    lengths: list[int],
    tops: list[int],
    traced: dict[str, Any],
) -> Callable[..., list[Value]]:
    """`jit` traces it again for other strides. With the first `lengths`, the scope is the same."""

    def onnx(numbers: cm.Array, *arrays: cm.Array) -> list[Value]:
        scope, tensors, values = Scope(lengths, tops, numbers), iter(arrays), list[Value]()
        for is_tensor, entries, x in inputs:
            own = [scope.given[n[0]] if type(n) is tuple else n for n in entries]
            is_padded = any(type(n) is Length for n in own)
            if is_tensor:
                values.append(Padded(next(tensors), (*own,), False) if is_padded else next(tensors))
            else:
                values.append(np.array(own, object).reshape(x[2]) if is_padded else x and thawed(x))
        try:
            results = function(partial(run_padded, scope), checked, values)
        finally:
            scope.close()
        traced["outputs"] = [
            ([*x.flat], x.shape) if has_lengths(x) else (x.shape if type(x) is Padded else (), None)
            for x in results
        ]
        traced["scope"] = scope
        return [None if has_lengths(x) else raw(x) for x in results]

    return onnx
