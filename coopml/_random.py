"""Seeded random numbers, made on the device."""

import operator
import threading
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._core import Array
from ._creation import Operand, Shape, as_arrays, as_operands, asarray
from ._devices import DeviceLike
from ._dtypes import default_float, default_integer, dtype_of, is_number
from ._indexing import take
from ._jit import hold_during_run
from ._views import one_axis

_UNIFORM, _NORMAL, _INTEGERS = range(3)
Size: TypeAlias = Shape | None


def default_rng(seed: Any = None, *, device: DeviceLike | None = None) -> "Generator":
    """A generator for this seed: integers or a SeedSequence, or None for a fresh one."""
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)


class Generator:
    """The methods of NumPy's Generator, with other numbers: these come from Philox4x32-10.

    Its state is on the device, so a function under `jit` draws new numbers at each call. Without
    a `size`, a result has no axes.
    """

    def __init__(self, seed: Any = None, *, device: DeviceLike | None = None) -> None:
        if seed is None and _core.is_tracing():
            raise TypeError("under jit, a new generator would repeat its seed: make it outside")
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed)
        self._state = asarray(seed.generate_state(4), device=device)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (0,), {"_state": self._state.copy()}

    def random(self, size: Size = None, dtype: DTypeLike | None = None) -> Array:
        """Floats from [0, 1)."""
        return self._floats(_UNIFORM, size, dtype)

    def standard_normal(self, size: Size = None, dtype: DTypeLike | None = None) -> Array:
        """Normally distributed floats with mean 0 and standard deviation 1."""
        return self._floats(_NORMAL, size, dtype)

    def normal(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """Normally distributed floats with mean `loc` and standard deviation `scale`."""
        if not isinstance(scale, Array) and np.any(np.less(scale, 0)):
            raise ValueError("normal: scale must not be negative")
        return self._stretched(_NORMAL, loc, scale, size, dtype)

    def uniform(
        self,
        low: Operand = 0.0,
        high: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """Floats from `low` to `high`, which rounding may reach."""
        start, end = as_operands(self._state, low, high)[1:]
        # In floats, because the difference of two integers may wrap around.
        return self._stretched(_UNIFORM, start, end * 1.0 - start, size, dtype)

    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Size = None,
        dtype: DTypeLike | None = None,
        endpoint: bool = False,
    ) -> Array:
        """Integers from `low` up to `high`, or from 0 up to `low`. `endpoint` includes the top."""
        first = 0 if high is None else operator.index(low)
        last = operator.index(low if high is None else high) - (not endpoint)
        device = self._state.device
        kind = default_integer(device) if dtype is None else dtype_of(dtype)
        if kind.kind not in "biu":
            raise TypeError(f"integers: {kind} is not an integer dtype")
        least, most = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
        if not least <= first <= last <= most:
            problem = "is empty" if first > last else f"does not fit {kind}"
            raise ValueError(f"integers: the range from {first} to {last} {problem}")
        return self._draw(_INTEGERS, size, kind, first % 2**64, last - first)

    def permutation(self, x: Operand, axis: int = 0) -> Array:
        """`range(x)` in a random order, or a copy of an array shuffled along `axis`."""
        if isinstance(x, int | np.integer):
            return self._order(max(int(x), 0))
        array, axis = one_axis(as_arrays(self._state, x)[1], axis)
        return take(array, self._order(array.shape[axis]), axis, mode="clip")

    def _order(self, length: int) -> Array:
        # Equal keys stay in order, so there must be enough bits to make them rare.
        if "int64" in self._state.device.features:
            keys = self.integers(0, 2**64, length, np.uint64)
            return _core.sort(keys, False, length, False, True)[0]
        keys = self.integers(0, 2**32, (2, length), np.uint32)
        first, second = _core.sort(keys, False, length, False, True)[0]
        return _core.gather(first, second)

    def _stretched(
        self, distribution: int, start: Any, scale: Any, size: Size, dtype: DTypeLike | None
    ) -> Array:
        start, scale = as_operands(self._state, start, scale)[1:]
        if size is None:
            size = np.broadcast_shapes(np.shape(start), np.shape(scale))
        values = self._floats(distribution, size, dtype)
        if not (is_number(scale) and scale == 1):
            values *= scale
        if not (is_number(start) and start == 0):
            values += start
        return values

    def _floats(self, distribution: int, size: Size, dtype: DTypeLike | None) -> Array:
        kind = default_float(self._state.device) if dtype is None else dtype
        return self._draw(distribution, size, kind, 0, 0)

    def _draw(self, distribution: int, size: Size, dtype: DTypeLike, low: int, span: int) -> Array:
        # Another thread must not draw before the state has advanced.
        hold_during_run(self._lock)
        with self._lock:
            shape = () if size is None else size
            return _core.draw(self._state, distribution, shape, dtype, low, span)
