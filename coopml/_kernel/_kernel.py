"""Kernels that users write themselves."""

import math
import operator
from collections.abc import Mapping
from typing import Any, Self

_MOST_CHARACTERS = 1 << 22


class KernelFunction:
    """GLSL with networks and arguments of its own, which a Kernel calls as it calls a network.

    `source` is code at file scope, and `entry` is the function there that the kernel gets, with
    all its overloads. Any object can stand in a Kernel's `networks` if it has a method
    `__coopml_function__()` that returns one of these.
    """

    def __init__(
        self,
        entry: str,
        source: str,
        *,
        networks: Mapping[str, object] | None = None,
        arguments: Mapping[str, object] | None = None,
    ) -> None:
        self._entry, self._source = _checked_text(entry, "entry"), _checked_text(source, "source")
        self._networks = _checked_mapping(networks, "networks")
        self._arguments = _checked_mapping(arguments, "arguments")

    def __coopml_function__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<coopml.KernelFunction {self._entry!r}>"


class Kernel:
    """GLSL for one thread, which `kernel(n, **arguments)` runs for each `i` below `n`.

    Keyword arguments become flat arrays and scalars. Each of `networks` becomes a function on
    float arrays: `name(x, y)`, or `name(id, x, y)` for a bank. `header` is code at file scope.

    Out of bounds, a read gives 0 and a write does nothing; with `debug`, the call waits and raises
    IndexError. `name` is what a profile shows. `cost` is one thread's number of operations, by
    which a long launch is cut into pieces; by default it is estimated from the text.
    """

    def __init__(
        self,
        body: str,
        networks: Mapping[str, object] | None = None,
        *,
        header: str = "",
        debug: bool = False,
        name: str = "kernel",
        cost: float | None = None,
    ) -> None:
        # Imported here, to keep `import coopml` quick.
        from ._program import Program

        if cost is not None and not 0 < cost < math.inf:
            raise ValueError(f"cost must be a positive number or None, not {cost!r}")
        self._options: dict[str, Any] = {
            "body": _checked_text(body, "body"),
            "networks": _checked_mapping(networks, "networks"),
            "header": _checked_text(header, "header"),
            "debug": bool(debug),
            "name": _checked_text(name, "name"),
            "cost": cost,
        }
        self._program = Program(**self._options)

    def __call__(self, n: int, /, **arguments: object) -> None:
        """Run `n` threads, without waiting. New dtypes or layouts compile; new values do not."""
        n = operator.index(n)
        if not 0 <= n < 2**31:
            raise ValueError(f"a kernel runs 0 to {2**31 - 1} threads, not {n}")
        self._program.run(n, arguments)

    def __getstate__(self) -> dict[str, Any]:
        return self._options

    def __setstate__(self, state: dict[str, Any]) -> None:
        Kernel.__init__(self, **state)

    def __repr__(self) -> str:
        networks = self._options["networks"]
        calls = f", calling {', '.join(networks)}" if networks else ""
        return f"<coopml.Kernel {self._options['name']!r}{calls}>"


def _checked_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(
            f"{what} has {len(text):,} characters, and a kernel takes {_MOST_CHARACTERS:,}: "
            "pass tables as arrays"
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _checked_mapping(items: object, what: str) -> dict[str, Any]:
    if items is not None and not isinstance(items, Mapping):
        raise TypeError(f"{what} must be a dict by name, not {type(items).__name__}")
    return dict(items or {})
