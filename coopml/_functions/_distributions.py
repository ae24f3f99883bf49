"""A generator's distributions, as formulas of its uniform and normal numbers.

Nothing here waits for the device, so rejection sampling takes a fixed number of rounds: so many
that fewer than one value in 10¹⁰ is still rejected, and keeps a typical value.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._array._device_checks import Check
from .._array._dtypes import DType, default_float, default_integer
from .._array._host import asnumpy
from .._core import Array
from .._transforms._jit import jit
from ._creation import Operand, Shape, asarray, zeros_like
from ._manipulation import stack
from ._neural._normalisation import softmax
from ._views import broadcast_to, flip, integers

Size: TypeAlias = Shape | None

_GAMMA_ROUNDS, _COUNT_ROUNDS = 8, 20
# Counts with a smaller mean are found by adding up so many of their probabilities.
_SMALL_MEAN, _SMALL_TERMS = 10, 40


def parameter(x: Operand) -> Any:
    """An Array, or else float64 on the host, where it can be checked at once."""
    _core.refuse_complex("a distribution", x)
    return x if isinstance(x, Array) else asnumpy(x).astype(np.float64, casting="same_kind")


def refuse(bad: Any, message: str, kind: Any = ValueError) -> None:
    """Raises if any flag is set. For flags on the device, the next wait raises."""
    if isinstance(bad, Array):
        _check(kind, message).later(bad.astype(np.uint8), 0, 1)
    elif bad.any():
        raise kind(message)


@functools.cache
def _check(kind: type[Exception], message: str) -> Check:
    return Check(lambda *_: kind(message))


def shape_for(size: Size, *parameters: Any) -> tuple[int, ...]:
    """The shape of a draw, to which its parameters must broadcast."""
    wanted = () if size is None else integers(size)
    shape = np.broadcast_shapes(wanted, *(x.shape for x in parameters))
    if size is not None and shape != wanted:
        raise ValueError(f"parameters of shape {shape} do not broadcast to the size {size}")
    return shape


def _positive(name: str, x: Operand) -> Any:
    refuse((values := parameter(x)) <= 0, f"{name} must be positive")
    return values


def _not_negative(name: str, x: Operand) -> Any:
    refuse((values := parameter(x)) < 0, f"{name} must not be negative")
    return values


def _up_to(name: str, x: Operand, most: float) -> Any:
    values = parameter(x)
    refuse(~((values >= 0) & (values <= most)), f"{name} must be from 0 to {most:g}")
    return values


class _Draws(NamedTuple):
    """Standard variates of one shape, in the device's default float."""

    generator: Distributions
    shape: tuple[int, ...]

    def uniform(self) -> Array:
        """Neither 0 nor 1."""
        values = self.generator.random(self.shape)
        return _core.maximum(values, float(np.finfo(values.dtype).eps) / 4)

    def normal(self) -> Array:
        return self.generator.standard_normal(self.shape)

    def exponential(self) -> Array:
        return -_core.log(self.uniform())

    def log_gamma(self, shape: Array) -> Array:
        """As a logarithm, since a small `shape` gives values that would underflow."""
        found = zeros_like(shape, shape=self.shape)
        for _ in range(_GAMMA_ROUNDS):
            found = _gamma_round(found, shape, self.normal(), self.generator.random(self.shape))
        return found + _core.log(shape + 2 / 3) - self.exponential() / shape

    def gamma(self, shape: Array) -> Array:
        return _core.exp(self.log_gamma(shape))

    def counts(self, mean: Array, n: Array | None = None) -> Array:
        """Poisson's, or else the binomial of `n` trials, at most half of which should succeed."""
        rest = broadcast_to(self.uniform(), self.shape)
        if n is None:
            term, gain, loss = _core.exp(-mean), mean, zeros_like(mean)
        else:
            p = mean / _core.maximum(n, 1)
            term, loss = _core.exp(n * _core.log1p(-p)), p / (1 - p)
            gain = (n + 1) * loss
        small, large = zeros_like(rest), _core.floor(mean) + zeros_like(rest)
        for _ in range(_SMALL_TERMS):
            small, rest, term = _inversion_round(small, rest, term, gain, loss)
        for _ in range(_COUNT_ROUNDS):
            u, v = self.generator.random((2, *self.shape))
            large = _count_round(large, mean, n, u, v)
        return _core.where(mean < _SMALL_MEAN, small, large)

    def binomial(self, n: Array, p: Array) -> Array:
        rarer = self.counts(n * _core.minimum(p, 1 - p), n)
        return _core.where(p > 0.5, n - rarer, rarer)


