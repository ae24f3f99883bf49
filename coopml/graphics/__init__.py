"""Neural parts for renderers."""

from ._brdf import NeuralBRDF
from ._images import read_maps
from ._radiance import RadianceCache
from ._texture import NeuralTexture, TextureSampler

__all__ = ["NeuralBRDF", "NeuralTexture", "RadianceCache", "TextureSampler", "read_maps"]
