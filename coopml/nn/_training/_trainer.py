"""Training a model: one step at a time, or on a whole set."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Self, TypeVar, cast, overload

import numpy as np

from ... import _core
from ..._array._device_checks import NETWORK_IDS
from ..._array._dtypes import device_of, is_float
from ..._core import Array, Device
from ..._files._storage import Description, Reader, Storable, Tensors, describe, fields
from ..._functions._creation import Operand
from ..._transforms._jit import jit as jitted
from ..._transforms._tracing import at_each_run, compile_together, depends_on
from .._encodings._encoding import Encoding
from .._modules._bank import MLPBank
from .._modules._batches import (
    FLOAT32,
    LABELS,
    as_ids,
    as_input,
    as_targets,
    check_ids,
    check_labels,
    input_rows,
)
from .._modules._dense import DenseNetwork
from .._modules._layers import WeightsLike
from .._modules._module import Module, Variable
from .._modules._trainable import Trainable
from . import _fused_step, _module_step, _vjp
from ._box_check import check_box
from ._gradients import LOSSES
from ._module_step import Loss, as_batch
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
from ._step import stepping
from ._trainer_state import TrainerState
from ._update import Rule, State
from ._vjp import BankGradients

if TYPE_CHECKING:
    import typing_extensions

    Net = typing_extensions.TypeVar("Net", bound=Module, default=DenseNetwork)
else:  # A default needs Python 3.13.
    Net = TypeVar("Net")

_KIND, _LOSS = operator.attrgetter("_kind"), operator.attrgetter("_loss")
_FUNCTION = "a function"  # what a file has for such a loss


class _Batch(NamedTuple):
    """On the device. For the fused kernels, each has one leading axis."""

    x: Array
    target: Any
    weight: Array | None
    ids: Array | None


class Trainer(Storable, Generic[Net], kind="Trainer"):
    """Trains any Module in place, with float32 master weights.

    `loss` is a name, or a function `loss(prediction, target)` whose values are averaged.
    `optimizer` is `optim.Adam()` by default. `clip_norm` limits the norm of the whole gradient,
    and `ema` is the decay of the moving average that `averaged` gives. `deterministic` makes runs
    on one device and tier repeat bit for bit. `seed` decides which rows `fit` draws.
    """

    def __init__(
        self,
        net: Net,
        loss: Loss = "l2",
        optimizer: Optimizer | None = None,
        *,
        clip_norm: float | None = None,
        ema: float | None = None,
        huber_delta: float = 1.0,
        deterministic: bool = False,
        seed: int | None = 0,
    ) -> None:
        if not isinstance(net, Module):
            raise TypeError(f"a Trainer takes a Module, such as an MLP, not {type(net).__name__}")
        if not (variables := net._variables().values()):
            raise TypeError(f"a Trainer has nothing to train in {net!r}, which has no parameters")
        for variable in variables:
            if isinstance(variable.holder, MLPBank):
                variable.holder._layout.check_trainable()
        if optimizer is not None and not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be like coopml.optim.Adam(), not {optimizer!r}")
        self._net: Net = net
        self.loss = loss
        self._optimizer = Adam() if optimizer is None else optimizer
        # 0 stands for none in both.
        self._clip_norm = (
            0.0 if clip_norm is None else number(clip_norm, "clip_norm", positive=True)
        )
        self._ema = 0.0 if ema is None else number(ema, "ema", positive=True, below=1)
        self._huber_delta = number(huber_delta, "huber_delta", positive=True)
        self._deterministic = flag(deterministic, "deterministic")
        entropy = None if seed is None else count(seed, "seed")
        self._sizes = [variable.size for variable in variables]
        masters = sum(variable.size for variable in variables if variable.has_master)
        self._state = TrainerState(
            counters=np.zeros(4, np.int32),
            moments=np.zeros((len(self._moment_names()), sum(self._sizes)), FLOAT32),
            generator=np.random.SeedSequence(entropy).generate_state(4),
            **({"masters": np.zeros(masters, FLOAT32)} if masters else {}),
        )

    @property
    def net(self) -> Net:
        """The model that it trains."""
        return self._net

    @property
    def loss(self) -> Loss:
        """The name or the function. A file holds no function, so set that again after `load`."""
        return self._loss

    @loss.setter
    def loss(self, loss: Loss) -> None:
        _check_loss(loss, self._net)
        self._loss: Loss = loss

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
        target: Operand | None = None,
        *,
        ids: Operand | None = None,
        sample_weight: Operand | None = None,
        input_gradient: Literal[False] = False,
    ) -> Array: ...
    @overload
    def step(
        self,
        x: Operand,
        target: Operand | None = None,
        *,
        ids: Operand | None = None,
        sample_weight: Operand | None = None,
        input_gradient: Literal[True],
    ) -> tuple[Array, Array]: ...
    def step(
        self,
        x: Operand,
        target: Operand | None = None,
        *,
        ids: Operand | None = None,
        sample_weight: Operand | None = None,
        input_gradient: bool = False,
    ) -> Array | tuple[Array, Array]:
        """One step on this batch. It gives the loss before the update, and does not wait.

        For a result (..., out), a named loss takes a `target` alike, or (...) for one output or for
        labels. `sample_weight` is (...). A bank needs `ids`; its networks that have no row stay as
        they are. With `input_gradient`, it also gives the loss's float32 gradient by x.
        """
        wants_dx = input_gradient is not False and flag(input_gradient, "input_gradient")
        batch = self._batch(x, target, sample_weight, ids, fused := self._is_fused())
        loss = _core.empty((), FLOAT32, batch.x.device)
        if not fused:
            dx = self._step_module(batch, loss, wants_dx)
            return loss if dx is None else (loss, dx)
        weighted = batch.weight is not None
        net: Any = self._net
        if net._table is not None and self._checks_box():
            batch = batch._replace(weight=self._check_box(net.encoding, batch.x, batch.weight))
        unchecked = isinstance(ids, Array) or (self._has_labels and isinstance(target, Array))
        # The step skips itself after a bad id or label, so only its results wait for the check.
        if unchecked:
            self._check_on_device(batch, loss)
        dx = self._step_fused(batch, loss, wants_dx, weighted)
        if unchecked and dx is not None:
            self._check_on_device(batch, dx)
        return loss if dx is None else (loss, dx.reshape(np.shape(x)))

    def apply(
        self, grads: Mapping[str, Operand] | WeightsLike | BankGradients | Sequence[WeightsLike]
    ) -> None:
        """One step on gradients from `coopml.grad` or from `net.vjp`. It does not wait."""
        net, starts, variables = self._net, None, self._variables()
        device = self._state.device or _first_device(grads) or net.device
        if isinstance(grads, Mapping) or not isinstance(net, Trainable):
            flat = _module_step.from_dict(variables, grads, device)
        else:
            if (x := getattr(grads, "_x", None)) is not None and self._checks_box():
                check_box(net.encoding, x, None, waits=True)
            flat, starts = _vjp.flatten(net, grads, device)
        rule, state = self._begin(device)
        steps = self._state.begin_step()
        _module_step.apply([*variables.values()], flat, rule, state, None, None, starts)
        self._state.end_step(steps)

    def fit(
        self,
        x: Operand,
        target: Operand | None = None,
        steps: int = 1000,
        batch_size: int | None = 4096,
        *,
        ids: Operand | None = None,
        sample_weight: Operand | None = None,
        progress: bool = True,
        jit: bool = False,
        callback: Callable[[int, float], object] | None = None,
        every: int = 100,
        plot: bool = False,
    ) -> list[float]:
        """Take `steps` steps on batches drawn from these rows, and return each step's loss.

        Rows are drawn with replacement. A `batch_size` of None, or one that is no smaller than
        the set, takes the whole set each time. After Ctrl-C, the steps so far are kept. With
        `jit`, a model or a loss of your own runs under `coopml.jit`, which is much faster.

        `callback(step, loss)` runs after each `every` steps and after the last, with the number of
        steps so far and their mean loss since its last call. If it returns True, `fit` stops.
        With `plot`, a notebook shows the loss as a curve that grows. Elsewhere nothing is drawn.
        """
        from ..._interactive._loss_plot import loss_plot

        if _core.is_tracing():
            raise TypeError("fit reads its losses, so it cannot run under jit; use step")
        steps = count(steps, "steps")
        size = None if batch_size is None else count(batch_size, "batch_size", 1)
        every, plot = count(every, "every", 1), flag(plot, "plot")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (step, loss), not {callback!r}")
        lr, first = self._optimizer.lr, self.steps
        if (
            steps
            and isinstance(lr, Cosine | Exponential | Linear)
            and not any(map(lr, range(first, first + steps)))
        ):
            raise ValueError(
                f"the learning rate {lr!r} is 0 from step {first}, which this trainer has reached, "
                "so fit would train nothing. Give trainer.optimizer.lr a new rate or schedule"
            )
        whole = self._batch(x, target, sample_weight, ids, fused := self._is_fused())
        device, weighted = whole.x.device, whole.weight is not None
        run: Callable[[_Batch, Array], object]
        if fused:
            whole = self._checked_set(whole, isinstance(target, Array), isinstance(ids, Array))
            run = partial(self._step_fused, wants_dx=False, weighted=weighted)
        else:
            lengths = {x.shape[:1] for x in whole if x is not None}
            if len(lengths) > 1 or lengths & {(), (0,)}:
                raise ValueError(
                    f"fit draws rows along the first axes, which must agree: {lengths}"
                )
            run = partial(self._step_module, wants_dx=False)
            run = jitted(run) if flag(jit, "jit") else run
        if size is not None and size >= len(whole.x):
            size = None

        skipped = self.skipped
        sampler = self._state.sampler_on(device)
        losses = _core.empty(steps, FLOAT32, device)
        history: list[float] = []
        with (
            progress_bar(steps) if progress and steps else contextlib.nullcontext() as bar,
            loss_plot(history, steps) if plot and steps else contextlib.nullcontext() as redraw,
        ):
            for stretch in stretches(steps, steps if callback is None else every):
                for index in stretch:
                    batch = whole if size is None else _Batch(*sampler.draw(size, *whole))
                    run(batch, losses[index, ...])
                history += losses[stretch.start : stretch.stop].tolist()
                if bar is not None:
                    bar.set_postfix_str(f"loss={history[-1]:.4g}", refresh=False)
                    bar.update(len(stretch))
                if redraw is not None:
                    redraw()
                done = len(history)
                if callback is not None and (done % every == 0 or done == steps):
                    recent = history[(done - 1) // every * every :]
                    if _is_true(callback(done, sum(recent) / len(recent))):
                        break
        if skipped := self.skipped - skipped:
            warnings.warn(
                f"fit skipped {skipped} of {len(history)} steps, whose gradients were not finite "
                "or whose rows all had weight 0. Look for NaN or infinity in the data, scale it, "
                "or lower the learning rate",
                RuntimeWarning,
                stacklevel=2,
            )
        return history

    def averaged(self) -> Net:
        """A copy of the model whose parameters are the moving average. It waits."""
        if not self._ema:
            raise ValueError("this Trainer keeps no moving average; make it with ema=0.99 or so")
        net = deepcopy(self._net)
        if not self._state.read("counters")[0]:
            return net
        if self._is_plain():  # This needs no device.
            weights, table = np.split(self._state.last_moment(), self._sizes[:1])
            cast("Trainable", net)._replace(weights, table)
            return net
        averages = np.split(self._state.last_moment(), np.cumsum(self._sizes))
        for variable, average in zip(net._variables().values(), averages, strict=False):
            values = variable.on(self._state.device, True)
            values[...] = average.reshape(values.shape)
        return deepcopy(net)  # which is bound to no device, and packs its weights anew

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
        is_unknown = type(self) is Trainer and name != "loss"
        if not name.startswith("_") and (is_unknown or name in ("lr", "weight_decay")):
            raise AttributeError(
                f"a Trainer has no {name} to set. The rate is trainer.optimizer.lr, and its own "
                "options are fixed when it is made"
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process, and private names stay out of pickles.
        state = {name: value for name, value in vars(self).items() if name != "_stores"}
        return {**state, "_state": self._state.arrays()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=TrainerState(**state["_state"]))

    @cached_property
    def _sizes(self) -> list[int]:
        """Of the model's variables."""
        return [variable.size for variable in self._net._variables().values()]

    def _variables(self) -> dict[str, Variable]:
        variables = self._net._variables()
        if [variable.size for variable in variables.values()] != self._sizes:
            raise ValueError(
                "the model's parameters have changed in number or size; make a new Trainer. Its "
                "attributes that are float Arrays count, unless their names start with _"
            )
        return variables

    def _is_fused(self) -> bool:
        if self._loss == _FUNCTION:
            raise TypeError("a file holds no function: set trainer.loss to the one that it had")
        return isinstance(self._loss, str) and self._is_plain()

    def _is_plain(self) -> bool:
        """Whether it trains a network or a bank, and no subclass that computes something else."""
        return type(self._net).__call__ in (DenseNetwork.__call__, MLPBank.__call__)

    def _batch(
        self,
        x: Operand,
        target: Operand | None,
        weight: Operand | None,
        ids: Operand | None,
        fused: bool,
    ) -> _Batch:
        net: Any = self._net
        device = self._state.device or device_of(x, target, weight, ids) or net.device
        if (MLPBank in type(net).__mro__) != (ids is not None):
            raise TypeError(
                "a bank needs ids=, which names the network of each row"
                if ids is None
                else "ids are for an MLPBank, and this Trainer has a single network"
            )
        if not fused:
            named = {"x": x, "target": target, "sample_weight": weight, "ids": ids}
            return _Batch(*(as_batch(values, name, device) for name, values in named.items()))
        data = as_input(net, x, device)
        leading = data.shape[:-1]
        row_ids = None if ids is None else as_ids(ids, len(net), leading, device)
        targets = as_targets(target, weight, leading, net.out_features, self._has_labels, device)
        return _Batch(input_rows(net, data, len(targets[0]), device), *targets, row_ids)

    def _checked_set(self, whole: _Batch, checks_target: bool, checks_ids: bool) -> _Batch:
        """All the rows of a fused `fit`, checked once and in the dtypes that its kernels read."""
        (x, target, weight, ids), net = whole, cast("Trainable", self._net)
        if isinstance(net, MLPBank) and ids is not None and checks_ids:
            check_ids(ids, len(net))
        if self._has_labels and checks_target:
            check_labels(target, net.out_features)
        x = x.astype(net._input_dtype, copy=False)
        check_box(net.encoding, x, weight, waits=True)
        target = target.astype(np.int32 if self._has_labels else FLOAT32, copy=False)
        return _Batch(x, target, weight, None if ids is None else ids.astype(np.int32, copy=False))

    def _step_fused(
        self, batch: _Batch, loss: Array, wants_dx: bool, weighted: bool
    ) -> Array | None:
        net: Any = self._net
        x, target, weight, ids = batch
        device, table = x.device, net._table
        rule, state = self._begin(device, weighted)
        model = net._model(device, net._settle(device, True))
        values = None if table is None else table.train_on(device)
        encoding = net._encoding and net._encoding._on(device)
        objective = target, weight, _core.LOSSES.index(self._loss), self._huber_delta
        options, steps = (self._clip_norm > 0, self._deterministic), self._state.begin_step()
        work = model, encoding, values, (x, ids), objective, rule, state, options, loss, wants_dx
        if not self._state.has_compiled and not _core.is_tracing():
            self._state.has_compiled = True
            compile_together(lambda: _fused_step.step(*work))
        dx = _fused_step.step(*work)
        if table is not None:
            table.scatter(device)
        self._state.end_step(steps)
        return dx

    def _step_module(self, batch: _Batch, out: Array, wants_dx: bool) -> Array | None:
        x, target, weight, ids = batch
        variables = [*self._variables().values()]
        arrays = [variable.on(x.device, False) for variable in variables]
        if wants_dx:
            if not is_float(x.dtype):
                raise TypeError(f"x has no gradient: it is {x.dtype}")
            arrays.append(x := x.copy())
        inputs = [x] if ids is None else [x, ids]
        with stepping(self._deterministic) as encoded:
            loss, grads = _module_step.gradients(
                self._net, self._loss, self._huber_delta, inputs, target, weight, arrays
            )
        for encoding, points in encoded if self._checks_box() else ():
            if (verdict := self._check_box(encoding, points, None)) is not None:
                loss = loss * verdict[0]
        rule, state = self._begin(x.device, weight is not None)
        steps = self._state.begin_step()
        _module_step.apply(variables, grads[: len(variables)], rule, state, loss, out)
        self._state.end_step(steps)
        return grads[-1].copy() if wants_dx else None

    def _begin(self, device: Device, weighted: bool = False) -> tuple[Rule, State]:
        if _core.recorder() is not None:
            raise TypeError("a Trainer's step has no gradient, so it cannot run under grad")
        optimizer, offset = self._optimizer, -1
        if _core.is_tracing():
            numbers = optimizer._numbers(0, 0, 0)
            offset = at_each_run(self, Trainer._replay, Trainer._forget_steps, len(numbers))
            depends_on(optimizer, _KIND, "the optimiser's kind")
            depends_on(self, _LOSS, "the trainer's loss")
            holders = [each.holder for each in self._variables().values()]
            self._stores: list[Any] = [
                x._parameters for x in holders if isinstance(x, Trainable | Encoding)
            ]
        else:
            numbers = self._numbers()
        rule = Rule(optimizer._kind, numbers, offset, self._ema > 0, weighted)
        return rule, self._state.on(device)

    def _replay(self) -> bytes:
        """What the host does for a step that a jitted function is about to take."""
        numbers, state = self._numbers(), self._state
        assert state.device is not None
        state.on(state.device)
        for values in self._stores:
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

    def _check_on_device(self, batch: _Batch, dependent: Array) -> None:
        net: Any = self._net
        if self._has_labels:
            LABELS.later(batch.target, 0, net.out_features, dependent)
        if (ids := batch.ids) is not None:
            used = ids if batch.weight is None else _core.where(batch.weight != 0, ids, 0)
            NETWORK_IDS.later(used, 0, len(net), dependent)

    def _checks_box(self) -> bool:
        """Only a sample of the steps do, since it takes three kernels."""
        return _core.is_tracing() or self._state.device is None or self._state.steps % 64 == 0

    def _check_box(self, encoding: Encoding, x: Array, weight: Array | None) -> Array | None:
        """Only the first step waits. A later one skips itself, by the weights that this gives."""
        waits = self._state.device is None and not _core.is_tracing()
        return check_box(encoding, x, weight, waits=waits)

    def _moment_names(self) -> tuple[str, ...]:
        return self._optimizer._moments + (("average",) if self._ema else ())

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        description = {
            "optimizer": describe_options(self._optimizer),
            "net": describe(self._net, tensors, f"{prefix}net."),
            "loss": self._loss if isinstance(self._loss, str) else _FUNCTION,
            "clip_norm": self._clip_norm,
            "ema": self._ema,
            "huber_delta": self._huber_delta,
            "deterministic": self._deterministic,
        }
        arrays = self._state.arrays()
        arrays |= zip(self._moment_names(), arrays.pop("moments"), strict=True)
        tensors.update({prefix + name: values for name, values in arrays.items()})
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
        arrays = self._state.arrays()
        size = arrays.pop("moments").shape[1:]
        arrays = {
            name: reader.tensor(prefix + name, x.shape, x.dtype) for name, x in arrays.items()
        }
        if min(counts := arrays["counters"][:2].tolist()) < 0:
            raise ValueError(f"its counts of steps are negative: {counts}")
        moments = [reader.tensor(prefix + name, size) for name in self._moment_names()]
        self._state = TrainerState(moments=np.stack(moments), **arrays)
        return self


