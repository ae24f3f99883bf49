"""Operators that users write."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import coopml as cm

from ._operators.table import OPERATORS, Operator, registered_name


def register_operator(
    domain: str, name: str, function: Callable[..., Any], *, waits: bool = False
) -> None:
    """Run the nodes of this operator with `function`, in the models that are loaded from now on.

    The standard's own domain is "". The function takes a node's inputs in order, as Arrays that it
    must not write to, and its attributes by name. It returns an Array, or a tuple of them. It runs
    under `jit`, unless `waits` says that it reads its inputs' values.
    """
    if not (isinstance(domain, str) and isinstance(name, str) and callable(function)):
        raise TypeError("register_operator takes a domain, a name and a function")
    if (key := registered_name(domain, name)) in (
        registered_name("", each) for each in ("Constant", "If", "Loop", "Scan")
    ):
        raise ValueError(f"{name} is part of a graph's structure, and cannot be replaced")

    def run(*inputs: Any, **attributes: Any) -> Any:
        results = function(*inputs, **attributes)
        for x in results if isinstance(results, tuple | list) else [results]:
            if not isinstance(x, cm.Array | np.ndarray):
                raise TypeError(f"its function returned {type(x).__name__}, and not an Array")
        return results

    # Without a signature, as for some built-in functions, any inputs and attributes are passed on.
    with contextlib.suppress(ValueError):
        run.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    OPERATORS[key] = Operator(run, waits=waits, outputs=None)
