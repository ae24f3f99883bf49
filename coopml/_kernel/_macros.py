"""Expanding the macros of a user's GLSL, unless glslang would not survive that."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .. import _core
from .._core import CompileError
from ._tokens import Part, Token, explain_log, stray_error

_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
# What the preprocessor would pass on garbled, and the comments in which that does no harm.
_FOREIGN = r"[^\t-\r -~]"
_UNREADABLE = re.compile(rf"//[^\n]*|/\*.*?\*/|(?P<stray>/\*|{_FOREIGN})", re.DOTALL)
_DEFINITION = re.compile(r"\s*#\s*define\s+(\w+)(?:\(([^)]*)\))?(.*)")
# A directive's mention of a macro that is not expanded.
_MENTION = re.compile(r"\b((?:ifn?def|undef|defined)\b\s*+\(?)\s*+\w+")
_WORD = re.compile(r"\w+|\S")
_LONGEST_EXPANSION, _TOO_LONG = 2**24, "the macros expand to more than {:,} characters"
_LONGEST_CONDITION = 10_000  # glslang recurses for each bracket and sign of an #if
_MOST_NESTING = 1000


class _Growth(NamedTuple):
    """A macro's expansion has `length` characters, and so many `copies` of each argument."""

    length: int
    copies: Sequence[int] | None = None


def preprocess(parts: list[Part]) -> list[str]:
    """The text of one or two parts with macros expanded, and each line where it was."""
    if not any("#" in text or "\\" in text for _, text in parts):
        return [text for _, text in parts]
    # The extension admits literals of every type.
    code = "#version 460\n#extension GL_EXT_shader_explicit_arithmetic_types : enable\n"
    for number, (_, text) in enumerate(parts):
        for match in _UNREADABLE.finditer(text):
            if match["stray"]:
                line = 1 + text.count("\n", 0, match.start())
                raise stray_error(Token(match[0], number, line), parts)
        # The empty line ends one that a backslash continues.
        code += f"#line 1 {number + 1}\n" + re.sub(_FOREIGN, "?", text) + "\n\n"
    _check_growth(parts)
    try:
        expanded = _core.preprocess(code)
    except CompileError as error:
        message, *place = explain_log(str(error), parts) or [str(error)]
        if refused := re.match("'(#include|#version)'", message):
            message = f"a kernel cannot use {refused[1]}"
        raise CompileError("\nin ".join([message, *place])) from None
    if len(expanded) > _LONGEST_EXPANSION:
        raise CompileError(_TOO_LONG.format(_LONGEST_EXPANSION))
    _, *pieces = re.split(r"^ *#line .*\n", expanded, flags=re.MULTILINE)
    if len(pieces) < len(parts):
        raise CompileError(f"an #if in {parts[0].label} has no #endif there")
    if len(pieces) > len(parts):
        raise CompileError("a kernel cannot use #line")
    return pieces


def _check_growth(parts: list[Part]) -> None:
    """Refuses macros whose expansion would be too long.

    Thirty nested calls of a MAX macro would take hours, and glslang cannot be interrupted. This
    misses macros that are passed by name or pasted together.
    """
    definitions: dict[str, list[tuple[list[str] | None, list[str]]]] = defaultdict(list)
    code, conditions = [], []
    for line in _logical_lines(parts):
        if found := _DEFINITION.match(line.text):
            parameters = None if found[2] is None else _WORD.findall(found[2])[::2]
            definitions[found[1]].append((parameters, _WORD.findall(found[3])))
        elif line.text.lstrip().startswith("#"):
            conditions.append(line._replace(text=_MENTION.sub(r"\1", line.text)))
        else:
            code += [line._replace(text=word) for word in _WORD.findall(line.text)]

    # A macro is measured after those that it uses. Where it uses itself, it is not expanded.
    macros: dict[str, _Growth] = {}
    waiting, seen = [(name, False) for name in definitions], set()
    while waiting:
        name, is_ready = waiting.pop()
        if is_ready:
            macros[name] = max((_measure(*each, macros) for each in definitions[name]), key=_worst)
        elif name in definitions and name not in seen:
            seen.add(name)
            waiting.append((name, True))
            waiting += [(word, False) for _, words in definitions[name] for word in words]

    for line in conditions:
        if _measure(None, _WORD.findall(line.text), macros).length > _LONGEST_CONDITION:
            message = f"this directive expands to more than {_LONGEST_CONDITION:,} characters"
            raise line.error(parts, message)
    total = 0
    walk = _walk([token.text for token in code], macros)
    for token, (times, length, depth) in zip(code, walk, strict=True):
        total += times * length
        if total > _LONGEST_EXPANSION:
            raise token.error(parts, _TOO_LONG.format(_LONGEST_EXPANSION))
        if depth > _MOST_NESTING:
            raise token.error(parts, f"this is nested more than {_MOST_NESTING} deep")


def _logical_lines(parts: list[Part]) -> Iterator[Token]:
    for number, (_, text) in enumerate(parts):
        bare = re.sub(_COMMENT, lambda m: " " + "\\\n" * m[0].count("\n"), text, flags=re.DOTALL)
        line = 1
        for piece in re.split(r"(?<!\\)\n", bare):
            yield Token(piece.replace("\\\n", ""), number, line)
            line += 1 + piece.count("\n")


def _worst(growth: _Growth) -> tuple[int, int]:
    return sum(growth.copies or ()), growth.length


def _measure(
    parameters: list[str] | None, words: list[str], macros: Mapping[str, _Growth]
) -> _Growth:
    own, total = Counter[str](dict.fromkeys(parameters or (), 0)), 0
    for word, (times, length, _) in zip(words, _walk(words, macros), strict=True):
        if word in own:
            own[word] += times
        else:
            total += times * length
    # An argument is expanded even where it is not used.
    copies = None if parameters is None else [max(own[name], 1) for name in parameters]
    return _Growth(min(total, _LONGEST_EXPANSION + 1), copies)


def _walk(words: list[str], macros: Mapping[str, _Growth]) -> Iterator[tuple[int, int, int]]:
    """For each word: how often it is copied, the length that it adds, and its depth in brackets."""
    times, called = 1, None
    brackets: list[tuple[int, Iterator[int] | None]] = []  # with a macro's remaining arguments
    for word, following in zip(words, [*words[1:], ""], strict=False):
        length, copies = macros.get(word, (len(word), None))
        if copies is not None and following != "(":
            length, copies = len(word), None
        if word == "(":
            brackets.append((times, None if called is None else iter(called)))
        if brackets and word in ("(", ",", ")"):
            times, remaining = brackets.pop() if word == ")" else brackets[-1]
            if remaining and word != ")":
                times, length = min(times * next(remaining, 1), _LONGEST_EXPANSION + 1), 0
        yield times, length, len(brackets)
        called = copies
