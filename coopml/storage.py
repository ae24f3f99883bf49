"""Giving classes of your own a `save` whose files `coopml.load` reads."""

from ._files._storage import Description, Reader, Storable, Tensors, describe, fields

__all__ = ["Description", "Reader", "Storable", "Tensors", "describe", "fields"]

# Messages then name the public module.
for _each in Reader, Storable, describe, fields:
    _each.__module__ = __name__
