"""Encoding as a primitive, with kernels for its gradients and for those of an eikonal loss."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ... import _core
from ..._core import Array
from ..._functions._views import row_major
from ..._transforms._primitives import primitive
from ..._transforms._rules._products import magnitude
from ..._transforms._tape import kernel_gradient_of
from .._training._step import current_step
from ._definitions import features
from ._parts import Part


class Coder(NamedTuple):
    core: _core.Encoding
    parts: tuple[Part, ...]

    def reading(self, table: Array | None) -> _core.Encoding:
        """An encoding that reads `table`, which may be a copy that the tape took before a write."""
        if table is None or _core.overlap(table, self.core.memory()[1]):
            return self.core
        return _core.Encoding(self.parts, table, table.device)


def _encode(coder: Coder, x: Array, table: Array | None, dtype: DTypeLike) -> Array:
    return coder.reading(table)(x, dtype)


def _definition(coder: Coder, x: Array, table: Array | None, _: DTypeLike) -> Array:
    return features(coder.parts, x, table)


encode = primitive(_encode, definition=_definition)


@kernel_gradient_of(encode, "table")
def _table_gradient(dy: Array, coder: Coder, x: Array, table: Array, dtype: DTypeLike) -> Array:
    return coder.core.table_gradient(x, row_major(dy), current_step.deterministic)


@kernel_gradient_of(encode, "x")
def _input_gradient(
    dfeatures: Array, coder: Coder, x: Array, table: Array | None, dtype: DTypeLike
) -> Array:
    return coder.reading(table).input_gradient(x, row_major(dfeatures))


@kernel_gradient_of(_input_gradient, "dfeatures")
def _directional_derivative(
    dy: Array, dfeatures: Array, coder: Coder, x: Array, table: Array | None, dtype: DTypeLike
) -> Array:
    return coder.reading(table)(x, np.float32, row_major(dy))


@kernel_gradient_of(_input_gradient, "table")
def _directional_table_gradient(
    dy: Array, dfeatures: Array, coder: Coder, x: Array, table: Array, dtype: DTypeLike
) -> Array:
    # Sums in fixed point are scaled for weights of at most 1.
    steepest = max(
        1.5 * part.inputs * cells / (high - low)
        for part in coder.parts
        for cells, _ in part.levels
        for low, high in part.box
    )
    factor = magnitude(dy) * max(steepest, 1)
    return coder.core.table_gradient(x, dfeatures * factor, current_step.deterministic, dy / factor)
