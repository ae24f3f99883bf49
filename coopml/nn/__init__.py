"""Small neural networks. One that is at most 128 wide runs in a single kernel."""

from ._linear import Linear
from ._mlp import MLP
from ._sequential import Sequential

__all__ = ["MLP", "Linear", "Sequential"]

# Pickles and messages then name the public module, and survive a move of the private ones.
Linear.__module__ = MLP.__module__ = Sequential.__module__ = __name__
