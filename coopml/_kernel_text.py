"""A user's GLSL as tokens: its brackets, its declarations and their scopes.

This is no parser. It finds only what renaming needs, and leaves all else to the compiler.
"""

import re
from collections import defaultdict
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
_TYPE = re.compile(
    r"void|bool|u?int|float|double|(u?int|b?float)\d+_t|([biud]|[iuf]\d+)?vec[234]"
    r"|(d|f\d+)?mat[234](x[234])?|coopvecNV"
)
_STATEMENTS = re.compile("if|else|for|while|do|switch|case|default|break|continue|return|struct")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_LOG_LINE = re.compile(r"^ERROR: (?:text)?(\d+):(\d+): *(.*?) *$", re.MULTILINE)


class ArgumentError(CompileError, TypeError):
    """A kernel's text and its arguments disagree, and either may be the one that is wrong."""


def is_reserved(name: str) -> bool:
    """Whether GLSL's meaning of a name cannot be told from the user's by where it stands."""
    return bool(
        _TYPE.fullmatch(name)
        or _STATEMENTS.fullmatch(name)
        or name in ("true", "false")
        or name.startswith("gl_")
    )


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
    word = re.match("'(.*?)' :", message)
    return message, parts[int(found[1]) - 1].quote(int(found[2]), word[1] if word else "")


class Token(NamedTuple):
    text: str
    part: int
    line: int


