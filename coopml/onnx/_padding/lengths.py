"""Integers that differ between the replays of one trace."""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partialmethod
from typing import Any, TypeAlias

import coopml as cm

Operation: TypeAlias = Callable[[Any, Any], Any]
Size: TypeAlias = Any  # a Length or an int


class NoRuleError(ValueError):
    """Something needs a length itself, or would read the padding."""


class Scope:
    """The lengths of one trace. It records their arithmetic, and each comparison's outcome."""

    def __init__(self, numbers: Sequence[int], capacities: Sequence[int], array: cm.Array) -> None:
        self.array: Any = array  # the numbers, on the device
        self.memo: dict[Hashable, Any] = {}
        self._values = list(numbers)
        self._steps: list[tuple[int, Operation, int, int]] = []
        self.given = [Length(self, i, n, capacities[i]) for i, n in enumerate(numbers)]

    def apply(self, operation: Operation, a: Size, b: Size) -> Any:
        key = operation, self._place(a), self._place(b)
        if key not in self.memo:
            place, now = len(self._values), operation(*(self._values[each] for each in key[1:]))
            self._values.append(now)
            self._steps.append((place, *key))
            if not isinstance(now, bool):
                now = Length(self, place, now, operation(_top(a), _top(b)), (operation, a, b))
            self.memo[key] = now
        return self.memo[key]

    def _place(self, n: Size) -> int:
        if isinstance(n, Length):
            return n.place
        if (number := operator.index(n)) not in self.memo:
            self.memo[number] = len(self._values)
            self._values.append(int(number))
        place: int = self.memo[number]
        return place

    def close(self) -> None:
        self.memo, self.array, self.given = {}, None, []

    def evaluate(self, numbers: Sequence[int]) -> list[int] | None:
        """Each length's value by its `place`, or None if a comparison comes out otherwise."""
        values = [*numbers, *self._values[len(numbers) :]]
        for place, operation, a, b in self._steps:
            found = operation(values[a], values[b])
            if type(found) is bool and found is not values[place]:
                return None
            values[place] = found
        return values


class Length:
    """`now` is its value in this call, and `top` what it is when all axes are at capacity."""

    def __init__(
        self,
        scope: Scope,
        place: int,
        now: int,
        top: int,
        source: tuple[Operation, Size, Size] | None = None,
    ) -> None:
        self.scope, self.place, self.now, self.top, self._source = scope, place, now, top, source

    def _apply(self, operation: Operation, is_second: bool, other: Size) -> Any:
        if operation in (operator.floordiv, operator.mod) and (self if is_second else other) <= 0:
            raise NoRuleError("a length is divided by a number that is not positive")
        if not isinstance(other, Length) and _NEUTRAL.get((operation, is_second)) == other:
            return self
        if not isinstance(other, Length) and (operation, other) == (operator.mul, 0):
            return 0
        return self.scope.apply(operation, *((other, self) if is_second else (self, other)))

    __add__ = __radd__ = partialmethod(_apply, operator.add, False)
    __mul__ = __rmul__ = partialmethod(_apply, operator.mul, False)
    __sub__ = partialmethod(_apply, operator.sub, False)
    __rsub__ = partialmethod(_apply, operator.sub, True)
    __floordiv__ = partialmethod(_apply, operator.floordiv, False)
    __rfloordiv__ = partialmethod(_apply, operator.floordiv, True)
    __mod__ = partialmethod(_apply, operator.mod, False)
    __rmod__ = partialmethod(_apply, operator.mod, True)
    __neg__ = partialmethod(_apply, operator.mul, False, -1)
    __lt__ = partialmethod(_apply, operator.lt, False)
    __gt__ = partialmethod(_apply, operator.lt, True)
    __le__ = partialmethod(_apply, operator.le, False)
    __ge__ = partialmethod(_apply, operator.le, True)
    __eq__ = partialmethod(_apply, operator.eq, False)
    __hash__ = object.__hash__

    def up_to(self, top: int) -> "Length":
        return Length(self.scope, self.place, self.now, top, self._source)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        raise NoRuleError("an operator needs a length itself")

    @cached_property
    def array(self) -> Any:
        """The value on the device."""
        if self._source is None:
            return self.scope.array[self.place, ...]
        operation, *operands = self._source
        return operation(*map(on_device, operands))


_NEUTRAL = {
    (operator.add, False): 0,
    (operator.sub, False): 0,
    (operator.mul, False): 1,
    (operator.floordiv, False): 1,
}


def _top(n: Size) -> int:
    return n.top if isinstance(n, Length) else int(n)


def key_of(n: Size) -> Hashable:
    """For a dict, which must not compare Lengths."""
    return (n.place,) if isinstance(n, Length) else n


def on_device(n: Size) -> Any:
    return n.array if isinstance(n, Length) else int(n)


def capacity(n: Size) -> int:
    """How long to make a new axis."""
    return max(n.top, n.now) if isinstance(n, Length) else int(n)


def settled(n: Size) -> Size:
    """A plain number for a length that broadcasts, is empty, or seems not to change."""
    if not isinstance(n, Length):
        return int(n)
    return n.now if (n < 2 or n.now == n.top) and n == n.now else n
