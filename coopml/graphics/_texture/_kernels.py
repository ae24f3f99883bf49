"""The GLSL of a texture, for one layout."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

import coopml as cm
from coopml import nn

from .._common import read_glsl
from ._layout import Layout


def padded(grids: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The `words` of `texel_function`, which reads one more than a vertex may need."""
    return np.pad(grids, (0, 1))


def texel_function(
    layout: Layout, words: cm.Array | NDArray[np.uint32], decoder: nn.MLP
) -> cm.KernelFunction:
    """`void texel(ivec2 at, int mip, out float y[channels])`: the decoder's outputs for a texel."""
    most = max(layout.fine_features, layout.coarse_features, 1)
    text, arguments = source(layout, "decode.glsl", MOST_FEATURES=most), {"words": words}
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
