"""Reading einsum's subscripts, and checking them against the operands' shapes."""

import operator
import string
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

# A letter, or for an axis under "...", its position counted from the end of the dots.
Label: TypeAlias = str | int

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_MOST_OPERANDS = 64  # As in NumPy. Choosing their order takes the fourth power of this.


def from_lists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of the form `a, [0, 1], b, [1, 2], [0, 2]`."""
    text = ",".join(_spell(labels) for labels in arguments[1::2])
    if len(arguments) % 2:
        return f"{text}->{_spell(arguments[-1])}", arguments[:-1:2]
    return text, arguments[::2]


def parse(text: str, shapes: Sequence[tuple[int, ...]]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and those of the result's."""
    if not 1 <= len(shapes) <= _MOST_OPERANDS:
        raise ValueError(f"einsum takes 1 to {_MOST_OPERANDS} operands, not {len(shapes)}")
    left, arrow, right = text.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(shapes):
        raise ValueError(f"einsum: {text!r} is for {len(parts)} operand(s), not {len(shapes)}")
    inputs = [_input(part, shape) for part, shape in zip(parts, shapes, strict=True)]
    _check_lengths(inputs, shapes)

    found = [label for labels in inputs for label in labels]
    dots = len({label for label in found if isinstance(label, int)})
    if not arrow:
        once = sorted(c for c in found if isinstance(c, str) and found.count(c) == 1)
        return inputs, [*range(-dots, 0), *once]
    before, ellipsis, after = _split(right)
    if dots and not ellipsis:
        raise ValueError(f"einsum: '...' stands for {dots} axes, but the output {right!r} lacks it")
    for letter in before + after:
        if letter not in found:
            raise ValueError(f"einsum: the output's label {letter!r} is in no operand")
        if right.count(letter) > 1:
            raise ValueError(f"einsum: the output repeats the label {letter!r}")
    return inputs, [*before, *range(-dots, 0), *after]


def _spell(labels: Iterable[Any]) -> str:
    def letter(label: int) -> str:
        if not 0 <= label < len(_LETTERS):
            raise ValueError(f"einsum: the label {label} is not from 0 to {len(_LETTERS) - 1}")
        return _LETTERS[label]

    return "".join("..." if label is ... else letter(operator.index(label)) for label in labels)


def _split(part: str) -> tuple[str, str, str]:
    before, ellipsis, after = part.partition("...")
    for character in before + after:
        if character not in _LETTERS:
            raise ValueError(
                f"einsum: stray {character!r} in {part!r}: subscripts are letters and one '...'"
            )
    return before, ellipsis, after


def _input(part: str, shape: tuple[int, ...]) -> list[Label]:
    before, ellipsis, after = _split(part)
    dots = len(shape) - len(before + after)
    if dots < 0 or (dots and not ellipsis):
        raise ValueError(f"einsum: the subscripts {part!r} do not fit an operand of shape {shape}")
    return [*before, *range(-dots, 0), *after]


def _check_lengths(inputs: list[list[Label]], shapes: Sequence[tuple[int, ...]]) -> None:
    lengths: dict[Label, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, length in zip(labels, shape, strict=True):
            if length != shape[labels.index(label)]:
                raise ValueError(f"einsum: the diagonal {label!r} of shape {shape} is not square")
            if length != 1 and lengths.setdefault(label, length) != length:
                name = label if isinstance(label, str) else "..."
                raise ValueError(
                    f"einsum: {name!r} has the lengths {lengths[label]} and {length} in operands "
                    f"of shapes {', '.join(map(str, shapes))}"
                )
