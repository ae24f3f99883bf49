"""One trace for many lengths.

An axis whose length changes from call to call is padded to a capacity, and the true length is a
number on the device. The padding may hold anything, so a rule for each operator keeps it out of
the results. A stage with an operator that has no rule is traced for each shape instead.
"""

from . import attention, indexing, layers, shapes  # noqa: F401
from .tensors import mapped
from .traces import Loose, PaddedTraces, loosened, tightened

__all__ = ["Loose", "PaddedTraces", "loosened", "mapped", "tightened"]
