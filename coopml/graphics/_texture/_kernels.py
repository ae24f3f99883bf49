"""The GLSL of a texture, for one layout."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

import coopml as cm
from coopml import nn

from .._common import read_glsl
from ._layout import Layout


def upload_grids(grids: NDArray[np.uint32], device: cm.Device) -> cm.Array:
    """The `words` of `texel_function`, which reads one more than a vertex may need."""
    return cm.upload(np.pad(grids, (0, 1)), device=device)


def texel_function(layout: Layout, words: cm.Array, decoder: nn.MLP) -> cm.KernelFunction:
    """`void texel(ivec2 at, int mip, out float y[channels])`: the decoder's outputs for a texel."""
    text, arguments = source(layout, "decode.glsl"), {"words": words}
    if not layout.features:
        text, arguments = "uint words[1];\n" + text, {}
    return cm.KernelFunction("texel", text, networks={"decoder": decoder}, arguments=arguments)


def source(layout: Layout, file: str, **more: int | str) -> str:
    """texture.glsl and one more file, after their defines."""
    defines = {name.upper(): value for name, value in layout.describe().items()} | {
        "INPUTS": layout.inputs,
        "FINE_STARTS": table("int", (level.fine_start for level in layout.levels)),
        "COARSE_STARTS": table("int", (level.coarse_start for level in layout.levels)),
        **more,
    }
    return "\n".join(
        [f"#define {name} {value}" for name, value in defines.items()]
        + [read_glsl(f"_texture/{name}") for name in ("texture.glsl", file)]
    )


def table(kind: str, values: Iterable[float]) -> str:
    return f"{kind}[]({', '.join(map(str, values))})"
