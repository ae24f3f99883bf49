"""Kernels that users write themselves."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import _core
from ._core import Array, Device
from ._devices import get_device
from ._jit import raise_after_run
from ._kernel_arguments import pack, split, upload

if TYPE_CHECKING:
    from ._kernel_source import Variant

# A `Spare` of shaders/user/arrays.glsl, and its word that tells of a fault.
_SPARE, _FAULT_WORD = np.zeros(10, np.uint32), 6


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
        from ._kernel_functions import as_functions
        from ._kernel_source import Program

        if cost is not None and not 0 < cost < math.inf:
            raise ValueError(f"cost must be a positive number or None, not {cost!r}")
        self._networks = _checked_mapping(networks, "networks")
        self._options: dict[str, Any] = {"body": body, "header": header, "name": name}
        self._options = {key: _checked_text(text, key) for key, text in self._options.items()}
        self._options |= {"debug": bool(debug), "cost": cost}
        self._program = Program(functions=as_functions(self._networks), **self._options)
        self._variants: dict[Hashable, Variant] = {}
        self._spares: dict[Device, Array] = {}

    def __call__(self, n: int, /, **arguments: object) -> None:
        """Run `n` threads, without waiting. New dtypes or layouts compile; new values do not."""
        if not 0 <= operator.index(n) < 2**31:
            raise ValueError(f"a kernel runs 0 to {2**31 - 1} threads, not {n}")
        program = self._program
        kinds, arrays, scalars = split(arguments)
        device = self._choose_device(arrays)
        if np.ndarray in kinds:
            arrays = upload(arguments, kinds, device)
        for function in program.functions.values():
            arrays += function.arrays(device)
        arrays.append(self._spare(device))

        layouts = _core.user_layouts(arrays, device)
        key = device, layouts, *arguments, *kinds
        variant = self._variants.get(key)
        if variant is None:
            named = dict(zip(arguments, kinds, strict=True))
            variant = self._variants[key] = program.compile(named, arrays, layouts, device)
        words = pack(variant.format, scalars, arguments) + variant.fixed_scalars
        variant.kernel.run(arrays, words, n, variant.cost(arguments))

        if program.debug:
            spare, report = arrays[-1], variant.reporter(arrays)
            if _core.is_tracing():
                raise_after_run(spare[_FAULT_WORD] != 0, report, spare)
            elif spare[_FAULT_WORD]:
                raise IndexError(report(spare))

    def __getstate__(self) -> dict[str, Any]:
        return {**self._options, "networks": self._networks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Kernel.__init__(self, **state)

    def __repr__(self) -> str:
        calls = f", calling {', '.join(self._networks)}" if self._networks else ""
        return f"<coopml.Kernel {self._options['name']!r}{calls}>"

    def _choose_device(self, arrays: list[Any]) -> Device:
        for array in arrays:
            if type(array) is Array:
                return array.device
        for network in self._networks.values():
            if isinstance(device := getattr(network, "device", None), Device):
                return device
        return get_device()

    def _spare(self, device: Device) -> Array:
        if self._program.debug:
            return _core.asarray(_SPARE, None, device, None)  # under jit, a copy for each run
        if device not in self._spares:
            self._spares[device] = _core.upload(_SPARE, device)
        return self._spares[device]


def _checked_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    return text.replace("\r\n", "\n")


def _checked_mapping(items: object, what: str) -> dict[str, Any]:
    if items is not None and not isinstance(items, Mapping):
        raise TypeError(f"{what} must be a dict by name, not {type(items).__name__}")
    return dict(items or {})
