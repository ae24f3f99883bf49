"""A KernelFunction as GLSL and bytes, with the networks and functions that it calls."""

import re
from typing import Any

import numpy as np

from ..._kernel._kernel_function import KernelFunction
from ._linker import WORD, closer, parse, used_by
from ._network import add_network
from ._shader import Shader


def add_function(shader: Shader, source: Any, prefix: str, function: str) -> None:
    """Declares `function`, which does what `source` does in a Kernel."""
    if hasattr(source, "_shape_of"):
        return add_network(shader, source, prefix, function)
    if not isinstance(source, KernelFunction):
        raise TypeError(
            f"a shader takes a network, a bank or a KernelFunction, not {type(source).__name__}"
        )
    for name in *source._networks, *source._arguments:
        if not (isinstance(name, str) and name.isascii() and WORD.fullmatch(name)):
            raise ValueError(f"{name!r} cannot name a network or an argument")
    called = {name: f"{prefix}_{name}" for name in source._networks}
    for name, network in source._networks.items():
        add_function(shader, network, called[name], called[name])
    text = source._source
    for name, value in reversed(source._arguments.items()):
        if isinstance(value, np.ndarray) and value.dtype == np.uint32:
            text = _from_buffer(text, name, shader.store(value) // 4)
        else:
            text = _constant(name, value) + text

    declarations = parse(text)
    if not any(x.kind == "function" and source._entry in x.names for x in declarations):
        raise ValueError(f"the source defines no function {source._entry!r}")
    # Constants stay, for the renderer's own use.
    kept = [name for each in declarations if each.kind != "function" for name in each.names]
    names = called | {source._entry: function, "cm_should_call": "bool"}
    return shader.add(used_by([source._entry, *kept], declarations), prefix, **names)


def _from_buffer(text: str, name: str, first_word: int) -> str:
    """With each `name[index]` as a word of the buffer."""
    for use in reversed([*re.finditer(rf"(?<![\w.]){name}\[", text)]):
        end = closer(text, use.end() - 1)
        word = f"WEIGHTS[BASE / 4u + {first_word}u + uint({text[use.end() : end]})]"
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
