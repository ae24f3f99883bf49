"""A loaded model."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, DTypeLike

import coopml as cm

from ._file import Source, read_model
from ._graph import LOOPS, Node
from ._import import import_model
from ._interface import Tensor, accepted, check_names
from ._operators.control.loops import Body
from ._operators.table import OPERATORS, REGISTERED
from ._plan import LAYERS, Plan, make_plan, with_bodies
from ._runner import Runner
from ._running import PlannedNode, run_nodes, run_on_host
from ._values import DType, Value, compact, each_tensor, on_host, upload

DeviceLike = cm.Device | int | str
Input = cm.Array | ArrayLike | Sequence[cm.Array] | None
# A pickle holds the plan, whose nodes call the operators by name. So that old ones keep their
# meaning, no operator may go, and a new input or attribute needs a default. Raise this with each.
_PICKLE_FORMAT = 3
# How many inputs or outputs `repr` lists, and the characters that each may take.
_MOST_LISTED, _WIDEST = 4, 100
# Any field of a message may be missing, or hold a number or text that means nothing. The last is
# what the onnx package's own code raises.
_MALFORMED = ArithmeticError, AttributeError, LookupError, TypeError, RuntimeError


def load(
    path: Source, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Model:
    """Load an ONNX model from a path, from bytes or from an `onnx.ModelProto`.

    With `dtype=float16`, a float32 model's products and convolutions run on the matrix cores, and
    the rest stays float32. A model that coopml cannot run raises ValueError, which names every
    operator that is missing.
    """
    chosen = None if dtype is None else np.dtype(dtype)
    if chosen is not None and chosen not in (np.float16, np.float32):
        raise ValueError(f"dtype must be float16, float32 or None, not {chosen}")
    proto, file = read_model(path)
    where, model = cm.get_device(device), Model.__new__(Model)
    context = f"cannot load {file}: " if file else ""
    try:
        imported = import_model(proto, file)
        del proto  # It holds a second copy of the weights.
        plan, weights = make_plan(imported, chosen if chosen == np.float16 else None)
    except ValueError as error:
        raise ValueError(f"{context}{error}") from error.__cause__
    except (DecodeError, RecursionError):  # Inlined functions can pass protobuf's own limit.
        raise ValueError(f"{context}the model's graphs are nested too deeply") from None
    except _MALFORMED as error:
        raise ValueError(f"{context}the model is not valid: {error!r}") from error
    model._begin(plan, weights, where)
    return model


class Model:
    """What `load` returns. Call it with its inputs by name, for a dict of its outputs.

    The first call with new shapes traces the graph, and later ones replay it. Any thread may call
    it. A pickle holds the weights, and loads onto the default device.
    """

    def __init__(self) -> None:
        raise TypeError("a Model is made by coopml.onnx.load")

    def _begin(self, plan: Plan, weights: dict[str, Value], device: cm.Device) -> None:
        self._plan, self._device = plan, device
        self._weights = {name: upload(x, device) for name, x in weights.items()}
        self._codes = {word: code for code, word in enumerate(plan.strings)}
        self._takes_strings = any(x.dtype == np.dtype(str) for x in plan.inputs.values())
        self._text_outputs = [name for name, x in plan.outputs.items() if x.dtype == np.dtype(str)]
        self._runner = _runner_of(plan, self._weights, device)

    @property
    def inputs(self) -> dict[str, Tensor]:
        """Each input's `dtype` and `shape`, by name."""
        return dict(self._plan.inputs)

    @property
    def outputs(self) -> dict[str, Tensor]:
        """Each output's `dtype` and `shape`, by name."""
        return dict(self._plan.outputs)

    @property
    def dtype(self) -> DType | None:
        """float16 if the products were moved to it, and else None."""
        return self._plan.dtype

    @property
    def device(self) -> cm.Device:
        """Where the weights are."""
        return self._device

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file says of itself, under the names of onnxruntime's `ModelMetadata`."""
        return copy.deepcopy(self._plan.metadata)

    def __call__(
        self,
        inputs: Mapping[str, Input] | None = None,
        /,
        **named: Input,
    ) -> dict[str, Any]:
        """Run the model. The outputs are Arrays, but those of strings are NumPy's.

        A sequence is a list. An optional that is empty is None, and as an input may be left out.
        """
        plan, codes = self._plan, self._codes.copy() if self._takes_strings else self._codes
        given = named if inputs is None else _joined(inputs, named)
        if given.keys() != plan.inputs.keys():
            check_names(given, plan.inputs)
        values = [
            accepted(name, given.get(name), each, codes) for name, each in plan.inputs.items()
        ]
        results = self._runner([each_tensor(self._moved, x) for x in values])
        outputs = dict(zip(plan.outputs, results, strict=True))
        if self._text_outputs:
            strings = np.array(list(codes), str)
            for name in self._text_outputs:
                outputs[name] = each_tensor(lambda x: strings[x.numpy(), ...], outputs[name])
        return outputs

    def _moved(self, x: Value) -> Value:
        return x if on_host(x) else x.to_device(self._device)

    def _notes(self) -> list[str]:
        size = sum(compact(x).nbytes for x in self._weights.values())
        size += sum(map(_bytes_of, {id(x): x for x in _layers_in(self._plan)}.values()))
        notes = [f"{size / 1e6:.3g} MB on {self._device.name}"]
        notes += ["products in float16"] * (self.dtype is not None)
        notes += [f"traced for each shape, as {reason}" for reason in self._runner.obstacles[:1]]
        return notes

    def __repr__(self) -> str:
        inputs, outputs = _listing(self._plan.inputs), _listing(self._plan.outputs)
        return f"<Model ({inputs}) -> ({outputs}); {', '.join(self._notes())}>"

    def _repr_html_(self) -> str:
        sides = {"input": self.inputs, "output": self.outputs}
        rows = [(side, *each) for side, tensors in sides.items() for each in tensors.items()]
        facts = {"weights": ", ".join(self._notes())}
        return cm.html_summary("ONNX model", facts, [("", "name", "type"), *rows])

    def __getstate__(self) -> dict[str, Any]:
        weights = {name: (compact(x).numpy(), x.shape) for name, x in self._weights.items()}
        return {"format": _PICKLE_FORMAT, "plan": _plain(self._plan), "weights": weights}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError("the model was pickled by a later release of coopml: upgrade it")
        weights = {name: np.broadcast_to(*each) for name, each in state["weights"].items()}
        self._begin(_restored(state["plan"]), weights, cm.get_device())


