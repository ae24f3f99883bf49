"""Seeded random numbers, made on the device.

The functions are NumPy's older spellings. They share one generator for each device, on which they
make their results when it is the default one.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ._core import Array, Device, upload
from ._functions._distributions import Size
from ._functions._random import Generator, default_rng
from ._runtime._devices import get_device

P = ParamSpec("P")
R = TypeVar("R")


class RandomState(Generator):
    """A Generator with the further methods of NumPy's RandomState."""

    def seed(self, seed: Any = None) -> None:
        """Start again from this seed."""
        # In place, so that what `jit` has traced follows.
        self._state[...] = Generator(seed, device=self._state.device)._state

    def rand(self, *shape: int) -> Array:
        """`random`, of this shape."""
        return self.random(shape or None)

    def randn(self, *shape: int) -> Array:
        """`standard_normal`, of this shape."""
        return self.standard_normal(shape or None)

    def random_sample(self, size: Size = None) -> Array:
        """The same as `random`."""
        return self.random(size)

    def randint(
        self, low: int, high: int | None = None, size: Size = None, dtype: DTypeLike | None = None
    ) -> Array:
        """The same as `integers`."""
        return self.integers(low, high, size, dtype)


_states: dict[Device, RandomState] = {}


def _shared(method: Callable[Concatenate[RandomState, P], R]) -> Callable[P, R]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def function(*args: P.args, **options: P.kwargs) -> R:
        if (device := get_device()) not in _states:
            # An upload outlives a trace, so even the first draw may be under `jit`.
            state = RandomState.__new__(RandomState)
            state._state = upload(np.frombuffer(os.urandom(16), np.uint32), device)
            _states.setdefault(device, state)
        return method(_states[device], *args, **options)

    function.__qualname__ = function.__name__
    return function


beta = _shared(RandomState.beta)
binomial = _shared(RandomState.binomial)
chisquare = _shared(RandomState.chisquare)
choice = _shared(RandomState.choice)
dirichlet = _shared(RandomState.dirichlet)
exponential = _shared(RandomState.exponential)
f = _shared(RandomState.f)
gamma = _shared(RandomState.gamma)
geometric = _shared(RandomState.geometric)
gumbel = _shared(RandomState.gumbel)
laplace = _shared(RandomState.laplace)
logistic = _shared(RandomState.logistic)
lognormal = _shared(RandomState.lognormal)
multinomial = _shared(RandomState.multinomial)
multivariate_normal = _shared(RandomState.multivariate_normal)
negative_binomial = _shared(RandomState.negative_binomial)
normal = _shared(RandomState.normal)
pareto = _shared(RandomState.pareto)
permutation = _shared(RandomState.permutation)
poisson = _shared(RandomState.poisson)
power = _shared(RandomState.power)
rand = _shared(RandomState.rand)
randint = _shared(RandomState.randint)
randn = _shared(RandomState.randn)
random = _shared(RandomState.random)
random_sample = _shared(RandomState.random_sample)
rayleigh = _shared(RandomState.rayleigh)
seed = _shared(RandomState.seed)
shuffle = _shared(RandomState.shuffle)
standard_cauchy = _shared(RandomState.standard_cauchy)
standard_exponential = _shared(RandomState.standard_exponential)
standard_gamma = _shared(RandomState.standard_gamma)
standard_normal = _shared(RandomState.standard_normal)
standard_t = _shared(RandomState.standard_t)
triangular = _shared(RandomState.triangular)
uniform = _shared(RandomState.uniform)
weibull = _shared(RandomState.weibull)

__all__ = [
    "Generator", "RandomState", "beta", "binomial", "chisquare", "choice", "default_rng",
    "dirichlet", "exponential", "f", "gamma", "geometric", "gumbel", "laplace", "logistic",
    "lognormal", "multinomial", "multivariate_normal", "negative_binomial", "normal", "pareto",
    "permutation", "poisson", "power", "rand", "randint", "randn", "random", "random_sample",
    "rayleigh", "seed", "shuffle", "standard_cauchy", "standard_exponential", "standard_gamma",
    "standard_normal", "standard_t", "triangular", "uniform", "weibull",
]  # fmt: skip

# The name that pickles hold.
Generator.__module__ = default_rng.__module__ = __name__
