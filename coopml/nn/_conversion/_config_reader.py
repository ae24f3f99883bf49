"""Reading a JSON configuration as people write one, and noting all that is wrong with it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Iterable, Mapping, Set
from pathlib import Path
from typing import Any, TypeVar

from .._training._optimizers import count

T = TypeVar("T")

# Names that coopml has too, for something else.
_LOOKALIKES = {
    "squareplus": "it is squareplus(10 x) / 10 there",
    "softplus": "it is softplus(10 x) / 10 there",
    "crossentropy": "it is a loss on densities there, and one on labels here",
}
# One that never ends matches too, or each of its quotes would start another search.
_STRING = r'("(?:\\.|[^"\\])*+"?)'
_MOST_DEPTH = 64


class _Merged(dict[str, Any]):
    """An object of a configuration, after its parent's."""

    inherited: Set[str]  # The options that only the parent gives.


class Section:
    """One JSON object. It notes what is wrong, and at the end of its block what was not read.

    The names of those unknown options go to `ignored`, or without that list count as problems.
    """

    tolerated: Container[str] = ()  # Known options, which need not be read.

    def __init__(
        self, values: object, path: str, problems: list[str], ignored: list[str] | None = None
    ) -> None:
        self._path, self._problems, self._ignored = path, problems, ignored
        if path.count(".") > _MOST_DEPTH:
            raise ValueError(f"from_config: the options are nested more than {_MOST_DEPTH} deep")
        self.inherited = values.inherited if isinstance(values, _Merged) else frozenset()
        self.unread = dict(values) if isinstance(values, Mapping) else {}
        if not isinstance(values, Mapping):
            self.refuse("", f"expected an object, not {values!r}")

    def __enter__(self) -> Section:
        return self

    def __exit__(self, *_: object) -> None:
        for name in self.unread:
            if name in self.tolerated:
                continue
            if self._ignored is None:
                self.refuse(name, "unknown option")
            else:
                self._ignored.append(self._path_of(name))

    def refuse(self, name: str, reason: str) -> None:
        self._problems.append(f"{self._path_of(name)}: {reason}")

    def section(self, name: str) -> Section:
        return self.child(name, self.unread.pop(name, {}))

    def child(self, name: str, values: object) -> Section:
        return Section(values, f"{self._path}.{name}", self._problems, self._ignored)

    def get(self, name: str, default: Any, least: int = 0, most: int = 2**63) -> Any:
        """A value of the default's type. Integers, which count things, have bounds."""
        value = self.unread.pop(name, default)
        if type(default) is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        try:
            if type(default) is int:
                if isinstance(value, int) and value > most:
                    raise ValueError(f"it must be at most {most}")
                return count(value, "it", least)
            if isinstance(value, str | bool) or not hasattr(value, "__float__"):
                raise TypeError(f"it must be a number, not {value!r}")
            return float(value)
        except (TypeError, ValueError, OverflowError) as error:
            self.refuse(name, str(error))
            return default

    def choice(self, name: str, choices: Any, default: str) -> str:
        """One of `choices`, whatever the case of its letters, or "" for another value."""
        value = self.unread.pop(name, default)
        for each in choices:
            if isinstance(value, str) and value.lower() == each.lower():
                return str(each)
        reason = _LOOKALIKES.get(str(value).lower(), f"choose from {', '.join(choices)}")
        self.refuse(name, f"{value!r} ({reason})")
        return ""

    def otype(self, choices: Any, default: str) -> str:
        name = self.choice("otype", choices, default)
        if not name:  # Its options mean nothing then, but what it wraps has its own.
            self.unread = {key: self.unread[key] for key in self.unread.keys() & {"nested"}}
        return name

    def only(self, supported: Mapping[str, object]) -> None:
        for name, default in supported.items():
            value = self.unread.pop(name, default)
            if value != default and str(value).lower() != str(default).lower():
                self.refuse(name, f"{value!r} (only {default!r} is supported)")

    def build(self, make: Callable[..., T], *args: Any, **options: Any) -> T | None:
        try:
            return make(*args, **options)
        except (TypeError, ValueError) as error:
            self.refuse("", str(error))
            return None

    def _path_of(self, name: str) -> str:
        return f"{self._path}.{name}".strip(".")


def listed(problems: Iterable[str]) -> str:
    return "".join(f"\n  {problem}" for problem in problems)


def read_config(config: object, depth: int = 0) -> tuple[Mapping[str, Any], str | None]:
    """The options with those of their `parent`, and the name of their file if they have one."""
    values, file = _read_one(config)
    if "parent" not in values:
        return values, file
    own = dict(values)
    if not isinstance(parent := own.pop("parent"), str | os.PathLike):
        raise ValueError(f"from_config: parent must be the name of a file, not {parent!r}")
    if depth == _MOST_DEPTH:
        raise ValueError(f"from_config: {file} is its own parent, or has over {depth} above it")
    inherited, _ = read_config(Path(file or "").parent / parent, depth + 1)
    return _patched(inherited, own), file


def _patched(values: Any, patch: Any) -> Any:
    """A JSON merge patch (RFC 7386), in which null removes an option."""
    if not isinstance(patch, Mapping) or not isinstance(values, Mapping):
        return patch
    merged = {**values, **{name: _patched(values.get(name), x) for name, x in patch.items()}}
    result = _Merged({name: x for name, x in merged.items() if x is not None})
    result.inherited = values.keys() - patch.keys()
    return result


def _read_one(config: object) -> tuple[Mapping[str, Any], str | None]:
    import json

    if isinstance(config, Mapping):
        return config, None
    if not isinstance(config, str | os.PathLike):
        raise TypeError(f"config must be a dict, a JSON text or a path, not {config!r}")
    if isinstance(config, str) and _plain_json(config).lstrip().startswith(("{", "[")):
        file, text = None, config
    else:
        file, data = os.fspath(config), Path(config).read_bytes()
        text = data.decode(json.detect_encoding(data), "replace")
    source = file or "the configuration"
    try:
        values = json.loads(_plain_json(text), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"from_config: {source} is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise ValueError(f"from_config: {source} must hold a JSON object")
    return values, file


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if values.setdefault(name, value) is not value and values[name] != value:
            raise ValueError(f"{name!r} is given twice, with different values")
    return values


def _plain_json(text: str) -> str:
    """Comments and trailing commas become spaces, so that errors give the right line."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match.lastindex else re.sub(r"\S", " ", match[0])

    comment = r"|//[^\r\n]*|/\*[\s\S]*?\*/|(/\*[\s\S]*)"  # The last never ends, and stays.
    text = re.sub(_STRING + comment, blank, text.removeprefix("\ufeff"))
    return re.sub(_STRING + r"|,(?=\s*[}\]])", blank, text)
