"""The primitives' gradient rules and definitions. Importing this registers them."""

from . import _arrays, _attention, _elementwise, _products, _windows  # noqa: F401
