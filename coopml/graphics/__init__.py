"""Neural parts for renderers."""

from ._brdf import NeuralBRDF
from ._radiance import RadianceCache

__all__ = ["NeuralBRDF", "RadianceCache"]
