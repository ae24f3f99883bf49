"""A model behind onnxruntime's interface."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

import coopml as cm

from ._file import Source
from ._interface import Tensor
from ._model import DeviceLike, load

# Up to this size, another copy on the device costs less than a download of its own.
_MOST_JOINED_BYTES = 2**20
# onnxruntime always lists the CPU's last. Packages take it to mean that NumPy arrays will do.
_PROVIDERS = "CoopmlExecutionProvider", "CPUExecutionProvider"


class NodeArg(NamedTuple):
    """An input or an output, as onnxruntime describes it."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`: NumPy arrays go in, and come out.

    `dtype` and `device` are those of `load`, and `model` is its result. The options and providers
    that are meant for onnxruntime are accepted, and change nothing.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
    ) -> None:
        self.model = load(path_or_bytes, dtype, device=device)
        self._sess_options = sess_options
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = str(path_or_bytes) if is_path else None  # Optimum reads it.

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """The outputs that are named, in that order, or else all of them."""
        declared = self.model.outputs
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list, such as [{output_names!r}], or None")
        names = list(output_names or declared)
        for name in names:
            if name not in declared:
                raise ValueError(f"the model has no output {name!r}, only {', '.join(declared)}")
        outputs = self.model(input_feed)
        results = _download([outputs[name] for name in names])
        return [_as_declared(x, declared[name]) for name, x in zip(names, results, strict=True)]

    def get_inputs(self) -> list[NodeArg]:
        """Each input's `name`, `type` and `shape`."""
        return _described(self.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """Each output's `name`, `type` and `shape`."""
        return _described(self.model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None, since every weight is a constant."""
        return []

    def get_modelmeta(self) -> Any:
        """An object whose attributes are the items of `model.metadata`."""
        return SimpleNamespace(**self.model.metadata)

    def get_providers(self) -> list[str]:
        """coopml's name, and then the CPU's, with which onnxruntime's list always ends."""
        return list(_PROVIDERS)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """No options for each provider."""
        return {name: {} for name in _PROVIDERS}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Changes nothing: the model stays on its device."""

    def get_session_options(self) -> Any:
        """The `sess_options` that were passed."""
        return self._sess_options


def _described(tensors: Mapping[str, Tensor]) -> list[NodeArg]:
    return [
        NodeArg(name, x.type, [] if x.labels or "seq" in x.within else list(x.shape or ()))
        for name, x in tensors.items()
    ]


def _download(values: list[Any]) -> list[Any]:
    """Fetches the small Arrays of each dtype together, since each download is a wait."""
    results, groups = list(values), defaultdict(list)
    for place, x in enumerate(values):
        if isinstance(x, list):
            results[place] = _download(x)
        elif isinstance(x, cm.Array):
            groups[x.dtype, x.nbytes > _MOST_JOINED_BYTES and place + 1].append(place)
    for places in groups.values():
        for place, x in zip(places, _download_joined([values[i] for i in places]), strict=True):
            results[place] = x
    return results


def _download_joined(arrays: list[cm.Array]) -> list[NDArray[Any]]:
    if len(arrays) == 1:
        return [arrays[0].numpy()]
    joined = cm.concat(arrays, axis=None).numpy()
    bounds = itertools.pairwise(itertools.accumulate((x.size for x in arrays), initial=0))
    return [joined[slice(*each)].reshape(x.shape) for x, each in zip(arrays, bounds, strict=True)]


def _as_declared(x: Any, declared: Tensor) -> Any:
    if x is None:
        return None
    if isinstance(x, list):
        return [_as_declared(each, declared) for each in x]
    if declared.labels:
        return [dict(zip(declared.labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]
    if x.dtype.kind == "U":
        return np.asarray(x, object)
    # The device may hold a dtype that it lacks as another.
    return np.asarray(x, declared.dtype, order="C")
