"""Optimisers and learning-rate schedules, for `nn.Trainer`."""

from .nn._training._optimizers import SGD, Adam, AdamW, Cosine, Exponential, Linear

__all__ = ["SGD", "Adam", "AdamW", "Cosine", "Exponential", "Linear"]

# The name that pickles hold.
for _name in __all__:
    globals()[_name].__module__ = __name__
