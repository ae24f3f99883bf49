"""Taking what is used from a GLSL text, under names that clash with no one else's."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

# Neither a member nor the end of a number.
WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_COMMENT = re.compile(r" *//.*|/\*[\s\S]*?\*/")
_BOUNDARY = re.compile(r"^ *#(?:.*\\\n)*.*|[{};]", re.M)
_FUNCTION = re.compile(r"(?:precise )?(?P<result>\w+)\s+(?P<name>\w+)\s*\((?P<parameters>[^)]*)\)")


class Declaration(NamedTuple):
    """An item at file scope."""

    kind: Literal["directive", "struct", "function", "variable"]
    names: tuple[str, ...]
    text: str

    def signature(self) -> tuple[str, list[str]]:
        """A function's result type and its parameters."""
        found = _FUNCTION.match(self.text)
        assert found is not None
        return found["result"], split_arguments(" ".join(found["parameters"].split()))


def parse(source: str) -> list[Declaration]:
    source = _COMMENT.sub("", re.sub(r"(?m)^ *//.*\n", "", source))
    found, start, depth = [], 0, 0
    for boundary in _BOUNDARY.finditer(source):
        depth += (boundary[0] == "{") - (boundary[0] == "}")
        if depth:
            continue
        text = source[start : boundary.end()].strip()
        if text.startswith("#"):
            found.append(Declaration("directive", (*re.findall(r"^#define (\w+)", text),), text))
        elif function := _FUNCTION.match(text):
            found.append(Declaration("function", (function["name"],), text))
        elif boundary[0] == "}":
            continue  # A semicolon follows.
        elif struct := re.match(r"struct\s+(\w+)", text):
            found.append(Declaration("struct", (struct[1],), text))
        else:
            heads = (re.sub(r"\[.*?\]", "", part.split("=")[0]) for part in split_arguments(text))
            names = tuple(name for head in heads for name in WORD.findall(head)[-1:])
            found.append(Declaration("variable", names, text))
        start = boundary.end()
    if rest := source[start:].strip():
        raise ValueError(f"the GLSL ends within a declaration: {rest.splitlines()[0]}")
    return found


def used_by(roots: Iterable[str], declarations: list[Declaration]) -> list[Declaration]:
    """Those with these names and all that they use, in their order."""
    needed, used = set(roots), []
    # GLSL declares a name before its use, so one pass finds them all.
    for each in reversed(declarations):
        if not each.names or needed.intersection(each.names):
            needed.update(WORD.findall(each.text))
            used.append(each)
    return used[::-1]


def prefixed(
    declarations: list[Declaration], prefix: str, others: Mapping[str, str]
) -> list[Declaration]:
    """With a prefix before each name that they declare. `others` gives replacements outright."""
    own = {name: f"{prefix}_{name}" for each in declarations for name in each.names}
    new = own | dict(others)
    return [
        Declaration(kind, tuple(new[name] for name in names), renamed(text, new))
        for kind, names, text in declarations
    ]


def renamed(text: str, names: Mapping[str, str]) -> str:
    return WORD.sub(lambda word: names.get(word[0], word[0]), text)


def joined(declarations: list[Declaration]) -> str:
    """Their text, with a blank line around each that has several lines."""
    texts = (f"\n{text}\n\n" if "\n" in text else f"{text}\n" for *_, text in declarations)
    return re.sub(r"\n{3,}", "\n\n", "".join(texts)).strip() + "\n"


def closer(text: str, opener: int) -> int:
    """The position of the bracket that closes the one at `opener`."""
    for position, depth in _depths(text, opener):
        if not depth:
            return position
    raise ValueError(f"a bracket is never closed: {text[opener:].splitlines()[0]}")


def split_arguments(text: str) -> list[str]:
    """The parts between the commas that are in no brackets."""
    commas = [
        position for position, depth in _depths(text, 0) if text[position] == "," and not depth
    ]
    parts = zip([-1, *commas], [*commas, None], strict=True)
    return [text[before + 1 : end].strip() for before, end in parts] if text.strip() else []


def _depths(text: str, start: int) -> Iterator[tuple[int, int]]:
    depth = 0
    for position in range(start, len(text)):
        depth += (text[position] in "([{") - (text[position] in ")]}")
        yield position, depth
