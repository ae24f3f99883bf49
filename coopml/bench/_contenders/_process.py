"""Timing a program that is started anew."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from ._contender import UnavailableError


class Run(NamedTuple):
    """`seconds` is the time until the first line of output."""

    seconds: float
    output: str
    messages: str


def run_program(command: Sequence[object], variables: Mapping[str, str] | None = None) -> Run:
    """Runs it to its end. If it fails, the error quotes its last message."""
    arguments = [str(each) for each in command]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = perf_counter()
        with subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=log, env=variables, errors="replace"
        ) as process:
            assert process.stdout is not None
            output = process.stdout.readline()
            seconds = perf_counter() - start
            output += process.stdout.read()
        log.seek(0)
        messages = log.read()
    if process.returncode:
        name, last = Path(arguments[0]).name, messages.strip().rpartition("\n")[2]
        raise UnavailableError(f"{name} ended with status {process.returncode}: {last}")
    return Run(seconds, output, messages)
