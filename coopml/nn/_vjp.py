"""Gradients for a loss of the user's own: out of a network, and back into its layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from .._core import Array, Device
from .._creation import Operand, asarray, zeros
from .._manipulation import concat
from . import _gradients
from ._batches import FLOAT32, Data, as_data, as_input, upload
from ._layers import split

if TYPE_CHECKING:
    from ._dense import DenseNetwork


class Gradients(list[tuple[Array, Array | None]]):
    """Each layer's (weight, bias) gradients. `encoding` is the table's, or None."""

    encoding: Array | None
    # The vector that vjp's own pairs are views of, and those pairs.
    _source: tuple[Array, tuple[object, ...]] | None = None


class Backward(Protocol):
    def __call__(self, dy: Operand, deterministic: bool = False) -> tuple[Array, Gradients]: ...


def vjp(net: DenseNetwork, x: Operand) -> tuple[Array, Backward]:
    device = x.device if isinstance(x, Array) else net.device
    data = as_input(net, x, device)
    shape, outputs = data.shape, net.out_features
    # `backward` repeats the forward pass, so it needs x as it is now.
    kept = asarray(data, net._input_dtype, device=device, copy=True)
    y, version = net(kept), _version(net)

    def backward(dy: Operand, deterministic: bool = False) -> tuple[Array, Gradients]:
        if _version(net) != version:
            raise RuntimeError("the network has been trained since this vjp; call vjp again")
        given = as_data(dy, "dy", device)
        if given.shape != (*shape[:-1], outputs):
            raise ValueError(f"dy must have y's shape, {(*shape[:-1], outputs)}, not {given.shape}")
        rows = kept.size // shape[-1]
        dx, flat, table = _gradients.pull_back(
            net._model(device),
            kept.reshape(rows, shape[-1]),
            upload(given, (rows, outputs), FLOAT32, device),
            bool(deterministic),
        )
        grads = Gradients(split(flat, net._layers))
        grads.encoding = None if table is None else table.reshape(_table_shape(net))
        grads._source = flat, tuple(grads)
        return dx.reshape(shape), grads

    return y, backward


def flatten(net: DenseNetwork, grads: Any, device: Device) -> tuple[Array, Array | None]:
    """The gradients of the layers and of the table, checked, each as a float32 vector."""
    if not isinstance(grads, Sequence) or not all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in grads
    ):
        raise TypeError("grads must be a list of (weight, bias) pairs, as vjp's backward gives")
    if len(grads) != len(net._layers):
        raise ValueError(f"the network has {len(net._layers)} layers, but grads has {len(grads)}")
    parts = []
    for index, (layer, (weight, bias)) in enumerate(zip(net._layers, grads, strict=True)):
        parts.append(_part(weight, (layer.outputs, layer.inputs), f"grads[{index}][0]", device))
        shape = (layer.outputs,) if layer.has_bias else None
        parts.append(_part(bias, shape, f"grads[{index}][1]", device))
    table = _table_gradient(net, grads, device)

    flat, pairs = getattr(grads, "_source", None) or (None, ())
    if flat is None or [*map(id, pairs)] != [*map(id, grads)]:
        flat = concat([upload(p, (p.size,), FLOAT32, device) for p in parts if p is not None])
    return flat, table


def _table_gradient(net: DenseNetwork, grads: Any, device: Device) -> Array | None:
    given, table = getattr(grads, "encoding", None), net._table
    if table is not None and not hasattr(grads, "encoding"):
        raise ValueError(
            "grads has no attribute `encoding`, so the table would not learn. A new list lacks it, "
            "as does one that went into or out of jit. Change vjp's own list with grads[:] = ..., "
            "and set grads.encoding = None to hold the table still"
        )
    if table is not None and given is None:
        return zeros(table.size, FLOAT32, device=device)
    part = _part(given, None if table is None else _table_shape(net), "grads.encoding", device)
    if part is None:
        return None
    flat = upload(part, (part.size,), FLOAT32, device)
    return flat if flat.strides == (flat.itemsize,) else flat.copy()


def _part(values: Any, shape: tuple[int, ...] | None, name: str, device: Device) -> Data | None:
    data = None if values is None else as_data(values, name, device)
    found = None if data is None else data.shape
    if found != shape:
        raise ValueError(f"for this network, {name} must be {shape}, not {found}")
    return data


def _table_shape(net: DenseNetwork) -> tuple[int, ...]:
    assert net.encoding is not None
    return net.encoding._table_shape


def _version(net: DenseNetwork) -> tuple[int, int]:
    # Another network may train the same encoding.
    return net._parameters.version, 0 if net._table is None else net._table.version
