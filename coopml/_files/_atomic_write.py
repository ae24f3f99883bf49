"""Replacing a file atomically."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write. A failure or an interruption leaves none of it, and an older file whole."""
    name = os.fsdecode(path)
    try:
        if name.endswith(os.sep):
            raise _os_error(errno.EISDIR)
        with _replacing(Path(os.path.realpath(name))) as file:
            yield file
    except OSError as error:
        # Name the user's file rather than the temporary one.
        raise OSError(error.errno, error.strerror or str(error), name) from None


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    exists = target.exists()
    if exists and not target.is_file():
        # Renaming would replace a pipe or a device instead of writing to it.
        with target.open("wb") as file:
            yield file
        return
    # Renaming would also get past a file's own write protection.
    if exists and not os.access(target, os.W_OK):
        raise _os_error(errno.EACCES)
    # Not from tempfile, whose files only their owner can read.
    temporary = target.with_name(f".coopml-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if exists:
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
