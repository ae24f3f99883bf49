"""Kernels that users write themselves."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

from ._kernel_function import checked_mapping, checked_text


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
            "body": checked_text(body, "body"),
            "networks": checked_mapping(networks, "networks"),
            "header": checked_text(header, "header"),
            "debug": bool(debug),
            "name": checked_text(name, "name"),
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
