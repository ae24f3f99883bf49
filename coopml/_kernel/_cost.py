"""A rough cost of one thread of a user's kernel, by which a long launch is cut into pieces."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from ._arguments import ArrayArgument, ScalarArgument
from ._text import Text

# A sum of terms, in the plain operations of csrc/gpu/gpu.h. Each term is a number times the values
# of some integer arguments and the lengths of some arrays.
Cost: TypeAlias = dict[tuple[str, ...], float]

_ACCESS, _CALL, _UNKNOWN_TRIPS, _MOST = 64, 8, 32, 1e18
# Past these, a loop over an argument counts as unknown, or the terms would multiply without end.
_MOST_FACTORS, _MOST_TERMS = 6, 64
_COUNTING_LOOP = re.compile(r"\( \w+ (\w+) = \d+u? ; \1 <=? (.+) ; (\1 \+\+|\+\+ \1) \)")


def evaluate(cost: Cost, arguments: Mapping[str, Any]) -> float:
    total = 0.0
    for names, term in cost.items():
        for name in names:
            value = arguments[name]
            term *= max(int(value), 0) if isinstance(value, int | np.integer) else np.size(value)
        total += term
    return min(total, _MOST)


def _limited(names: tuple[str, ...], number: float, most: int) -> tuple[tuple[str, ...], float]:
    for _ in names[most:]:
        number *= _UNKNOWN_TRIPS
    return names[:most], min(number, _MOST)


def estimate(
    text: Text,
    arguments: Mapping[str, ArrayArgument | ScalarArgument],
    callees: Mapping[str, float],
    entry: str | None,
) -> Cost:
    """The cost of the function `entry`, or of the body. Both sides of a branch count."""
    words = text.words
    constants = {
        words[at]: words[at + 2]
        for at in text.declared
        if words[at - 2] == "const" and words[at + 1] == "=" and words[at + 3] in (",", ";")
    }
    functions: dict[str, Cost] = {name: {(): cost} for name, cost in callees.items()}

    def trips(at: int) -> tuple[tuple[str, ...], float]:
        head = words[at + 1 : text.partner[at + 1] + 1] if words[at + 1] == "(" else []
        loop = _COUNTING_LOOP.fullmatch(" ".join(head))
        names, number = [], 1.0
        for factor in loop[2].split(" * ") if loop else [""]:
            name = factor.removesuffix(" . length ( )")
            argument = arguments.get(name)
            if literal := re.fullmatch(r"(\d+)u?", constants.get(factor, factor)):
                number = min(number * float(literal[1]), _MOST)
            elif (
                isinstance(argument, ArrayArgument) and name != factor and not argument.is_scalar
            ) or (isinstance(argument, ScalarArgument) and "int" in argument.type and name != "i"):
                names.append(name)
            else:
                number *= _UNKNOWN_TRIPS
        return tuple(names), number

    def cost_of(opening: int) -> Cost:
        total: Cost = defaultdict(float)
        loops: list[tuple[int, tuple[str, ...], float]] = [(len(words), (), 1.0)]
        for at in range(opening, text.partner[opening]):
            while at > loops[-1][0]:
                loops.pop()
            word, (_, names, number) = words[at], loops[-1]
            if word in ("for", "while", "do"):
                more, times = trips(at)
                term = _limited(names + more, number * times, _MOST_FACTORS)
                loops.append((text.end_of_statement(at), *term))
            own: Cost = {(): 0.5}
            if words[at + 1] == "(" and text.is_name(at):
                own = functions.get(word, {(): _CALL})
            elif words[at + 1] == "[" and word in arguments:
                own = {(): _ACCESS}
            for more, times in own.items():
                factors = tuple(sorted(names + more))
                has_room = len(total) < _MOST_TERMS or factors in total
                factors, times = _limited(factors, number * times, _MOST_FACTORS * has_room)
                total[factors] += times
        return dict(total)

    for at, name in sorted((at, name) for name, found in text.functions.items() for at in found):
        opening = text.partner[at + 1] + 1
        if words[opening] == "{":
            overloads = functions.get(name, {}), cost_of(opening)
            functions[name] = max(overloads, key=lambda cost: (len(cost), math.fsum(cost.values())))
    return cost_of(text.body) if entry is None else functions.get(entry, {})
