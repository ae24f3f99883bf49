"""GLSL as HLSL 2021, in the part of that language which Slang shares.

It goes word by word and knows no types. What it does not know stays, for the compiler to refuse.
"""

import re

from ._linker import WORD, Declaration, closer, parse, prefixed, renamed, split_arguments, used_by

_SCALARS = {"": "float", "i": "int", "u": "uint", "b": "bool"}
_TYPES = {f"{letter}vec{n}": f"{name}{n}" for letter, name in _SCALARS.items() for n in (2, 3, 4)}
_FUNCTIONS = {
    "fract": "frac",
    "inversesqrt": "rsqrt",
    "roundEven": "round",
    "floatBitsToInt": "asint",
    "floatBitsToUint": "asuint",
    "intBitsToFloat": "asfloat",
    "uintBitsToFloat": "asfloat",
}
_COMPARISONS = {"equal": "==", "notEqual": "!=", "lessThan": "<", "greaterThan": ">"}
# What is a plain name in GLSL, but a keyword or a type in HLSL or Slang.
KEYWORDS = re.compile(
    r"(bool|u?int|dword|half|float|double|min1[026](float|u?int))[1-4](x[1-4])?|dword|matrix|vector"
    r"|point|line(adj)?|triangle(adj)?|vertices|indices|primitives|payload|linear|nointerpolation"
    r"|groupshared|globallycoherent|(row|column)_major|[su]norm|register|packoffset|[ct]buffer"
    r"|texture|string|export|auto|char|signed|catch|throw|try|delete|new|explicit|friend|mutable"
    r"|operator|private|protected|virtual|typename|compile|pass|technique|(const|static)_cast"
    r"|let|var|func|is|as|none|each|expand|import|module|extension|property|internal|This|defer"
    r"|(RW)?(Texture(\d\w+|Cube\w*)|(Structured|ByteAddress|Constant)?Buffer)|SamplerState"
)
# HLSL's frexp and ldexp have float exponents, and need not be exact. These take normal numbers.
_LIBRARY = """
float2 unpackHalf2x16(uint pair) { return float2(f16tof32(pair & 0xFFFFu), f16tof32(pair >> 16)); }
float3 ldexp(float3 x, int3 exponent) { return x * asfloat((exponent + 127) << 23); }
float frexp(float x, out int exponent) {
    exponent = x == 0 ? 0 : int((asuint(x) >> 23) & 255u) - 126;
    return x == 0 ? x : asfloat((asuint(x) & 0x807FFFFFu) | 0x3F000000u);
}
"""
_MIX = "{0} mix({0} a, {0} b, {1} t) {{ return {2}; }}\n"
_SIGN = "{0} sign({0} x) {{ return ({0})(x > 0) - ({0})(x < 0); }}\n"  # HLSL's gives an int.
_WRITE = re.compile(r"\+\+|--|<<=|>>=|(?<![=!<>])=(?!=)")


def translate(declarations: list[Declaration], prefix: str) -> list[Declaration]:
    """The same in HLSL, after the functions of GLSL's that they need and HLSL lacks."""
    own = [each._replace(text=_declaration(each, declarations, prefix)) for each in declarations]
    words = {word for each in own for word in WORD.findall(each.text)}
    library = used_by(words, parse(_LIBRARY + _overloads()))
    new = {name: f"{prefix}_{name}" for each in library for name in each.names}
    return prefixed(library, prefix, {}) + [x._replace(text=renamed(x.text, new)) for x in own]


def expression(text: str) -> str:
    # From the right, so that a call's arguments are done before it.
    for call in reversed([*re.finditer(rf"({WORD.pattern})\(", text)]):
        if call[1] in (*_TYPES, *_COMPARISONS, "dot"):
            end = closer(text, call.end() - 1)
            arguments = split_arguments(text[call.end() : end])
            if call[1] in _COMPARISONS:
                new = f"(({arguments[0]}) {_COMPARISONS[call[1]]} ({arguments[1]}))"
            elif call[1] == "dot":  # HLSL's gives an int for ints.
                new = f"float({text[call.start() : end + 1]})"
            elif len(arguments) == 1:  # Only a cast repeats a scalar.
                new = f"(({call[1]})({arguments[0]}))"
            else:
                continue
            text = text[: call.start()] + new + text[end + 1 :]
    taken = {*_FUNCTIONS.values(), "lerp", "select"} - {"round"}  # GLSL has that too.
    stems = {x: x.rstrip("_") for x in re.findall(r"\w+", text)}
    clashes = {x: f"{x}_" for x, stem in stems.items() if stem in taken or KEYWORDS.fullmatch(stem)}
    return renamed(text, clashes | _TYPES | _FUNCTIONS, clashes)


