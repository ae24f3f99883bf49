"""From a user's tokens to GLSL that fits into shaders/user/kernel.comp.

Every name of the user's gets a prefix, so that none meets one of coopml's or a reserved word, and
each use of an argument becomes a call into shaders/user/. Lines stay as they are.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ._arguments import ArrayArgument, ScalarArgument
from ._runs import Loop, access_size, find_loops
from ._text import ASSIGNMENT, BUILT_IN, Place, Text
from ._tokens import ArgumentError, Part

PREFIX = re.compile(r"cm\d+U")
# All texts share it, so that one can look into a struct that another returns.
_MEMBER_PREFIX = "cm0U"

_SWIZZLE = re.compile("[xyzw]{1,4}|[rgba]{1,4}|[stpq]{1,4}")
_ATOMIC = re.compile("atomic(Add|Min|Max|And|Or|Xor|Exchange|CompSwap)")
_OUT_PARAMETERS = {
    "modf": {(1, 2)},
    "frexp": {(1, 2)},
    "uaddCarry": {(2, 3)},
    "usubBorrow": {(2, 3)},
    "umulExtended": {(2, 4), (3, 4)},
    "imulExtended": {(2, 4), (3, 4)},
}


class Site(NamedTuple):
    """An access to an array, for the report that its index was out of bounds."""

    array: ArrayArgument
    part: Part
    line: int


class Callee(NamedTuple):
    """A function that is defined outside the text."""

    glsl_name: str
    out_parameters: set[Place]


class _Element(NamedTuple):
    array: ArrayArgument
    at: int
    first: int  # with any parentheses around it
    last: int
    use: str  # "read", "assign", "prefix", "postfix", "atomic" or "result"


class Rewriter:
    """Rewrites one text. It adds its accesses to `sites`.

    `functions` names those that any text so far defines. Only `with_runs` are loops rewritten.
    """

    def __init__(
        self,
        text: Text,
        prefix: str,
        arguments: Mapping[str, ArrayArgument | ScalarArgument],
        callees: Mapping[str, Callee],
        sites: list[Site],
        functions: Collection[str],
        with_runs: bool,
    ) -> None:
        self.used: set[str] = set()
        self.written: set[ArrayArgument] = set()
        self._text, self._prefix, self._callees, self._sites = text, prefix, callees, sites
        self._out = [self._renamed(at) for at in range(len(text.tokens))]
        self._before: dict[int, str] = defaultdict(str)
        self._globals: list[str] = []

        elements = []
        for at, word in enumerate(text.words[: len(text.tokens)]):
            if word not in arguments or not text.is_free(at):
                continue
            self.used.add(word)
            argument = arguments[word]
            if isinstance(argument, ScalarArgument):
                self._scalar(at, argument)
            elif element := self._array(at, argument):
                elements.append(element)
        self.written |= {element.array for element in elements if element.use != "read"}
        # Whether a second thread with the same `i`, whose writes are dropped, takes the same path.
        self.is_repeatable = not (
            text.extensions
            or any(word.startswith(("gl_Local", "gl_Subgroup", "subgroup")) for word in text.words)
            or any(self._may_be_read_back(element) for element in elements)
        )
        arrays = {element.at: element.array for element in elements}
        self._changing = self.written | {array for array in arrays.values() if array.is_aliased}
        self.loops = [*find_loops(text, arrays, self._changing, functions)] if with_runs else []
        runs = {at for loop in self.loops for at in loop.runs}
        for element in elements:
            if element.at not in runs:
                self._element(element)
        for loop in self.loops:
            self._loop(loop, arrays)

    def code(self, first_part: int) -> str:
        """The result, whose parts are called "text1" and so on, from `first_part`."""

        def marker(part: int, line: int) -> str:
            return f'\n#line {line} "text{first_part + part}"\n'

        text, place = self._text, None
        pieces = [marker(each.part, each.line) + each.text for each in text.extensions]
        pieces += ["\n", *self._globals]
        for at, (_, part, line) in enumerate(text.tokens):
            if (part, line) != place:
                pieces.append("\n" if (part, line - 1) == place else marker(part, line))
                place = part, line
            if at == text.body:
                pieces.append("void cm_body()")
            pieces += [self._before.get(at, ""), self._out[at]]
        return " ".join(filter(None, pieces)) + '\n#line 1 "source"\n'

    def _may_be_read_back(self, element: _Element) -> bool:
        only_stores = self._text.words[element.last + 1] == "=" and not element.array.is_aliased
        return element.array in self.written and not only_stores

    def _renamed(self, at: int) -> str:
        text = self._text
        word, following = text.words[at : at + 2]
        if word.isidentifier() and text.is_member(at):
            return word if _SWIZZLE.fullmatch(word) or following == "(" else _MEMBER_PREFIX + word
        if word in ("gl_GlobalInvocationID", "gl_WorkGroupID"):
            return "cm" + word.removeprefix("gl")
        if not text.is_name(at):
            keeps = True
        elif word in text.structs:
            keeps = False
        elif following == "(" and word in self._callees:
            return self._callees[word].glsl_name
        elif following == "(" and word in text.functions:
            keeps = bool(BUILT_IN.fullmatch(word))
        elif following == "(" or (following.isidentifier() and at not in text.declared):
            if word in ("layout", "uniform", "buffer", "shared", "barrier"):
                message = f"a kernel is code for one thread and its arguments, without {word!r}"
                raise text.error(at, message)
            keeps = True
        else:
            keeps = False
        return word if keeps else self._prefix + word

    def _scalar(self, at: int, scalar: ScalarArgument) -> None:
        words = self._text.words
        if words[at + 1] == "[" and "vec" not in scalar.type:
            message = f"{scalar.name} is indexed, but its argument is a scalar"
            raise self._text.error(at, message, ArgumentError)
        if self._use(at, at)[2] != "read":
            message = f"{scalar.name} is a scalar argument, so it cannot be changed"
            raise self._text.error(at, message, ArgumentError)
        self._out[at] = scalar.value

    def _array(self, at: int, array: ArrayArgument) -> _Element | None:
        text = self._text
        if text.words[at + 1] == "[":
            end = text.partner[at + 1]
            if text.words[end + 1] == "[" or len(text.items(at + 1)) > 1:
                message = f"{array.name} is flat whatever its shape, so it takes one index"
                raise text.error(at, message)
            return _Element(array, at, *self._use(at, end))
        if text.words[at + 1 : at + 5] == [".", "length", "(", ")"]:
            self._out[at : at + 5] = f"int(args.words[{array.word}])", "", "", "", ""
            return None
        if array.is_scalar:
            return _Element(array, at, *self._use(at, at))
        function, _ = self._call_around(at, at)
        if not function.startswith("coopVec"):
            message = f"{array.name} is an array, so it needs an index: {array.name}[...]"
            raise text.error(at, message, ArgumentError)
        if array.rank or array.dtype.size < 4:
            message = f"{function} takes a contiguous array of a 32-bit or 64-bit dtype"
            raise text.error(at, message, ArgumentError)
        if "Store" in function or "Accumulate" in function:
            self.written.add(array)
        self._out[at] = f"cm_Whole_{array.dtype.tag}(args.arrays[{array.number}]).values"
        return None

    def _call_around(self, first: int, last: int) -> tuple[str, Place]:
        """The function that these tokens are a whole argument of, and their place."""
        text = self._text
        opening, span = text.parent[first], range(first, last + 1)
        if text.words[first - 1] in ("(", ",") and text.words[last + 1] in (")", ","):
            place = text.place(opening, span) if text.words[opening] == "(" else None
            if place:
                return text.words[opening - 1], place
        return "", (0, 0)

    def _use(self, first: int, last: int) -> tuple[int, int, str]:
        """What is done with the variable that these tokens name, and its tokens in parentheses."""
        text, words = self._text, self._text.words
        while (words[first - 1], words[last + 1]) == ("(", ")") and not (
            words[first - 2] == "]"
            or (words[first - 2].isidentifier() and words[first - 2] not in ("return", "else"))
        ):
            first, last = first - 1, last + 1
        function, place = self._call_around(first, last)
        results = _OUT_PARAMETERS.get(function, set()) | text.out_parameters(function)
        if function in self._callees:
            results |= self._callees[function].out_parameters
        if ASSIGNMENT.fullmatch(words[last + 1]):
            return first, last, "assign"
        if words[last + 1] in ("++", "--"):
            return first, last, "postfix"
        if words[first - 1] in ("++", "--"):
            return first, last, "prefix"
        if _ATOMIC.fullmatch(function) and place[0] == 0:
            return first, last, "atomic"
        return first, last, "result" if place in results else "read"

    def _access(self, array: ArrayArgument, at: int, writes: bool) -> str:
        """Adds a site, and gives its cm_Access."""
        token = self._text.tokens[at]
        self._sites.append(Site(array, self._text.parts[token.part], token.line))
        layout = f"{array.number}, {array.word}, {array.rank}, {array.dtype.size}"
        return f"cm_Access({layout}, {str(writes).lower()}, {len(self._sites)})"

    def _loop(self, loop: Loop, arrays: Mapping[int, ArrayArgument]) -> None:
        """Gives each run a local array, which is loaded before the loop or stored after it."""
        text, out = self._text, self._out
        kind, counter = out[loop.first + 2 : loop.first + 4]
        before, after = "{", "}"
        for at in loop.runs:
            array, end, values = arrays[at], text.partner[at + 1], f"cm_values{at}"
            dtype, writes = array.dtype, text.words[end + 1] == "="
            run = (
                f"{values}, {dtype.tag}, {loop.trips}, {access_size(array, loop.trips)}, "
                f"{self._access(array, at, writes)}, {kind}, {counter}, {loop.start}, "
                f"({' '.join(out[at + 2 : end])})"
            )
            before += f" {dtype.glsl} {values}[{loop.trips}];"
            if writes:
                after = f"STORE_RUN({run}) }}"
            else:
                load = "cm_load_changing" if array in self._changing else "load_bytes"
                before += f" LOAD_RUN({load}, {dtype.glsl}, {run})"
            out[at : end + 1] = [f"{values}[{counter} - {loop.start}]"] + [""] * (end - at)
        out[loop.first] = f"{before} UNROLL_RUN for"
        out[loop.last] += f" {after}"

    def _element(self, element: _Element) -> None:
        array, at, first, last, use = element
        text, out, tag, size = self._text, self._out, array.dtype.tag, array.dtype.size
        access, constant = self._access(array, at, use != "read"), array not in self._changing

        if use == "result" and out[callee := text.parent[first] - 1] in _OUT_PARAMETERS:
            out[callee] = f"cm_{out[callee]}"
        if use == "atomic" and tag not in ("i32", "u32", "f32"):
            message = f"atomics take int32, uint32 or float32, but {array.name} is {array.type}"
            raise text.error(at, message, ArgumentError)
        if use == "atomic" and tag == "f32":
            function = text.parent[first] - 1
            if text.words[function] in ("atomicAnd", "atomicOr", "atomicXor"):
                message = f"{text.words[function]} takes integers, but {array.name} is float32"
                raise text.error(at, message, ArgumentError)
            out[function] = f"cm_{text.words[function]}"
            opening, closing = "", ""
        elif size >= 4:
            opening, closing = f"cm_{'Constant' if constant else 'Writable'}_{tag}(", ").value"
        elif use == "read":
            opening, closing = f"cm_load_{'constant_' * constant}{tag}(", ")"
        else:
            opening, closing = self._narrow_write(element)

        end = text.partner[at + 1] if text.words[at + 1] == "[" else at
        for bracket in (*range(first, at), *range(end + 1, last + 1)):
            out[bracket] = ""
        out[at] = f"{opening}cm_locate({access}, "
        if end == at:
            out[at] += f"0){closing}"
        else:
            out[at + 1], out[end] = "(", f")){closing}"

    def _narrow_write(self, element: _Element) -> tuple[str, str]:
        """What goes around the address of an element that is no GLSL variable."""
        array, at, first, last, use = element
        text, tag = self._text, array.dtype.tag
        if use == "result":
            message = f"an element of {array.name}, which is {array.type}, cannot be an out "
            raise text.error(at, message + "argument: use a variable", ArgumentError)
        operator = first - 1 if use == "prefix" else last + 1
        symbol, self._out[operator] = text.words[operator], ""
        if use != "assign":
            return f"cm_step_{tag}(", f", {symbol[0]}1, {str(use == 'postfix').lower()})"
        self._before[text.end_of_expression(operator + 1)] += "))"
        if symbol == "=":
            return f"cm_store_{tag}(", ", ("
        # The index is evaluated once. GLSL has no recursion, so a global will do for each site.
        held = f"cm_held{len(self._sites)}"
        self._globals.append(f"address {held};")
        return f"cm_store_{tag}({held} = ", f", cm_load_{tag}({held}) {symbol[:-1]} ("
