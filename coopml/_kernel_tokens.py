"""From a user's GLSL to tokens, and from a place in it to the line that an error quotes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from . import _core
from ._core import CompileError

_TOKEN = re.compile(
    r"""(?P<skipped> \s+ | //[^\n]* | /\*.*?\*/ ) | (?P<directive> \#[^\n]* )
    | [A-Za-z_]\w* | 0[xX]\w+ | \.?\d(?:[eE][-+]|[\w.])*
    | \+\+ | -- | && | \|\| | \^\^ | (?:<<|>>|[-+*%&|^<>=!]|/(?!\*))=? | [][(){}.,;:?~]
    | (?P<stray> /\* | . )""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
# What the preprocessor would pass on garbled, and the comments in which that does no harm.
_FOREIGN = r"[^\t-\r -~]"
_UNREADABLE = re.compile(rf"//[^\n]*|/\*.*?\*/|(?P<stray>/\*|{_FOREIGN})", re.DOTALL)
_LOG_LINE = re.compile(r"^ERROR: (?:text)?(\d+):(\d+): *(.*?) *$", re.MULTILINE)
_LONGEST_QUOTE = 200
_LONGEST_EXPANSION = 2**24


class ArgumentError(CompileError, TypeError):
    """A kernel's text and its arguments disagree, and either may be the one that is wrong."""


class Part(NamedTuple):
    """One string that the user gave, such as the body."""

    label: str
    text: str

    def quote(self, line: int, word: str = "") -> str:
        """Where a line is, and the line itself with a mark under `word` if it is there once."""
        lines = self.text.split("\n")
        place = f"{self.label}, line {line}"
        if not 1 <= line <= len(lines):
            return place
        code = lines[line - 1].expandtabs().strip()
        if len(code) > _LONGEST_QUOTE:
            return f"{place}:\n    {code[:_LONGEST_QUOTE]} ..."
        pattern = rf"\b{word}\b" if word.isidentifier() else re.escape(word)
        found = list(re.finditer(pattern, code)) if word else []
        mark = f"\n    {' ' * found[0].start()}{'^' * len(word)}" if len(found) == 1 else ""
        return f"{place}:\n    {code}{mark}"


def explain_log(log: str, parts: list[Part]) -> tuple[str, str] | None:
    """glslang's first error in the user's text: its message, and its place quoted."""
    found = _LOG_LINE.search(log)
    if not found or not 1 <= int(found[1]) <= len(parts):
        return None
    message = re.sub(r" +", " ", found[3]).removeprefix("'' : ")
    message = re.sub(r"layout\(.*?\)(?: \w+)*? buffer |(?<=') temp |(?<= )highp ", "", message)
    word = re.match("'(.*?)' :", message)
    return message, parts[int(found[1]) - 1].quote(int(found[2]), word[1] if word else "")


class Token(NamedTuple):
    text: str
    part: int
    line: int

    def error(
        self, parts: list[Part], message: str, kind: type[CompileError] = CompileError
    ) -> CompileError:
        return kind(f"{message}\nin {parts[self.part].quote(self.line, self.text)}")


def scan(parts: list[Part]) -> Iterator[Token]:
    """The tokens of one or two parts, with macros expanded. An #extension line is one token."""
    pieces = [part.text for part in parts]
    if any("#" in piece or "\\" in piece for piece in pieces):
        pieces = _preprocess(parts)
    for part, piece in enumerate(pieces):
        line = 1
        for match in _TOKEN.finditer(piece):
            token = Token(match[0], part, line)
            line += token.text.count("\n")
            if match["stray"]:
                raise _stray(token, parts)
            if not match.lastgroup or token.text.startswith("#extension"):
                yield token


def _stray(token: Token, parts: list[Part]) -> CompileError:
    message = "this comment never ends" if token.text == "/*" else f"stray {token.text!r}"
    return token.error(parts, message)


def _preprocess(parts: list[Part]) -> list[str]:
    # The extension admits literals of every type.
    code = "#version 460\n#extension GL_EXT_shader_explicit_arithmetic_types : enable\n"
    for number, (_, text) in enumerate(parts):
        for match in _UNREADABLE.finditer(text):
            if match["stray"]:
                line = 1 + text.count("\n", 0, match.start())
                raise _stray(Token(match[0], number, line), parts)
        # The empty line ends one that a backslash continues.
        code += f"#line 1 {number + 1}\n" + re.sub(_FOREIGN, "?", text) + "\n\n"
    try:
        expanded = _core.preprocess(code)
    except CompileError as error:
        message, *place = explain_log(str(error), parts) or [str(error)]
        if refused := re.match("'(#include|#version)'", message):
            message = f"a kernel cannot use {refused[1]}"
        raise CompileError("\nin ".join([message, *place])) from None
    if len(expanded) > _LONGEST_EXPANSION:
        raise CompileError(f"the macros expand to more than {_LONGEST_EXPANSION:,} characters")
    _, *pieces = re.split(r"^ *#line .*\n", expanded, flags=re.MULTILINE)
    if len(pieces) < len(parts):
        raise CompileError(f"an #if in {parts[0].label} has no #endif there")
    if len(pieces) > len(parts):
        raise CompileError("a kernel cannot use #line")
    return pieces
