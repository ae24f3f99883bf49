"""GLSL that users give their kernels to call."""

from __future__ import annotations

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
        self._entry, self._source = checked_text(entry, "entry"), checked_text(source, "source")
        self._networks = checked_mapping(networks, "networks")
        self._arguments = checked_mapping(arguments, "arguments")

    def __coopml_function__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<coopml.KernelFunction {self._entry!r}>"


def checked_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(
            f"{what} has {len(text):,} characters, and a kernel takes {_MOST_CHARACTERS:,}: "
            "pass tables as arrays"
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def checked_mapping(items: object, what: str) -> dict[str, Any]:
    if items is not None and not isinstance(items, Mapping):
        raise TypeError(f"{what} must be a dict by name, not {type(items).__name__}")
    return dict(items or {})
