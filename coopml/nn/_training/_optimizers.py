"""Optimisers and schedules. They hold options only: a Trainer holds the moments."""

from __future__ import annotations

import math
import numbers
import operator
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

from ... import _core
from ..._files._storage import Description, fields
from ..._transforms._tracing import depends_on

Rate: TypeAlias = float | Callable[[int], float]
_SGD, _NESTEROV, _ADAM, _ADAMW = range(4)  # as cm_rule in csrc/ops/train/train.h
_NUMBERS = struct.Struct("10f")

# The kernels compute in float32.
_LARGEST = 3.4e38


def number(value: Any, name: str, *, positive: bool = False, below: float = _LARGEST) -> float:
    """An option as a float from 0 up to `below`."""
    if type(value) is not float and (
        isinstance(value, bool) or not isinstance(value, numbers.Real)
    ):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < below or (positive and value == 0):
        top = "finite" if below == _LARGEST else f"below {below}"
        raise ValueError(
            f"{name} must be {'above' if positive else 'at least'} 0 and {top}, not {value!r}"
        )
    return float(value)


def count(value: Any, name: str, least: int = 0) -> int:
    """An option as an integer."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def flag(value: Any, name: str) -> bool:
    if value not in (False, True):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _fraction(value: Any, name: str) -> float:
    return number(value, name, below=1)


def _betas(value: Any, name: str) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a pair of numbers, not {value!r}")
    return _fraction(value[0], f"{name}[0]"), _fraction(value[1], f"{name}[1]")


def _optional(check: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    return lambda value, name: None if value is None else check(value, name)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "lr": number,
    "momentum": number,
    "nesterov": flag,
    "betas": _betas,
    "eps": number,
    "weight_decay": number,
    "table_weight_decay": _optional(number),
    "steps": lambda value, name: count(value, name, 1),
    "final": number,
    "warmup": count,
    "decay": number,
    "interval": lambda value, name: count(value, name, 1),
    "start": _optional(count),
    "end": _optional(count),
}


class _Options:
    """Its attributes are its constructor's arguments, and are checked whenever they are set."""

    def __init__(self, **options: object) -> None:
        for name, value in options.items():
            vars(self)[name] = self._checked(name, value)

    def __setattr__(self, name: str, value: object) -> None:
        if _core.is_tracing() and name in vars(self):
            raise TypeError(
                f"jit: a replay would not set the optimiser's {name}. Set it between the calls, or "
                "use a schedule"
            )
        # A misspelt option would otherwise have no effect. A user's subclass may add its own.
        if name in _CHECKS and name in vars(self):
            value = self._checked(name, value)
        elif type(self) in _KINDS.values():
            raise AttributeError(f"{type(self).__name__} has only {', '.join(vars(self))}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in vars(self).items() if value is not None]
        return f"{type(self).__name__}({', '.join(options)})"

    def _note_use(self) -> None:
        if _core.is_tracing():
            depends_on(self, repr, "a schedule")

    def _checked(self, name: str, value: object) -> object:
        return _CHECKS[name](value, name)


class _Ramp(_Options):
    lr: float
    steps: int
    final: float
    warmup: int

    def __init__(self, lr: float, steps: int, *, final: float = 0.0, warmup: int = 0) -> None:
        super().__init__(lr=lr, steps=steps, final=final, warmup=warmup)
        if self.warmup > self.steps:
            raise ValueError(f"steps includes the warm-up, but {steps} is less than {warmup}")

    def __call__(self, step: int) -> float:
        """The learning rate at this step, counted from 0."""
        self._note_use()
        if step < self.warmup:
            return self.lr * (step + 1) / self.warmup
        if step >= self.steps:
            return self.final
        remaining = self._remaining((step - self.warmup) / (self.steps - self.warmup))
        return self.final + (self.lr - self.final) * remaining

    def _remaining(self, progress: float) -> float:
        return 1 - progress


class Linear(_Ramp):
    """Rises to `lr` over `warmup` steps, then falls in a line to `final` at step `steps`."""


class Cosine(_Ramp):
    """Rises to `lr` over `warmup` steps, then falls as half a cosine to `final` at step `steps`."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class Exponential(_Options):
    """`lr`, multiplied by `decay` at step `start` and every `interval` steps from there to `end`.

    `start` is `interval` by default. Over the first `warmup` steps the rate rises in a line.
    """

    lr: float
    decay: float
    interval: int
    start: int | None
    end: int | None
    warmup: int

    def __init__(
        self,
        lr: float,
        decay: float,
        *,
        interval: int = 1,
        start: int | None = None,
        end: int | None = None,
        warmup: int = 0,
    ) -> None:
        super().__init__(lr=lr, decay=decay, interval=interval, start=start, end=end, warmup=warmup)

    def __call__(self, step: int) -> float:
        """The learning rate at this step, counted from 0."""
        self._note_use()
        first = self.interval if self.start is None else self.start
        last = step if self.end is None else min(step, self.end)
        rate = self.lr * self.decay ** max(0, (last - first) // self.interval + 1)
        return rate * (step + 1) / self.warmup if step < self.warmup else rate


class Optimizer(_Options):
    """`table_weight_decay` is the decay of an encoding's table: by default, `weight_decay`."""

    lr: Rate
    weight_decay: float
    table_weight_decay: float | None
    _moments: tuple[str, ...]
    _kind: int

    def _checked(self, name: str, value: object) -> object:
        if name == "lr" and callable(value) and not isinstance(value, type):
            return value
        return super()._checked(name, value)

    def _decays(self) -> tuple[float, float, float]:
        """beta1, which is SGD's momentum, beta2 and eps."""
        raise NotImplementedError

    def _numbers(self, lr: float, ema: float, clip_norm: float) -> bytes:
        """The last arguments of shaders/train/update.comp."""
        (beta1, beta2, eps), decay = self._decays(), self.weight_decay
        moments = beta1, 1 - beta1, beta2, 1 - beta2, eps
        table_decay = decay if self.table_weight_decay is None else self.table_weight_decay
        return _NUMBERS.pack(lr, *moments, decay, ema and 1 - ema, clip_norm, table_decay)


class SGD(Optimizer):
    """Gradient descent with momentum, as PyTorch's. `lr` is a number or a function of the step."""

    momentum: float
    nesterov: bool
    _moments = ("first_moment",)

    def __init__(
        self,
        lr: Rate = 1e-2,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        table_weight_decay: float | None = None,
    ) -> None:
        super().__init__(
            lr=lr,
            momentum=momentum,
            weight_decay=weight_decay,
            nesterov=nesterov,
            table_weight_decay=table_weight_decay,
        )
        if nesterov and not momentum:
            raise ValueError("nesterov needs a momentum above 0")

    @property
    def _kind(self) -> int:  # type: ignore[override]
        return _NESTEROV if self.nesterov else _SGD

    def _decays(self) -> tuple[float, float, float]:
        return self.momentum, 0.0, 0.0


class Adam(Optimizer):
    """Adam, as PyTorch's. `lr` is a number or a function of the step."""

    betas: tuple[float, float]
    eps: float
    _moments = ("first_moment", "second_moment")
    _kind = _ADAM

    def __init__(
        self,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        table_weight_decay: float | None = None,
    ) -> None:
        super().__init__(
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            table_weight_decay=table_weight_decay,
        )

    def _decays(self) -> tuple[float, float, float]:
        return *self.betas, self.eps


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, as PyTorch's."""

    _kind = _ADAMW

    def __init__(
        self,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        table_weight_decay: float | None = None,
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay, table_weight_decay=table_weight_decay)


_KINDS: dict[str, Any] = {
    cls.__name__: cls for cls in (SGD, Adam, AdamW, Cosine, Exponential, Linear)
}


def describe_options(options: object) -> Description:
    """An optimiser or a schedule, as a file holds it."""
    if type(options) not in _KINDS.values():
        raise TypeError(
            f"cannot save {options!r}: a file holds coopml.optim's own optimisers and schedules, "
            "not functions"
        )
    values = {
        name: describe_options(value) if callable(value) else value
        for name, value in vars(options).items()
    }
    return {"kind": type(options).__name__, **values}


def restore_options(description: Description) -> Any:
    import inspect

    kind = str(description.get("kind"))
    if kind not in _KINDS:
        raise ValueError(f"it holds an optimiser or schedule of unknown kind {kind!r}")
    # The constructor checks the values, so any type will do for a field that is there.
    names = list(inspect.signature(_KINDS[kind]).parameters)
    types = {name: type(description[name]) if name in description else float for name in names}
    _, *values = fields(description, kind=str, **types)
    values = [restore_options(value) if isinstance(value, dict) else value for value in values]
    return _KINDS[kind](**dict(zip(names, values, strict=True)))
