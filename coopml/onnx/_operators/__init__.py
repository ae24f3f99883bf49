"""What each operator computes. Importing a file fills in its part of the table."""

from . import (  # noqa: F401
    attention,
    control,
    elementwise,
    images,
    indexing,
    microsoft,
    ml,
    normalisation,
    products,
    quantised,
    random,
    recurrent,
    reductions,
    shapes,
    spectra,
)
from .table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