def _declaration(declaration: Declaration, others: list[Declaration], prefix: str) -> str:
    text = expression(declaration.text)
    if declaration.kind == "directive":
        return re.sub(r"#define (\w+) (\w+)\[\]\((.*)\)$", r"static const \2 \1[] = {\3};", text)
    text = _without_constructors(text, others, prefix)
    return f"static {text}" if declaration.kind == "variable" else text


def _without_constructors(text: str, declarations: list[Declaration], prefix: str) -> str:
    """HLSL builds an array or a struct only where it declares one."""
    structs = [each.names[0] for each in declarations if each.kind == "struct"]
    pattern = re.compile(rf"\b(\w+)(\[\w*\])\(|\b({'|'.join(structs) or '(?!)'})\(")
    writers, number = _writers(declarations), 0
    while found := pattern.search(text):
        kind, brackets = found[1] or found[3], found[2] or ""
        end = closer(text, found.end() - 1)
        before, values, after = text[: found.start()], text[found.end() : end], text[end + 1 :]
        statement = re.search(r"(\s*)([^;{}]*)$", before)
        assert statement is not None
        in_list = re.search(r"=\s*\{[^;]*$", before)
        if in_list:
            is_whole = in_list[0].count("(") == in_list[0].count(")")
            is_whole &= before.rstrip()[-1] in "{," and after.lstrip()[0] in ",}"
        else:
            head = rf"(const )?{kind} \w+(\[\w*\])? =\s*"
            is_whole = after[0] == ";" and bool(re.fullmatch(head, statement[2]))
        if is_whole:
            text = f"{before}{{{values}}}{after}"
        elif in_list or not _can_go_first(text, statement, values, writers):
            raise ValueError(f"for HLSL, give this {kind}{brackets} a variable: {values}")
        else:
            name, number = f"{prefix}_built{number}", number + 1
            declared = f"{statement[1]}{kind} {name}{brackets} = {{{values}}};"
            text = f"{before[: statement.start()]}{declared}{statement[0]}{name}{after}"
    return text


def _can_go_first(text: str, statement: re.Match[str], values: str, writers: set[str]) -> bool:
    """Whether `values` may be computed before the part of their statement that precedes them."""
    (start, end), head = statement.span(), statement[2]
    loops = re.finditer(r"\bfor\s*\(", text[:end])
    if (
        not start
        or re.search(r"\b(if|else|while|do|case|default)\b|#", head)
        or any(closer(text, loop.end() - 1) >= start for loop in loops)
        or len(split_arguments(head)) > 1
    ):
        return False
    if _WRITE.search(values) or writers.intersection(WORD.findall(values)):
        return bool(re.fullmatch(r"(return\b|[\w .]+=)?(\s*\w*\()*\s*", head))
    # The calls around the values, and the statement's own assignment, come after them.
    calls = re.compile(r"(\w+)\s*\(").finditer(text, start, end)
    done = {call[1] for call in calls if closer(text, call.end() - 1) < end}
    macros = {*re.findall(r"\b\w+\b(?!\s*\()", head)}
    operands = re.sub(r"^([^=(]*?)[-+*/]?=(?!=)", r"\1 ", head)
    return not (_WRITE.search(operands) or writers & (done | macros))


def _writers(declarations: list[Declaration]) -> set[str]:
    """The functions and macros that may change a variable of their caller's."""
    found = {"modf", "frexp"}
    for kind, names, text in declarations:
        is_state = kind == "variable" and not text.startswith("const")
        is_writer = kind == "directive" and _WRITE.search(text)
        if is_state or is_writer or {"out", "inout", *found}.intersection(WORD.findall(text)):
            found.update(names)
    return found


def _overloads() -> str:
    text = ""
    for n in "", "2", "3", "4":
        text += _MIX.format(f"float{n}", f"float{n}", "lerp(a, b, t)")
        for scalar in "float", "int", "uint":
            text += _MIX.format(f"{scalar}{n}", f"bool{n}", "select(t, b, a)")
        text += _SIGN.format(f"float{n}") + _SIGN.format(f"int{n}")
    return text
