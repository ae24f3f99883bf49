"""What the graphics classes share."""

import os
from importlib import resources
from typing import TypeAlias

from numpy.typing import ArrayLike

import coopml as cm

FilePath: TypeAlias = str | os.PathLike[str]
Values: TypeAlias = cm.Array | ArrayLike


def read_glsl(name: str) -> str:
    """The text of a file of this package."""
    return resources.files(__package__).joinpath(name).read_text("utf-8")
