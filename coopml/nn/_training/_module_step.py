"""A step of any Module on any loss, by its gradients from the tape."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._array._dtypes import is_float
from ..._array._host import asnumpy
from ..._core import Array, Device, where
from ..._functions._creation import asarray, ones
from ..._functions._manipulation import concat
from ..._functions._neural._normalisation import log_softmax, softmax
from ..._functions._reductions import cumulative_sum
from ..._functions._views import ravel, row_major
from ..._transforms._jit import jit, on_device
from ..._transforms._tape import Recording
from .._modules._batches import FLOAT32, LABELS, as_data, as_targets
from .._modules._dense import DenseNetwork
from .._modules._module import Module, Variable
from .._modules._sequential import Sequential
from .._modules._trainable import Trainable
from ._gradients import is_bad
from ._update import Piece, Rule, State, Verdict, pieces_of, squared_norm, update, whole_summary

Loss = str | Callable[[Any, Any], Array]
_SMALL = 2**16  # values
_BUILT_IN = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid"}


def as_batch(values: Any, name: str, device: Device) -> Any:
    """On the device, where floats from the host are float32. None stays."""
    if isinstance(values, tuple | dict):
        raise TypeError(f"{name} must be one array. For several, use coopml.grad and Trainer.apply")
    if values is None or isinstance(values, Array):
        return None if values is None else as_data(values, name, device)
    data = asnumpy(as_data(values, name, device))
    return asarray(data, FLOAT32, device=device) if data.dtype == float else on_device(data, device)


def gradients(
    module: Module,
    loss: Loss,
    huber_delta: float,
    inputs: Sequence[Array],
    target: Array | None,
    weight: Array | None,
    arrays: Sequence[Array],
) -> tuple[Array, tuple[Array, ...]]:
    """The loss of `module(*inputs)`, and its gradients by these arrays."""
    if not isinstance(loss, str):
        forward = Recording(lambda: _users_loss(loss, module(*inputs), target, weight), arrays)
        return forward.result, forward.pullback(ones((), FLOAT32, device=forward.result.device))
    forward = Recording(lambda: _logits(module, loss, inputs), arrays)
    *leading, outputs = forward.result.shape
    has_labels = loss == "cross_entropy"
    target, weight = as_targets(target, weight, (*leading,), outputs, has_labels, arrays[0].device)
    rows = row_major(forward.result).reshape(-1, outputs)
    if has_labels:
        assert target is not None
        dlogits, value = _cross_entropy(rows, target, weight)
        LABELS.later(target, 0, outputs, value)
    else:
        objective = target, weight, _core.LOSSES.index(loss), huber_delta
        dlogits, losses = _core.loss_gradient(rows, "none", objective)
        value = losses.sum()
    return value, forward.pullback(dlogits.reshape(forward.result.shape))


@jit
def _cross_entropy(logits: Array, labels: Array, weight: Array | None) -> tuple[Array, Array]:
    """The gradient and the loss. The loss kernel has one thread a row, too few for a vocabulary."""
    chosen = _core.iota(logits.shape[1], np.int32, logits.device) == labels[:, None]
    share: Any = where(
        is_bad(labels, logits.shape[1]), np.float32("nan"), np.float32(1 / len(labels))
    )
    share = (share if weight is None else where(weight == 0, 0, share * weight))[:, None]
    dlogits = where(share == 0, 0, (softmax(logits) - chosen) * share)
    losses = where(chosen, -log_softmax(logits), 0).sum(1, keepdims=True)
    return dlogits, where(share == 0, 0, losses * share).sum()


def _users_loss(loss: Any, prediction: Any, target: Array | None, weight: Array | None) -> Array:
    if isinstance(prediction, Array) and prediction.itemsize == 2:
        prediction = prediction.astype(FLOAT32)  # Sums of many terms would overflow 16 bits.
    if weight is not None and target is not None and target.shape[: weight.ndim] == weight.shape:
        # A row without weight may have no target, and a NaN would reach the gradient.
        target = where(_by_row(weight == 0, target) & (target != target), 0, target).astype(
            target.dtype, copy=False
        )
    value = loss(prediction, target)
    if not isinstance(value, Array) or not is_float(value.dtype):
        kind = value.dtype if isinstance(value, Array) else type(value).__name__
        raise TypeError(f"the loss must return an Array of floats, not {kind}")
    value = value.astype(FLOAT32, copy=False)
    if weight is not None:
        if not value.ndim or value.shape[: weight.ndim] != weight.shape:
            raise ValueError(
                f"with a sample_weight of shape {weight.shape}, the loss must give one value for "
                f"each row, not shape {value.shape}"
            )
        value = value * _by_row(weight, value)
    return value.mean() if value.ndim else value


def _by_row(weight: Array, like: Array) -> Array:
    return weight[(..., *[None] * (like.ndim - weight.ndim))]


def _logits(module: Module, loss: str, inputs: Sequence[Array]) -> Array:
    """A cross-entropy has its activation built in, so a Sequential's last network omits its own."""
    stages: list[Any] = [*module._leaves()] if type(module) is Sequential else [None]
    last = stages.pop()
    if type(last).__call__ is DenseNetwork.__call__ and last._layers[
        -1
    ].activation == _BUILT_IN.get(loss):
        y = last._logits(Sequential(*stages)(*inputs) if stages else inputs[0])
    else:
        y = module(*inputs)
    if not isinstance(y, Array) or not y.ndim or not y.size:
        raise TypeError(f"the loss {loss!r} takes an Array of shape (..., outputs), not {y!r}")
    return y.astype(FLOAT32, copy=False)


