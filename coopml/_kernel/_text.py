"""A user's GLSL: its brackets, its declarations and their scopes.

This is no parser. It finds only what renaming needs, and leaves all else to the compiler.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import TypeAlias

from .._core import CompileError
from ._macros import preprocess
from ._tokens import Part, Token, scan

ASSIGNMENT = re.compile(r"(<<|>>|[-+*/%&|^])?=")
# A function of the user's with one of these names overloads GLSL's, so it keeps its name.
BUILT_IN = re.compile(
    "a?(sin|cos|tan)h?|radians|degrees|pow|(exp|log)2?|(inverse)?sqrt|abs|sign|floor|trunc|round"
    "|ceil|fract|mod|min|max|clamp|mix|(smooth)?step|isnan|isinf|fma|length|distance|dot|cross"
    "|normalize|faceforward|reflect|refract|transpose|determinant|inverse|equal|any|all|not"
)
_SCALAR = re.compile(r"bool|u?int|float|double|(u?int|b?float)\d+_t")
_TYPE = re.compile(
    rf"void|{_SCALAR.pattern}|([biud]|[iuf]\d+)?vec[234]|(d|f\d+)?mat[234](x[234])?|coopvecNV"
)
_STATEMENTS = re.compile("if|else|for|while|do|switch|case|default|break|continue|return|struct")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# The compiler recurses once for each operator of an expression, until its stack overflows.
_OPERATOR, _MOST_OPERATORS = re.compile(r"[-+*/%&|^<>=!~?.\[]+"), 2000
_MOST_NESTING = 1000  # of brackets, and of statements; it recurses for those too

# An argument's position in a call, and how many the call has.
Place: TypeAlias = tuple[int, int]


def is_reserved(name: str) -> bool:
    """Whether GLSL's meaning of a name cannot be told from the user's by where it stands."""
    return bool(
        _TYPE.fullmatch(name)
        or _STATEMENTS.fullmatch(name)
        or name in ("true", "false")
        or name.startswith("gl_")
    )


class Text:
    """File-scope code and then, if there is one, a body. Tokens are named by their positions."""

    def __init__(self, header: Part, body: Part | None = None) -> None:
        self.parts = [header] if body is None else [header, body]
        scanned = list(scan(self.parts, preprocess(self.parts)))
        self.extensions = [token for token in scanned if token.text[0] == "#"]
        scanned = [token for token in scanned if token.text[0] != "#"]
        self.tokens = [token for token in scanned if token.part == 0]
        self.body = len(self.tokens)
        if body is not None:
            inner = [token for token in scanned if token.part == 1]
            self.tokens += [Token("{", 1, 1), *inner, Token("}", 1, inner[-1].line if inner else 1)]
        # The padding lets a token's neighbours be looked at without a check, on both sides.
        self.words = [token.text for token in self.tokens] + [""] * 4

        self.partner: dict[int, int] = {}
        self.parent: list[int] = []  # the bracket that is open around each token, or -1
        # Answers that are asked for again and again, as by each item of a long list.
        self._stops: dict[tuple[str, ...], dict[int, int]] = defaultdict(dict)
        self._ends: dict[int, int] = {}
        self._places: dict[int, dict[range, Place]] = {}
        self._out_parameters: dict[str, set[Place]] = {}
        self._match_brackets()
        self._check_expressions()
        if deep := self.nested_deeper_than(_MOST_NESTING, "if", "for", "while", "do", "switch"):
            raise self._too_deep(deep)
        if self.body and self.words[self.body - 1] not in (";", "}"):
            raise self.error(self.body - 1, "a ';' is missing at the end")

        self.structs: set[str] = set()
        self.functions: dict[str, list[int]] = defaultdict(list)
        self.declared: set[int] = set()
        # For each name, where its scopes start, and the furthest that one reaches by then.
        self._scopes: dict[str, tuple[list[int], list[int]]] = {}
        for name, scopes in self._find_declarations().items():
            starts, ends = zip(*sorted(scopes), strict=True)
            self._scopes[name] = [*starts], [0, *accumulate(ends, max)]

    def error(self, at: int, message: str, kind: type[CompileError] = CompileError) -> CompileError:
        return self.tokens[at].error(self.parts, message, kind)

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
        starts, reaches = self._scopes.get(word, ([], [0]))
        return (
            self.is_name(at)
            and not (at in self.declared or following == "(" or following.isidentifier())
            and word not in self.structs
            and reaches[bisect_right(starts, at)] <= at
        )

    def is_member(self, at: int) -> bool:
        opening = self.parent[at]
        in_struct = opening > 0 and "struct" in (self.words[opening - 2], self.words[opening - 1])
        return self.words[at - 1] == "." or (in_struct and at in self.declared)

    def skip_to(self, at: int, *stops: str) -> int:
        """The next of these tokens that is in no further brackets, or else the closing bracket."""
        known, passed = self._stops[stops], []
        while at not in known and self.words[at] not in (*stops, ")", "]", "}", ""):
            passed.append(at)
            at = self.partner.get(at, at) + 1
        end = known.get(at, at)
        known.update(dict.fromkeys(passed, end))
        return end

    def items(self, opening: int, separator: str = ",") -> list[range]:
        """What lies between a pair of brackets, cut at the separators."""
        items, start = [], opening + 1
        while start <= self.partner[opening]:
            items.append(range(start, self.skip_to(start, separator)))
            start = items[-1].stop + 1
        return items

    def place(self, opening: int, span: range) -> Place | None:
        """Which of a pair of brackets' items these tokens are, if they are a whole one."""
        if opening not in self._places:
            items = self.items(opening)
            self._places[opening] = {item: (k, len(items)) for k, item in enumerate(items)}
        return self._places[opening].get(span)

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
        words, passed = self.words, []
        while at not in self._ends:
            passed.append(at)
            if self._is_attribute(at):
                at = self.partner[at] + 1
            elif words[at] in ("for", "while", "switch") and words[at + 1] == "(":
                at = self.partner[at + 1] + 1
            elif words[at] == "do":
                at = self.end_of_statement(at + 1) + 1
            elif words[at] == "if" and words[at + 1] == "(":
                end = self.end_of_statement(self.partner[at + 1] + 1)
                if words[end + 1] == "else":
                    at = end + 2
                else:
                    self._ends[at] = end
            else:
                end = self.partner[at] if words[at] == "{" else self.skip_to(at, ";")
                self._ends[at] = min(end, len(self.tokens))
        self._ends.update(dict.fromkeys(passed, self._ends[at]))
        return self._ends[at]

    def nested_deeper_than(self, most: int, *keywords: str) -> int | None:
        """The first such statement that lies within `most` others, as in a chain of `else if`."""
        found = [at for at, word in enumerate(self.words) if word in keywords]
        # From the back, the statements inside each are known, so nothing recurses far.
        last = {at: self.end_of_statement(at) for at in reversed(found)}
        ends: list[int] = []
        for at in found:
            while ends and ends[-1] <= at:
                ends.pop()
            if len(ends) == most:
                return at
            ends.append(last[at])
        return None

    def out_parameters(self, function: str) -> set[Place]:
        """The places at which any overload of one of the text's functions gives back a scalar."""
        if function in self._out_parameters:
            return self._out_parameters[function]
        places = self._out_parameters[function] = set()
        for at in self.functions.get(function, ()):
            items = self.items(at + 1)
            for position, item in enumerate(items):
                words = self.words[item.start : item.stop]
                is_scalar = "[" not in words and any(map(_SCALAR.fullmatch, words))
                if is_scalar and {"out", "inout"} & set(words[:-1]):
                    places.add((position, len(items)))
        return places

    def _too_deep(self, at: int) -> CompileError:
        return self.error(at, f"this is nested more than {_MOST_NESTING} deep, `else if` included")

    def _is_attribute(self, at: int) -> bool:
        return self.words[at] == self.words[at + 1] == "["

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
            if len(stack) > _MOST_NESTING:
                raise self._too_deep(at)
        if stack:
            raise self.error(stack[-1], f"this {self.words[stack[-1]]!r} is never closed")

    def _check_expressions(self) -> None:
        counts = {-1: 0}  # of the operators so far, by the bracket around them
        for at, opening in enumerate(self.parent):
            if self.words[at] in (",", ";", "}"):
                counts[opening] = counts[self.parent[opening]] if opening >= 0 else 0
            elif _OPERATOR.fullmatch(self.words[at]):
                counts[opening] += 1
            if counts[opening] > _MOST_OPERATORS:
                message = f"an expression has more than {_MOST_OPERATORS} operators: split it"
                raise self.error(at, message)
            if at in self.partner:
                counts[at] = counts[opening]

    def _find_declarations(self) -> dict[str, list[tuple[int, int]]]:
        """Gives the start and the end of each variable's scopes."""
        words, scopes = self.words, defaultdict(list)
        after_type: set[int] = set()  # the tokens that a type, or a list's comma, stands before
        for at, word in enumerate(words[: len(self.tokens)]):
            if words[at - 1] == "struct" and words[at + 1] == "{":
                self.structs.add(word)
                after_type.add(self.partner[at + 1] + 1)
            elif word == "struct" and words[at + 1] == "{":
                after_type.add(self.partner[at + 1] + 1)
            elif word in self.structs or _TYPE.fullmatch(word):
                end = self.skip_to(at, ">", ";") + 1 if words[at + 1] == "<" else at + 1
                while words[end] == "[":
                    end = self.partner[end] + 1
                after_type.add(end)
            elif at in after_type and self.is_name(at):
                self.declared.add(at)
                if words[at + 1] == "(":
                    if at > self.body and words[self.partner[at + 1] + 1] == "{":
                        raise self.error(at, "the body holds statements: pass functions in header=")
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
                scopes[word].append((start, end))
        return scopes
