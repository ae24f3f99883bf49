"""From a user's GLSL to tokens, and from a place in it to the line that an error quotes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .._core import CompileError

_TOKEN = re.compile(
    r"""(?P<skipped> \s+ | //[^\n]* | /\*.*?\*/ ) | (?P<directive> \#[^\n]* )
    | [A-Za-z_]\w* | 0[xX]\w+ | \.?\d(?:[eE][-+]|[\w.])*
    | \+\+ | -- | && | \|\| | \^\^ | (?:<<|>>|[-+*%&|^<>=!]|/(?!\*))=? | [][(){}.,;:?~]
    | (?P<stray> /\* | . )""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_LOG_LINE = re.compile(r"^ERROR: (?:text)?(\d+):(\d+): *(.*?) *$", re.MULTILINE)
_LONGEST_QUOTE = 200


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


def scan(parts: list[Part], pieces: list[str]) -> Iterator[Token]:
    """The tokens of the parts' preprocessed `pieces`. An #extension line is one token."""
    for part, piece in enumerate(pieces):
        line = 1
        for match in _TOKEN.finditer(piece):
            token = Token(match[0], part, line)
            line += token.text.count("\n")
            if match["stray"]:
                raise stray_error(token, parts)
            if not match.lastgroup or token.text.startswith("#extension"):
                yield token


def stray_error(token: Token, parts: list[Part]) -> CompileError:
    message = "this comment never ends" if token.text == "/*" else f"stray {token.text!r}"
    return token.error(parts, message)
