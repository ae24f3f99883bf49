"""Neural parts for renderers."""

from ._brdf import NeuralBRDF
from ._images import read_maps
from ._radiance import RadianceCache
from ._texture._maps import TextureMap
from ._texture._texture import NeuralTexture, TextureSampler

__all__ = [
    "NeuralBRDF",
    "NeuralTexture",
    "RadianceCache",
    "TextureMap",
    "TextureSampler",
    "read_maps",
]

# Pickles then name the public module, and survive a move of the private ones.
for _name in __all__:
    globals()[_name].__module__ = __name__
