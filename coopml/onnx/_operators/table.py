"""The table of operators.

An operator is a function of a node's inputs, in order, and of its attributes, by name. So its
signature says which attributes are understood. It may also ask for `opset`, for `outputs`, which
is their count, and for `device`, which is None where it runs on the host.

Operators that only the loader makes have names in lower case. Those of other domains than the
standard's two have it before their names, as in "com.microsoft.Attention". Those that
users register have names of their own, so that no pass takes one for the built-in operator.

A sequence is a list, and an empty optional is None. Several results are a tuple.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Prepared = tuple[dict[str, Any], Sequence[Any]]


@dataclass(frozen=True)
class Operator:
    run: Callable[..., Any]
    # It also works on NumPy arrays, so it can be part of the arithmetic of shapes.
    host: bool = False
    # The inputs whose values decide a shape or what is run. They arrive on the host.
    static: tuple[int, ...] = ()
    # The inputs that are better on the host, and arrive wherever they are.
    either: tuple[int, ...] = ()
    # Its inputs broadcast, and single numbers may arrive as NumPy's scalars.
    elementwise: bool = False
    # Its results are made of the first input's elements, whatever their dtype.
    moves: bool = False
    # Each row along the last axis of its results comes from that row of its inputs, and weights.
    rowwise: bool = False
    # Its results are random, so they differ for equal inputs.
    draws: bool = False
    # Its result can be far larger than its inputs.
    grows: bool = False
    # Its result's shape depends on values, so it cannot be traced.
    waits: bool = False
    # Called at load with a node's attributes, by name. It returns the attributes that `run` is to
    # get, and arrays to append to the node's inputs, of which None is one that is left out.
    prepare: Callable[..., Prepared] | None = None
    # The attributes whose strings the loader replaces by codes. Its inputs may be codes too.
    strings: tuple[str, ...] = ()
    # Whether its first result is codes, from a node's attributes and whether it is given codes.
    gives_strings: Callable[[Mapping[str, Any], bool], bool] | None = None
    # How many of a node's outputs it can give. None is all.
    outputs: int | None = 1
    # The values that are supported, of attributes that have others too.
    choices: Mapping[str, Collection[object]] = field(default_factory=dict)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.run)

    def understands(self, attribute: str) -> bool:
        parameters = inspect.signature(self.prepare) if self.prepare else self.signature
        return any(
            each.name == attribute or each.kind == each.VAR_KEYWORD
            for each in parameters.parameters.values()
        )


OPERATORS: dict[str, Operator] = {}
REGISTERED = "registered "


def registered_name(domain: str, name: str) -> str:
    return f"{REGISTERED}{domain or 'ai.onnx'}.{name}"


def operator(name: str, **traits: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(function, **traits)
        return function

    return register
