"""Networks, banks, encodings and other objects as functions that a kernel's text can call."""

import functools
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from .. import _core
from .._core import Array, Device
from ..nn._encodings._encoding import Encoding
from ..nn._modules._bank import MLPBank
from ..nn._modules._dense import DenseNetwork
from ..nn._modules._sequential import Sequential
from ._arguments import pack, split, upload
from ._cost import evaluate
from ._kernel_function import KernelFunction
from ._source import COOPVEC, Function, Source, check_names
from ._text import Place, Text
from ._tokens import Part

# A thread holds a layer's inputs and outputs by itself.
_MOST_WIDTH = 1024


def as_functions(networks: Mapping[str, object]) -> dict[str, Function]:
    check_names(networks, "a network")
    return {name: _as_function(name, network) for name, network in networks.items()}


def _as_function(name: str, network: object) -> Function:
    if hasattr(network, "__coopml_function__") and not isinstance(network, type):
        function = network.__coopml_function__()
        if not isinstance(function, KernelFunction):
            raise TypeError(f"__coopml_function__ must return a KernelFunction, not {function!r}")
        return _Written(name, function)
    if isinstance(network, DenseNetwork | MLPBank):
        return _Layers(name, network)
    if isinstance(network, Encoding):
        return _Encoder(name, network)
    if isinstance(network, Sequential):
        return _Written(name, _chain(name, network))
    raise TypeError(
        f"network {name!r} must be an MLP, Linear, MLPBank, Encoding, Sequential or "
        f"KernelFunction, or have a method __coopml_function__, but is {type(network).__name__}"
    )


def _check_width(name: str, width: int) -> None:
    if width > _MOST_WIDTH:
        raise ValueError(f"network {name!r} is {width} wide, and a kernel takes {_MOST_WIDTH}")


def _chain(name: str, sequential: Sequential) -> KernelFunction:
    stages: dict[str, object] = {}
    widths: list[int] = []
    for k, stage in enumerate(sequential._leaves()):
        if isinstance(stage, DenseNetwork):
            inputs, outputs = stage.in_features, stage.out_features
        elif isinstance(stage, Encoding):
            inputs, outputs = stage.dims, stage.width
        else:
            raise TypeError(f"network {name!r} holds {stage!r}, which a kernel cannot call")
        if widths and widths[-1] != inputs:
            raise ValueError(f"network {name!r} gives {widths[-1]} features to {stage!r}")
        stages[f"stage{k}"] = stage
        widths[-1:] = inputs, outputs
    last = len(stages)
    lines = [f"void chain(float x0[{widths[0]}], out float x{last}[{widths[last]}]) {{"]
    lines += [f"float x{k}[{widths[k]}];" for k in range(1, last)]
    lines += [f"stage{k}(x{k}, x{k + 1});" for k in range(last)]
    return KernelFunction("chain", "\n".join([*lines, "}"]), networks=stages)


class _Encoder:
    def __init__(self, name: str, encoding: Encoding) -> None:
        _check_width(name, encoding.width)
        self._encoding = encoding

    def arrays(self, device: Device) -> list[Array]:
        return [*self._encoding._on(device).memory()]

    def emit(self, source: Source, name: str) -> tuple[float, set[Place]]:
        parts, cost = self._encoding._on(source.device).describe()
        source.include_once("encoding/encodings.glsl", CONSTANT_COLUMNS=1)
        source.signatures[name] = f"float[{self._encoding.dims}], out float[{self._encoding.width}]"
        constants, _ = source.take_array(), source.take_array()
        source.include(
            "user/encode.glsl",
            FUNCTION=name,
            ARRAY=constants,
            ENCODING_INPUTS=self._encoding.dims,
            ENCODING_WIDTH=self._encoding.width,
            ENCODING_PARTS=" ".join(f"ENCODING_PART{part}" for part in parts),
        )
        return cost, set()


