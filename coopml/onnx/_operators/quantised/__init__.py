"""Quantised values, products and convolutions."""

from . import linear  # noqa: F401
