"""A function of Arrays as an operation of PyTorch's autograd, with derivatives of any order."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from .._core import Array, Device
from .._interop._dlpack import from_dlpack
from .._transforms._grad import vjp

Function: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]
Upload: TypeAlias = Callable[[int, torch.Tensor], Array]  # given the argument's number

# A function loads its weights into a Module, and autograd has threads of its own.
_running = threading.RLock()


def to_array(tensor: torch.Tensor, device: Device) -> Array:
    # The copy also gives autograd's lazy zeros some memory.
    host = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return from_dlpack(host, device=device)


def to_tensor(array: Array, device: torch.device) -> torch.Tensor:
    return torch.from_dlpack(array.__dlpack__()).to(device)


class Operation(torch.autograd.Function):
    """`Operation.apply(function, upload, devices, *tensors)` gives a tuple of tensors.

    `devices(k)` is where result k goes. The backward pass is an Operation too. It runs `function`
    again, so that nothing but the tensors is held in between.
    """

    @staticmethod
    def forward(
        function: Function,
        upload: Upload,
        devices: Callable[[int], torch.device],
        *tensors: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        with _running:
            results = function([upload(k, x) for k, x in enumerate(tensors)])
            return tuple(to_tensor(y, devices(k)) for k, y in enumerate(results))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.function, ctx.upload, _, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *dys: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        tensors = ctx.saved_tensors
        wanted = [k for k, needed in enumerate(ctx.needs_input_grad[3:]) if needed]
        used = {k: dy for k, dy in enumerate(dys) if dy is not None}
        found = {}
        if used:
            pullback = partial(_pullback, ctx.function, wanted, [*used])
            devices = [tensors[k].device for k in wanted].__getitem__
            gradients = Operation.apply(pullback, ctx.upload, devices, *tensors, *used.values())
            found = dict(zip(wanted, gradients, strict=True))
        return None, None, None, *map(found.get, range(len(tensors)))


def _pullback(
    function: Function, wanted: list[int], used: list[int], arrays: Sequence[Array]
) -> Sequence[Array]:
    """The gradients by the `wanted` arguments. Those of the `used` results follow the arguments."""
    arguments, dys = arrays[: -len(used)], arrays[-len(used) :]

    def restricted(*variables: Array) -> list[Array]:
        given = dict(zip(wanted, variables, strict=True))
        results = function([given.get(k, x) for k, x in enumerate(arguments)])
        return [results[k] for k in used]

    _, backward = vjp(restricted, *(arguments[k] for k in wanted))
    return backward([*dys], keep=False)