def _runner_of(plan: Plan, weights: dict[str, cm.Array], device: cm.Device) -> Runner:
    def body_of(inner: Plan) -> Body:
        run = partial(_on_host, inner) if inner.on_host else _runner_of(inner, weights, device)
        return lambda values: dict(
            zip(inner.outputs, run([values[name] for name in inner.inputs]), strict=True)
        )

    traced = [each._replace(node=with_bodies(each.node, body_of)) for each in plan.traced]
    own = {name: weights[name] for node in plan.nodes for name in node.inputs if name in weights}
    return Runner(replace(plan, traced=traced), own, device)


def _on_host(plan: Plan, inputs: Sequence[Value]) -> list[Value]:
    values = plan.constants | dict(zip(plan.inputs, inputs, strict=True))
    run_nodes(plan.traced, values, lambda node, _, given: run_on_host(node, given), None)
    return [values[name] for name in plan.results]


def _plain(plan: Plan) -> dict[str, Any]:
    """A plan in plain containers, which keep private names out of pickles."""
    nodes = [(vars(with_bodies(node, _plain)), *rest) for node, *rest in plan.traced]
    return vars(plan) | {"traced": nodes}


def _restored(state: dict[str, Any]) -> Plan:
    nodes = state["traced"] + state.pop("eager", [])  # Formats 1 and 2 have two lists.
    plan = Plan(**state)
    plan.traced = [PlannedNode(with_bodies(Node(**x), _restored), *rest) for x, *rest in nodes]
    for node in plan.nodes:
        if node.op not in OPERATORS and node.op.startswith(REGISTERED):
            raise ValueError(
                f"the model needs the operator {node.op.removeprefix(REGISTERED)}: register it "
                "with coopml.onnx.register_operator before you open the pickle"
            )
    return plan


def _layers_in(plan: Plan) -> Iterator[Any]:
    for node in plan.nodes:
        if node.op in LAYERS:
            yield node.attributes[LAYERS[node.op]]
        elif node.op in LOOPS:
            yield from _layers_in(node.attributes["body"])


def _bytes_of(layer: cm.nn.MLP | cm.nn.QuantizedLinear) -> int:
    if isinstance(layer, cm.nn.QuantizedLinear):
        return layer.nbytes
    return sum((a + 1) * b for a, b in pairwise(layer.widths)) * layer.dtype.itemsize


def _listing(tensors: Mapping[str, Tensor]) -> str:
    entries = [f"{name}: {tensor}" for name, tensor in tensors.items()]
    shown = [x if len(x) <= _WIDEST else f"{x[: _WIDEST - 3]}..." for x in entries[:_MOST_LISTED]]
    rest = len(entries) - len(shown)
    return ", ".join(shown + [f"and {rest} more"] * (rest > 0))


def _joined(inputs: Mapping[str, Any], named: dict[str, Any]) -> Mapping[str, Any]:
    if not isinstance(inputs, Mapping):
        raise TypeError("a model takes its inputs by name: model(name=x) or model({'name': x})")
    if twice := [name for name in named if name in inputs]:
        raise ValueError(f"the input {twice[0]!r} is given twice")
    return {**inputs, **named}
