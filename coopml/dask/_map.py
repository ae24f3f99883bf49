"""A model over the rows of Dask arrays."""

from __future__ import annotations

import hashlib
import math
import operator
import os
import uuid
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._array._dtypes import dtype_of
from .._array._host import asnumpy
from .._files._inference import Model, Named, count_rows, label
from .._files._storage import FilePath
from . import _loaded
from ._loaded import File, Pickled

# Not one, because some models squeeze an axis of one away.
_TRIAL_ROWS = 2


def map_model(
    model: Model | FilePath,
    inputs: Any,
    *,
    dtype: DTypeLike | None = None,
    batch_size: int | None = None,
) -> Any:
    """A lazy Dask array of the model's result for each row of `inputs`, or a dict of them.

    `model` is the path of an ONNX file, which takes `dtype`, or of one of coopml's; or it is any
    callable that pickles. Each worker loads it once. `inputs` is a Dask array or a dict of them by
    name, with rows along the first axis. The model gets a chunk's rows, `batch_size` at a time.

    To learn the shapes and dtypes of the results, it runs the model once now, on a few zeros.
    """
    if batch_size is not None and (batch_size := operator.index(batch_size)) < 1:
        raise ValueError(f"batch_size must be positive, not {batch_size}")
    arrays = _in_rows(inputs if isinstance(inputs, Mapping) else {None: inputs})
    # Never the same name twice, since a file's model may have changed.
    token = uuid.uuid4().hex
    source = dask.delayed(_source(model, dtype), name=f"model-{token}", traverse=False)

    longest = max(n for x in arrays.values() if x.ndim for n in x.chunks[0])
    rows = min(batch_size or _TRIAL_ROWS, longest if longest > 0 else math.inf)  # It may be NaN.
    shapes = {name: (x.shape and (rows, *x.shape[1:]), x.dtype) for name, x in arrays.items()}
    empty: Named = dask.delayed(_try_out)(source, shapes).compute()

    # Each block of this array is a dict of all the outputs, so that the model runs once for them.
    operands: list[Any] = [source, None]
    for number, x in enumerate(arrays.values()):
        operands += x, _axes(f"input{number}", x.ndim)
    blocks = da.blockwise(
        partial(_run_block, [*arrays], batch_size, empty),
        ["rows"],
        *operands,
        name=f"run-model-{token}",
        meta=np.empty(0, object),
        concatenate=True,
        align_arrays=False,
    )
    outputs = {name: _output(blocks, name, like) for name, like in empty.items()}
    return outputs.get(None, outputs)


def _source(model: Model | FilePath, dtype: DTypeLike | None) -> File | Pickled:
    if isinstance(model, str | os.PathLike):
        return File(str(Path(model).absolute()), None if dtype is None else dtype_of(dtype).name)
    if not callable(model):
        raise TypeError(f"a model is a path or can be called, but this is a {type(model).__name__}")
    if dtype is not None:
        raise ValueError("dtype is for the path of an ONNX file; a loaded model keeps its own")
    data = cloudpickle.dumps(model)
    return Pickled(hashlib.sha256(data).hexdigest(), data)


def _in_rows(inputs: Mapping[str | None, Any]) -> dict[str | None, da.Array]:
    """The arrays with whole rows in each chunk, and the same rows as the first Dask array."""
    arrays = {name: da.asarray(x) for name, x in inputs.items()}
    for name, x in arrays.items():
        if any(map(math.isnan, x.shape[1:])):
            raise ValueError(
                f"the {label('input', name)} has rows of unknown size; call its "
                "compute_chunk_sizes() first"
            )
    given = [x for x in inputs.values() if isinstance(x, da.Array)]
    first = next((x for x in (*given, *arrays.values()) if x.ndim), None)
    if first is None:
        raise ValueError("map_model needs an input with rows, along its first axis")
    if any(math.isnan(x.shape[0]) for x in arrays.values() if x.ndim):
        if len({x.numblocks[0] for x in arrays.values() if x.ndim}) > 1:
            raise ValueError(
                "inputs of unknown length need the same chunks; call compute_chunk_sizes() first"
            )
        along = {}
    else:
        count_rows(arrays)
        along = {0: first.chunks[0]}
    return {
        name: x.rechunk(dict.fromkeys(range(1, x.ndim), -1) | along) if x.ndim else x
        for name, x in arrays.items()
    }


def _axes(stem: str, count: int) -> list[str]:
    return ["rows", *(f"{stem}-{axis}" for axis in range(1, count))][:count]


def _output(blocks: da.Array, name: str | None, like: NDArray[Any]) -> Any:
    axes = _axes("output", like.ndim)
    return da.blockwise(
        operator.itemgetter(name),
        axes,
        blocks,
        ["rows"],
        new_axes=dict(zip(axes[1:], like.shape[1:], strict=True)),
        meta=like,
        token="model-output",
    )


def _try_out(source: File | Pickled, shapes: dict[str | None, Any]) -> Named:
    """Runs the model on zeros, and gives its outputs with no rows, for their shapes and dtypes."""
    zeros = {name: np.zeros(shape, dtype) for name, (shape, dtype) in shapes.items()}
    return {name: y[:0].copy() for name, y in _loaded.run(source, zeros, None).items()}


def _run_block(
    names: list[str | None],
    batch_size: int | None,
    empty: Named,
    source: File | Pickled,
    *chunks: NDArray[Any],
) -> Named:
    inputs = {name: asnumpy(chunk) for name, chunk in zip(names, chunks, strict=True)}
    if count_rows(inputs) == 0:
        return empty
    outputs = _loaded.run(source, inputs, batch_size)
    # Dask takes a block's shape and dtype on trust.
    if (found := _row_types(outputs)) != (promised := _row_types(empty)):
        raise ValueError(f"the model's rows were {promised} at first, and are now {found}")
    return outputs


def _row_types(outputs: Named) -> list[str]:
    return [f"{label('output', name)}: {y.dtype} {y.shape[1:]}" for name, y in outputs.items()]
