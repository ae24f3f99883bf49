"""Many networks, of which each row runs the one that its id names."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import islice
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ... import _core
from ..._array._device_checks import NETWORK_IDS
from ..._array._dtypes import device_of
from ..._core import Array
from ..._files._storage import Description, Reader, Tensors, fields
from ..._functions._creation import Operand
from ..._runtime._devices import DeviceLike
from .._encodings._encoding import Encoding
from .._training._vjp import Backward, BankGradients, vjp
from ._bank_layout import MAX_NETWORKS, Layout, checked_count, size_fault
from ._batches import as_ids, as_input, input_rows
from ._checks import whole_number
from ._dense import DenseNetwork
from ._layer_files import describe_layers, restore_layers
from ._layers import (
    Floats,
    Layers,
    Seed,
    Values,
    Weights,
    WeightsLike,
    activation_names,
    checked_weights,
    checked_widths,
    first_weights,
    join,
    network_dtype,
    split,
)
from ._mlp import MLP
from ._trainable import Trainable

_SHAPES_SHOWN = 4


class MLPBank(Trainable, kind="MLPBank"):
    """Copies of 1 to 65,536 MLPs or Linears: `bank(x, ids)[i]` is `networks[ids[i]](x[i])`.

    They have the same dtype, input and output, and are at most 128 wide. Their depths, hidden
    widths and activations may differ. If they have encodings, those must be equal, and the bank
    keeps one copy for all.
    """

    def __init__(
        self, networks: Iterable[DenseNetwork], *, device: DeviceLike | None = None
    ) -> None:
        members = _checked_members(networks)
        families: dict[Layers, int] = {}
        shape_of = [families.setdefault(net._layers, len(families)) for net in members]
        self._layout = Layout(tuple(families), np.array(shape_of, np.int32))
        order = sorted(range(len(members)), key=shape_of.__getitem__)
        values = np.concatenate([members[index]._parameters.numpy() for index in order])
        self._hold(values, members[0].dtype, device, _shared_encoding(members))

    @classmethod
    def from_weights(
        cls,
        weights: WeightsLike,
        activation: str | Sequence[str | None] | None = "relu",
        output_activation: str | None = None,
        dtype: DTypeLike = np.float32,
        *,
        encoding: Encoding | None = None,
        device: DeviceLike | None = None,
    ) -> Self:
        """Networks of one shape, with copies of each layer's stacked (weight, bias).

        Each weight is (networks, out, in), and each bias is (networks, out) or None. The rest is
        as in `MLP.from_weights`.
        """
        dtype = network_dtype(dtype)
        pairs = checked_weights(weights, dtype, stacked=True)
        shape_of = np.zeros(checked_count(len(pairs[0][0])), np.int32)
        layers, values = join(pairs, activation_names(activation, output_activation, len(pairs)))
        self = cls.__new__(cls)
        self._layout = Layout((layers,), shape_of)
        self._hold(values.reshape(-1), dtype, device, encoding)
        return self

    @classmethod
    def random(
        cls,
        count: int,
        widths: Sequence[int],
        activation: str | Sequence[str | None] | None = "relu",
        output_activation: str | None = None,
        bias: bool | Sequence[bool] = True,
        dtype: DTypeLike = np.float16,
        seed: Seed = "auto",
        *,
        init: str = "auto",
        frequency: float | None = None,
        encoding: Encoding | None = None,
        device: DeviceLike | None = None,
    ) -> Self:
        """`count` networks of one shape, each with random weights. The rest is as in MLP."""
        count, sizes = whole_number("count", count, 1, MAX_NETWORKS), checked_widths(widths)
        names = activation_names(activation, output_activation, len(sizes) - 1)
        # Before the weights are drawn, which could take all memory.
        if fault := size_fault(sizes):
            raise ValueError(f"each network {fault}")
        weights = first_weights(sizes, names, bias, seed, count, init=init, frequency=frequency)
        return cls.from_weights(
            weights, names[:-1], names[-1], dtype, encoding=encoding, device=device
        )

    def __call__(self, x: Operand, ids: Operand) -> Array:
        """Map (..., in) to (..., out), each row by the network that its id names.

        `ids` are integers of shape (...), or broadcast to it. One out of range raises IndexError:
        at the next wait if they are an Array, where -1 gives a row of NaN. It does not wait.
        """
        device = x.device if isinstance(x, Array) else device_of(ids) or self.device
        data = as_input(self, x, device)
        leading = data.shape[:-1]
        on_device, ids = isinstance(ids, Array), as_ids(ids, len(self._layout), leading, device)
        x = input_rows(self, data, math.prod(leading), device)
        if on_device:  # First, so that it runs beside the grouping.
            NETWORK_IDS.later(ids, -1, len(self._layout))
        if _core.recorder() is not None:
            y = self._run(x, ids)
        else:
            x = x if self._encoding is None else self._encoding._on(device)(x, self._dtype)
            y = _core.run_bank(*self._families_on(device), x, ids)
        return y if len(leading) == 1 else y.reshape(*leading, self.out_features)

    def vjp(self, x: Operand, ids: Operand) -> tuple[Array, Backward[BankGradients]]:
        """`bank(x, ids)`, and a function `backward(dy, deterministic=False)` for `(dx, grads)`.

        Those are the float32 gradients of `sum(bank(x, ids) * dy)`. `grads[i]` is a list like
        `bank[i].weights()`, and `grads.encoding` is the gradient of the table, or None.
        """
        self._layout.check_trainable()
        device = device_of(x, ids) or self.device
        rows = as_ids(ids, len(self), as_input(self, x, device).shape[:-1], device).copy()
        if isinstance(ids, Array):
            NETWORK_IDS.later(rows, -1, len(self))

        def wrap(flat: Array) -> BankGradients:
            starts = _core.group_rows(rows, self._families_on(device)[1], len(self))[1]
            return BankGradients(self._layout, flat, starts)

        return vjp(self, x, device, rows, wrap)

    def weights(self) -> Weights:
        """float32 NumPy copies of each layer's (weight, bias), stacked as `from_weights` takes."""
        if len(self._shapes) > 1:
            raise ValueError(
                f"the networks have {len(self._shapes)} different shapes or activations, so their "
                "weights cannot be stacked; use [net.weights() for net in bank]"
            )
        ((layers, values),) = self._layout.families(self._parameters.numpy())
        return [(w.copy(), None if b is None else b.copy()) for w, b in split(values, layers)]

    def __len__(self) -> int:
        return len(self._layout)

    def __getitem__(self, index: SupportsIndex) -> MLP:
        """A new MLP with this network's current weights, and a copy of the encoding."""
        layers, part = self._layout.locate(self._layout.id_of(index))
        return self._member(layers, self._parameters.part(part), self._encoding)

    def __iter__(self) -> Iterator[MLP]:
        # One read from the device serves all of them.
        values, encoding = self._parameters.numpy(), deepcopy(self._encoding)
        places = map(self._layout.locate, range(len(self)))
        return (self._member(layers, values[part], encoding) for layers, part in places)

    def __repr__(self) -> str:
        nothing = np.empty(0, np.float32)
        shown = zip(self._layout.counts, self._shapes[:_SHAPES_SHOWN], strict=False)
        parts = [
            f"{count} x {MLP._from_vector(layers, nothing, self._dtype, None, None)!r}"
            for count, layers in shown
        ]
        return self._repr_of(*parts, *["..."] * (len(self._shapes) > _SHAPES_SHOWN))

    def __getstate__(self) -> dict[str, Any]:
        plain = {"_layout": self._layout.to_plain(), "_parameters": self._parameters.numpy()}
        return super().__getstate__() | plain

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._layout = Layout.from_plain(state["_layout"])
        self._hold(state["_parameters"], self._dtype, self._device, self._encoding)

    @property
    def _shapes(self) -> tuple[Layers, ...]:
        return self._layout.shapes

    def _member(self, layers: Layers, values: Floats, encoding: Encoding | None) -> MLP:
        # A view would keep the whole bank's weights alive.
        return MLP._from_vector(
            layers, values.copy(), self._dtype, self._device, encoding and deepcopy(encoding)
        )

    def _families(self, vector: Values) -> Iterator[tuple[Layers, Values]]:
        return self._layout.families(vector)

    def _slots(self) -> NDArray[np.int32] | None:
        return self._layout.slots

    def _shape_of(self) -> NDArray[np.int32]:
        return self._layout.shape_of

    def _layer_name(self, family: int, number: int) -> str:
        return f"shapes.{family}.layers.{number}."

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        shapes = []
        for index, (layers, values) in enumerate(self._layout.families(self._parameters.numpy())):
            stem = f"{prefix}shapes.{index}."
            described = describe_layers(layers, values, self._dtype, tensors, stem)
            shapes.append({"count": len(values), "layers": described})
        tensors[f"{prefix}shape_of"] = self._layout.shape_of
        return self._described(tensors, prefix, shapes=shapes)

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        encoding, dtype, described = cls._read(description, reader, prefix, shapes=list)
        counts, shapes, vectors = [], [], []
        for index, shape in enumerate(described):
            count, stored = fields(shape, count=int, layers=list)
            counts.append(checked_count(count))
            layers, values = restore_layers(
                stored, dtype, reader, f"{prefix}shapes.{index}.", count
            )
            shapes.append(layers)
            vectors.append(values.reshape(-1))
        shape_of = reader.tensor(f"{prefix}shape_of", (checked_count(sum(counts)),), np.int32)
        if not np.array_equal(np.sort(shape_of), np.arange(len(counts)).repeat(counts)):
            raise ValueError(f"the tensor '{prefix}shape_of' disagrees with the shapes' counts")
        self = cls.__new__(cls)
        self._layout = Layout(tuple(shapes), shape_of)
        values = vectors[0] if len(vectors) == 1 else np.concatenate(vectors)
        self._hold(values, dtype, reader.device, encoding)
        return self


