"""Networks and functions, run one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Self, TypeAlias, overload

from numpy.typing import ArrayLike

from ..._core import Array
from ..._files._storage import Description, Reader, Tensors, fields
from ..._functions._creation import asarray
from ._array_layer import ArrayLayer
from ._attributes import describe_value, restore_value
from ._dense import DenseNetwork
from ._layers import Weights
from ._module import Module

Stage: TypeAlias = Callable[[Array], Array]
# The modules that have weights and a device, and take NumPy inputs.
Network: TypeAlias = DenseNetwork | ArrayLayer


class Sequential(Module, kind="Sequential"):
    """Runs its modules in order, each in its own dtype and its own kernels.

    Each is a Module or any function of one Array. Of functions, a file holds only coopml's
    elementwise ones, such as `relu`.
    """

    def __init__(self, *modules: Stage) -> None:
        if not modules:
            raise ValueError("a Sequential needs at least one module")
        for index, module in enumerate(modules):
            if not callable(module) or isinstance(module, type):
                raise TypeError(f"module {index} must be a network or a function, not {module!r}")
        self._modules = modules
        for before, after in pairwise(self._leaves()):
            first, second = (getattr(each, "_features", None) for each in (before, after))
            if type(first) is type(second) is tuple and (gives := first[1]) != (takes := second[0]):
                raise ValueError(
                    f"{before!r} gives {gives} features, but {after!r} after it takes "
                    f"{takes or 'ids'}"
                )

    def __call__(self, x: Array | ArrayLike) -> Array:
        """The last module's result. The first network chooses the device for a NumPy input."""
        first, *rest = self._modules
        y = first(x) if isinstance(first, Network | Sequential) else first(self._upload(x))
        for module in rest:
            y = module(y)
        return y

    def weights(self) -> Weights:
        """float32 NumPy copies of the (weight, bias) of every layer in every network, in order."""
        return [pair for network in self._networks() for pair in network.weights()]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Stage]:
        return iter(self._modules)

    @overload
    def __getitem__(self, index: int) -> Stage: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Stage:
        if isinstance(index, slice):
            return Sequential(*self._modules[index])
        return self._modules[index]

    def __repr__(self) -> str:
        lines = "".join(f"\n{getattr(each, '__name__', None) or repr(each)}," for each in self)
        return type(self).__name__ + "(" + lines.replace("\n", "\n    ") + "\n)"

    def _children(self) -> Iterator[tuple[str, Module | Array]]:
        return ((name.removeprefix("modules."), part) for name, part in super()._children())

    def _leaves(self) -> Iterator[Stage]:
        for module in self._modules:
            if isinstance(module, Sequential):
                yield from module._leaves()
            else:
                yield module

    def _networks(self) -> Iterator[Network]:
        return (leaf for leaf in self._leaves() if isinstance(leaf, Network))

    def _upload(self, x: Array | ArrayLike) -> Array:
        # A plain function given a NumPy array would compute on the host.
        if isinstance(x, Array):
            return x
        return asarray(x, device=next((network.device for network in self._networks()), None))

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        items = enumerate(self._modules)
        return {"modules": [describe_value(x, tensors, f"{prefix}modules.{k}.") for k, x in items]}

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        (descriptions,) = fields(description, modules=list)
        modules: list[Any] = [
            restore_value(each, reader, f"{prefix}modules.{index}.")
            for index, each in enumerate(descriptions)
        ]
        self = cls(*modules)
        self.training = all(getattr(module, "training", True) for module in modules)
        return self
