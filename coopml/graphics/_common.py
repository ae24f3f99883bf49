"""What the graphics classes share."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from importlib import resources
from typing import TypeAlias

from numpy.typing import ArrayLike

import coopml as cm

FilePath: TypeAlias = str | os.PathLike[str]
Values: TypeAlias = cm.Array | ArrayLike


def as_float32(values: object, name: str, device: cm.Device) -> cm.Array:
    given = values if isinstance(values, cm.Array) else cm.asnumpy(values)
    if given.dtype.kind == "c":
        raise TypeError(f"{name} must be real numbers, not {given.dtype}")
    return cm.asarray(values, cm.float32, device=device)


def named_constants(kind: str, values: Mapping[str, int]) -> dict[str, int]:
    """The values under identifiers, so that no name of a user's can be code in a shader.

    Names that would share an identifier get none, since either could be taken for the other.
    """
    names = ["_".join([kind, *re.findall("[A-Za-z0-9]+", name)]) for name in values]
    uses = Counter([kind, *names])
    return {name: x for name, x in zip(names, values.values(), strict=True) if uses[name] == 1}


def read_glsl(name: str) -> str:
    """The text of a file of this package."""
    return resources.files(__package__).joinpath(name).read_text("utf-8")
