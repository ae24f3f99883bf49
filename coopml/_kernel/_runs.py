"""Finding the loops of a user's text that read or write consecutive elements of an array.

shaders/user/runs.glsl reads such a run before its loop, or writes it afterwards, in wide accesses.
A loop is chosen only where its thread cannot tell the difference.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ._arguments import ArrayArgument
from ._text import ASSIGNMENT, BUILT_IN, Text, is_reserved

_HEAD = re.compile(r"for \( (u?int) (\w+) = (\w+) ; \2 < ([^;]+) ; (?:\2 \+\+|\+\+ \2|\2 \+= 1) \)")
_LITERAL = re.compile(r"(0|[1-9]\d{0,8})[uU]?")
# What binds at least as tightly as an addition.
_IN_SUM = re.compile(r"[\w.]+|[-+*/%()[\]]")
# A loop's runs are held in registers, and all such loops of a text are unrolled.
_MOST_ELEMENTS, _MOST_UNROLLED_TOKENS = 128, 8192


class Loop(NamedTuple):
    """`for (type counter = start; counter < start + trips; counter++) target[...] = ...;`"""

    first: int  # the token `for`
    last: int
    start: int
    trips: int
    runs: list[int]  # the arrays' names


def access_size(array: ArrayArgument, count: int) -> int:
    """The bytes of each access that moves a run of this many elements."""
    return math.gcd(16, count * array.dtype.size)


def find_loops(
    text: Text,
    arrays: Mapping[int, ArrayArgument],
    changing: Collection[ArrayArgument],
    functions: Collection[str],
) -> Iterator[Loop]:
    """The loops that have runs.

    `arrays` has each token that accesses an array. The kernel may write to those in `changing`, and
    a call of one of the `functions` may have effects.
    """
    words, budget = text.words, _MOST_UNROLLED_TOKENS
    for first, head, start, count in _counted_loops(text):
        last, target = text.end_of_statement(first), head + 1 + (words[head + 1] == "{")
        statement = range(target, text.skip_to(target, ";"))
        if last != statement.stop + target - head - 1 or count * len(statement) > budget:
            continue
        if not _only_assigns(text, statement, functions):
            continue
        accesses = [at for at in statement if at in arrays]
        is_conditional = any(words[at] in ("?", "&&", "||") for at in statement)
        runs = [
            at
            for at in accesses
            if (at == target or not is_conditional)
            and arrays[at].rank in (0, 2)
            and access_size(arrays[at], count) > arrays[at].dtype.size
            and _is_consecutive(text, at + 1, words[first + 3], words[target])
        ]
        if target in arrays and any(arrays[at] in changing for at in accesses[1:]):
            continue
        if 0 < count * len(runs) <= _MOST_ELEMENTS:
            budget -= count * len(statement)
            yield Loop(first, last, start, count, runs)


def _counted_loops(text: Text) -> Iterator[tuple[int, int, int, int]]:
    """Each loop with constant bounds and no attribute: its head's ends, its start and its trips."""
    words = text.words
    declarations = Counter(words[at] for at in text.declared)
    constants = {
        words[at]: words[at + 2]
        for at in text.declared
        if words[at - 2 : at + 2] in (["const", kind, words[at], "="] for kind in ("int", "uint"))
        and words[at + 3] == ";"
        and declarations[words[at]] == 1
    }

    def value(span: range) -> int | None:
        """Of a product of literals and constants."""
        kept = [at for at in span if words[at] not in ("(", ")")]
        factors = [
            _LITERAL.fullmatch("" if text.is_free(at) else constants.get(words[at], words[at]))
            for at in kept[::2]
        ]
        is_product = len(kept) in (1, 3, 5) and all(words[at] == "*" for at in kept[1::2])
        return math.prod(int(x[1]) for x in factors if x) if is_product and all(factors) else None

    for at, word in enumerate(words):
        if word == "for" and words[at + 1] == "(" and words[at - 1] != "]":
            head = text.partner[at + 1]
            if _HEAD.fullmatch(" ".join(words[at : head + 1])):
                start, stop = value(range(at + 5, at + 6)), value(text.items(at + 1, ";")[1][2:])
                if start is not None and stop is not None and start < stop:
                    yield at, head, start, stop - start


def _only_assigns(text: Text, statement: range, functions: Collection[str]) -> bool:
    """Whether it is `target[...] = ...`, or an update of a variable, and has no other effect."""
    words, target = text.words, statement.start
    if not (text.is_name(target) and words[target + 1] == "["):
        return False
    operator = text.partner[target + 1] + 1
    changes = [at for at in statement if ASSIGNMENT.fullmatch(words[at])]
    calls = [words[at] for at in statement if words[at].isidentifier() and words[at + 1] == "("]
    return (
        changes == [operator]
        and (words[operator] == "=" or not text.is_free(target))
        and not any(words[at] in ("++", "--") for at in statement)
        and all(is_reserved(f) or (BUILT_IN.fullmatch(f) and f not in functions) for f in calls)
    )


def _is_consecutive(text: Text, opening: int, counter: str, target: str) -> bool:
    """Whether the index in this bracket is the counter plus terms that the loop leaves alone."""
    words = text.words
    if words[opening] != "[":
        return False
    index = range(opening + 1, text.partner[opening])
    outer = [at for at in index if text.parent[at] == opening]
    uses = [at for at in index if words[at] in (counter, target)]
    if len(uses) != 1 or (at := uses[0]) not in outer or words[at] != counter:
        return False
    is_added = at == index.start or (words[at - 1] == "+" and words[at - 2] not in "+-*/%[")
    return (
        is_added
        and words[at + 1] in ("+", "-", "]")
        and all(_IN_SUM.fullmatch(words[at]) for at in outer)
    )
