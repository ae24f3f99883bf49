"""Replacing a file in one step."""

import errno
import os
import stat
from pathlib import Path


def write_file(path: str | os.PathLike[str], data: bytes | memoryview) -> None:
    """A failure or an interruption leaves no part of it, and an older file whole."""
    name = os.fspath(path)
    try:
        if name.endswith(os.sep):
            raise _os_error(errno.EISDIR)
        _write_atomically(Path(os.path.realpath(name)), data)
    except OSError as error:
        # Name the user's file rather than the temporary one.
        raise OSError(error.errno, error.strerror, name) from None


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _write_atomically(target: Path, data: bytes | memoryview) -> None:
    exists = target.exists()
    if exists and not target.is_file():
        # Renaming would replace a pipe or a device instead of writing to it.
        target.write_bytes(data)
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
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