class Text:
    """File-scope code and then, if there is one, a body. Tokens are named by their positions."""

    def __init__(self, header: Part, body: Part | None = None) -> None:
        self.parts = [header] if body is None else [header, body]
        self.extensions: list[Token] = []
        self.tokens: list[Token] = []
        scanned = list(self._scan())
        self.tokens += [token for token in scanned if token.part == 0]
        self.body = len(self.tokens)
        if body is not None:
            inner = [token for token in scanned if token.part == 1]
            self.tokens += [Token("{", 1, 1), *inner, Token("}", 1, inner[-1].line if inner else 1)]
        # The padding lets a token's neighbours be looked at without a check, on both sides.
        self.words = [token.text for token in self.tokens] + [""] * 4

        self.partner: dict[int, int] = {}
        self.parent: list[int] = []  # the bracket that is open around each token, or -1
        self._match_brackets()

        self.structs: set[str] = set()
        self.functions: dict[str, list[int]] = defaultdict(list)
        self.declared: set[int] = set()
        self._scopes: dict[str, list[range]] = defaultdict(list)
        self._find_declarations()

    def error(self, at: int, message: str, kind: type[CompileError] = CompileError) -> CompileError:
        return self._error(self.tokens[at], message, kind)

    def is_name(self, at: int) -> bool:
        """Whether a token could be one of the user's names, and is no member."""
        word = self.words[at]
        return (
            word.isidentifier()
            and not is_reserved(word)
            and self.words[at - 1] != "."
            and not self._is_attribute(self.parent[at] - 1)
        )

    def is_free(self, at: int) -> bool:
        """Whether a token uses a variable that the text does not declare."""
        word, following = self.words[at], self.words[at + 1]
        return (
            self.is_name(at)
            and not (at in self.declared or following == "(" or following.isidentifier())
            and word not in self.structs
            and not any(at in scope for scope in self._scopes.get(word, ()))
        )

    def is_member(self, at: int) -> bool:
        in_struct = self.parent[at] >= 2 and self.words[self.parent[at] - 2] == "struct"
        return self.words[at - 1] == "." or (in_struct and at in self.declared)

    def skip_to(self, at: int, *stops: str) -> int:
        """The next of these tokens that is in no further brackets, or else the closing bracket."""
        while self.words[at] not in (*stops, ")", "]", "}", ""):
            at = self.partner.get(at, at) + 1
        return at

    def items(self, opening: int, separator: str = ",") -> list[range]:
        """What lies between a pair of brackets, cut at the separators."""
        items, start = [], opening + 1
        while start <= self.partner[opening]:
            items.append(range(start, self.skip_to(start, separator)))
            start = items[-1].stop + 1
        return items

    def end_of_expression(self, at: int) -> int:
        """The token after the right-hand side of an assignment that starts here."""
        choices = 0
        while self.words[at := self.skip_to(at, ",", ";", "?", ":")] == "?" or (
            choices and self.words[at] in (",", ":")
        ):
            choices += {"?": 1, ":": -1, ",": 0}[self.words[at]]
            at += 1
        return at

    def end_of_statement(self, at: int) -> int:
        """The last token of the statement that starts here."""
        words = self.words
        while True:
            if self._is_attribute(at):
                at = self.partner[at] + 1
            elif words[at] in ("for", "while", "switch") and words[at + 1] == "(":
                at = self.partner[at + 1] + 1
            elif words[at] == "do":
                at = self.end_of_statement(at + 1) + 1
            elif words[at] == "if" and words[at + 1] == "(":
                end = self.end_of_statement(self.partner[at + 1] + 1)
                if words[end + 1] != "else":
                    return end
                at = end + 2
            else:
                end = self.partner[at] if words[at] == "{" else self.skip_to(at, ";")
                return min(end, len(self.tokens))

    def out_parameters(self, function: str) -> set[int]:
        """The positions at which any overload of one of the text's functions takes a result."""
        return {
            position
            for at in self.functions.get(function, ())
            for position, item in enumerate(self.items(at + 1))
            if {"out", "inout"} & set(self.words[item.start : item.stop - 1])
        }

    def _error(self, token: Token, message: str, kind: type[CompileError]) -> CompileError:
        return kind(f"{message}\nin {self.parts[token.part].quote(token.line, token.text)}")

    def _is_attribute(self, at: int) -> bool:
        return self.words[at] == self.words[at + 1] == "["

    def _scan(self) -> Iterator[Token]:
        """The tokens, with macros expanded."""
        code = "".join(f"#line 1 {k + 1}\n{part.text}\n" for k, part in enumerate(self.parts))
        if any("#" in part.text or "\\" in part.text for part in self.parts):
            pieces = [self._preprocess(code).partition("#line 1 1\n")[2]]
        else:
            pieces = [part.text for part in self.parts]
        for part, piece in enumerate(pieces):
            line = 1
            for match in _TOKEN.finditer(piece):
                token = Token(match[0], part, line)
                line += token.text.count("\n")
                if match["stray"]:
                    comment = token.text == "/*"
                    message = "this comment never ends" if comment else f"stray {token.text!r}"
                    raise self._error(token, message, CompileError)
                if token.text == "#line 1 2" and len(self.parts) == 2:
                    part, line = 1, 0
                elif token.text.startswith("#line"):
                    raise self._error(token, "a kernel cannot use #line", CompileError)
                elif token.text.startswith("#extension"):
                    self.extensions.append(token)
                elif not match.lastgroup:
                    yield token

    def _preprocess(self, code: str) -> str:
        # The extension admits literals of every type.
        start = "#version 460\n#extension GL_EXT_shader_explicit_arithmetic_types : enable\n"
        try:
            return _core.preprocess(start + code)
        except CompileError as error:
            explained = explain_log(str(error), self.parts)
            raise CompileError("\nin ".join(explained or [str(error)])) from None

    def _match_brackets(self) -> None:
        stack: list[int] = []
        last = len(self.tokens) - 1
        for at, word in enumerate(self.words[: last + 1]):
            if stack and (at == self.body or (at == last > self.body and stack[-1] != self.body)):
                break
            if word in _CLOSERS.values():
                if not stack or (stack[-1] == self.body and at != last):
                    raise self.error(at, f"this {word!r} closes nothing")
                if _CLOSERS[self.words[stack[-1]]] != word:
                    break
                self.partner[stack.pop()] = at
            self.parent.append(stack[-1] if stack else -1)
            if word in _CLOSERS:
                stack.append(at)
        if stack:
            raise self.error(stack[-1], f"this {self.words[stack[-1]]!r} is never closed")

    def _find_declarations(self) -> None:
        words = self.words
        after_type: set[int] = set()  # the tokens that a type, or a list's comma, stands before
        for at, word in enumerate(words[: len(self.tokens)]):
            if words[at - 1] == "struct" and words[at + 1] == "{":
                self.structs.add(word)
                after_type.add(self.partner[at + 1] + 1)
            elif word in self.structs or _TYPE.fullmatch(word):
                end = self.skip_to(at, ">", ";") + 1 if words[at + 1] == "<" else at + 1
                while words[end] == "[":
                    end = self.partner[end] + 1
                after_type.add(end)
            elif at in after_type and self.is_name(at):
                self.declared.add(at)
                if words[at + 1] == "(":
                    self.functions[word].append(at)
                    continue
                # A variable's scope starts after its initialiser.
                start, opening = self.skip_to(at, ",", ";"), self.parent[at]
                is_parameter = opening - 1 in self.declared and words[opening] == "("
                if words[start] == "," and not is_parameter:
                    after_type.add(start + 1)
                if opening < 0:
                    end = len(self.tokens)
                elif words[opening] == "(":
                    end = self.end_of_statement(self.partner[opening] + 1)
                else:
                    end = self.partner[opening]
                self._scopes[word].append(range(start, end))
