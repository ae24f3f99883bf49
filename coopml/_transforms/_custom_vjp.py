"""Gradients that users write themselves."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .._array._dtypes import is_inexact
from .._core import Array
from .._functions._creation import asarray, zeros
from ._cotangents import Place
from ._primitives import Primitive, Rule, recording
from ._tape import Tape
from ._trees import leaves, mapped


class custom_vjp:
    """Decorates a function of positional arguments, whose gradient `defvjp` then gives."""

    def __init__(self, function: Callable[..., Any], /) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._name = function, getattr(function, "__name__", "the function")
        self._passes: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` gives `(result, saved)`, and `backward(saved, dy)` a tuple of gradients.

        That has one for each argument, or None for zero. `dy` is like the result, but float32 for
        16-bit floats. Both may run Kernels, unless they are differentiated in turn.
        """
        self._passes = forward, backward

    def __call__(self, *args: Any) -> Any:
        """The function's result. Under `grad`, that comes from `forward`."""
        tape: Tape | None = _core.recorder()
        if tape and any(hasattr(x, "_variables") for _, x in leaves(args, "")):
            raise TypeError(f"{self._name} is a custom_vjp, which takes no Module: pass its arrays")
        while tape and not any(tape.tracks(x) for _, x in leaves(args, "")):
            tape = tape.outer
        if tape is None:
            return self._function(*args)
        if self._passes is None:
            raise TypeError(f"{self._name} has no gradient yet: call its defvjp")
        named: dict[str, Any] = dict(leaves(args, "args"))
        inputs = {path: Place.of(x) for path, x in named.items() if tape.tracks(x)}
        # Copies hide the arguments from this tape, which still sees all else that `forward` uses.
        with recording(tape.outer):
            copies = mapped(_copy, args)
        pair = self._passes[0](*copies)
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(f"the forward function of {self._name} must return (result, saved)")
        result, saved = mapped(_copy, pair[0]), dict(leaves(pair[1], "saved"))
        rule = _rule(self._name, self._passes[1], len(args), inputs, result, pair[1])
        operation = Primitive(self._name, self._function, (), rules=[rule], updates=True)
        tape.add_node(operation, saved, inputs, _outputs(result))
        return result

    def __reduce__(self) -> str:
        return str(self._function.__qualname__)


def _copy(x: object) -> object:
    return x.copy() if isinstance(x, Array) else x


def _outputs(result: object) -> tuple[Array | None, ...]:
    found = (y for _, y in leaves(result, ""))
    return tuple(y if isinstance(y, Array) and is_inexact(y.dtype) else None for y in found)


def _rule(
    name: str,
    backward: Callable[..., Any],
    count: int,
    inputs: dict[str, Place],
    result: object,
    saved: object,
) -> Rule:
    # The rule must keep no array alive.
    places = [None if y is None else Place.of(y) for y in _outputs(result)]
    reads = tuple(path for path, _ in leaves(saved, "saved"))
    skeletons = mapped(lambda _: None, (saved, result))

    def pullback(dys: tuple[Array | None, ...], /, **values: Any) -> Any:
        seeds = (
            at and (zeros(at.shape, at.dtype, device=at.device) if dy is None else dy.copy())
            for at, dy in zip(places, dys, strict=True)
        )
        parts = iter([*values.values(), *seeds])
        gradients = backward(*mapped(lambda _: next(parts), skeletons))
        if not isinstance(gradients, tuple | list) or len(gradients) != count:
            raise TypeError(f"the backward function of {name} must return {count} gradients")
        given = dict(leaves(gradients, "args"))
        absent = tuple(path for path, x in given.items() if x is None)
        terms = []
        for path, place in inputs.items():
            term = None if path not in given or path in absent else given[path]
            if not path.startswith(absent) and getattr(term, "shape", None) != place.shape:
                raise ValueError(
                    f"the backward function of {name} must give shape {place.shape} for {path}"
                )
            terms.append(None if term is None else asarray(term, device=place.device))
        return terms if len(terms) > 1 else terms[0]

    return Rule(tuple(inputs), reads, pullback)
