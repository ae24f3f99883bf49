"""Loops, sequences and optionals."""

from . import loops, sequences  # noqa: F401
