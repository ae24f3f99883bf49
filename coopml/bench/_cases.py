"""The table of cases. Each is both checked and timed."""

from collections.abc import Sequence
from typing import NamedTuple

from ._work import Chain, Download, Matmul, Network, Upload, Work


class Case(NamedTuple):
    """A name's first part is its group. `small` stands in for `full` on a slow device."""

    name: str
    full: Work
    small: Work
    every_tier: bool = False


def _matmul(
    name: str, dtype: str, rows: int, inner: int, columns: int, *, every_tier: bool = False
) -> Case:
    sizes = rows, inner, columns
    # Remainders are kept, so that a ragged size stays ragged.
    small = (min(size, 256 + size % 16) for size in sizes)
    return Case(
        f"matmul/{name}", Matmul(*sizes, dtype=dtype), Matmul(*small, dtype=dtype), every_tier
    )


def _network(width: int) -> Case:
    full, small = (Network(rows, (width,) * 5, dtype="float16") for rows in (2**20, 2**10))
    return Case(f"mlp/{width}", full, small)


CASES = (
    _matmul("float16", "float16", 4096, 4096, 4096, every_tier=True),
    _matmul("float32", "float32", 4096, 4096, 4096),
    _network(32),
    _network(64),
    _network(128),
    Case("overhead/chain", Chain(256, steps=50), Chain(256, steps=50)),
    Case("transfer/upload", Upload(256 * 1024), Upload(4 * 1024)),
    Case("transfer/download", Download(256 * 1024), Download(4 * 1024)),
)


def select_cases(filters: Sequence[str]) -> list[Case]:
    """The cases with any of these texts in their names. No filter selects all."""
    for text in filters:
        if not any(text in case.name for case in CASES):
            names = ", ".join(case.name for case in CASES)
            raise ValueError(f"no case matches {text!r}; the cases are {names}")
    return [case for case in CASES if not filters or any(text in case.name for text in filters)]
