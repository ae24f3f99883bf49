"""What a Trainer's step and the layers under it tell each other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..._core import Array


class _Step(threading.local):
    deterministic = False
    encoded: list[tuple[Any, Array]] | None = None  # each encoding that has run, and its input


current_step = _Step()


@contextmanager
def stepping(deterministic: bool) -> Iterator[list[tuple[Any, Array]]]:
    before, encoded = dict(vars(current_step)), list[tuple[Any, Array]]()
    vars(current_step).update(deterministic=deterministic, encoded=encoded)
    try:
        yield encoded
    finally:
        vars(current_step).clear()
        vars(current_step).update(before)