class _Layers:
    """A network or a bank as a kernel's function. A network is a bank of one, without the id."""

    def __init__(self, name: str, network: DenseNetwork | MLPBank) -> None:
        layers = [layer for shape in network._shapes for layer in shape]
        _check_width(name, max(max(layer.inputs, layer.outputs) for layer in layers))
        self._network = network
        self._encoder = None if network.encoding is None else _Encoder(name, network.encoding)

    def arrays(self, device: Device) -> list[Array]:
        families, slots = self._network._families_on(device)
        if (tape := _core.recorder()) is not None:
            tape.refuse("a network inside a Kernel", [self._network._parameters.on(device)])
        arrays = [] if self._encoder is None else self._encoder.arrays(device)
        for family in families:
            arrays.append(family.memory())
        return arrays if slots is None else [*arrays, slots]

    def emit(self, source: Source, name: str) -> tuple[float, set[Place]]:
        network = self._network
        families, slots = network._families_on(source.device)
        encoder, cost = None, 0.0
        if self._encoder is not None:
            encoder = source.new_prefix()
            cost, _ = self._encoder.emit(source, encoder)
        source.include_once("core/math.glsl")
        entries, firsts = [], accumulate((family.members for family in families), initial=0)
        for family, shape, first in zip(families, network._shapes, firsts, strict=False):
            function, (defines, tier, pitch) = source.new_prefix(), family.thread_defines()
            source.tier = max(source.tier, tier)
            source.staged_pitch = max(source.staged_pitch, pitch)
            if tier == COOPVEC:
                source.vector_shapes.add(tuple(shape))
            source.add(defines)
            if pitch:
                source.include_once("user/subgroup.glsl")
            source.include("mlp/thread.glsl", NETWORK=function)
            entries.append(f"FAMILY({function}, {source.take_array()}, {first}, {family.members})")
        members = len(network) if isinstance(network, MLPBank) else None
        signature = f"float[{network.in_features}], out float[{network.out_features}]"
        source.signatures[name] = f"int id, {signature}" if members else signature
        source.include(
            "user/network.glsl",
            FUNCTION=name,
            INPUTS=network.in_features,
            OUTPUTS=network.out_features,
            WIDTH=network._shapes[0][0].inputs,
            CHECKS_OVERFLOW=int(all(family.checks_overflow for family in families)),
            ENCODER=encoder,
            FAMILIES=" ".join(entries),
            MEMBERS=members,
            SLOTS=None if slots is None else source.take_array(),
        )
        # Each weight is loaded as well as used, and neighbouring threads may take every branch.
        weights = sum(layer.inputs * layer.outputs for shape in network._shapes for layer in shape)
        return cost + 8 * weights, set()


class _Written:
    """A KernelFunction, which is written in GLSL, as a kernel's function."""

    def __init__(self, name: str, function: KernelFunction) -> None:
        self._name, self._entry = name, function._entry
        self._part = Part(f"the source of {name!r}", function._source)
        self._functions = as_functions(function._networks)
        self._arguments: dict[str, Any] = function._arguments
        self._kinds, _, self._scalars = split(self._arguments)
        self._uploads: dict[Device, list[Array]] = {}

    @functools.cached_property
    def _text(self) -> Text:
        text = Text(self._part)
        if self._entry not in text.functions:
            raise ValueError(f"{self._part.label} defines no function {self._entry!r}")
        return text

    def arrays(self, device: Device) -> list[Array]:
        if device not in self._uploads:
            self._uploads[device] = upload(self._arguments, self._kinds, device)
        arrays = [*self._uploads[device]]
        for function in self._functions.values():
            arrays += function.arrays(device)
        return arrays

    def emit(self, source: Source, name: str) -> tuple[float, set[Place]]:
        kinds = dict(zip(self._arguments, self._kinds, strict=True))
        place = len(source.fixed_scalars)
        cost, layout = source.add_text(self._text, kinds, self._functions, (self._entry, name))
        # Its scalars come before those of the functions that it calls.
        source.fixed_scalars[place:place] = pack(layout, self._scalars, self._arguments)
        return evaluate(cost, self._arguments), self._text.out_parameters(self._entry)
