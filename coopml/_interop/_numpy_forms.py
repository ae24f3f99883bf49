"""NumPy's functions that work on Arrays in another way than coopml's function of their name."""

from collections.abc import Callable, Collection, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from .. import _core
from .._array._dtypes import (
    can_cast,
    device_of,
    dtype_of,
    is_number,
    result_type,
)
from .._array._host import asnumpy
from .._core import Array
from .._functions._creation import as_operands, asarray
from .._functions._elementwise import clip
from .._functions._views import broadcast_to


def lacking(what: str) -> TypeError:
    return TypeError(
        f"coopml does not have {what}. To run it on the host, download each Array with "
        "np.asarray(x) first"
    )


def on_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, Array) else value


def require_castable(value: Any, dtype: np.dtype[Any], casting: Any) -> None:
    """Raise TypeError unless an array or a Python number may become `dtype` under this rule."""
    source = result_type(value, dtype) if is_number(value) else value.dtype
    if not can_cast(source, dtype, casting):
        raise TypeError(f"cannot cast {source} to {dtype} under the rule {casting!r}")


def store(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """np.copyto, to the device or to the host."""
    if not isinstance(dst, Array):
        np.copyto(dst, on_host(src), casting, on_host(where))
        return
    if not is_number(src):
        src = src if isinstance(src, Array) else asnumpy(src)
    require_castable(src, dst.dtype, casting)
    if where is True:
        dst[...] = src
        return
    values = _core.asarray(src, dst.dtype, dst.device, None)
    while values.ndim > dst.ndim and len(values) == 1:
        values = values[0, ...]
    _core.where(where, values, dst, out=dst)


def refuse(what: str, arguments: Collection[str]) -> None:
    if arguments:
        raise lacking(f"the argument {min(arguments)!r} of {what}")


def like_ufunc(
    what: str,
    function: Callable[..., Any],
    inputs: Sequence[Any],
    /,
    out: Any = None,
    casting: Any = "same_kind",
    where: Any = True,
    dtype: Any = None,
    **others: Any,
) -> Any:
    """`function(*inputs)`, with the options that NumPy's ufuncs share."""
    refuse(what, others)
    outs = out if isinstance(out, tuple) else (out,)
    inputs = as_operands(*inputs, *outs)[: len(inputs)]
    if dtype is not None:
        dtype, device = dtype_of(dtype), device_of(*inputs, *outs, where)
        for each in inputs:
            if each is not None:
                require_castable(each, dtype, casting)
        inputs = [x if x is None else asarray(x, dtype, device=device) for x in inputs]
    if where is not True and _core.recorder() is not None:
        # Else a value that is left out, such as a divisor of zero, would make the gradient NaN.
        inputs = [_core.where(where, x, True) if isinstance(x, Array) else x for x in inputs]
    found = function(*inputs)
    results = found if isinstance(found, tuple) else (found,)
    if dtype is not None and results[0].dtype != dtype:
        raise lacking(f"{what} with dtype={dtype}")
    results = tuple(delivered(*pair, casting, where) for pair in zip_longest(results, outs))
    return results if isinstance(found, tuple) else results[0]


def delivered(result: Array, out: Array | None, casting: Any, where: Any) -> Array:
    """A ufunc's result, which is broadcast to `out`, or else with `where`."""
    shape = np.broadcast_shapes(result.shape, np.shape(where), () if out is None else out.shape)
    if out is None:
        return result if shape == result.shape else broadcast_to(result, shape).copy()
    if shape != out.shape:
        raise ValueError(f"a result of shape {shape} does not fit into {out.shape}")
    store(out, result, casting, where)
    return out


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **options: Any) -> Any:
    if ("min" in options and a_min is not None) or ("max" in options and a_max is not None):
        raise ValueError("clip: a_min and a_max are other names of min and max: give one of each")
    inputs = a, options.pop("min", a_min), options.pop("max", a_max)
    if not options and isinstance(out, Array | None):
        return clip(*inputs, out)
    return like_ufunc("numpy.clip", clip, inputs, out, **options)


def downloading(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's function of this name, for one that writes a file or text."""

    def on_the_host(*args: Any, **options: Any) -> Any:
        return function(*map(_downloaded, args), **{k: _downloaded(v) for k, v in options.items()})

    on_the_host.__name__ = on_the_host.__qualname__ = function.__name__
    on_the_host.__doc__ = f"`numpy.{function.__name__}`, after Arrays are downloaded."
    return on_the_host


def _downloaded(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_downloaded, value))
    return on_host(value)


FORMS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.clip: _clip,
    np.save: downloading(np.save),
}
