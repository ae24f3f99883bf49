"""Reading and writing .npy and .npz files. Not numpy.load, which allocates what a header claims."""

import io
import lzma
import math
import mmap
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .._files._atomic_write import replacing

_ZIP_MAGIC = b"PK"
# zipfile passes on each decompressor's errors, and has no common base for its own.
_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, RuntimeError, ValueError),
)


def read_arrays(
    path: Path, wanted: str | None = None, member: str | None = None
) -> dict[str | None, NDArray[Any]]:
    """A file's arrays by name, or just the `wanted` one. A .npy file's one array has no name.

    In an archive, the wanted one is `member`, or else the one of that name or the only one.
    """
    with path.open("rb") as file:
        start = file.peek(len(npy.MAGIC_PREFIX))
        if not start.startswith((npy.MAGIC_PREFIX, _ZIP_MAGIC)):
            raise ValueError(f"{path} is not a .npy or .npz file; write it with numpy.save")
        if start.startswith(_ZIP_MAGIC):
            archive = file if file.seekable() else io.BytesIO(file.read())
            return {
                wanted or name: _parse(data, f"{name!r} in {path}")
                for name, data in _unzip(archive, path, wanted, member).items()
            }
        if member is not None:
            raise ValueError(f"{path} is a .npy file, and has no array {member!r}")
        if not file.seekable():
            return {wanted: _parse(file.read(), str(path))}
        # Mapped, so that only the batch at hand has to fit in memory.
        return {wanted: _parse(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), str(path))}


def write_arrays(path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    """An archive, or for a name that ends in .npy the only array."""
    plain = path.lower().endswith(".npy")
    if plain and len(arrays) != 1:
        raise ValueError(f"{path} can hold only one of {', '.join(arrays)}; name a .npz file")
    with replacing(path) as file:
        if plain:
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
            return
        # Not numpy.savez, whose own arguments would clash with an array named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def _unzip(file: Any, path: Path, wanted: str | None, member: str | None) -> dict[str, bytes]:
    any_one, wanted = member is None, wanted if member is None else member
    try:
        with zipfile.ZipFile(file) as archive:
            listed = archive.namelist()
            names = [name.removesuffix(".npy") for name in listed if name.endswith(".npy")]
            chosen = [
                name for name in names if wanted in (None, name) or (any_one and len(names) == 1)
            ]
            members = {name: _member(archive, f"{name}.npy") for name in chosen}
    except _ZIP_ERRORS as error:
        raise ValueError(f"{path} is cut short or damaged ({error})") from None
    if not names or len(names) < len(listed):
        raise ValueError(f"{path} is a zip file, but not of arrays; write it with numpy.savez")
    if not members:
        raise ValueError(
            f"{path} has no array {wanted!r}, only {', '.join(names)}; pick one with {path}:ARRAY"
        )
    return members


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    # In pieces, since one read would allocate the size that the directory claims.
    with archive.open(name) as member, io.BytesIO() as data:
        shutil.copyfileobj(member, data)
        return data.getvalue()


def _parse(data: bytes | mmap.mmap, label: str) -> NDArray[Any]:
    """A view of the array in the bytes of a .npy file."""
    stream: Any = io.BytesIO(data) if isinstance(data, bytes) else data
    damaged = f"{label} is cut short or damaged"
    try:
        old = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, fortran, dtype = header(stream)
    except (ValueError, SyntaxError, TokenError, TypeError) as error:
        raise ValueError(f"{damaged} ({error})") from None
    if dtype.hasobject:
        raise ValueError(f"{label} holds pickled Python objects, which are never read")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        # NumPy writes bfloat16 so.
        advice = "; save bfloat16 as float32" if dtype == np.dtype("V2") else ""
        raise ValueError(f"{label} holds {dtype}, and not real numbers of up to 64 bits{advice}")
    spare = len(data) - stream.tell() - math.prod(shape) * dtype.itemsize
    if spare > 0:
        raise ValueError(
            f"{label} is damaged, or holds several arrays: {spare} bytes follow the first"
        )
    try:
        return np.ndarray(shape, dtype, data, stream.tell(), order="F" if fortran else "C")
    except (ValueError, OverflowError, TypeError) as error:
        raise ValueError(f"{damaged} ({error})") from None
