"""How a function's bytecode uses globals, closures' variables and attributes."""

import dis
import functools
from collections.abc import Hashable, Mapping
from types import CodeType

# The uses of a name. Any other is a tuple of one constant subscript, as in `options["lr"]`.
WHOLE = "whole"
SIZE = "size"  # `len(x)`, `x.shape` and the like
LOG = "log"  # `x.append(...)` and the like, which read nothing
IMPORT = "import"
NEW_GLOBAL = "global"  # It may be bound for the first time.

# Code that has one of these names may reach any attribute.
REFLECTION = frozenset(
    ["getattr", "setattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "MATCH_CLASS"]
)

_BY_ATTRIBUTE = {
    **dict.fromkeys(["shape", "dtype", "ndim", "size"], SIZE),
    **dict.fromkeys(["append", "extend", "add"], LOG),
}
_NAMED = frozenset(dis.hasname + dis.hasfree)


@functools.lru_cache(4096)
def uses_in(code: CodeType) -> Mapping[str, set[Hashable]]:
    """Each name's uses. A pattern that is not known here counts as WHOLE, which is always safe."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    uses: dict[str, set[Hashable]] = {}
    for at, each in enumerate(instructions):
        if each.opname == "MATCH_CLASS":
            uses[each.opname] = {WHOLE}
        elif each.opname == "IMPORT_NAME":
            uses.setdefault(each.argval, set()).add(IMPORT)
        elif each.opname == "STORE_GLOBAL":
            uses.setdefault(each.argval, set()).add(NEW_GLOBAL)
        elif each.opcode in _NAMED and each.opname not in ("MAKE_CELL", "LOAD_CLOSURE"):
            loads = each.opname.startswith("LOAD")
            uses.setdefault(each.argval, set()).add(_use(instructions, at) if loads else WHOLE)
    return uses


def _use(instructions: list[dis.Instruction], at: int) -> Hashable:
    """What the next instructions do with the value that this one loads."""
    first, second = [*instructions[at + 1 : at + 3], instructions[-1]][:2]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return _BY_ATTRIBUTE.get(first.argval, WHOLE)
    subscripts = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
    if first.opname == "LOAD_CONST" and type(first.argval) is str and subscripts:
        return (first.argval,)
    if first.opname in ("PRECALL", "CALL") and first.arg == 1:
        while instructions[at].opname == "LOAD_ATTR":
            at -= 1
        if (instructions[at - 1].opname, instructions[at - 1].argval) == ("LOAD_GLOBAL", "len"):
            return SIZE
    return WHOLE
