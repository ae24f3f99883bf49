"""How a function's bytecode uses globals, closures' variables and attributes."""

import dis
import functools
from collections.abc import Hashable, Iterator
from types import CodeType

# The uses of a name, beside (ITEM, key) for `x["key"]` and (ATTRIBUTE, name) for `x.name`.
WHOLE, ITEM, ATTRIBUTE = "whole", "item", "attribute"
SIZE = "size"  # `len(x)`
STORE = "store"
IMPORT = "import"
# Names that are no attributes start with these: `trainer.step` says nothing about a loop's `step`.
GLOBAL, CELL = "global ", "cell "
# As names: the code may reach any attribute, or any global.
ANY_ATTRIBUTE, ANY_GLOBAL = "any attribute", f"{GLOBAL}*"

_REFLECTION = {
    **dict.fromkeys(["vars", "__dict__", "asdict", "astuple", "attrgetter"], ANY_ATTRIBUTE),
    **dict.fromkeys(["globals", "eval"], ANY_GLOBAL),
}
_CALLS, _ATTRIBUTES = ("PRECALL", "CALL"), ("LOAD_ATTR", "LOAD_METHOD")


@functools.lru_cache(4096)
def uses_in(code: CodeType) -> frozenset[tuple[str, Hashable]]:
    """Names with their uses. A pattern that is not known here counts as WHOLE, which is safe."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    instructions += instructions[-1:] * 4  # to look ahead into
    return frozenset(
        pair for at in range(len(instructions) - 4) for pair in _uses_at(instructions, at)
    )


def _uses_at(instructions: list[dis.Instruction], at: int) -> Iterator[tuple[str, Hashable]]:
    operation, name = instructions[at].opname, instructions[at].argval
    if operation == "MATCH_CLASS":
        yield ANY_ATTRIBUTE, WHOLE
    elif operation == "IMPORT_NAME":
        yield name, IMPORT
    elif instructions[at].opcode in dis.hasname or operation.endswith("DEREF"):
        use = STORE if operation.startswith(("STORE", "DELETE")) else _use(instructions, at)
        scope = operation.rpartition("_")[2]
        yield {"GLOBAL": GLOBAL, "NAME": GLOBAL, "DEREF": CELL}.get(scope, "") + name, use
        if name in _REFLECTION:
            yield _REFLECTION[name], WHOLE
        elif name in ("getattr", "setattr"):
            yield (
                _second_argument(instructions, at) or ANY_ATTRIBUTE,
                STORE if name[0] == "s" else WHOLE,
            )


def _text(instruction: dis.Instruction) -> str | None:
    return (
        instruction.argval
        if instruction.opname == "LOAD_CONST" and type(instruction.argval) is str
        else None
    )


def _second_argument(instructions: list[dis.Instruction], at: int) -> str | None:
    """The name in a call like `getattr(a.b, "name")` or `getattr(a, "name", None)`."""
    at += 2
    while instructions[at].opname == "LOAD_ATTR":
        at += 1
    ends = instructions[at + 1 + (instructions[at + 1].opname in ("LOAD_CONST", "LOAD_SMALL_INT"))]
    return _text(instructions[at]) if ends.opname in _CALLS else None


def _use(instructions: list[dis.Instruction], at: int) -> Hashable:
    """What the next instructions do with the value that this one loads."""
    first, second = instructions[at + 1 : at + 3]
    if first.opname in _ATTRIBUTES:
        key = first.argval == "get" and _second_argument(instructions, at)
        return (ITEM, key) if key else (ATTRIBUTE, first.argval)
    if _text(first) and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"):
        return ITEM, first.argval
    if first.opname in _CALLS and first.arg == 1:
        while instructions[at].opname == "LOAD_ATTR":
            at -= 1
        if (instructions[at - 1].opname, instructions[at - 1].argval) == ("LOAD_GLOBAL", "len"):
            return SIZE
    return WHOLE
