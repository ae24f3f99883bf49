"""A KernelFunction as GLSL and bytes, with the networks and functions that it calls."""

import re
from typing import Any

import numpy as np

from ..._kernel._kernel_function import KernelFunction
from ..._kernel._text import is_reserved
from .._encodings._encoding import Encoding
from ._encoding import add_encoding
from ._linker import KEYWORDS, WORD, closer, joined, parse, renamed, used_by, words
from ._network import add_network
from ._shader import Shader


def add_function(shader: Shader, source: Any, prefix: str, function: str) -> None:
    """Declares `function`, which does what `source` does in a Kernel."""
    if hasattr(source, "_shape_of"):
        return add_network(shader, source, prefix, function)
    if isinstance(source, Encoding):
        return add_encoding(shader, source, function)
    if not isinstance(source, KernelFunction):
        raise TypeError(
            "a shader takes a network, a bank, an encoding or a KernelFunction, "
            f"not {type(source).__name__}"
        )
    for name in *source._networks, *source._arguments:
        if not (isinstance(name, str) and name.isascii() and WORD.fullmatch(name)):
            raise ValueError(f"{name!r} cannot name a network or an argument")
    called = {name: shader.claim(f"{prefix}_{name}") for name in source._networks}
    for name, network in source._networks.items():
        add_function(shader, network, called[name], called[name])
    text, arrays = source._source, {}
    for name, value in reversed(source._arguments.items()):
        if isinstance(value, np.ndarray) and value.dtype == np.uint32:
            arrays[name] = shader.store(value) // 4
        else:
            text = _constant(name, value) + text

    declarations = parse(text)
    if not any(x.kind == "function" and source._entry in x.names for x in declarations):
        raise ValueError(f"the source defines no function {source._entry!r}")
    names = called | {source._entry: function, "cm_should_call": "bool"}
    outer = {*names, *arrays, *(name for each in declarations for name in each.names)}
    text, new = _without_clashes(shader, joined(declarations), outer)
    for name, first_word in arrays.items():
        text = _from_buffer(text, new.get(name, name), first_word)

    declarations = parse(text)
    # Constants stay, for the renderer's own use.
    kept = [name for each in declarations if each.kind != "function" for name in each.names]
    used = used_by([new.get(source._entry, source._entry), *kept], declarations)
    return shader.add(used, prefix, {new.get(name, name): x for name, x in names.items()})


def _without_clashes(shader: Shader, text: str, outer: set[str]) -> tuple[str, dict[str, str]]:
    """Renames what GLSL or the export keeps for itself. The `outer` names get a prefix anyway."""
    present = dict.fromkeys(WORD.findall(text))
    # A keyword that serves as one stands before another word, but for two.
    keywords = [
        name
        for name in present
        if KEYWORDS.fullmatch(name)
        and name not in ("discard", "layout")
        and re.search(rf"\b{name}\s*[^\w\s]", text)
    ]
    alike = [x for x in present if x.startswith(f"{shader.name}_") and not is_reserved(x)]
    clashing = dict.fromkeys([*keywords, *alike, *(x for x in ("BASE", "WEIGHTS") if x in present)])
    fresh = {name: shader.claim(name, *present) for name in clashing}
    new = {name: x for name, x in fresh.items() if name not in outer - {"BASE", "WEIGHTS"}}
    return renamed(text, new, fresh), new


def _from_buffer(text: str, name: str, first_word: int) -> str:
    """With each `name[index]` as a word of the buffer."""
    for use, is_member in reversed([*words(text)]):
        if is_member or use[0] != name or not text.startswith("[", use.end()):
            continue
        if re.search(r"(?m)^[^#\n]*\b(?!(return|else|do) )\w+ +\Z", text[: use.start()]):
            raise ValueError(f"an array hides the argument {name}; give it another name")
        end = closer(text, use.end())
        word = f"WEIGHTS[BASE / 4u + {first_word}u + uint({text[use.end() + 1 : end]})]"
        text = text[: use.start()] + word + text[end + 1 :]
    return text


def _constant(name: str, value: object) -> str:
    parts = value if isinstance(value, tuple) else (value,)
    if not 1 <= len(parts) <= 4 or not all(type(part) in (int, float) for part in parts):
        raise TypeError(
            f"a shader's argument is an int, a float, a tuple of up to 4, or a NumPy array of "
            f"uint32, and {name} is none of them"
        )
    is_whole = all(type(part) is int for part in parts)
    with np.errstate(over="ignore", under="ignore"):
        numbers = np.array(parts, np.int32 if is_whole else np.float32)
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} is {value}, and a shader's constants are finite")
    scalar, vector = ("int", "ivec") if is_whole else ("float", "vec")
    kind = scalar if len(parts) == 1 else f"{vector}{len(parts)}"
    return f"const {kind} {name} = {kind}({', '.join(map(str, numbers))});\n"
