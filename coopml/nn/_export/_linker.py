"""Taking what is used from a GLSL text, under names that clash with no one else's."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain, count
from typing import Literal, NamedTuple

# The words that GLSL keeps besides its types and statements. HLSL keeps most of them too.
KEYWORDS = re.compile(
    r"(in)?out|in|const|uniform|buffer|shared|attribute|varying|coherent|volatile|restrict|layout"
    r"|(read|write)only|centroid|flat|smooth|noperspective|patch|sample|invariant|precise|discard"
    r"|subroutine|(low|medium|high|super)p|precision|common|partition|active|asm|class|union|enum"
    r"|typedef|template|this|resource|goto|(no)?inline|public|static|extern(al)?|interface|long"
    r"|short|half|fixed|unsigned|(in|out)put|filter|sizeof|cast|namespace|using|atomic_uint|main"
    r"|[iu]?(sampler|image|texture|subpassInput)(\d\w+|Cube\w*|Buffer)|sampler|[hf]vec[234]"
)
# Neither a member nor the end of a number.
WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
# Members too, but not the qualifiers, which a Kernel also takes as names.
_NAME = re.compile(r"\b(?!(?:in|out|inout|const|precise)\s+[A-Za-z_])[A-Za-z_]\w*")
_STRUCT = re.compile(r"\bstruct\b[^{};]*\{[^{}]*\}")
_DECLARATOR = re.compile(r"\w+\s*(\[[^]]*\]\s*)*[,;]")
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
        parameters = split_arguments(" ".join(found["parameters"].split()))
        return found["result"], [each for each in parameters if each != "void"]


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


def words(text: str) -> Iterator[tuple[re.Match[str], bool]]:
    """Each name, and whether it is a member's."""
    structs = (struct.span() for struct in _STRUCT.finditer(text))
    declared = {member.start() for span in structs for member in _DECLARATOR.finditer(text, *span)}
    for word in _NAME.finditer(text):
        yield word, word.start() in declared or text.endswith(".", 0, word.start())


def renamed(text: str, names: Mapping[str, str], members: Mapping[str, str] = {}) -> str:
    new = ((members if is_member else names).get(x[0], x[0]) for x, is_member in words(text))
    return _NAME.sub(lambda _: next(new), text)


def unused(name: str, taken: Container[str]) -> str:
    """The name, with a number after it if it is taken."""
    numbered = (f"{name.rstrip('_')}_{number}" for number in count(1))
    return next(each for each in chain([name], numbered) if each not in taken)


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
