"""Recording the primitives that a function runs, and going through them backwards."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._array._dtypes import DType, is_float, is_inexact, real_dtype
from .._core import Array
from .._functions._creation import zeros
from ._cotangents import Cotangents, Place
from ._jit import jit
from ._primitives import PRIMITIVES, Primitive, Rule, parameters_of, primitive, recording

_ADVICE = "Give it coopml.stop_gradient(x), or give it a gradient with coopml.custom_vjp"

# Those that `Module.parameters` has handed out.
parameter_buffers: set[int] = set()


class _Node(NamedTuple):
    inputs: dict[str, Place]
    outputs: list[Place | None]
    is_single: bool  # Its result is no tuple.
    updates: bool
    rules: list[Rule]
    saved: dict[str, Any]


class Tape:
    """One level of differentiation. What it runs, in either direction, the outer tape records."""

    def __init__(self) -> None:
        self.outer: Tape | None = _core.recorder()
        self.was_read = False  # Some operation has read a tracked array.
        self.bypassed: dict[int, str] = {}  # the arguments that are copies of parameter_buffers
        self._nodes: list[_Node] = []
        self._tracked: dict[int, DType] = {}  # the buffers that depend on a variable
        self._savers: dict[int, list[tuple[dict[str, Any], str]]] = {}  # by buffer

    def track(self, x: Array) -> Place:
        place = Place.of(x)
        self._tracked[place.buffer] = real_dtype(x.dtype)
        return place

    def tracks(self, x: object) -> bool:
        if type(x) is not Array or (dtype := self._tracked.get(_core.locate(x)[0])) is None:
            return False
        if dtype != x.dtype and dtype != real_dtype(x.dtype):
            raise TypeError(f"a view of {dtype} values as {x.dtype} has no gradient. {_ADVICE}")
        return True

    def refuse(self, what: str, arrays: Sequence[Array]) -> None:
        """Raises if any of these arrays is tracked, and else preserves their saved values.

        Call it before work that has no gradient, and that may write to any of them.
        """
        if any(map(self.tracks, arrays)):
            raise TypeError(f"{what} has no gradient. {_ADVICE}")
        if self.outer:
            self.outer.refuse(what, arrays)
        with recording(self.outer):
            for x in arrays:
                self._preserve(x)

    def __call__(self, name: str, args: tuple[Any, ...], out: Array | None) -> Any:
        """Runs and records a primitive. The core calls this."""
        operation = PRIMITIVES[name]
        if out is None:
            return self.record(operation, args)
        if not any(map(self.tracks, (*args, out))):
            with recording(self.outer):
                self._preserve(out)
                return operation.run(*args, out=out)
        result = self.record(operation, args)
        if is_float(result.dtype) and not is_float(out.dtype):
            raise TypeError(f"{name}: cannot write a {result.dtype} result into {out.dtype}")
        out[...] = result
        return out

    def record(self, operation: Primitive, args: tuple[Any, ...]) -> Any:
        values = dict(zip(operation.parameters, args, strict=False))
        inputs = {name: Place.of(x) for name, x in values.items() if self.tracks(x)}
        self.was_read |= bool(inputs)
        for name, x in values.items() if self.bypassed else ():
            if (
                type(x) is Array
                and name not in inputs
                and (path := self.bypassed.get(_core.locate(x)[0]))
            ):
                raise TypeError(
                    f"{path} is a copy of a Module's parameter, but the function reads the "
                    "original. For their gradients, pass the Module itself"
                )
        if inputs and operation.name == "download":
            raise TypeError(
                "a value that is read back to the host, as by float(x), x.numpy() or a move to "
                "another device, has no gradient. Read coopml.stop_gradient(x) instead, or to make "
                "one array of several, use coopml.stack"
            )
        if inputs and operation.inline and operation.definition:
            return operation.definition(*args)
        with recording(self.outer):
            if operation.writes:
                self._preserve(args[0])
            result = operation(*args)
        if inputs:
            self.add_node(operation, values, inputs, args[0] if operation.writes else result)
        return result

    def backward(self, seeds: Iterable[tuple[Place, Array]], keep: bool = False) -> Cotangents:
        """Runs the backward pass.

        Unless it is to `keep` them, each node's saved values go as soon as it is done.
        """
        self._savers.clear()
        found, nodes = Cotangents(), [*self._nodes] if keep else self._nodes
        for place, seed in seeds:
            found.add(place, seed)
        while nodes:
            _backward_through(nodes.pop(), found)
        return found

    def detach(self) -> None:
        """Copies the saved values, since nothing watches for writes once the function returns."""
        while self._savers:
            _copy_saved(self._savers.popitem()[1])

    def add_node(
        self, operation: Primitive, values: dict[str, Any], inputs: dict[str, Place], result: Any
    ) -> None:
        results = result if isinstance(result, tuple) else (result,)
        outputs = [
            self.track(y) if y is not None and is_inexact(y.dtype) else None for y in results
        ]
        if not any(outputs):
            return
        if operation.writes:  # What the write leaves alone keeps its gradient where it is.
            inputs.pop(operation.parameters[0], None)
        rules, values["y"] = _rules_for(operation, inputs), result
        saved = {name: values.get(name) for rule in rules for name in rule.reads}
        for name, value in saved.items():
            if isinstance(value, Array):
                self._savers.setdefault(_core.locate(value)[0], []).append((saved, name))
            elif isinstance(value, np.ndarray | list):
                saved[name] = copy.deepcopy(value)
        single = results is not result
        self._nodes.append(_Node(inputs, outputs, single, operation.updates, rules, saved))

    def _preserve(self, target: Array) -> None:
        """Copies the saved values that a write is about to change."""
        if savers := self._savers.get(_core.locate(target)[0]):
            hits = [_core.overlap(saved[name], target) for saved, name in savers]
            _copy_saved([each for each, hit in zip(savers, hits, strict=True) if hit])
            savers[:] = [each for each, hit in zip(savers, hits, strict=True) if not hit]


def _copy_saved(savers: list[tuple[dict[str, Any], str]]) -> None:
    copies: dict[Place, Array] = {}
    for saved, name in savers:
        if (place := Place.of(saved[name])) not in copies:
            copies[place] = saved[name].copy()
        saved[name] = copies[place]


def _rules_for(operation: Primitive, inputs: dict[str, Place]) -> list[Rule]:
    # A rule for a written argument changes the gradient of the output, so it always runs.
    wanted = {*inputs, *operation.parameters[: operation.writes]}
    rules = [rule for rule in operation.rules if wanted.intersection(rule.of)]
    rest = tuple(name for name in inputs if not any(name in rule.of for rule in rules))
    if rest and not operation.definition:
        raise TypeError(f"{operation.name} has no gradient by its argument {rest[0]}. {_ADVICE}")
    # By itself, a gradient has one result, into which all that it needs can be fused.
    pullback = _pull_fused if operation.fuses else _pullback_by_definition
    for names in [(name,) for name in rest] if operation.fuses else filter(None, [rest]):
        rules.append(Rule(names, operation.parameters, partial(pullback, operation.name, names)))
    return rules


def _backward_through(node: _Node, found: Cotangents) -> None:
    read = found.view if node.updates else found.take
    dys = tuple(read(place) if place and place in found else None for place in node.outputs)
    if all(dy is None for dy in dys):
        return
    for rule in node.rules:
        first = node.inputs.get(rule.of[0])
        known = node.saved | {"shape": first and first.shape, "wanted": node.inputs.keys()}
        terms = rule.function(
            dys[0] if node.is_single else dys, **{k: known[k] for k in rule.reads}
        )
        for name, term in zip(rule.of, terms if len(rule.of) > 1 else [terms], strict=True):
            if term is not None and name in node.inputs:
                found.add(node.inputs[name], term)


def gradient_at(found: Cotangents, place: Place) -> Array:
    if place in found:
        return found.take(place)
    return zeros(place.shape, place.dtype, device=place.device)


class Recording:
    """The result of a function of no arguments, and the gradients of arrays that it reads."""

    def __init__(self, function: Callable[[], Any], arrays: Sequence[Array]) -> None:
        self.tape = Tape()
        self._places = [*map(self.tape.track, arrays)]
        with recording(self.tape):
            self.result = function()

    def pullback(self, dy: Any, keep: bool = False) -> tuple[Array, ...]:
        """The gradients of `sum(result * dy)`. For a tuple, a part of `dy` may be None."""
        y = self.result
        pairs = zip(y, dy, strict=True) if isinstance(y, tuple) else [(y, dy)]
        found = self.tape.backward([(Place.of(x), g) for x, g in pairs if g is not None], keep)
        return tuple(gradient_at(found, place) for place in self._places)


def pullback(function: Callable[..., Any], arrays: Sequence[Array], dy: Any) -> tuple[Array, ...]:
    # Two arguments may be one array, and only copies tell them apart.
    copies = [x.copy() for x in arrays]
    return Recording(partial(function, *copies), copies).pullback(dy)


def _pullback_by_definition(name: str, names: Sequence[str], dy: Any, /, **values: Any) -> Any:
    """The gradients of a primitive's arguments `names`, by differentiating its definition."""
    operation = PRIMITIVES[name]

    def definition(*arrays: Array) -> Any:
        assert operation.definition
        given = values | dict(zip(names, arrays, strict=True))
        return operation.definition(*(given[each] for each in operation.parameters))

    gradients = pullback(definition, [values[each] for each in names], dy)
    return gradients if len(names) > 1 else gradients[0]


@jit
def _pull_fused(name: str, names: Sequence[str], dy: Any, /, **values: Any) -> Any:
    return _pullback_by_definition(name, names, dy, **values)


def kernel_gradient_of(forward: Primitive, of: str) -> Callable[[Callable[..., Any]], Primitive]:
    """Makes a rule of a kernel, which takes `dy` and then the arguments of `forward`.

    One for several gradients then takes the names of those that are `wanted`.
    The kernel becomes a primitive too. Its definition is the gradient of that of `forward`.
    """
    names = tuple(of.split())

    def register(kernel: Callable[..., Any]) -> Primitive:
        reads = parameters_of(kernel)[1:]
        assert reads == forward.parameters + ("wanted",) * (len(names) > 1)

        def definition(dy: Any, *args: Any) -> Any:
            values = dict(zip(forward.parameters, args, strict=False))
            return _pullback_by_definition(forward.name, names, dy, **values)

        def rule(dy: Any, /, **values: Any) -> Any:
            return backward(dy, *(values[each] for each in reads))

        backward = primitive(kernel, definition=definition)
        forward.rules.append(Rule(names, reads, rule))
        return backward

    return register
