"""Reading and writing .npy and .npz files."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .._files._atomic_write import replacing

_ZIP_MAGIC = b"PK"
# zipfile passes on each decompressor's errors, and has no common base for its own.
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError
# NumPy evaluates a header as Python, and reserves the memory that it claims.
_NPY_ERRORS = ValueError, SyntaxError, TokenError, TypeError, OverflowError, MemoryError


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
        stream = file if file.seekable() else io.BytesIO(file.read())
        if start.startswith(_ZIP_MAGIC):
            try:
                return _unzip(stream, path, wanted, member)
            except (*_ZIP_ERRORS, UnicodeError) as error:
                raise ValueError(f"{path} is cut short or damaged ({error})") from None
        if member is not None:
            raise ValueError(f"{path} is a .npy file, and has no array {member!r}")
        # Mapped, so that only the batch at hand has to fit in memory.
        return {wanted: _read(stream, str(path), mapped=stream is file)}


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


def _unzip(
    file: IO[bytes], path: Path, wanted: str | None, member: str | None
) -> dict[str | None, NDArray[Any]]:
    with zipfile.ZipFile(file) as archive:
        listed = archive.namelist()
        names = [name.removesuffix(".npy") for name in listed if name.endswith(".npy")]
        if not names or len(names) < len(listed):
            raise ValueError(f"{path} is a zip file, but not of arrays; write it with numpy.savez")
        if member is None and len(names) > 1:
            member = wanted
        if member not in (None, *names):
            known = ", ".join(names)
            raise ValueError(
                f"{path} has no array {member!r}, only {known}; pick one with {path}:ARRAY"
            )
        return {
            wanted or name: _read(archive.open(f"{name}.npy"), f"{name!r} in {path}")
            for name in names
            if member in (None, name)
        }


def _read(file: IO[bytes], label: str, mapped: bool = False) -> NDArray[Any]:
    try:
        array = np.load(file.name, mmap_mode="r") if mapped else npy.read_array(file)
    except _NPY_ERRORS as error:
        raise ValueError(f"{label} is cut short, damaged or pickled ({error})") from None
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        # NumPy writes bfloat16 so.
        advice = "; save bfloat16 as float32" * (array.dtype == np.dtype("V2"))
        raise ValueError(f"{label} holds {array.dtype}, not real numbers of up to 64 bits{advice}")
    if isinstance(array, np.memmap):
        file.seek(array.offset + array.nbytes)
    if file.read(1):  # At a member's end, zipfile also compares its checksum.
        raise ValueError(f"{label} is damaged, or holds several arrays")
    return np.asarray(array)
