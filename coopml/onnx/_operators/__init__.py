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
    recurrent,
    reductions,
    shapes,
)
from .table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
