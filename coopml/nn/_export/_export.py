"""What `to_glsl` and `to_hlsl` call, and what they give."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from ._shader import Matrix


class Export:
    """A shader's `source`, and the bytes of its buffer as `weights`. It unpacks as those two.

    `matrices` says where the layers lie that a renderer may convert for cooperative vectors.
    """

    def __init__(self, source: str, weights: bytes, matrices: tuple[Matrix, ...]) -> None:
        self.source, self.weights, self.matrices = source, weights, matrices

    def __iter__(self) -> Iterator[Any]:
        return iter((self.source, self.weights))

    def __repr__(self) -> str:
        lines = self.source.count("\n")
        return f"<{lines} lines of source, and {len(self.weights):,} bytes of weights>"


def export_shader(
    function: object,
    name: str,
    language: Literal["glsl", "hlsl"] = "glsl",
    *,
    cooperative: bool = False,
    set: int = 0,
    binding: int = 0,
) -> Export:
    """A network, bank, encoding or KernelFunction, as the function `name` for your own shader.

    `to_glsl` and `to_hlsl` are made of this, and describe the options.
    """
    # Imported here, to keep `import coopml` quick.
    from ._source import build

    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if language not in ("glsl", "hlsl"):
        raise ValueError(f"language must be 'glsl' or 'hlsl', not {language!r}")
    if cooperative and language != "glsl":
        raise ValueError("the form with cooperative vectors is only written in GLSL")
    descriptor = {"set": int(operator.index(set)), "binding": int(operator.index(binding))}
    if min(descriptor.values()) < 0:
        raise ValueError(f"set and binding cannot be negative: {set, binding}")
    source, shader = build(function, name, language, cooperative, descriptor)
    return Export(source, bytes(shader.data), shader.matrices)
