"""Reading NumPy's archives. `numpy.load` allocates whatever a header claims."""

import io
import math
import zipfile
import zlib
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

# What zipfile and NumPy raise for a damaged archive, and a caller's checks for its contents.
BAD_ARCHIVE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError),
    *(KeyError, ValueError, TypeError),
)


def read_member(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    data = archive.read(f"{name}.npy")
    stream = io.BytesIO(data)
    is_old = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(stream)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > len(data):
        raise ValueError(f"{name} is cut short: {len(data)} bytes cannot hold {dtype} {shape}")
    return np.asarray(np.load(io.BytesIO(data), allow_pickle=False))