def _checked_members(networks: Iterable[DenseNetwork]) -> list[DenseNetwork]:
    if not isinstance(networks, Iterable):
        raise TypeError(f"a bank takes a list of networks, not {type(networks).__name__}")
    members = list(islice(networks, MAX_NETWORKS + 1))
    if len(members) > MAX_NETWORKS:
        raise ValueError(f"a bank holds 1 to {MAX_NETWORKS:,} networks, and there are more")
    checked_count(len(members))
    for index, net in enumerate(members):
        if not isinstance(net, DenseNetwork):
            raise TypeError(f"network {index} must be an MLP or a Linear, not {type(net).__name__}")
        if net.dtype != members[0].dtype:
            raise TypeError(
                f"network {index} is {net.dtype}, but network 0 is {members[0].dtype}; a bank has "
                "one dtype"
            )
    return members


def _shared_encoding(members: list[DenseNetwork]) -> Encoding | None:
    """A copy of the encoding that they all have."""
    shared, seen = deepcopy(members[0].encoding), {id(members[0].encoding)}
    for index, net in enumerate(members):
        if id(net.encoding) in seen:
            continue
        seen.add(id(net.encoding))
        if shared is None or net.encoding is None or not shared._equals(net.encoding):
            same = repr(net.encoding) == repr(shared)
            fault = "another table than" if same else f"{net.encoding!r}, but {shared!r} is in"
            raise ValueError(
                f"a bank has one encoding for all its networks, and network {index} has {fault} "
                "network 0"
            )
    return shared
