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


def translate(declarations: list[Declaration], prefix: str) -> list[Declaration]:
    """The same in HLSL, after the functions of GLSL's that they need and HLSL lacks."""
    structs = [each.names[0] for each in declarations if each.kind == "struct"]
    own = [each._replace(text=_declaration(each, structs)) for each in declarations]
    words = {word for each in own for word in WORD.findall(each.text)}
    library = used_by(words, parse(_LIBRARY + _mixes()))
    new = {name: f"{prefix}_{name}" for each in library for name in each.names}
    return prefixed(library, prefix, {}) + [x._replace(text=renamed(x.text, new)) for x in own]


def expression(text: str) -> str:
    # From the right, so that a call's arguments are done before it.
    for call in reversed([*re.finditer(rf"({WORD.pattern})\(", text)]):
        if call[1] in _TYPES or call[1] in _COMPARISONS:
            end = closer(text, call.end() - 1)
            arguments = split_arguments(text[call.end() : end])
            if call[1] in _COMPARISONS:
                new = f"(({arguments[0]}) {_COMPARISONS[call[1]]} ({arguments[1]}))"
            elif len(arguments) == 1:  # Only a cast repeats a scalar.
                new = f"(({call[1]})({arguments[0]}))"
            else:
                continue
            text = text[: call.start()] + new + text[end + 1 :]
    taken = [*_FUNCTIONS.values(), "lerp", "select"]
    clashes = {x: f"{x}_" for x in WORD.findall(text) if x in taken or KEYWORDS.fullmatch(x)}
    return renamed(text, clashes | _TYPES | _FUNCTIONS)


def _declaration(declaration: Declaration, structs: list[str]) -> str:
    text = expression(declaration.text)
    if declaration.kind == "directive":
        return re.sub(r"#define (\w+) (\w+)\[\]\((.*)\)$", r"static const \2 \1[] = {\3};", text)
    text = _without_constructors(text, structs)
    return f"static {text}" if declaration.kind == "variable" else text


def _without_constructors(text: str, structs: list[str]) -> str:
    """HLSL builds an array or a struct only where it declares one."""
    pattern = re.compile(rf"\b(\w+)(\[\w*\])\(|\b({'|'.join(structs) or '(?!)'})\(")
    number = 0
    while found := pattern.search(text):
        kind, brackets = found[1] or found[3], found[2] or ""
        end = closer(text, found.end() - 1)
        before, values, after = text[: found.start()], text[found.end() : end], text[end + 1 :]
        statement = re.search(r"(\s*)([^;{}]*)$", before)
        assert statement is not None
        if re.fullmatch(rf"(const )?{kind} \w+(\[\w*\])? =\s*", statement[2]) and after[0] == ";":
            text = f"{before}{{{values}}}{after}"
        elif not statement.start() or re.search(
            r"\b(if|else|while|do|case)\b|#|\)\s+\w", statement[2]
        ):
            raise ValueError(f"for HLSL, give this {kind}{brackets} a variable: {values}")
        else:
            name, number = f"built{number}", number + 1
            declared = f"{statement[1]}{kind} {name}{brackets} = {{{values}}};"
            text = f"{before[: statement.start()]}{declared}{statement[0]}{name}{after}"
    return text


def _mixes() -> str:
    text = ""
    for n in "", "2", "3", "4":
        text += _MIX.format(f"float{n}", f"float{n}", "lerp(a, b, t)")
        for scalar in "float", "int", "uint":
            text += _MIX.format(f"{scalar}{n}", f"bool{n}", "select(t, b, a)")
    return text
