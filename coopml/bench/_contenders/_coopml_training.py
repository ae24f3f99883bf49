"""A training step in coopml, through its public API."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import coopml as cm
from coopml import nn

from .._works._bank import Bank, BankTraining
from .._works._differentiated import EIKONAL_WEIGHT, Eikonal, Transformer
from .._works._inputs import Inputs
from .._works._training import BETAS, EPS, Training
from .._works._work import Network


class _Block(nn.Module):
    def __init__(self, pairs: Iterator[Any], heads: int, dtype: str) -> None:
        norm = partial(nn.LayerNorm.from_weights, dtype=dtype)
        linear = partial(nn.Linear.from_weights, dtype=dtype)
        self.heads = heads
        self.first, self.qkv = norm(*next(pairs)), linear(*next(pairs))
        self.mix, self.second = linear(*next(pairs)), norm(*next(pairs))
        self.mlp = nn.MLP.from_weights([next(pairs), next(pairs)], "gelu", dtype=dtype)

    def forward(self, x: cm.Array) -> Any:
        qkv = self.qkv(self.first(x)).reshape(*x.shape[:2], 3, self.heads, -1)
        mixed = cm.attention(*qkv.transpose(2, 0, 3, 1, 4), causal=True)
        x = x + self.mix(mixed.swapaxes(1, 2).reshape(x.shape))
        return x + self.mlp(self.second(x))


class _Transformer(nn.Module):
    def __init__(self, work: Transformer, parameters: Inputs) -> None:
        self.words, self.places = (
            nn.Embedding.from_weights(table, dtype=work.dtype) for table in parameters[:2]
        )
        pairs = iter(work.layers(parameters[2:]))
        self.layers = nn.Sequential(
            *[_Block(pairs, work.heads, work.dtype) for _ in range(work.depth)],
            nn.LayerNorm.from_weights(*next(pairs), dtype=work.dtype),
            nn.Linear.from_weights(*next(pairs), dtype=work.dtype),
        )

    def forward(self, ids: cm.Array) -> Any:
        return self.layers(self.words(ids) + self.places.weight)


class _Field(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        self.net = net

    def forward(self, x: cm.Array) -> Any:
        """The distances, and their gradients."""

        def total(x: cm.Array) -> tuple[cm.Array, cm.Array]:
            distance = self.net(x).astype(cm.float32)
            return distance.sum(), distance

        return cm.grad(total, has_aux=True)(x)[::-1]


def _squared_error(prediction: cm.Array, target: cm.Array) -> cm.Array:
    return cm.square(prediction - target).mean()


def _eikonal_loss(prediction: tuple[cm.Array, cm.Array], target: cm.Array) -> cm.Array:
    distance, normal = prediction
    length = cm.sqrt(cm.square(normal).sum(-1))
    return _squared_error(distance, target) + EIKONAL_WEIGHT * cm.square(length - 1).mean()


def network_of(work: Network, layers: Any, table: Any, device: cm.Device) -> nn.Module:
    """`table` counts only if the work has a grid."""
    grid = nn.HashGrid(*work.grid, table=table) if work.grid else None
    kind = nn.MLPBank if isinstance(work, Bank | BankTraining) else nn.MLP
    output = None if work.linear_output else "relu"
    return kind.from_weights(layers, "relu", output, work.dtype, encoding=grid, device=device)


def _model(work: Training, parameters: Inputs, device: cm.Device) -> tuple[nn.Module, Any]:
    """The model and its loss."""
    if isinstance(work, Transformer):
        return _Transformer(work, parameters), "cross_entropy"
    net = network_of(work, work.layers(parameters), parameters[-1], device)
    if isinstance(work, Eikonal):
        return _Field(net), _eikonal_loss
    return net, _squared_error if work.own_loss else "l2"


class CoopmlStep:
    """A model of its own. A call trains it, and returns the loss before."""

    def __init__(self, device: cm.Device, work: Training, inputs: Inputs) -> None:
        batch, parameters = inputs[: work.row_inputs], inputs[work.row_inputs :]
        x, target, *ids = (cm.asarray(each, device=device) for each in batch)
        net, loss = _model(work, parameters, device)
        self._trainer = nn.Trainer(net, loss, cm.optim.Adam(work.lr, BETAS, EPS))
        if loss == "l2" and not work.replayed:
            self._step = partial(self._trainer.step, x, target, ids=ids[0] if ids else None)
        else:
            self._step = partial(cm.jit(self._trainer.step), x, target)

    def __call__(self) -> cm.Array:
        return self._step()

    def describe(self) -> str:
        """A skipped step may take less time than a whole one, so they are counted."""
        with cm.profile() as profile:
            self()
        skipped, steps = self._trainer.skipped, self._trainer.steps
        return f"kernels: {len(profile.kernels)}, skipped steps: {skipped} of {steps}"
