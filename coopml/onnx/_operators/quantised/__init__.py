"""Quantised values, products and convolutions."""

from . import blocks, expansions, integers, linear  # noqa: F401