@jit
def _gamma_round(found: Array, shape: Array, z: Array, u: Array) -> Array:
    """Marsaglia and Tsang's method for `shape + 1`. It gives the logarithm of the value over d."""
    d = shape + 2 / 3
    t = z / _core.sqrt(9 * d)
    log_v = 3 * _core.log1p(_core.where(t > -1, t, 0))
    accepted = (t > -1) & (_core.log(u) < z * z / 2 + d * (log_v - t * (3 + t * (3 + t))))
    return _core.where(accepted, log_v, found)


@jit
def _inversion_round(
    k: Array, rest: Array, term: Array, gain: Array, loss: Array
) -> tuple[Array, Array, Array]:
    """Moves on from `k` where its probability, `term`, does not use up the rest."""
    rest, term = rest - term, term * (gain / (k + 1) - loss)
    # Rounding may leave a rest that no term uses up.
    moves = (rest > 0) & (term > float(np.finfo(k.dtype).eps) / 16)
    return k + moves, _core.where(moves, rest, 0), _core.where(moves, term, 0)


@jit
def _count_round(found: Array, mean: Array, n: Array | None, u: Array, v: Array) -> Array:
    """Hörmann's transformed rejection: PTRS, or with `n`, BTRS."""
    edge = 0.5 - abs(u - 0.5)
    if n is None:
        b = 0.931 + 2.53 * _core.sqrt(mean)
        a, scale = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
        k = _core.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
        height, possible = _log_poisson(k, mean), k >= 0
    else:
        p = mean / n
        spread, mode = _core.sqrt(mean * (1 - p)), _core.floor(mean + p)
        b = 1.15 + 2.53 * spread
        a, scale = 0.0248 * b - 0.0873 + 0.01 * p, (2.83 + 5.1 / b) * spread
        k = _core.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.5)
        own, top = (_log_poisson(x, mean) + _log_poisson(n - x, n - mean) for x in (k, mode))
        height, possible = own - top, (k >= 0) & (k <= n)
    return _core.where(possible & (_core.log(v * scale / (a / edge**2 + b)) <= height), k, found)


def _log_poisson(k: Array, mean: Array) -> Array:
    """By Stirling's series, arranged so that its large terms cancel before they are rounded."""
    excess, r = k + 1 - mean, 1 / (k + 1)
    series = r * (1 / 12 - r * r * (1 / 360 - r * r / 1260))
    return excess - k * _core.log1p(excess / mean) + _core.log(r / (2 * math.pi)) / 2 - series


