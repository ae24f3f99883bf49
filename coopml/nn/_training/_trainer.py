"""Training a network or a bank: one step at a time, or on a whole set."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, overload

import numpy as np

from ... import _core
from ..._array._device_checks import NETWORK_IDS
from ..._array._dtypes import device_of
from ..._core import Array, Device
from ..._files._storage import Description, Reader, Storable, Tensors, describe, fields
from ..._functions._creation import Operand
from ..._transforms._tracing import at_each_run, depends_on
from .._modules._bank import MLPBank
from .._modules._batches import (
    FLOAT32,
    LABELS,
    Rows,
    as_ids,
    as_input,
    as_rows,
    check_ids,
    check_labels,
)
from .._modules._dense import DenseNetwork
from .._modules._layers import WeightsLike
from .._modules._parameters import Parameters
from .._modules._trainable import Trainable
from . import _bank_gradients, _bank_vjp, _gradients, _vjp
from ._bank_vjp import BankGradients
from ._box_check import check_box
from ._gradients import LOSSES, Batch, Rule, State
from ._optimizers import (
    Adam,
    Cosine,
    Exponential,
    Linear,
    Optimizer,
    count,
    describe_options,
    flag,
    number,
    restore_options,
)
from ._progress import progress_bar, stretches
from ._trainer_state import TrainerState

if TYPE_CHECKING:
    import typing_extensions

    Net = typing_extensions.TypeVar("Net", bound=DenseNetwork | MLPBank, default=DenseNetwork)
else:  # A default needs Python 3.13.
    Net = TypeVar("Net")

_KIND = operator.attrgetter("_kind")


class Trainer(Storable, Generic[Net], kind="Trainer"):
    """Trains an MLP or a Linear, or an MLPBank, in place, with its encoding's table.

    `optimizer` is `optim.Adam()` by default. `clip_norm` limits the norm of the whole gradient,
    and `ema` is the decay of the moving average that `averaged` gives. `deterministic` makes runs
    on one device and tier repeat bit for bit. `seed` decides which rows `fit` draws.
    """

    def __init__(
        self,
        net: Net,
        loss: str = "l2",
        optimizer: Optimizer | None = None,
        *,
        clip_norm: float | None = None,
        ema: float | None = None,
        huber_delta: float = 1.0,
        deterministic: bool = False,
        seed: int | None = 0,
    ) -> None:
        if not isinstance(net, DenseNetwork | MLPBank):
            raise TypeError(
                f"a Trainer takes an MLP or a Linear, or an MLPBank, not {type(net).__name__}"
            )
        if isinstance(net, MLPBank):
            net._layout.check_trainable()
        if optimizer is not None and not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be like coopml.optim.Adam(), not {optimizer!r}")
        _check_loss(loss, net)
        self._net: Net = net
        self._loss = loss
        self._optimizer = Adam() if optimizer is None else optimizer
        # 0 stands for none in both.
        self._clip_norm = (
            0.0 if clip_norm is None else number(clip_norm, "clip_norm", positive=True)
        )
        self._ema = 0.0 if ema is None else number(ema, "ema", positive=True, below=1)
        self._huber_delta = number(huber_delta, "huber_delta", positive=True)
        self._deterministic = flag(deterministic, "deterministic")
        entropy = None if seed is None else count(seed, "seed")
        self._state = TrainerState(
            counters=np.zeros(4, np.int32),
            moments=np.zeros((len(self._moment_names()), self._size()), FLOAT32),
            generator=np.random.SeedSequence(entropy).generate_state(4),
        )

    @property
    def net(self) -> Net:
        """The network or bank that it trains."""
        return self._net

    @property
    def optimizer(self) -> Optimizer:
        """Its options, such as `lr`, may be changed between steps."""
        return self._optimizer

    @property
    def steps(self) -> int:
        """How many steps it has taken, skipped ones included."""
        if _core.is_tracing():
            raise TypeError("jit: trainer.steps differs at each call. Use it in a schedule")
        return self._state.steps

    @property
    def skipped(self) -> int:
        """How many steps changed nothing, with no finite gradient or no weight. It waits."""
        return int(self._state.read("counters")[1])

    @overload
    def step(
        self,
        x: Operand,
        target: Operand,
        *,
        ids: Operand | None = None,
        sample_weight: Operand | None = None,
        input_gradient: Literal[False] = False,
    ) -> Array: ...
    @overload
    def step(
        self,
        x: Operand,
        target: Operand,
        *,
        ids: Operand | None = None,
        sample_weight: Operand | None = None,
        input_gradient: Literal[True],
    ) -> tuple[Array, Array]: ...
    def step(
        self,
        x: Operand,
        target: Operand,
        *,
        ids: Operand | None = None,
        sample_weight: Operand | None = None,
        input_gradient: bool = False,
    ) -> Array | tuple[Array, Array]:
        """One step on this batch. It gives the loss before the update, and does not wait.

        `x` is (..., in) and `target` is (..., out), or (...) for one output or for labels.
        `sample_weight` is (...). A bank needs `ids`, as it does to run; its networks that have no
        row stay as they are. With `input_gradient`, it also gives the loss's float32 gradient by x.
        """
        wants_dx = input_gradient is not False and flag(input_gradient, "input_gradient")
        device, rows, row_ids = self._rows(x, target, sample_weight, ids)
        weight = rows[2]
        if self._checks_box():  # Only the first step waits. A later one skips itself.
            waits = self._state.device is None and not _core.is_tracing()
            weight = check_box(self._net.encoding, rows[0], weight, waits=waits)
        unchecked = isinstance(ids, Array) or (self._has_labels and isinstance(target, Array))
        loss = _core.empty((), FLOAT32, device)
        # The step skips itself after a bad id or label, so only its results wait for the check.
        if unchecked:
            self._check_on_device(rows, row_ids, loss)
        dx = self._step(device, (*rows[:2], weight), row_ids, loss, wants_dx, rows[2] is not None)[
            1
        ]
        if unchecked and dx is not None:
            self._check_on_device(rows, row_ids, dx)
        return loss if dx is None else (loss, dx.reshape(np.shape(x)))

    def apply(self, grads: WeightsLike | BankGradients | Sequence[WeightsLike]) -> None:
        """One step of the optimiser, on gradients from `net.vjp`. It does not wait."""
        device = self._state.device or _first_device(grads) or self._net.device
        if (x := getattr(grads, "_x", None)) is not None and self._checks_box():
            check_box(self._net.encoding, x, None, waits=True)
        if isinstance(self._net, MLPBank):
            gradient, table_gradient, starts = _bank_vjp.flatten(self._net, grads, device)
            model, rule, state, steps = self._begin(device)
            _bank_gradients.update(model, gradient, table_gradient, starts, rule, state)
        else:
            gradient, table_gradient = _vjp.flatten(self._net, grads, device)
            model, rule, state, steps = self._begin(device)
            _gradients.update(model, gradient, table_gradient, rule, state)
        self._end(device, steps)

    def fit(
        self,
        x: Operand,
        target: Operand,
        steps: int = 1000,
        batch_size: int | None = 4096,
        *,
        ids: Operand | None = None,
        sample_weight: Operand | None = None,
        progress: bool = True,
    ) -> list[float]:
        """Take `steps` steps on batches drawn from these rows, and return each step's loss.

        Rows are drawn with replacement. A `batch_size` of None, or one that is no smaller than
        the set, takes the whole set each time. After Ctrl-C, the steps so far are kept.
        """
        if _core.is_tracing():
            raise TypeError("fit reads its losses, so it cannot run under jit; use step")
        steps = count(steps, "steps")
        size = None if batch_size is None else count(batch_size, "batch_size", 1)
        has_labels, lr, first = self._has_labels, self._optimizer.lr, self.steps
        if (
            steps
            and isinstance(lr, Cosine | Exponential | Linear)
            and not any(map(lr, range(first, first + steps)))
        ):
            raise ValueError(
                f"the learning rate {lr!r} is 0 from step {first}, which this trainer has reached, "
                "so fit would train nothing. Give trainer.optimizer.lr a new rate or schedule"
            )
        device, (inputs, targets, weight), row_ids = self._rows(x, target, sample_weight, ids)
        if isinstance(self._net, MLPBank) and isinstance(ids, Array):
            check_ids(ids, len(self._net))
        if has_labels and isinstance(target, Array):
            check_labels(targets, self._net.out_features)
        inputs = inputs.astype(self._net._input_dtype, copy=False)
        targets = targets.astype(np.int32 if has_labels else FLOAT32, copy=False)
        row_ids = None if row_ids is None else row_ids.astype(np.int32, copy=False)
        check_box(self._net.encoding, inputs, weight, waits=True)
        whole = inputs, targets, weight, row_ids
        if size is not None and size >= len(inputs):
            size = None

        skipped = self.skipped
        sampler = self._state.sampler_on(device)
        losses = _core.empty(steps, FLOAT32, device)
        history: list[float] = []
        with progress_bar(steps) if progress and steps else contextlib.nullcontext() as bar:
            for stretch in stretches(steps):
                for index in stretch:
                    batch = whole if size is None else sampler.draw(size, *whole)
                    self._step(
                        device, batch[:3], batch[3], losses[index, ...], False, weight is not None
                    )
                history += losses[stretch.start : stretch.stop].tolist()
                if bar is not None:
                    bar.set_postfix_str(f"loss={history[-1]:.4g}", refresh=False)
                    bar.update(len(stretch))
        if skipped := self.skipped - skipped:
            warnings.warn(
                f"fit skipped {skipped} of {steps} steps, whose gradients were not finite or whose "
                "rows all had weight 0. Look for NaN or infinity in the data, scale it, or lower "
                "the learning rate",
                RuntimeWarning,
                stacklevel=2,
            )
        return history

    def averaged(self) -> Net:
        """A new network or bank whose weights and table are the moving average. It waits."""
        if not self._ema:
            raise ValueError("this Trainer keeps no moving average; make it with ema=0.99 or so")
        net = deepcopy(self._net)
        if self._state.read("counters")[0]:
            weights, table = np.split(self._state.last_moment(), [net._parameters.size])
            net._parameters = Parameters(weights)
            if net.encoding is not None and table.size:
                net.encoding._hold(table)
        return net

    def __repr__(self) -> str:
        options = {
            "clip_norm": self._clip_norm,
            "ema": self._ema,
            "huber_delta": self._loss == "huber" and self._huber_delta,
            "deterministic": self._deterministic,
        }
        rest = "".join(f", {name}={value}" for name, value in options.items() if value)
        return f"{type(self).__name__}({self._net!r}, {self._loss!r}, {self._optimizer!r}{rest})"

    def __setattr__(self, name: str, value: object) -> None:
        # It would have no effect. A subclass may add its own.
        if not name.startswith("_") and (type(self) is Trainer or name in ("lr", "weight_decay")):
            raise AttributeError(
                f"a Trainer has no {name} to set. The rate is trainer.optimizer.lr, and its own "
                "options are fixed when it is made"
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process, and private names stay out of pickles.
        return {**vars(self), "_state": self._state.arrays()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=TrainerState(**state["_state"]))

    def _rows(
        self, x: Operand, target: Operand, weight: Operand | None, ids: Operand | None
    ) -> tuple[Device, Rows, Array | None]:
        """The device, and on it the checked rows and a bank's ids."""
        net, row_ids = self._net, None
        device = self._state.device or device_of(x, target, weight, ids) or net.device
        if isinstance(net, MLPBank):
            if ids is None:
                raise TypeError("a bank needs ids=, which names the network of each row")
            x = as_input(net, x, device)
            row_ids = as_ids(ids, len(net), x.shape[:-1], device)
        elif ids is not None:
            raise TypeError("ids are for an MLPBank, and this Trainer has a single network")
        rows = as_rows(net, x, target, weight, self._has_labels, device)
        return device, rows, row_ids

    def _step(
        self,
        device: Device,
        rows: Rows,
        ids: Array | None,
        out: Array | None,
        wants_dx: bool,
        weighted: bool,
    ) -> tuple[Array, Array | None]:
        model, rule, state, steps = self._begin(device, weighted)
        batch = Batch(*rows, self._loss, self._huber_delta)
        rest = rule, state, self._deterministic, out, wants_dx
        if ids is None:
            results = _gradients.step(model, batch, *rest)
        else:
            results = _bank_gradients.step(model, batch, ids, *rest)
        self._end(device, steps)
        return results

    def _begin(self, device: Device, weighted: bool = False) -> tuple[Any, Rule, State, int | None]:
        """The model, what else a step needs, and the count for `_end`."""
        optimizer, offset = self._optimizer, -1
        if _core.is_tracing():
            numbers = optimizer._numbers(0, 0, 0)
            offset = at_each_run(self, Trainer._replay, Trainer._forget_steps, len(numbers))
            depends_on(optimizer, _KIND, "the optimiser's kind")
        else:
            numbers = self._numbers()
        rule = Rule(optimizer._kind, numbers, offset, self._ema > 0, weighted, self._clip_norm > 0)
        state, model = self._state.on(device), self._net._model(device, training=True)
        return model, rule, state, self._state.begin_step()

    def _end(self, device: Device, steps: int | None) -> None:
        if table := self._net._table:
            table.scatter(device)
        self._state.end_step(steps)

    def _replay(self) -> bytes:
        """What the host does for a step that a jitted function is about to take."""
        numbers, state = self._numbers(), self._state
        assert state.device is not None
        state.on(state.device)
        for values in filter(None, [self._net._parameters, self._net._table]):
            values.train_on(state.device)
        state.end_step(state.begin_step())
        return numbers

    def _forget_steps(self) -> None:
        self._state.end_step(None)

    def _numbers(self) -> bytes:
        lr = self._optimizer.lr
        if callable(lr):
            step = self._state.steps
            lr = number(lr(step), f"the learning rate for step {step}")
        return self._optimizer._numbers(lr, self._ema, self._clip_norm)

    @property
    def _has_labels(self) -> bool:
        return self._loss == "cross_entropy"

    def _check_on_device(self, rows: Rows, ids: Array | None, dependent: Array) -> None:
        _, target, weight = rows
        if self._has_labels:
            LABELS.later(target, 0, self._net.out_features, dependent)
        if ids is not None and isinstance(self._net, MLPBank):
            used = ids if weight is None else _core.where(weight != 0, ids, 0)
            NETWORK_IDS.later(used, 0, len(self._net), dependent)

    def _checks_box(self) -> bool:
        """Only a sample of the steps do, since it takes three kernels."""
        return self._net._table is not None and (
            _core.is_tracing() or self._state.device is None or self._state.steps % 64 == 0
        )

    def _moment_names(self) -> tuple[str, ...]:
        return self._optimizer._moments + (("average",) if self._ema else ())

    def _size(self) -> int:
        table = self._net._table
        return self._net._parameters.size + (0 if table is None else table.size)

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        description = {
            "optimizer": describe_options(self._optimizer),
            "net": describe(self._net, tensors, f"{prefix}net."),
            "loss": self._loss,
            "clip_norm": self._clip_norm,
            "ema": self._ema,
            "huber_delta": self._huber_delta,
            "deterministic": self._deterministic,
        }
        for name in "counters", "generator":
            tensors[prefix + name] = self._state.read(name)
        for name, values in zip(self._moment_names(), self._state.read("moments"), strict=True):
            tensors[prefix + name] = values
        return description

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        stored, optimizer, loss, clip_norm, ema, huber_delta, deterministic = fields(
            description,
            net=dict,
            optimizer=dict,
            loss=str,
            clip_norm=float,
            ema=float,
            huber_delta=float,
            deterministic=bool,
        )
        net: Any = reader.restore(stored, f"{prefix}net.")
        self = cls(
            net,
            loss,
            restore_options(optimizer),
            clip_norm=clip_norm or None,
            ema=ema or None,
            huber_delta=huber_delta,
            deterministic=deterministic,
        )
        counters = reader.tensor(f"{prefix}counters", (4,), np.int32)
        if min(counters[:2]) < 0:
            raise ValueError(f"its counts of steps are negative: {counters[:2].tolist()}")
        moments = [reader.tensor(prefix + name, (self._size(),)) for name in self._moment_names()]
        generator = reader.tensor(f"{prefix}generator", (4,), np.uint32)
        self._state = TrainerState(
            counters=counters, moments=np.stack(moments), generator=generator
        )
        return self


def _check_loss(loss: object, net: Trainable) -> None:
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name, not {loss!r}; for a loss of your own, use net.vjp")
    if loss not in LOSSES:
        raise ValueError(f"unknown loss {loss!r}; choose from {', '.join(LOSSES)}")
    if loss == "relative_l2_luminance" and net.out_features < 3:
        raise ValueError(f"{loss} needs three or more outputs, not {net.out_features}")
    if loss == "relative_l2_luminance_sum" and net.out_features < 6:
        raise ValueError(f"{loss} needs six or more outputs, not {net.out_features}")
    if loss == "binary_cross_entropy" and any(s[-1].activation == "softmax" for s in net._shapes):
        raise ValueError(f"{loss} cannot follow a softmax; use cross_entropy, or a sigmoid")


def _first_device(grads: Any) -> Device | None:
    with contextlib.suppress(TypeError, LookupError):  # `flatten` says what is wrong.
        first = grads._flat if isinstance(grads, BankGradients) else grads[0][0]
        # A list for a bank is one level deeper.
        return device_of(first[0] if isinstance(first, tuple) else first)
    return None