def from_dict(variables: Mapping[str, Variable], grads: Any, device: Device) -> list[Array]:
    """Each variable's gradient, from those of its parameters by their names."""
    if not isinstance(grads, Mapping):
        raise TypeError("grads must be a dict by name, as coopml.grad gives for a Module")
    unused, result = {*grads}, []
    for name, variable in variables.items():
        result.append(_core.empty(variable.on(device, False).shape, FLOAT32, device))
        for path, part in variable.parts(name, result[-1]).items():
            if path not in unused:
                raise ValueError(f"grads lacks {path!r}")
            unused.remove(path)
            if (given := as_data(grads[path], path, device)).shape != part.shape:
                raise ValueError(f"grads[{path!r}] must be {part.shape}, not {given.shape}")
            part[...] = given
    if unused:
        raise ValueError(f"grads has {min(unused)!r}, which is no parameter of the model")
    return result


def apply(
    variables: Sequence[Variable],
    grads: Sequence[Array],
    rule: Rule,
    state: State,
    loss: Array | None,
    out: Array | None = None,
    starts: Array | None = None,
) -> None:
    """`out` takes the loss. A bank's networks are stepped if `starts` or a gradient says so."""
    device, flat = state.counters.device, [ravel(x).astype(FLOAT32, copy=False) for x in grads]
    # One reduction is quicker than many, and under jit the gradients are written in place.
    small = [x for x in flat if x.size <= _SMALL]
    joined = [concat(small)] if len(small) > 1 else small
    norm = squared_norm(*joined, *(x for x in flat if x.size > _SMALL))

    pieces, copies, start, first = [], [], 0, 0
    for variable, gradient in zip(variables, flat, strict=True):
        if gradient.size <= _SMALL:
            gradient = joined[0][start : (start := start + variable.size)]
        values = variable.on(device, True)
        if isinstance(net := variable.holder, Trainable):
            model = net._model(device)
            rows = _with_gradient(net, gradient, starts) if model.members > 1 else None
            pieces += pieces_of(model, gradient, rows)
            continue
        if variable.has_master:
            assert state.masters is not None
            stepped = state.masters[first : (first := first + variable.size)]
            _follow(stepped.reshape(values.shape), values)
        else:
            stepped = ravel(values)
        if not _core.overlap(stepped, values):
            copies.append((values, stepped.reshape(values.shape)))
        pieces.append(Piece(stepped, gradient, variable.is_sparse))
    # Without a loss, the norm stands in for it, so that an overflow leaves the loss's scale alone.
    summary = whole_summary(state.counters, norm if loss is None else loss)
    update(pieces, rule, state, Verdict(summary, norm, out))
    for values, master in copies:
        # float64 takes only the change, and so keeps the digits that its master lacks.
        values[...] = values + (master - values.astype(FLOAT32)) if values.itemsize == 8 else master


@jit
def _follow(master: Array, values: Array) -> None:
    """A parameter that is not its rounded master is new, or the user has written to it."""
    where(master.astype(values.dtype) == values, master, values, out=master)


def _with_gradient(bank: Trainable, gradient: Array, starts: Array | None) -> Array:
    used = concat([(rows != 0).any(1) for _, rows in bank._families(gradient)])
    if starts is not None:
        used |= starts[1:] > starts[:-1]
    return cumulative_sum(used, dtype=np.int32, include_initial=True)
