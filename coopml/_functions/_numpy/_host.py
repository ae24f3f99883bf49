"""NumPy's names that compute nothing: its types, its settings, its files and its text."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy import (
    base_repr,
    binary_repr,
    bool_,
    byte,
    cdouble,
    complexfloating,
    csingle,
    double,
    dtype,
    errstate,
    euler_gamma,
    exceptions,
    floating,
    format_float_positional,
    format_float_scientific,
    generic,
    get_printoptions,
    half,
    index_exp,
    inexact,
    int_,
    intc,
    integer,
    intp,
    issubdtype,
    iterable,
    longlong,
    mintypecode,
    ndenumerate,
    ndindex,
    number,
    printoptions,
    promote_types,
    s_,
    set_printoptions,
    seterr,
    short,
    signedinteger,
    single,
    typename,
    ubyte,
    uint,
    uintc,
    uintp,
    ulonglong,
    unsignedinteger,
    ushort,
)  # fmt: skip

from ..._array._dtypes import device_of
from ..._core import Array
from ..._interop._numpy_forms import downloading
from ..._runtime._devices import DeviceLike
from .._creation import asarray

__all__ = [
    "array2string",
    "array_repr",
    "array_str",
    "base_repr",
    "binary_repr",
    "bool_",
    "byte",
    "cdouble",
    "common_type",
    "complexfloating",
    "csingle",
    "double",
    "dtype",
    "errstate",
    "euler_gamma",
    "exceptions",
    "floating",
    "format_float_positional",
    "format_float_scientific",
    "frombuffer",
    "fromfile",
    "fromiter",
    "fromstring",
    "generic",
    "genfromtxt",
    "get_printoptions",
    "half",
    "index_exp",
    "inexact",
    "int_",
    "intc",
    "integer",
    "intp",
    "isscalar",
    "issubdtype",
    "iterable",
    "loadtxt",
    "longlong",
    "min_scalar_type",
    "mintypecode",
    "ndarray",
    "ndenumerate",
    "ndindex",
    "number",
    "printoptions",
    "promote_types",
    "s_",
    "savetxt",
    "savez",
    "savez_compressed",
    "set_printoptions",
    "seterr",
    "short",
    "signedinteger",
    "single",
    "typename",
    "ubyte",
    "uint",
    "uintc",
    "uintp",
    "ulonglong",
    "unsignedinteger",
    "ushort",
    "vectorize",
]  # fmt: skip

ndarray = Array


def _uploading(reader: Callable[..., Any]) -> Callable[..., Array]:
    def function(*args: Any, device: DeviceLike | None = None, **options: Any) -> Array:
        return asarray(reader(*args, **options), device=device)

    function.__name__ = function.__qualname__ = reader.__name__
    function.__doc__ = f"`numpy.{reader.__name__}`, whose result is then uploaded."
    return function


frombuffer, fromfile = _uploading(np.frombuffer), _uploading(np.fromfile)
fromiter, fromstring = _uploading(np.fromiter), _uploading(np.fromstring)
genfromtxt, loadtxt = _uploading(np.genfromtxt), _uploading(np.loadtxt)

array2string, array_str = downloading(np.array2string), downloading(np.array_str)
array_repr, min_scalar_type = downloading(np.array_repr), downloading(np.min_scalar_type)
savetxt, savez = downloading(np.savetxt), downloading(np.savez)
savez_compressed = downloading(np.savez_compressed)


def vectorize(pyfunc: Callable[..., Any], *args: Any, **options: Any) -> Callable[..., Any]:
    """`numpy.vectorize`: Python calls the function for each element, on the host, which is slow."""
    on_host = np.vectorize(pyfunc, *args, **options)

    def function(*operands: Any, **keywords: Any) -> Any:
        found = downloading(on_host)(*operands, **keywords)
        upload = partial(asarray, device=device_of(*operands))
        return tuple(map(upload, found)) if isinstance(found, tuple) else upload(found)

    return function


def isscalar(element: object) -> bool:
    """Whether this is a number or a string, or a scalar Array such as `x[0]`."""
    return element._is_scalar if isinstance(element, Array) else np.isscalar(element)


def common_type(*arrays: Any) -> Any:
    """The float or complex type that holds these arrays. Integers count as float64."""
    return np.common_type(*(np.empty(0, x.dtype) for x in arrays))
