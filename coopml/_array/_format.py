"""Printing arrays without downloading more than is printed."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import Array
from .._runtime._devices import get_device, known_devices
from .._transforms._primitives import recording


def format_array(x: Array) -> str:
    """The repr: NumPy's layout, always with the dtype, and the device if it is not the default."""
    values = _printed_values(x)
    fields = ["<traced>" if values is None else _text(x, values, ", ", "Array(", ",")]
    if values is None or _is_summarised(x) or (x.size == 0 and x.ndim > 1):
        fields.append(f"shape={x.shape}")
    fields.append(f"dtype={x.dtype}")
    if len(known_devices()) > 1 and x.device != get_device():
        fields.append(f"device={x.device._label!r}")
    return f"Array({', '.join(fields)})"


def format_values(x: Array) -> str:
    """The str: the values alone, as NumPy prints them."""
    values = _printed_values(x)
    if values is None:
        return format_array(x)
    return _text(x, values, " ", "", "") if x.ndim else str(values)


def format_html(x: Array) -> str | None:
    """For notebooks: the values that the repr has, and a matrix as a table. None for a number."""
    from .._interactive._html import html_summary, size_text

    if not x.ndim or (values := _printed_values(x)) is None:
        return None
    facts = {"shape": x.shape, "dtype": x.dtype, "size": size_text(x.nbytes), "on": x.device.name}
    if x.ndim != 2 or not x.size:
        return html_summary("Array", facts, text=_text(x, values, " ", "", ""))
    rows, columns = map(_indices, x.shape, values.shape)
    # Formatted together, they get one notation. Spaces as wide as digits align their points.
    line = np.array2string(values.ravel(), sys.maxsize, separator="|", threshold=sys.maxsize)
    cells = np.reshape(line[1:-1].replace(" ", "\N{FIGURE SPACE}").split("|"), values.shape)
    cells[[i == "…" for i in rows]] = cells[:, [j == "…" for j in columns]] = "…"
    table = [["", *columns], *([i, *row] for i, row in zip(rows, cells, strict=True))]
    return html_summary("Array", facts, table)


def _indices(length: int, shown: int) -> list[int | str]:
    """Those along an axis that `_edges` keeps."""
    count = shown // 2
    ends: list[int | str] = [*range(count), "…", *range(length - count, length)]
    return ends if shown < length else [*range(length)]


def _is_summarised(x: Array) -> bool:
    return x.size > np.get_printoptions()["threshold"]


def _printed_values(x: Array) -> NDArray[Any] | None:
    try:
        with recording(None):  # No gradient is lost by printing.
            count = np.get_printoptions()["edgeitems"]
            values = _edges(x, count) if _is_summarised(x) else x.numpy()
    except TypeError:  # While `jit` traces, there are no values.
        return None
    # NumPy would neither align bfloat16 nor apply its print options to it.
    return values.astype(np.float32) if x.dtype.name == "bfloat16" else values


def _text(x: Array, values: NDArray[Any], separator: str, prefix: str, suffix: str) -> str:
    threshold = 0 if _is_summarised(x) else sys.maxsize
    return np.array2string(
        values, separator=separator, prefix=prefix, suffix=suffix, threshold=threshold
    )


def _edges(x: Array, count: int, axis: int = 0) -> NDArray[Any]:
    """The ends of each long axis, with one item between them for NumPy to print as dots."""
    if axis == x.ndim:
        return x.numpy()
    length = x.shape[axis]
    if length <= 2 * count + 1:
        return _edges(x, count, axis + 1)
    before = (slice(None),) * axis
    ends = slice(count + 1), slice(length - count, None)
    return np.concatenate([_edges(x[(*before, end)], count, axis + 1) for end in ends], axis)
