"""The table of operators that are replaced by other nodes at load.

An expansion is written like an operator, but takes a `Builder` first, and names in place of
tensors. The name of an input that is left out is "".
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Protocol

from numpy.typing import ArrayLike, NDArray

from ..table import Function, operator

# An input that may be left out, though required ones follow it.
Optional = Annotated[str, "optional"]


class Builder(Protocol):
    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node, and returns its output."""

    def several(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        """Adds a node with so many outputs."""

    def constant(self, x: ArrayLike) -> str: ...

    def value(self, name: str) -> NDArray[Any] | None:
        """A constant's array."""

    def source(self, name: str, op: str) -> list[str]:
        """The inputs of the node that computes a value, if it is an `op`."""

    def before_narrowing(self, name: str) -> str:
        """The int64 value that this one is a Cast of, or else itself."""

    def refuse(self, what: str, is_there: object) -> None:
        """Raises ValueError if the node has something that is not supported."""


EXPANSIONS: dict[str, Callable[..., Any]] = {}


def expansion(name: str, **traits: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        EXPANSIONS[name] = function
        operator(name, **traits)(partial(function, None))  # The loader checks nodes against this.
        return function

    return register
