"""NumPy-style arrays, matmul and small networks on any GPU's matrix cores."""

import importlib as _importlib
import sys as _sys
import typing as _typing

import numpy as _numpy
from numpy import (
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    e as e,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    inf as inf,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    nan as nan,
    newaxis as newaxis,
    pi as pi,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)

try:
    _importlib.import_module("._core", __name__)
except ModuleNotFoundError as _error:
    if _error.name != f"{__name__}._core":
        raise
    raise ImportError(
        f"{__path__[0]} is coopml's source tree, and its C extension is not built there. Run "
        "`pip install -e .` in the checkout, or start Python in another folder to use an "
        "installed coopml."
    ) from None

# `name as name` makes a name public to type checkers.
from . import _core, nn as nn, optim as optim
from ._array import _device_checks, _format, _host, _indexing, _methods  # noqa: F401
from ._array._dtypes import (
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    result_type as result_type,
)
from ._array._host import asnumpy as asnumpy
from ._array._indexing import nonzero as nonzero, take as take, take_along_axis as take_along_axis
from ._core import (
    Array as Array,
    CompileError as CompileError,
    CoopmlError as CoopmlError,
    Device as Device,
    DeviceLostError as DeviceLostError,
    NoDeviceError as NoDeviceError,
    abs as abs,
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    cbrt as cbrt,
    ceil as ceil,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    erf as erf,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    fmax as fmax,
    fmin as fmin,
    fmod as fmod,
    gelu as gelu,
    greater as greater,
    greater_equal as greater_equal,
    hypot as hypot,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logical_not as logical_not,
    logical_xor as logical_xor,
    negative as negative,
    nextafter as nextafter,
    not_equal as not_equal,
    positive as positive,
    pow as pow,
    reciprocal as reciprocal,
    relu as relu,
    remainder as remainder,
    rint as rint,
    sigmoid as sigmoid,
    sign as sign,
    signbit as signbit,
    silu as silu,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
)
from ._files._storage import load as load, save as save
from ._functions import _complex as _complex_functions
from ._functions._complex import angle as angle, conj as conj, imag as imag, real as real
from ._functions._creation import (
    array as array,
    asarray as asarray,
    astype as astype,
    empty as empty,
    empty_like as empty_like,
    full as full,
    full_like as full_like,
    ones as ones,
    ones_like as ones_like,
    upload as upload,
    zeros as zeros,
    zeros_like as zeros_like,
)
from ._functions._elementwise import (
    allclose as allclose,
    array_equal as array_equal,
    clip as clip,
    isclose as isclose,
    nan_to_num as nan_to_num,
    round as round,
)
from ._functions._grids import (
    arange as arange,
    diag as diag,
    eye as eye,
    linspace as linspace,
    meshgrid as meshgrid,
    tril as tril,
    triu as triu,
)
from ._functions._info import __array_namespace_info__ as __array_namespace_info__
from ._functions._manipulation import (
    concat as concat,
    diff as diff,
    hstack as hstack,
    repeat as repeat,
    roll as roll,
    stack as stack,
    tile as tile,
    vstack as vstack,
)
from ._functions._neural._attention import attention as attention
from ._functions._neural._convolution import (
    avg_pool2d as avg_pool2d,
    conv2d as conv2d,
    max_pool2d as max_pool2d,
)
from ._functions._neural._normalisation import (
    layer_norm as layer_norm,
    log_softmax as log_softmax,
    rms_norm as rms_norm,
    softmax as softmax,
)
from ._functions._neural._rotary import rotary as rotary
from ._functions._padding import pad as pad
from ._functions._products import (
    dot as dot,
    einsum as einsum,
    inner as inner,
    linear as linear,
    matmul as matmul,
    outer as outer,
    tensordot as tensordot,
    vecdot as vecdot,
)
from ._functions._reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    sum as sum,
    trace as trace,
)
from ._functions._searching import (
    argwhere as argwhere,
    flatnonzero as flatnonzero,
    isin as isin,
    searchsorted as searchsorted,
    where as where,
)
from ._functions._sets import (
    UniqueAll as UniqueAll,
    UniqueCounts as UniqueCounts,
    UniqueInverse as UniqueInverse,
    unique as unique,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from ._functions._sorting import TopK as TopK, argsort as argsort, sort as sort, topk as topk
from ._functions._statistics import (
    median as median,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nansum as nansum,
    std as std,
    var as var,
)
from ._functions._views import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
    diagonal as diagonal,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    ravel as ravel,
    reshape as reshape,
    split as split,
    squeeze as squeeze,
    swapaxes as swapaxes,
    unstack as unstack,
)
from ._interop import _numpy_functions, _ufuncs
from ._interop._dlpack import from_dlpack as from_dlpack
from ._kernel._kernel import Kernel as Kernel
from ._kernel._kernel_function import KernelFunction as KernelFunction
from ._runtime import _device_methods, _devices  # noqa: F401
from ._runtime._devices import (
    DeviceMemory as DeviceMemory,
    MatrixShape as MatrixShape,
    SoftwareDeviceWarning as SoftwareDeviceWarning,
    devices as devices,
    empty_cache as empty_cache,
    get_device as get_device,
    max_tier as max_tier,
    set_device as set_device,
    synchronize as synchronize,
)
from ._runtime._profile import KernelTime as KernelTime, Profile as Profile, profile as profile
from ._transforms import _tracing
from ._transforms._custom_vjp import custom_vjp as custom_vjp
from ._transforms._grad import (
    grad as grad,
    stop_gradient as stop_gradient,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from ._transforms._jit import jit as jit

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

# These have the methods of NumPy's ufuncs, as in `add.at`.
add = _ufuncs.with_methods(_core.add, _numpy.add)
logical_and = _ufuncs.with_methods(_core.logical_and, _numpy.logical_and)
logical_or = _ufuncs.with_methods(_core.logical_or, _numpy.logical_or)
maximum = _ufuncs.with_methods(_core.maximum, _numpy.maximum)
minimum = _ufuncs.with_methods(_core.minimum, _numpy.minimum)
multiply = _ufuncs.with_methods(_core.multiply, _numpy.multiply)
subtract = _ufuncs.with_methods(_core.subtract, _numpy.subtract)

# NumPy's spellings.
absolute = abs
amax = max
amin = min
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
around = round
bitwise_not = bitwise_invert
concatenate = concat
conjugate = conj
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
power = pow
right_shift = bitwise_right_shift
transpose = permute_dims
true_divide = divide

_numpy_functions.namespace = _sys.modules[__name__]
_core.set_hooks(
    _devices.get_device,
    _format.format_array,
    _devices.report,
    _indexing.get_items,
    _indexing.set_items,
    _host.readable,
    _device_checks.raise_failure,
    _tracing.constant,
    _complex_functions.run_primitive,
    _ufuncs.with_options,
)

if _typing.TYPE_CHECKING:
    from ml_dtypes import bfloat16 as bfloat16
    from numpy import testing as testing

    from . import (
        fft as fft,
        graphics as graphics,
        linalg as linalg,
        llm as llm,
        onnx as onnx,
        random as random,
        storage as storage,
        torch as torch,
    )
    from ._functions._numpy import *  # noqa: F403
    from ._interactive import Timing as Timing, html_summary as html_summary, timeit as timeit
else:

    def _publish(names: dict[str, object]) -> list[str]:
        public = {name: value for name, value in names.items() if not name.startswith("_")}
        # Pickles then name the public module, and survive a move of the private ones.
        for value in (*public.values(), __array_namespace_info__):
            if (getattr(value, "__module__", None) or "").startswith("coopml._"):
                value.__module__ = __name__
        globals().update(public)
        return [*public]

    _loaded = _publish(globals())

    def __dir__() -> list[str]:
        return sorted({*_sys.modules[__name__].__all__, *globals()})

    def __getattr__(name: str) -> object:
        # Imported on first use, to keep `import coopml` quick.
        if name == "bfloat16":
            return _importlib.import_module("ml_dtypes").bfloat16
        if name in ("fft", "graphics", "linalg", "llm", "onnx", "random", "storage", "torch"):
            return _importlib.import_module(f".{name}", __name__)
        if name == "testing":
            return _numpy.testing
        if "__all__" not in globals() and (name == "__all__" or not name.startswith("_")):
            more = _publish(vars(_importlib.import_module("._functions._numpy", __name__)))
            more += _publish(vars(_importlib.import_module("._interactive", __name__)))
            globals()["__all__"] = sorted({*_loaded, *more, "random"})
        if name in globals():
            return globals()[name]
        raise AttributeError(f"module 'coopml' has no attribute {name!r}")
