"""Any of coopml's Modules as one of PyTorch's."""

from copy import deepcopy
from operator import attrgetter
from typing import Any, Self

import torch

from .. import nn
from ._autograd import to_tensor
from ._functional import Functional


class Wrapped(torch.nn.Module):
    """What `wrap` gives. Its parameters have the names that they have in the coopml Module."""

    def __init__(self, module: nn.Module) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"wrap takes a coopml.nn.Module, not {type(module).__name__}")
        super().__init__()
        self._functional = Functional(deepcopy(module))
        self.training = module.training
        weights = self._functional.module.parameters()
        self._names = [*weights]
        for name, array in weights.items():
            *path, last = name.split(".")
            holder = self
            for step in path:
                if step not in holder._modules:
                    holder.add_module(_checked(holder, step, name), torch.nn.Module())
                holder = holder._modules[step]
            values = to_tensor(array, torch.get_default_device())
            # An optimiser's small steps would be lost in 16 bits.
            values = values.to(torch.promote_types(values.dtype, torch.float32))
            holder.register_parameter(_checked(holder, last, name), torch.nn.Parameter(values))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the Module, with tensors in place of Arrays. Results go to the input's device."""
        return self._functional(self._weights(), *args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        """Sets `training`, in the coopml Module too."""
        super().train(mode)
        self._functional.module.train(mode)
        return self

    def unwrap(self) -> nn.Module:
        """A copy of the coopml Module with the present weights, to save or to export."""
        return self._functional.copy_with(self._weights())

    def __repr__(self) -> str:
        return f"wrap({self._functional.module!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_functional": self._functional.module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_functional": Functional(state["_functional"])})

    def _weights(self) -> list[torch.Tensor]:
        return [attrgetter(name)(self) for name in self._names]


def _checked(holder: torch.nn.Module, attribute: str, parameter: str) -> str:
    if hasattr(holder, attribute):
        raise ValueError(
            f"wrap cannot name a parameter {parameter!r}, since PyTorch's module has a "
            f"{attribute!r} of its own; rename that attribute"
        )
    return attribute


def wrap(module: nn.Module) -> Wrapped:
    """A `torch.nn.Module` that runs a copy of `module`, with derivatives of any order.

    PyTorch owns and trains the weights. `unwrap()` gives a coopml Module with them.
    """
    return Wrapped(module)
