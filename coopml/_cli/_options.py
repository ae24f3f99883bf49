"""The options that several commands have."""

import argparse
import errno
import os
import tempfile
from pathlib import Path

import coopml as cm


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="an index, part of a name, an API, or API:INDEX (default: the best device)"
    )


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def use_device(arguments: argparse.Namespace) -> cm.Device:
    if arguments.device is not None:
        cm.set_device(arguments.device)
    return cm.get_device()


def check_output(name: str, inputs: list[Path], what: str) -> None:
    """Raises before the work if the output cannot be written. `what` names the inputs."""
    target = Path(os.path.realpath(name))
    try:
        if target.is_dir() or name.endswith(os.sep):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.exists():
            if not target.is_file() or any(map(target.samefile, inputs)):
                raise ValueError(f"the output {name} is one of the {what}, or is no ordinary file")
            target.open("r+b").close()
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise OSError(f"cannot write {name}: {error.strerror}") from None
