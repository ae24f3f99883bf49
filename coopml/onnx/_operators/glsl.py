"""Kernels whose functions are in the .glsl files of this package."""

from functools import lru_cache
from importlib import resources

import coopml as cm


@lru_cache(maxsize=256)
def kernel(path: str, body: str, cost: float | None = None, **defines: object) -> cm.Kernel:
    """A kernel with the file and these macros as its header. None of them may be a model's text."""
    lines = [
        f"#define {name} {str(value).lower() if isinstance(value, bool) else value}"
        for name, value in defines.items()
    ]
    lines.append(resources.files(__package__).joinpath(f"{path}.glsl").read_text("utf-8"))
    return cm.Kernel(body, header="\n".join(lines), name=path.rpartition("/")[2], cost=cost)