def _check_loss(loss: object, net: Module) -> None:
    if callable(loss) or loss == _FUNCTION:
        return
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name or a function, not {loss!r}")
    if loss not in LOSSES:
        raise ValueError(f"unknown loss {loss!r}; choose from {', '.join(LOSSES)}")
    if not isinstance(net, Trainable):
        return
    if loss == "relative_l2_luminance" and net.out_features < 3:
        raise ValueError(f"{loss} needs three or more outputs, not {net.out_features}")
    if loss == "relative_l2_luminance_sum" and net.out_features < 6:
        raise ValueError(f"{loss} needs six or more outputs, not {net.out_features}")
    if loss == "binary_cross_entropy" and any(s[-1].activation == "softmax" for s in net._shapes):
        raise ValueError(f"{loss} cannot follow a softmax; use cross_entropy, or a sigmoid")


def _is_true(result: Any) -> bool:
    """Only a boolean counts, so that a lambda which draws a picture does not stop `fit`."""
    if isinstance(result, Array):
        return result.dtype == np.bool and result.size == 1 and bool(result)
    return isinstance(result, bool | np.bool) and bool(result)


def _first_device(grads: Any) -> Device | None:
    with contextlib.suppress(TypeError, LookupError):  # `flatten` says what is wrong.
        if isinstance(grads, Mapping):
            return device_of(*grads.values())
        first = grads._flat if isinstance(grads, BankGradients) else grads[0][0]
        # A list for a bank is one level deeper.
        return device_of(first[0] if isinstance(first, tuple) else first)
    return None
