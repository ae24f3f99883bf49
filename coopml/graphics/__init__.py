"""Neural parts for renderers."""

from ._brdf import NeuralBRDF

__all__ = ["NeuralBRDF"]
