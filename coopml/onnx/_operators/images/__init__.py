"""Operators that slide over, or sample, the axes after the channels."""

from . import convolution, detection, pooling, resize, sampling  # noqa: F401
