"""An export's whole text: its comment, its buffer, its functions and their entries."""

import re
from functools import partial

from ..._kernel._text import is_reserved
from . import _hlsl
from ._function import add_function
from ._linker import KEYWORDS, WORD, joined, renamed, unused
from ._shader import Matrix, Shader, piece

# With these, the names that start alike would be reserved ones.
_BAD_PREFIX = re.compile(r"GL(_\w*)?|gl|\w*_(_\w*)?")
# In GLSL these need an extension. Drivers unroll short loops of a known length by themselves.
_ATTRIBUTE = re.compile(r"\[\[\w+\]\] ?")
_piece = partial(piece, "frame.glsl")


def build(
    function: object, name: str, language: str, cooperative: bool, descriptor: dict[str, int]
) -> tuple[str, Shader]:
    is_hlsl = language == "hlsl"
    is_taken = is_reserved(name) or KEYWORDS.fullmatch(name) or _BAD_PREFIX.fullmatch(name)
    if (
        not (name.isascii() and name.isidentifier())
        or is_taken
        or (is_hlsl and _hlsl.KEYWORDS.fullmatch(name))
    ):
        raise ValueError(f"{name!r} cannot name a function in {language.upper()}")
    shader, entry = Shader(name, cooperative), f"{name}_ENTRY"
    add_function(shader, function, name, entry)
    declarations = [x._replace(text=_ATTRIBUTE.sub("", x.text)) for x in shader.declarations]
    if is_hlsl:
        declarations = _hlsl.translate(declarations, shader.claim(f"{name}_glsl"))

    # Only here does the user's name stand alone, so that nothing above can mistake it.
    signatures, entries = [], ""
    for result, own in (each.signature() for each in declarations if entry in each.names):
        taken = WORD.findall(" ".join(own))
        new = {"offset": unused("offset", taken), entry: unused("value", taken)}
        parameters = [renamed(each, new) for each in own]
        arguments = ", ".join(WORD.findall(each.split("[")[0])[-1] for each in parameters)
        call = f"{'return ' * (result != 'void')}{entry}({arguments});"
        for first, base in ([], "0u"), (["uint offset"], "offset"):
            signatures.append(f"{result} {name}({', '.join([*first, *parameters])})")
            entries += f"\n{signatures[-1]} {{\n    {name}_BASE = {base};\n    {call}\n}}\n"

    text = _piece(
        "start",
        name=name,
        summary=",\n// ".join(shader.summary) or "a function",
        signatures="\n".join(f"//   {signature}" for signature in signatures),
        size=len(shader.data),
    )
    if cooperative:
        text += _piece("cooperative", widest=shader.widest)
    if cooperative and (matrices := shader.matrices):
        rows = ("//" + "".join(f"{cell:>9}" for cell in row) for row in (Matrix._fields, *matrices))
        offsets = ", ".join(f"{matrix.offset}u" for matrix in matrices)
        text += _piece("convertible", name=name, table="\n".join(rows), offsets=offsets)
    return text + _piece(language, name=name, **descriptor) + joined(declarations) + entries, shader
