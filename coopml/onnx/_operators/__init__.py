"""What each operator computes. Importing a file fills in its part of the table."""

from . import (  # noqa: F401
    attention,
    convolution,
    elementwise,
    indexing,
    ml,
    normalisation,
    products,
    quantisation,
    reductions,
    resize,
    shapes,
)
from .table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
