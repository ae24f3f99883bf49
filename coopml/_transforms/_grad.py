"""Gradients of functions, to any order."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _core
from .._array._dtypes import device_of, is_inexact
from .._core import Array, Device
from .._functions._creation import asarray, ones
from .._interop._dlpack import is_foreign
from . import _rules  # noqa: F401
from ._cotangents import Cotangents, Place
from ._primitives import recording
from ._tape import Tape, gradient_at, parameter_buffers
from ._trees import leaves, mapped

Tree = TypeVar("Tree")


class _Watched(NamedTuple):
    """An argument of a differentiated function."""

    given: Any
    gradient: Callable[[Cotangents], Any]


def grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of `function`'s scalar result with respect to `argnums`, as a function.

    Those arguments are float arrays, Modules, or tuples, lists and dicts of them. An array's
    gradient has its shape and dtype, and a Module's is a dict like its `parameters()`. With
    `has_aux`, the function returns `(value, aux)`, and the result is `(gradient, aux)`.
    """
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def value_and_grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the function that it makes gives `(result, gradient)`."""
    if not callable(function):
        raise TypeError(f"grad takes a function, not {type(function).__name__}")
    several = isinstance(argnums, Sequence)
    numbers = [*map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums])]

    @functools.wraps(function, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        chosen = {n % len(args) for n in numbers if -len(args) <= n < len(args)}
        if len(chosen) != len(numbers):
            raise ValueError(
                f"argnums={argnums} must name different ones of {len(args)} positional arguments"
            )
        tape, given, gradients = Tape(), [*args], []
        for n in numbers:
            given[n], gradient = _watch(tape, args[n], f"argument {n}", args)
            gradients.append(gradient)
        with recording(tape):
            result = function(*given, **kwargs)
        del given
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux, the function must return a pair: (value, aux)")
        value = result[0] if has_aux else result
        has_dict = any(isinstance(args[n], dict) and args[n] for n in numbers)
        if has_dict and not (tape.was_read or tape.tracks(value)):
            raise TypeError(
                "the function uses none of the arrays in its dict. If those are a Module's "
                "parameters(), pass the Module itself"
            )
        found = tape.backward([scalar_seed(value)])
        results = tuple(gradient(found) for gradient in gradients)
        return result, results if several else results[0]

    return both


def vjp(function: Callable[..., Any], /, *args: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """`y = function(*args)`, and a function `backward(dy)` for the gradients of `sum(y * dy)`.

    That gives a tuple, with one for each argument, as in `grad`. `y` may be a tuple, list or dict
    of arrays, and `dy` is then alike. With `backward(dy, keep=False)`, the saved values are freed
    as it goes, and it cannot be called again.
    """
    tape = Tape()
    watched = [_watch(tape, x, f"argument {n}", args) for n, x in enumerate(args)]
    with recording(tape):
        result = function(*(each.given for each in watched))
    gradients = [each.gradient for each in watched]
    places = {path: _result_place(y, path) for path, y in leaves(result, "y")}
    tape.detach()
    tapes = [tape]

    def backward(dy: Any, *, keep: bool = True) -> tuple[Any, ...]:
        if not tapes:
            raise RuntimeError("this backward has been called with keep=False; call vjp again")
        given = {"y": dy} if "y" in places else dict(leaves(dy, "y"))
        if given.keys() != places.keys():
            raise ValueError(f"dy must have the parts {', '.join(places)}, not {', '.join(given)}")
        seeds = []
        for path, place in places.items():
            seeds.append((place, asarray(given[path], place.dtype, device=place.device)))
            if (shape := seeds[-1][1].shape) != place.shape:
                raise ValueError(f"d{path} must have the shape {place.shape}, not {shape}")
        found = (tapes[0] if keep else tapes.pop()).backward(seeds, keep)
        return tuple(gradient(found) for gradient in gradients)

    return result, backward


def stop_gradient(x: Tree, /) -> Tree:
    """A copy of an array, or of each in a tuple, list or dict, through which no gradient flows."""
    if any(hasattr(y, "_variables") for _, y in leaves(x, "")):
        raise TypeError("stop_gradient takes arrays, not a Module: give it the Module's result")
    with recording(None):
        result: Tree = mapped(lambda y: y.copy() if isinstance(y, Array) else y, x)
    return result


def _watch(tape: Tape, tree: Any, path: str, beside: tuple[Any, ...]) -> _Watched:
    device = device_of(*(x for _, x in leaves(beside, "")))
    paths = (name for name, _ in leaves(tree, path))
    finders: list[Callable[[Cotangents], Any]] = []

    def watch(x: Any) -> Any:
        name = next(paths)
        if x is None:
            finders.append(lambda _: None)
        elif hasattr(x, "_variables"):
            finders.append(_watch_module(tape, x, name, device))
        else:
            # A copy is told from the same array in a closure, and may be written to.
            x = _float_array(x, name, device)
            if (buffer := _core.locate(x)[0]) in parameter_buffers:
                tape.bypassed[buffer] = name
            x = x.copy()
            place, dtype = tape.track(x), x.dtype
            finders.append(lambda found: gradient_at(found, place).astype(dtype))
        return x

    def gradient(found: Cotangents) -> Any:
        remaining = iter(finders)
        return mapped(lambda _: next(remaining)(found), skeleton)

    skeleton = mapped(lambda _: None, tree)
    return _Watched(mapped(watch, tree), gradient)


def _watch_module(
    tape: Tape, module: Any, path: str, device: Device | None
) -> Callable[[Cotangents], dict[str, Array]]:
    variables = module._variables()
    places = {name: tape.track(each.on(device, False)) for name, each in variables.items()}
    if not places:
        raise TypeError(f"{path} has no gradient: {module!r} has no parameters")

    def gradient(found: Cotangents) -> dict[str, Array]:
        result: dict[str, Array] = {}
        for name, place in places.items():
            # Another argument may have the same parameter, so it is left in `found`.
            values = found.view(place) if place in found else gradient_at(found, place)
            result |= variables[name].parts(name, values)
        return result

    return gradient


def _float_array(x: Any, path: str, device: Device | None) -> Array:
    kind = type(x).__name__
    if isinstance(x, Array | np.ndarray | np.generic | float | complex) or is_foreign(x):
        array = x if isinstance(x, Array) else asarray(x, device=device)
        if is_inexact(array.dtype):
            return array
        kind = array.dtype.name
    raise TypeError(
        f"{path} has no gradient: it is {kind}, and only floats, Modules, and tuples, lists and "
        "dicts of them have one"
    )


def _result_place(y: object, path: str) -> Place:
    if not isinstance(y, Array) or not is_inexact(y.dtype):
        kind = y.dtype.name if isinstance(y, Array) else type(y).__name__
        raise TypeError(f"{path} has no gradient: it is {kind}, and must be a float Array")
    return Place.of(y)


def scalar_seed(value: object) -> tuple[Place, Array]:
    place = _result_place(value, "the function's result")
    if place.dtype.kind == "c":
        raise TypeError(f"a gradient needs a real result, not {place.dtype}: use coopml.vjp")
    if place.shape:
        raise ValueError(
            f"a gradient needs a scalar result, not shape {place.shape}: sum it, or use coopml.vjp"
        )
    return place, ones((), place.dtype, device=place.device)
