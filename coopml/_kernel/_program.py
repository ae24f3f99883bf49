"""Calling a user's kernel: finding or compiling the variant for its arguments, and running that."""

import functools
import struct
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._array._device_checks import Check
from .._core import Array, CompileError, Device
from .._runtime._devices import get_device, max_tier
from ._arguments import Kind, pack, split, upload
from ._cost import Cost, evaluate
from ._functions import as_functions
from ._rewrite import Site
from ._source import Source
from ._text import Text
from ._tokens import Part

# A `Spare` of shaders/user/arrays.glsl, and its word that tells of a fault.
_SPARE, _SPARE_FORMAT, _FAULT_WORD = np.zeros(10, np.uint32), "=16xQIiI", 6


class _Variant(NamedTuple):
    """The kernel for one device, one cap on the tier, and one set of argument types."""

    kernel: _core.UserKernel
    format: str
    fixed_scalars: bytes
    cost: Cost
    sites: list[Site]


class Program:
    """What stands behind a Kernel."""

    def __init__(
        self,
        body: str,
        networks: Mapping[str, object],
        header: str,
        debug: bool,
        name: str,
        cost: float | None,
    ) -> None:
        self._parts = Part("the header", header), Part("the body", body)
        self._networks, self._functions = networks, as_functions(networks)
        self._debug, self._name, self._cost = debug, name, cost
        self._variants: dict[Hashable, _Variant] = {}
        self._spares: dict[Device, Array] = {}

    def run(self, threads: int, arguments: dict[str, Any]) -> None:
        kinds, arrays, scalars = split(arguments)
        device = self._choose_device(arrays)
        if np.ndarray in kinds:
            arrays = upload(arguments, kinds, device)
        for function in self._functions.values():
            arrays += function.arrays(device)
        arrays.append(self._spare(device))
        if (tape := _core.recorder()) is not None:
            tape.refuse(f"the Kernel {self._name!r}", arrays)

        try:
            layouts = _core.user_layouts(arrays, device)
        except TypeError:
            for name, value in arguments.items():
                _core.refuse_complex(f"a Kernel's argument {name!r}", value)
            raise
        key = device, layouts, *arguments, *kinds
        variant = self._variants.get(key)
        if variant is None:
            named = dict(zip(arguments, kinds, strict=True))
            variant = self._variants[key] = self._compile(named, arrays, layouts, device)
        words = pack(variant.format, scalars, arguments) + variant.fixed_scalars
        variant.kernel.run(arrays, words, threads, evaluate(variant.cost, arguments))

        if self._debug:
            spare, report = arrays[-1], _reporter(variant.sites, [each.size for each in arrays])
            Check(lambda *_: IndexError(report(spare))).now(spare[_FAULT_WORD, ...], 0, 1)

    @functools.cached_property
    def _text(self) -> Text:
        return Text(*self._parts)

    def _compile(
        self,
        kinds: Mapping[str, Kind],
        arrays: list[Array],
        layouts: bytes,
        device: Device,
        with_runs: bool = True,
    ) -> _Variant:
        def write() -> tuple[Source, Cost, str]:
            source = Source(device, layouts, self._debug, with_runs and not self._debug)
            return source, *source.add_text(self._text, kinds, self._functions)

        source, cost, scalar_format = write()
        if len(source.vector_shapes) > 1:
            # NVIDIA's driver 580 gives wrong products where two branches multiply vectors of
            # different shapes. A text's own vectors leave no room for matrices.
            with max_tier("portable" if source.has_own_vectors else "coopmat"):
                source, cost, scalar_format = write()
        if self._cost is not None:
            cost = {(): self._cost}
        try:
            kernel = source.compile(self._name, arrays)
            return _Variant(kernel, scalar_format, bytes(source.fixed_scalars), cost, source.sites)
        except CompileError:
            if not source.has_runs:
                raise
        # The error is to be that of the text as it was written.
        return self._compile(kinds, arrays, layouts, device, with_runs=False)

    def _choose_device(self, arrays: list[Any]) -> Device:
        for array in arrays:
            if type(array) is Array:
                return array.device
        for network in self._networks.values():
            if isinstance(device := getattr(network, "device", None), Device):
                return device
        return get_device()

    def _spare(self, device: Device) -> Array:
        if self._debug:
            # Its report is read after a replay too, and each replay must clear it.
            spare = _core.upload(_SPARE, device)
            spare[...] = 0
            return spare
        if device not in self._spares:
            self._spares[device] = _core.upload(_SPARE, device)
        return self._spares[device]


def _reporter(sites: list[Site], lengths: list[int]) -> Callable[[Array], str]:
    def report(spare: Array) -> str:
        position, site, thread, is_signed = struct.unpack_from(_SPARE_FORMAT, spare.numpy().data)
        position -= (is_signed and position >> 63) << 64
        array, part, line = sites[site - 1]
        return (
            f"index {position} is out of bounds for {array.name} with length "
            f"{lengths[array.number]}, in thread {thread}\nin {part.quote(line, array.name)}"
        )

    return report
