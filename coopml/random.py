"""Seeded random numbers, made on the device."""

from ._random import Generator, default_rng

__all__ = ["Generator", "default_rng"]
