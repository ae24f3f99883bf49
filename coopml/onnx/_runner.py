"""Running a plan on a device."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import coopml as cm

from ._interface import check_indices
from ._plan import Plan
from ._running import finished, run_node, run_nodes
from ._values import Value, cast, on_host, upload


class Runner:
    """A function from a plan's inputs, in order and wherever they are, to its outputs."""

    def __init__(self, plan: Plan, weights: dict[str, cm.Array], device: cm.Device) -> None:
        self._plan, self._weights, self._device = plan, weights, device
        # A bound method would make a cycle, which keeps the weights until the collector runs.
        self._replay = cm.jit(_traced_part(plan, weights, device))

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        plan, device = self._plan, self._device
        arguments: list[Any] = []
        checked: list[str] = []
        for (name, declared), x in zip(plan.inputs.items(), inputs, strict=True):
            if name in plan.static_inputs:
                x = np.asarray(x, declared.dtype)
                arguments.append((x.tobytes(), x.dtype, x.shape))
                continue
            if on_host(x) and name in plan.index_limits:
                checked += [name] * check_indices(name, x, plan.index_limits[name])
            arguments.append(upload(x, device))

        try:
            results = self._replay(frozenset(checked), *arguments)
        except IndexError:
            # The device knows only that some index was out of range.
            for name, x in zip(plan.inputs, arguments, strict=True):
                if name in plan.index_limits and isinstance(x, cm.Array):
                    check_indices(name, x.numpy(), plan.index_limits[name])
            raise
        if not plan.eager:
            return list(results)
        values = {**plan.constants, **self._weights, **results}
        run_nodes(plan.eager, values, partial(run_node, device), None)
        return _finished(plan, values, device)


def _traced_part(plan: Plan, weights: dict[str, cm.Array], device: cm.Device) -> Any:
    fixed = {**plan.constants, **weights}

    def onnx(checked: frozenset[str], *arguments: Any) -> Any:
        values = dict(fixed)
        for (name, declared), x in zip(plan.inputs.items(), arguments, strict=True):
            if name in plan.static_inputs:
                values[name] = np.frombuffer(x[0], x[1]).reshape(x[2])
            else:
                values[name] = x if declared.dtype is None else cast(x, declared.dtype)
        run_nodes(plan.traced, values, partial(run_node, device), checked)
        if plan.eager:
            return {name: x for name, x in values.items() if name not in fixed}
        return _finished(plan, values, device)

    return onnx


def _finished(plan: Plan, values: dict[str, Value], device: cm.Device) -> list[Value]:
    sources = {name: node.op for node, *_ in plan.traced + plan.eager for name in node.outputs}
    # A network's result is new, and its copy is not free. Only one output can have it.
    return [
        finished(values[name], declared.dtype, device, sources.pop(name, "") == "mlp")
        for name, declared in zip(plan.results, plan.outputs.values(), strict=True)
    ]
