"""A Module as a function of tensors, its weights among them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from .._core import Array
from .._transforms._trees import leaves, mapped
from ..nn import Dropout, Module
from ..random import Generator
from ._autograd import Operation, to_array


class Functional:
    """Runs `module`, which it owns, with weights in the order of its `parameters()`."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._places = [*module.parameters().values()]
        self._device = self._places[0].device if self._places else module.device
        self._uploaded: dict[int, tuple[torch.Tensor, Array]] = {}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, weights: Sequence[torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
        inputs = _parts((args, kwargs), torch.Tensor)
        # The graph keeps `function`, and should not keep the tensors through it.
        arguments = _replaced((args, kwargs), torch.Tensor, [_Hole()] * len(inputs))
        # Autograd notices no write to other arrays.
        arguments = mapped(
            lambda x: x.copy() if isinstance(x, Array | np.ndarray) else x, arguments
        )
        repeatably, count = _repeatable(self.module), len(weights)
        structure = None

        def function(arrays: Sequence[Array]) -> list[Array]:
            nonlocal structure
            # Writes are differentiable, so gradients reach the weights through the Module's own.
            self._load(arrays[:count])
            positional, named = _replaced(arguments, _Hole, arrays[count:])
            with repeatably():
                result = self.module(*positional, **named)
            results = _parts(result, Array)
            structure = _replaced(result, Array, [_Hole()] * len(results))
            return results

        device = next((x.device for x in (*inputs, *weights)), torch.device("cpu"))
        outputs = Operation.apply(function, self._upload, lambda _: device, *weights, *inputs)
        return _replaced(structure, _Hole, outputs)

    def copy_with(self, weights: Sequence[torch.Tensor]) -> Module:
        self._load([self._upload(k, weight) for k, weight in enumerate(weights)])
        return deepcopy(self.module)

    def _load(self, weights: Sequence[Array]) -> None:
        for place, weight in zip(self._places, weights, strict=True):
            place[...] = weight

    def _upload(self, number: int, tensor: torch.Tensor) -> Array:
        if number >= len(self._places):
            return to_array(tensor, self._device)
        # Only the values tell of a change: a write through `.data` leaves the version alone.
        seen = self._uploaded[number][0] if number in self._uploaded else None
        if seen is None or seen.device != tensor.device or not torch.equal(seen, tensor):
            self._uploaded[number] = tensor.detach().clone(), to_array(tensor, self._device)
        return self._uploaded[number][1]


class _Hole:
    """The place of an array in a nest of tuples, lists and dicts."""


def _parts(tree: Any, kind: type) -> list[Any]:
    return [x for _, x in leaves(tree, "") if isinstance(x, kind)]


def _replaced(tree: Any, kind: type, parts: Sequence[Any]) -> Any:
    remaining = iter(parts)
    return mapped(lambda x: next(remaining) if isinstance(x, kind) else x, tree)


def _repeatable(root: Module) -> Callable[[], Any]:
    """A context for each run of one call. Later runs have the first's mode and random numbers."""
    modules = [root]
    for module in modules:
        parts = (x for _, x in module._children() if isinstance(x, Module))
        modules += (x for x in parts if not any(x is each for each in modules))
    generators = [x._state for each in modules for x in _parts(vars(each), Generator)]
    dropouts = [x._on(x.device)["state"] for x in modules if isinstance(x, Dropout)]
    states = generators + dropouts
    firsts: list[tuple[list[bool], list[Array]]] = []

    def snapshot() -> tuple[list[bool], list[Array]]:
        return [each.training for each in modules], [state.copy() for state in states]

    def restore(modes: list[bool], values: list[Array]) -> None:
        for each, mode in zip(modules, modes, strict=True):
            each.training = mode
        for state, value in zip(states, values, strict=True):
            state[...] = value

    @contextmanager
    def run() -> Iterator[None]:
        now = snapshot()
        if not firsts:
            firsts.append(now)
            yield
            return
        restore(*firsts[0])
        try:
            yield
        finally:
            restore(*now)

    return run
