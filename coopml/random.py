"""Seeded random numbers, made on the device."""

from ._functions._random import Generator, default_rng

__all__ = ["Generator", "default_rng"]

# The name that pickles hold.
Generator.__module__ = default_rng.__module__ = __name__