class Distributions(ABC):
    """Each method has the parameters of NumPy's, which may be arrays."""

    _state: Array

    @abstractmethod
    def random(self, size: Size = None, dtype: DTypeLike | None = None) -> Array: ...

    @abstractmethod
    def standard_normal(self, size: Size = None, dtype: DTypeLike | None = None) -> Array: ...

    @abstractmethod
    def _dtype(self, dtype: DTypeLike | None) -> DType: ...

    def _sample(self, formula: Callable[..., Array], size: Size, *parameters: Any) -> Array:
        draws = _Draws(self, shape_for(size, *parameters))
        result = formula(draws, *map(self._uploaded, parameters))
        return result[()] if size is None else asarray(result)

    def _uploaded(self, values: Any) -> Array:
        return asarray(values, default_float(self._state.device), device=self._state.device)

    def _whole(self, counts: Array) -> Array:
        return counts.astype(default_integer(counts.device))

    def _located(
        self, standard: Callable[[_Draws], Array], loc: Operand, scale: Operand, size: Size
    ) -> Array:
        ends = parameter(loc), _not_negative("scale", scale)
        return self._sample(lambda draws, loc, scale: standard(draws) * scale + loc, size, *ends)

    def standard_exponential(self, size: Size = None, dtype: DTypeLike | None = None) -> Array:
        """The exponential distribution with mean 1."""
        return self._sample(_Draws.exponential, size).astype(self._dtype(dtype), copy=False)

    def exponential(self, scale: Operand = 1.0, size: Size = None) -> Array:
        """The exponential distribution with mean `scale`."""
        return self._located(_Draws.exponential, 0, scale, size)

    def rayleigh(self, scale: Operand = 1.0, size: Size = None) -> Array:
        """Rayleigh's distribution with mode `scale`."""
        return self._located(lambda d: _core.sqrt(2 * d.exponential()), 0, scale, size)

    def laplace(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> Array:
        """The double exponential distribution."""
        return self._located(lambda d: d.exponential() - d.exponential(), loc, scale, size)

    def logistic(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> Array:
        """The logistic distribution."""
        return self._located(lambda d: _core.log(_core.expm1(d.exponential())), loc, scale, size)

    def gumbel(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> Array:
        """Gumbel's distribution of maxima."""
        return self._located(lambda d: -_core.log(d.exponential()), loc, scale, size)

    def lognormal(self, mean: Operand = 0.0, sigma: Operand = 1.0, size: Size = None) -> Array:
        """Values whose logarithms are normal, with this mean and standard deviation."""
        return _core.exp(self._located(_Draws.normal, mean, sigma, size))

    def standard_cauchy(self, size: Size = None) -> Array:
        """Cauchy's distribution with median 0 and scale 1."""
        return self._sample(lambda d: _core.tan(math.pi * (d.uniform() - 0.5)), size)

    def weibull(self, a: Operand, size: Size = None) -> Array:
        """Weibull's distribution with shape `a`."""
        given = _not_negative("a", a)
        return self._sample(lambda d, a: _core.where(a, d.exponential() ** (1 / a), 0), size, given)

    def pareto(self, a: Operand, size: Size = None) -> Array:
        """Pareto's distribution of the second kind, which starts at 0."""
        return self._sample(lambda d, a: _core.expm1(d.exponential() / a), size, _positive("a", a))

    def power(self, a: Operand, size: Size = None) -> Array:
        """Values from 0 to 1, with the density `a * x**(a - 1)`."""
        return self._sample(lambda d, a: d.uniform() ** (1 / a), size, _positive("a", a))

    def triangular(self, left: Operand, mode: Operand, right: Operand, size: Size = None) -> Array:
        """Values whose density rises from `left` to `mode`, and falls to `right`."""
        a, b, c = map(parameter, (left, mode, right))
        refuse((a > b) | (b > c) | (a == c), "triangular: left, mode and right must rise")

        def formula(d: _Draws, a: Array, b: Array, c: Array) -> Array:
            u, v = d.uniform(), d.uniform()
            return a + (c - b) * _core.minimum(u, v) + (b - a) * _core.maximum(u, v)

        return self._sample(formula, size, a, b, c)

    def standard_gamma(
        self, shape: Operand, size: Size = None, dtype: DTypeLike | None = None
    ) -> Array:
        """The gamma distribution with scale 1."""
        values = self._sample(_Draws.gamma, size, _not_negative("shape", shape))
        return values.astype(self._dtype(dtype), copy=False)

    def gamma(self, shape: Operand, scale: Operand = 1.0, size: Size = None) -> Array:
        """The gamma distribution, whose mean is `shape * scale`."""
        given = _not_negative("shape", shape), _not_negative("scale", scale)
        return self._sample(lambda d, shape, scale: d.gamma(shape) * scale, size, *given)

    def beta(self, a: Operand, b: Operand, size: Size = None) -> Array:
        """The beta distribution, whose mean is `a / (a + b)`."""
        ab = _positive("a", a), _positive("b", b)
        return self._sample(
            lambda d, a, b: _core.sigmoid(d.log_gamma(a) - d.log_gamma(b)), size, *ab
        )

    def chisquare(self, df: Operand, size: Size = None) -> Array:
        """The χ² distribution with `df` degrees of freedom."""
        return self.gamma(_positive("df", df) / 2, 2.0, size)

    def f(self, dfnum: Operand, dfden: Operand, size: Size = None) -> Array:
        """Fisher's F distribution."""
        halves = _positive("dfnum", dfnum) / 2, _positive("dfden", dfden) / 2
        return self._sample(
            lambda d, m, n: _core.exp(d.log_gamma(m) - d.log_gamma(n)) * n / m, size, *halves
        )

    def standard_t(self, df: Operand, size: Size = None) -> Array:
        """Student's t distribution with `df` degrees of freedom."""
        half = _positive("df", df) / 2
        return self._sample(
            lambda d, n: d.normal() * _core.exp((_core.log(n) - d.log_gamma(n)) / 2), size, half
        )

    def geometric(self, p: Operand, size: Size = None) -> Array:
        """The number of trials up to the first success."""

        def formula(d: _Draws, p: Array) -> Array:
            trials = _core.floor(d.exponential() / -_core.log1p(-p)) + 1
            return _core.minimum(trials, float(np.iinfo(default_integer(p.device)).max // 2))

        return self._whole(self._sample(formula, size, _up_to("p", _positive("p", p), 1)))

    def poisson(self, lam: Operand = 1.0, size: Size = None) -> Array:
        """Poisson's distribution with mean `lam`."""
        return self._whole(self._sample(_Draws.counts, size, _up_to("lam", lam, self._most())))

    def binomial(self, n: Operand, p: Operand, size: Size = None) -> Array:
        """The number of successes in `n` trials."""
        given = np.floor(_up_to("n", n, self._most())), _up_to("p", p, 1)
        return self._whole(self._sample(_Draws.binomial, size, *given))

    def negative_binomial(self, n: Operand, p: Operand, size: Size = None) -> Array:
        """The number of failures before `n` successes."""
        p = _up_to("p", _positive("p", p), 1)
        return self.poisson(self.gamma(_positive("n", n), 1 / parameter(p) - 1, size), size)

    def _most(self) -> float:
        """Floats hold every count up to this."""
        return float(1 / np.finfo(default_float(self._state.device)).eps)

    def multinomial(self, n: Operand, pvals: Operand, size: Size = None) -> Array:
        """How often each outcome occurs in `n` trials. The last takes what the others leave."""
        trials, p = np.floor(_up_to("n", n, self._most())), _up_to("pvals", pvals, 1)
        if not p.ndim or not p.shape[-1]:
            raise ValueError("multinomial: pvals needs at least one outcome")
        refuse(p[..., :-1].sum(-1) > 1 + 1e-6, "multinomial: pvals must not add up to more than 1")
        draws = _Draws(self, shape_for(size, trials, p[..., 0]))
        left, p = broadcast_to(self._uploaded(trials), draws.shape), self._uploaded(p).copy()
        p[..., -1] = _core.maximum(1 - p[..., :-1].sum(-1), 0)
        shares, counts = p / _core.maximum(flip(flip(p, -1).cumsum(-1), -1), 1e-30), []
        for outcome in range(p.shape[-1] - 1):
            counts.append(draws.binomial(left, _core.minimum(shares[..., outcome], 1)))
            left = left - counts[-1]
        return self._whole(stack([*counts, left], -1))

    def dirichlet(self, alpha: Operand, size: Size = None) -> Array:
        """Vectors that add up to 1, with means in proportion to `alpha`."""
        given = _not_negative("alpha", alpha)
        if given.ndim != 1:
            raise ValueError(f"dirichlet: alpha must be a vector, not shape {given.shape}")
        return softmax(self._sample(_Draws.log_gamma, (*shape_for(size), len(given)), given))

    def multivariate_normal(self, mean: Operand, cov: Operand, size: Size = None) -> Array:
        """Normal vectors with this mean and this covariance, which may be singular."""
        from .. import linalg

        mean, cov = self._uploaded(mean), self._uploaded(cov)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(f"multivariate_normal: a mean of {mean.shape}, and cov of {cov.shape}")
        variances, axes = linalg.eigh(cov)
        slack = 1e-5 * abs(variances).sum()
        refuse(
            (variances < -slack) | (abs(cov - cov.T) > slack),
            "multivariate_normal: cov must be symmetric and positive semidefinite",
        )
        draws = self.standard_normal((*shape_for(size), len(mean)))
        return mean + (draws * _core.sqrt(_core.relu(variances))) @ axes.T
