"""Seeded random numbers, made on the device."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._array._dtypes import (
    DType,
    default_float,
    default_integer,
    dtype_of,
    is_float,
    working_dtype,
)
from .._array._indexing import take, take_along_axis
from .._core import Array
from .._runtime._devices import DeviceLike
from .._transforms._jit import jit
from .._transforms._tracing import drawing
from ._creation import Operand, as_arrays, asarray
from ._distributions import Distributions, Size, parameter, refuse, shape_for
from ._sorting import argsort
from ._views import one_axis

_UNIFORM, _NORMAL, _INTEGERS = range(3)
_ENDLESS = "uniform: low, high and high - low must be finite, and the ends fit dtype"


def default_rng(seed: Any = None, *, device: DeviceLike | None = None) -> Generator:
    """A generator for this seed: integers or a SeedSequence, or None for a fresh one."""
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)


class Generator(Distributions):
    """The methods of NumPy's Generator, with other numbers: these come from Philox4x32-10.

    Its state is on the device, so a function under `jit` draws new numbers at each call. Without
    a `size`, a result is a scalar, or has the shape of the parameters.
    """

    def __init__(self, seed: Any = None, *, device: DeviceLike | None = None) -> None:
        if seed is None and _core.is_tracing():
            raise TypeError("under jit, a new generator would repeat its seed: make it outside")
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed)
        self._state = asarray(seed.generate_state(4), device=device)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (0,), {"_state": self._state.copy()}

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
        kind, (loc, scale) = self._dtype(dtype), map(parameter, (loc, scale))
        refuse(scale < 0, "normal: scale must not be negative")
        return self._stretched(_NORMAL, _shifted, size, kind, loc, scale)

    def uniform(
        self,
        low: Operand = 0.0,
        high: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """Floats from `low` up to, but not including, `high`, which are rounded to `dtype`."""
        kind, (low, high) = self._dtype(dtype), map(parameter, (low, high))
        with np.errstate(all="ignore"):
            if type(low) is type(high) is np.ndarray:
                refuse(~np.isfinite(high - low), _ENDLESS, OverflowError)
            for end in low, high:
                refuse(~np.isfinite(end.astype(kind, copy=False)), _ENDLESS, OverflowError)
        if isinstance(low, Array) or isinstance(high, Array):  # The device may lack float64.
            low, high = (x.astype(working_dtype(kind), copy=False) for x in (low, high))
        refuse(low > high, "uniform: high must not be less than low")
        return self._stretched(_UNIFORM, _between, size, kind, low, high)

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
        if isinstance(x, int | np.integer) or (isinstance(x, Array) and x._is_scalar):
            return self._order(max(operator.index(x), 0))
        array, axis = one_axis(as_arrays(self._state, x)[1], axis)
        return take(array, self._order(array.shape[axis]), axis, mode="clip")

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Put the items of an array along `axis`, or of a list, in a random order, in place."""
        if isinstance(x, Array):
            x[...] = self.permutation(x[...], axis)
        elif isinstance(x, np.ndarray):
            x[...] = x.take(self._order(x.shape[axis]).numpy(), axis)
        else:
            x[:] = [x[at] for at in self._order(len(x)).tolist()]

    def permuted(self, x: Operand, *, axis: int | None = None) -> Array:
        """A copy in which each row along `axis` has a random order of its own."""
        array = as_arrays(self._state, x)[1]
        rows, axis = one_axis(array, axis)
        order = argsort(self._order(rows.size).reshape(rows.shape), axis)
        return take_along_axis(rows, order, axis).reshape(array.shape)

    def choice(
        self,
        a: Operand,
        size: Size = None,
        replace: bool = True,
        p: Operand | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Array:
        """Items of `range(a)`, or of an array along `axis`, with the probabilities `p`.

        Without `replace`, none is chosen twice. Their order is random whatever `shuffle` says.
        """
        items, axis = one_axis(as_arrays(self._state, a)[1], axis) if np.ndim(a) else (None, 0)
        length = operator.index(a) if items is None else items.shape[axis]  # type: ignore[arg-type]
        count = math.prod(shape := shape_for(size))
        if min(shape, default=0) < 0 or count > (length if length < 1 or not replace else count):
            raise ValueError(f"choice: cannot choose {size or 1} of {length} items")
        if p is not None:
            chosen = self._weighted(parameter(p), length, count, replace)
        else:
            chosen = self.integers(max(length, 1), size=count) if replace else self._order(length)
        chosen = chosen[:count].reshape(shape)
        chosen = chosen if items is None else take(items, chosen, axis, mode="clip")
        return chosen[()] if size is None else chosen

    def _weighted(self, p: Any, length: int, count: int, replace: bool) -> Array:
        if p.shape != (length,):
            raise ValueError(f"choice: p has shape {p.shape}, and there are {length} items")
        refuse(~(p >= 0), "choice: p must not be negative or NaN")
        # As loosely as float32 needs, which p may have been.
        refuse(abs(p.sum() - 1) > 3.5e-4, "choice: p must add up to 1")
        if replace:
            ends = self._uploaded(p).cumsum()
            # A scan may round a sum that adds only zero, and an impossible item must have no width.
            ends = _core.scan("max", _core.where(p > 0, ends, 0), 0, None, False)
            return _core.search(ends / ends[-1], self.random(count), True)
        refuse((p > 0).sum() < count, "choice: too few items have a probability above zero")
        # A race, in which each item arrives after an exponential time of rate p.
        return argsort(self.standard_exponential(length) / abs(self._uploaded(p)))

    def _order(self, length: int) -> Array:
        # Equal keys stay in order, so there must be enough bits to make them rare.
        if "int64" in self._state.device.features:
            keys = self.integers(0, 2**64, length, np.uint64)
            return _core.sort(keys, False, length, False, True)[0]
        keys = self.integers(0, 2**32, (2, length), np.uint32)
        first, second = _core.sort(keys, False, length, False, True)[0]
        return _core.gather(first, second)

    def _stretched(
        self, distribution: int, formula: Callable[..., Array], size: Size, dtype: DType, *ends: Any
    ) -> Array:
        if all(type(x) is np.ndarray and x.tolist() == n for n, x in enumerate(ends)):
            return self._draw(distribution, size, dtype, 0, 0)  # It is the standard form: 0 and 1.
        shape = shape_for(size, *ends)
        working, device = working_dtype(dtype), self._state.device
        arrays = [x if type(x) is Array else asarray(x, working, device=device) for x in ends]
        result = formula(self._draw(distribution, shape, working, 0, 0), *arrays, dtype)
        return result[()] if size is None else result

    def _floats(self, distribution: int, size: Size, dtype: DTypeLike | None) -> Array:
        return self._draw(distribution, size, self._dtype(dtype), 0, 0)

    def _dtype(self, dtype: DTypeLike | None) -> DType:
        kind = default_float(self._state.device) if dtype is None else dtype_of(dtype)
        if not is_float(kind):
            raise TypeError(f"random floats cannot have dtype {kind}")
        return kind

    def _draw(self, distribution: int, size: Size, dtype: DTypeLike, low: int, span: int) -> Array:
        # Another thread must not draw before the state has advanced.
        with drawing():
            shape = () if size is None else size
            values = _core.draw(self._state, distribution, shape, dtype, low, span)
        return values[()] if size is None else values


@jit
def _shifted(values: Array, loc: Array, scale: Array, dtype: DType) -> Array:
    loc, scale = (x.astype(values.dtype, copy=False) for x in (loc, scale))
    return asarray(values * scale + loc, dtype)


@jit
def _between(values: Array, low: Array, high: Array, dtype: DType) -> Array:
    low, high = (x.astype(dtype, copy=False) for x in (low, high))
    # In halves, because the distance between two floats may overflow.
    start, end = (x.astype(values.dtype, copy=False) * 0.5 for x in (low, high))
    spread = ((values * (end - start) + start) * 2).astype(dtype, copy=False)
    return _core.where((spread >= high) & (low < high), _core.nextafter(high, low), spread)
