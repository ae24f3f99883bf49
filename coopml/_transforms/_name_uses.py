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
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    steps += steps[-1:] * 4  # to look ahead into
    return frozenset(pair for at in range(len(steps) - 4) for pair in _uses_at(steps, at))


def _uses_at(steps: list[dis.Instruction], at: int) -> Iterator[tuple[str, Hashable]]:
    operation, name = steps[at].opname, steps[at].argval
    if operation == "MATCH_CLASS":
        yield ANY_ATTRIBUTE, WHOLE
    elif operation == "IMPORT_NAME":
        yield name, IMPORT
    elif steps[at].opcode in dis.hasname or operation.endswith("DEREF"):
        use = STORE if operation.startswith(("STORE", "DELETE")) else _use(steps, at)
        scope = operation.rpartition("_")[2]
        yield {"GLOBAL": GLOBAL, "NAME": GLOBAL, "DEREF": CELL}.get(scope, "") + name, use
        if name in _REFLECTION:
            yield _REFLECTION[name], WHOLE
        elif name in ("getattr", "setattr"):
            yield _second_argument(steps, at) or ANY_ATTRIBUTE, STORE if name[0] == "s" else WHOLE


def _text(step: dis.Instruction) -> str | None:
    return step.argval if step.opname == "LOAD_CONST" and type(step.argval) is str else None


def _second_argument(steps: list[dis.Instruction], at: int) -> str | None:
    """Of a call like `getattr(a.b, "name")` or `getattr(a, "name", None)`."""
    at += 2
    while steps[at].opname == "LOAD_ATTR":
        at += 1
    ends = steps[at + 1 + (steps[at + 1].opname in ("LOAD_CONST", "LOAD_SMALL_INT"))]
    return _text(steps[at]) if ends.opname in _CALLS else None


def _use(steps: list[dis.Instruction], at: int) -> Hashable:
    """What the next instructions do with the value that this one loads."""
    first, second = steps[at + 1 : at + 3]
    if first.opname in _ATTRIBUTES:
        key = first.argval == "get" and _second_argument(steps, at)
        return (ITEM, key) if key else (ATTRIBUTE, first.argval)
    if _text(first) and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"):
        return ITEM, first.argval
    if first.opname in _CALLS and first.arg == 1:
        while steps[at].opname == "LOAD_ATTR":
            at -= 1
        if (steps[at - 1].opname, steps[at - 1].argval) == ("LOAD_GLOBAL", "len"):
            return SIZE
    return WHOLE
