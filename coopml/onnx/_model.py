"""A loaded model."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import coopml as cm

from ._file import Source, read_model
from ._graph import Node
from ._import import import_model
from ._interface import Tensor, accepted, check_names
from ._plan import Plan, make_plan
from ._runner import Runner
from ._running import PlannedNode
from ._values import DType, Value, compact, on_host, upload

DeviceLike = cm.Device | int | str
# A pickle holds the plan, whose nodes call the operators by name. So that old ones keep their
# meaning, no operator may go, and a new input or attribute needs a default. Raise this with each.
_PICKLE_FORMAT = 2
# Any field of a message may be missing, or hold a number or text that means nothing. The last is
# what the onnx package's own code raises.
_MALFORMED = ArithmeticError, AttributeError, LookupError, TypeError, RuntimeError


def load(
    path: Source, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> "Model":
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
        self._runner = Runner(plan, self._weights, device)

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
        inputs: Mapping[str, cm.Array | ArrayLike] | None = None,
        /,
        **named: cm.Array | ArrayLike,
    ) -> dict[str, Any]:
        """Run the model. The outputs are Arrays, but those of strings are NumPy's."""
        plan, device = self._plan, self._device
        given = named if inputs is None else _joined(inputs, named)
        if given.keys() != plan.inputs.keys():
            check_names(given, plan.inputs)
        codes = self._codes.copy()
        values = [accepted(name, given[name], each, codes) for name, each in plan.inputs.items()]
        results = self._runner([x if on_host(x) else x.to_device(device) for x in values])
        outputs = dict(zip(plan.outputs, results, strict=True))
        if codes:
            for name, declared in plan.outputs.items():
                if declared.dtype is not None and declared.dtype.kind == "U":
                    outputs[name] = np.array(list(codes))[outputs[name].numpy()]
        return outputs

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {tensor}" for name, tensor in side.items())
            for side in (self._plan.inputs, self._plan.outputs)
        )
        size = sum(compact(x).nbytes for x in self._weights.values())
        notes = [f"{size / 1e6:.3g} MB on {self._device.name}"]
        notes += ["products in float16"] * (self.dtype is not None)
        notes += [f"{len(self._plan.eager)} nodes outside jit"] * bool(self._plan.eager)
        return f"<Model ({inputs}) -> ({outputs}); {', '.join(notes)}>"

    def __getstate__(self) -> dict[str, Any]:
        # Plain containers keep private names out of pickles.
        state = vars(self._plan).copy()
        for part in "traced", "eager":
            state[part] = [(vars(node), *rest) for node, *rest in state[part]]
        weights = {name: (compact(x).numpy(), x.shape) for name, x in self._weights.items()}
        return {"format": _PICKLE_FORMAT, "plan": state, "weights": weights}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError("the model was pickled by a later release of coopml: upgrade it")
        plan = Plan(**state["plan"])
        plan.traced, plan.eager = (
            [PlannedNode(Node(**node), *rest) for node, *rest in state["plan"][part]]
            for part in ("traced", "eager")
        )
        weights = {name: np.broadcast_to(*each) for name, each in state["weights"].items()}
        self._begin(plan, weights, cm.get_device())


def _joined(inputs: Mapping[str, Any], named: dict[str, Any]) -> Mapping[str, Any]:
    if not isinstance(inputs, Mapping):
        raise TypeError("a model takes its inputs by name: model(name=x) or model({'name': x})")
    if twice := [name for name in named if name in inputs]:
        raise ValueError(f"the input {twice[0]!r} is given twice")
    return {**inputs, **named}
