"""Gradients for a loss of the user's own: out of a network, and back into its layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ... import _core
from ..._core import Array, Device
from ..._functions._creation import Operand, zeros
from ..._functions._manipulation import concat
from ..._transforms._tracing import at_each_run
from .._modules._batches import FLOAT32, Data, as_data, as_input, input_rows, upload
from .._modules._layers import Layers, split
from . import _gradients

if TYPE_CHECKING:
    from .._modules._dense import DenseNetwork
    from .._modules._trainable import Trainable

Grads_co = TypeVar("Grads_co", covariant=True)


class Gradients(list[tuple[Array, Array | None]]):
    """Each layer's (weight, bias) gradients. `encoding` is the table's, or None."""

    encoding: Array | None
    # The vector that vjp's own pairs are views of, and those pairs.
    _source: tuple[Array, tuple[object, ...]] | None = None
    _x: Array | None = None  # the rows that they come from

    def __getstate__(self) -> dict[str, Any]:
        # A copy's pairs are no views, so the vector would miss what is written to them.
        return {**vars(self), "_source": None, "_x": None}


class Backward(Protocol[Grads_co]):
    def __call__(self, dy: Operand, deterministic: bool = False) -> tuple[Array, Grads_co]: ...


class Recording:
    """What a `backward` remembers of its `vjp`."""

    def __init__(self, net: Trainable, x: Operand, device: Device) -> None:
        # `backward` repeats the forward pass, so it needs x as it is now.
        data = as_input(net, x, device)
        rows = input_rows(net, data, data.size // data.shape[-1], device)
        self.x = (rows.copy() if isinstance(data, Array) else rows).reshape(data.shape)
        self._net, self._version = net, _version(net)

    def rows(self, dy: Operand) -> tuple[Array, Array]:
        """x and the checked dy, each with one leading axis."""
        self._check_version()
        if _core.is_tracing() and not _core.is_placeholder(self.x):
            at_each_run(self, Recording._check_version)
        (*leading, inputs), outputs, device = self.x.shape, self._net.out_features, self.x.device
        given = as_data(dy, "dy", device)
        if given.shape != (*leading, outputs):
            raise ValueError(f"dy must have y's shape, {(*leading, outputs)}, not {given.shape}")
        rows = self.x.size // inputs
        return self.x.reshape(rows, inputs), upload(given, (rows, outputs), FLOAT32, device)

    def _check_version(self) -> None:
        if _version(self._net) != self._version:
            raise RuntimeError("the network has been trained since this vjp; call vjp again")


def vjp(net: DenseNetwork, x: Operand) -> tuple[Array, Backward[Gradients]]:
    device = x.device if isinstance(x, Array) else net.device
    recording = Recording(net, x, device)

    def backward(dy: Operand, deterministic: bool = False) -> tuple[Array, Gradients]:
        rows = recording.rows(dy)
        dx, flat, table = _gradients.pull_back(net._model(device), *rows, bool(deterministic))
        grads = Gradients(split(flat, net._layers))
        grads.encoding = shaped_table(net, table)
        grads._source, grads._x = (flat, tuple(grads)), rows[0]
        return dx.reshape(recording.x.shape), grads

    return net(recording.x), backward


def flatten(net: DenseNetwork, grads: Any, device: Device) -> tuple[Array, Array | None]:
    """The gradients of the layers and of the table, checked, each as a float32 vector."""
    parts = _checked_parts(net._layers, grads, "grads", device)
    table = flat_table_gradient(net, grads, device)
    flat, views = getattr(grads, "_source", None) or (None, None)
    if flat is None or not is_unchanged(grads, views):
        flat = _joined(parts, device)
    return flat, table


def flat_pairs(layers: Layers, pairs: Any, name: str, device: Device) -> Array:
    """One network's gradients, checked, as a new float32 vector."""
    return _joined(_checked_parts(layers, pairs, name, device), device)


def is_unchanged(pairs: Sequence[object], views: tuple[object, ...] | None) -> bool:
    return views is not None and [*map(id, views)] == [*map(id, pairs)]


def shaped_table(net: Trainable, table: Array | None) -> Array | None:
    return None if table is None else table.reshape(_table_shape(net))


def flat_table_gradient(net: Trainable, grads: Any, device: Device) -> Array | None:
    given, table = getattr(grads, "encoding", None), net._table
    if table is not None and not hasattr(grads, "encoding"):
        raise ValueError(
            "grads has no attribute `encoding`, so the table would not learn. A new list lacks it. "
            "Change vjp's own list with grads[:] = ..., "
            "and set grads.encoding = None to hold the table still"
        )
    if table is not None and given is None:
        return zeros(table.size, FLOAT32, device=device)
    part = _part(given, None if table is None else _table_shape(net), "grads.encoding", device)
    if part is None:
        return None
    flat = upload(part, (part.size,), FLOAT32, device)
    return flat if flat.strides == (flat.itemsize,) else flat.copy()


def _checked_parts(layers: Layers, pairs: Any, name: str, device: Device) -> list[Data | None]:
    if not isinstance(pairs, Sequence) or not all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs
    ):
        raise TypeError(f"{name} must be a list of (weight, bias) pairs, as vjp's backward gives")
    if len(pairs) != len(layers):
        raise ValueError(f"the network has {len(layers)} layers, but {name} has {len(pairs)}")
    parts = []
    for index, (layer, (weight, bias)) in enumerate(zip(layers, pairs, strict=True)):
        parts.append(_part(weight, (layer.outputs, layer.inputs), f"{name}[{index}][0]", device))
        shape = (layer.outputs,) if layer.has_bias else None
        parts.append(_part(bias, shape, f"{name}[{index}][1]", device))
    return parts


def _joined(parts: list[Data | None], device: Device) -> Array:
    return concat([upload(p, (p.size,), FLOAT32, device) for p in parts if p is not None])


def _part(values: Any, shape: tuple[int, ...] | None, name: str, device: Device) -> Data | None:
    data = None if values is None else as_data(values, name, device)
    found = None if data is None else data.shape
    if found != shape:
        raise ValueError(f"for this network, {name} must be {shape}, not {found}")
    return data


def _table_shape(net: Trainable) -> tuple[int, ...]:
    assert net.encoding is not None
    return net.encoding._table_shape


def _version(net: Trainable) -> tuple[int, int]:
    # Another network may train the same encoding.
    return net._parameters.version, 0 if net._table is None else net._table.version
