"""Running a plan on a device, stage by stage."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import coopml as cm

from ._interface import check_indices
from ._padding import PaddedTraces, loosened, mapped, tightened
from ._plan import Plan
from ._running import finished, run_node, run_nodes
from ._stages import Stage, frozen, stages_of, thawed
from ._values import Value, cast, on_host, upload

# A smaller plan is traced so quickly that padding would not pay.
_LEAST_NODES_TO_PAD = 64

# Under `grad`, NaN in the padding would reach the gradients. Only then does `forward` run.
_is_differentiated = cm.custom_vjp(lambda *_: False)
_is_differentiated.defvjp(lambda *_: (True, ()), lambda *_: ())


class Runner:
    """A function from a plan's inputs, in order and wherever they are, to its outputs."""

    def __init__(self, plan: Plan, weights: dict[str, cm.Array], device: cm.Device) -> None:
        self._plan, fixed = plan, {**plan.constants, **weights}
        stages = stages_of(plan, set(fixed))
        self._pads = pads = len(plan.traced) >= _LEAST_NODES_TO_PAD
        self._stages = [
            _Replayed(
                stage, _function(plan, stage, stage is stages[-1], fixed, device), device, pads
            )
            for stage in stages
        ]
        self._last_readers = {name: each for each in self._stages for name in each.stage.inputs}

    @property
    def obstacles(self) -> list[str]:
        """Why stages are traced for each shape, though their lengths have changed."""
        return [
            each.padded.obstacle for each in self._stages if each.padded and each.padded.obstacle
        ]

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        plan = self._plan
        given = dict(zip(plan.inputs, inputs, strict=True))
        checked = frozenset(
            name
            for name, limit in plan.index_limits.items()
            if on_host(given[name]) and check_indices(name, given[name], limit)
        )
        may_pad = self._pads and not _is_differentiated(*inputs)
        values = {name: loosened(x) if may_pad else x for name, x in given.items()}
        for name in plan.static_inputs:
            values[name] = np.asarray(given[name], plan.inputs[name].dtype)
        results: list[Value] = []
        try:
            for each in self._stages:
                results = each(checked, values, may_pad)
                if each is not self._stages[-1]:
                    values = {
                        n: x for n, x in values.items() if self._last_readers.get(n) is not each
                    }
                    values.update(zip(each.stage.outputs, results, strict=True))
        except IndexError:
            # The device knows only that some index was out of range.
            for name, limit in plan.index_limits.items():
                check_indices(name, np.asarray(given[name]), limit)
            raise
        return [tightened(x, True) for x in results]


class _Replayed:
    """A stage and its traces."""

    def __init__(self, stage: Stage, function: Any, device: cm.Device, pads: bool) -> None:
        def onnx(checked: frozenset[str], *arguments: Value) -> Any:
            values = [thawed(x) if type(x) is tuple else x for x in arguments]
            return function(partial(run_node, device), checked, values)

        self.stage, self._device = stage, device
        self._plain, self._exact = onnx, cm.jit(onnx) if stage.is_traced else onnx
        self.padded = PaddedTraces(function, device) if pads and stage.is_traced else None

    def __call__(
        self, checked: frozenset[str], values: dict[str, Value], may_pad: bool
    ) -> list[Value]:
        static = self.stage.static
        arguments = [
            frozen(tightened(values[name])) if name in static else values[name]
            for name in self.stage.inputs
        ]
        exact = partial(self._without_padding, checked, arguments)
        return self.padded(checked, arguments, exact) if self.padded and may_pad else exact()

    def _without_padding(self, checked: frozenset[str], arguments: list[Value]) -> list[Value]:
        device = self._device
        exact = [
            x if x is None or type(x) is tuple else upload(tightened(x), device) for x in arguments
        ]
        try:
            return list(self._exact(checked, *exact))
        except ValueError as error:
            # Recurrent layers take a launch for each step, which can be more than a trace holds.
            if "loops are unrolled" not in str(error):
                raise
        return list(self._plain(checked, *exact))


def _function(
    plan: Plan, stage: Stage, is_last: bool, fixed: dict[str, Value], device: cm.Device
) -> Callable[..., list[Value]]:
    """What a stage computes, given how to run a node. A method would make a cycle."""

    def compute(run: Any, checked: frozenset[str], arguments: list[Value]) -> list[Value]:
        values = {**fixed, **dict(zip(stage.inputs, arguments, strict=True))}
        for name in stage.inputs:
            dtype = plan.inputs[name].dtype if name in plan.inputs else None
            if dtype is not None and name not in stage.static:
                values[name] = mapped(partial(cast, dtype=dtype), values[name])
        run_nodes(stage.nodes, values, run, checked if stage.is_traced else None)
        sources = {name: node.op for node, *_ in stage.nodes for name in node.outputs}
        results, declared = [], [*plan.outputs.values()]
        for number, name in enumerate(stage.outputs):
            x = values.get(name)
            if is_last:
                # A network's result is new, and its copy is not free. Only one output can have it.
                dtype, is_new = declared[number].dtype, sources.pop(name, "") == "mlp"
                x = mapped(partial(finished, dtype=dtype, device=device, is_new=is_new), x)
            elif x is not None and name not in stage.on_host:
                x = mapped(partial(upload, device=device), x)
            results.append(x)
        return results

    return compute
