"""Operators that slide over, or sample, the axes after the channels."""

from . import convolution, resize  # noqa: F401
