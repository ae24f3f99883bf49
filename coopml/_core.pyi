from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, Literal, NoReturn, Protocol, Self, SupportsIndex, TypeAlias, final, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._runtime._devices import DeviceMemory, MatrixShape

_Operand: TypeAlias = Array | ArrayLike
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | _Operand | None
_Axes: TypeAlias = int | Sequence[int] | None
_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
# The target, any weights of rows, the number of the loss, and Huber's delta.
_Objective: TypeAlias = tuple[Array, Array | None, int, float]

class _Unary(Protocol):
    def __call__(self, x: _Operand, /, *, out: Array | None = None) -> Array: ...

class _Binary(Protocol):
    def __call__(self, x1: _Operand, x2: _Operand, /, *, out: Array | None = None) -> Array: ...

APIS: tuple[str, ...]
TIERS: tuple[str, ...]
DTYPES: list[tuple[str, str, int, str, str, str]]
ACTIVATIONS: tuple[str, ...]
LOSSES: tuple[str, ...]
OPERATIONS: tuple[str, ...]

class CoopmlError(RuntimeError): ...
class NoDeviceError(CoopmlError): ...
class DeviceLostError(CoopmlError): ...
class CompileError(CoopmlError): ...

@final
class Device:
    @property
    def index(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def vendor(self) -> str: ...
    @property
    def driver(self) -> str: ...
    @property
    def kind(self) -> Literal["discrete", "integrated", "virtual", "cpu", "other"]: ...
    @property
    def api(self) -> Literal["vulkan", "opencl"]: ...
    @property
    def api_version(self) -> str: ...
    @property
    def vulkan_version(self) -> str | None: ...
    @property
    def _label(self) -> int | str: ...
    @property
    def tiers(self) -> tuple[str, ...]: ...
    @property
    def matrix_shapes(self) -> tuple[MatrixShape, ...]: ...
    @property
    def features(self) -> tuple[str, ...]: ...
    @property
    def limits(self) -> dict[str, int]: ...
    def memory(self) -> DeviceMemory: ...
    def _synchronize(self) -> None: ...
    def _raise_failed_checks(self) -> None: ...
    def _empty_cache(self) -> None: ...
    def _require_usable(self) -> None: ...
    def _current(self) -> Device:
        """Itself, or once it is lost, the next Device for the same hardware."""

    def _submissions(self) -> int: ...
    def _take_peak(self) -> int: ...
    def _take_profile(self) -> tuple[list[tuple[str, str, float]], int]: ...

@final
class Array:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> Device: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def _is_scalar(self) -> bool: ...
    @property
    def T(self) -> Array: ...
    @property
    def mT(self) -> Array: ...
    @property
    def real(self) -> Array: ...
    @property
    def imag(self) -> Array: ...
    @property
    def flat(self) -> Any: ...
    @flat.setter
    def flat(self, values: _Operand) -> None: ...
    def numpy(self) -> NDArray[Any]: ...
    def item(self) -> Any: ...
    def tolist(self) -> Any: ...
    def copy(self, order: Literal["C", "F", "A", "K"] = "C") -> Array: ...
    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Array: ...
    def reshape(
        self, *shape: _Shape, order: Literal["C", "F"] = "C", copy: bool | None = None
    ) -> Array: ...
    def transpose(self, *axes: _Shape) -> Array: ...
    def sum(
        self,
        axis: _Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
    ) -> Array: ...
    def prod(
        self,
        axis: _Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
    ) -> Array: ...
    def mean(
        self,
        axis: _Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
    ) -> Array: ...
    def var(
        self,
        axis: _Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Array: ...
    def std(
        self,
        axis: _Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Array: ...
    def max(
        self, axis: _Axes = None, out: Array | None = None, keepdims: bool = False
    ) -> Array: ...
    def min(
        self, axis: _Axes = None, out: Array | None = None, keepdims: bool = False
    ) -> Array: ...
    def any(
        self, axis: _Axes = None, out: Array | None = None, keepdims: bool = False
    ) -> Array: ...
    def all(
        self, axis: _Axes = None, out: Array | None = None, keepdims: bool = False
    ) -> Array: ...
    def argmax(
        self, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
    ) -> Array: ...
    def argmin(
        self, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
    ) -> Array: ...
    def cumsum(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
    ) -> Array: ...
    def cumprod(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
    ) -> Array: ...
    def trace(
        self,
        offset: int = 0,
        axis1: int = 0,
        axis2: int = 1,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
    ) -> Array: ...
    def clip(
        self, min: _Operand | None = None, max: _Operand | None = None, out: Array | None = None
    ) -> Array: ...
    def round(self, decimals: int = 0, out: Array | None = None) -> Array: ...
    def dot(self, b: _Operand, out: Array | None = None) -> Array: ...
    def conj(self) -> Array: ...
    def conjugate(self) -> Array: ...
    def flatten(self, order: Literal["C", "F"] = "C") -> Array: ...
    def ravel(self, order: Literal["C", "F"] = "C") -> Array: ...
    def squeeze(self, axis: _Axes = None) -> Array: ...
    def swapaxes(self, axis1: int, axis2: int) -> Array: ...
    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array: ...
    def view(self, dtype: DTypeLike | None = None) -> Array: ...
    def take(
        self,
        indices: _Operand,
        axis: int | None = None,
        out: Array | None = None,
        mode: Literal["raise", "wrap", "clip"] = "raise",
    ) -> Array: ...
    def repeat(self, repeats: _Operand, axis: int | None = None) -> Array: ...
    def put(
        self, ind: _Operand, v: _Operand, mode: Literal["raise", "wrap", "clip"] = "raise"
    ) -> None: ...
    def argpartition(self, kth: _Shape, axis: int | None = -1) -> Array: ...
    def searchsorted(
        self, v: _Operand, side: Literal["left", "right"] = "left", sorter: _Operand | None = None
    ) -> Array: ...
    def nonzero(self) -> tuple[Array, ...]: ...
    def argsort(
        self, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
    ) -> Array: ...
    def sort(
        self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
    ) -> None: ...
    def fill(self, value: _Operand, /) -> None: ...
    def tobytes(self, order: Literal["C", "F"] = "C") -> bytes: ...
    def to_numpy(self) -> NDArray[Any]: ...
    def to_device(self, device: Device | int | str, /, *, stream: None = None) -> Array: ...
    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any: ...
    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        args: tuple[Any, ...],
        options: Mapping[str, Any],
        /,
    ) -> Any: ...
    def __dlpack__(
        self,
        /,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any
    ) -> Any: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Array]: ...
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> Array: ...
    def __setitem__(self, key: _Index | tuple[_Index, ...], value: _Operand, /) -> None: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __index__(self) -> int: ...
    def __float__(self) -> float: ...
    def __complex__(self) -> complex: ...
    def __round__(self, ndigits: int | None = None, /) -> Any: ...
    def __contains__(self, value: object, /) -> bool: ...
    def __divmod__(self, other: _Operand, /) -> tuple[Array, Array]: ...
    def __rdivmod__(self, other: _Operand, /) -> tuple[Array, Array]: ...
    def __neg__(self) -> Array: ...
    def __pos__(self) -> Array: ...
    def __abs__(self) -> Array: ...
    def __add__(self, other: _Operand, /) -> Array: ...
    def __radd__(self, other: _Operand, /) -> Array: ...
    def __iadd__(self, other: _Operand, /) -> Self: ...
    def __sub__(self, other: _Operand, /) -> Array: ...
    def __rsub__(self, other: _Operand, /) -> Array: ...
    def __isub__(self, other: _Operand, /) -> Self: ...
    def __mul__(self, other: _Operand, /) -> Array: ...
    def __rmul__(self, other: _Operand, /) -> Array: ...
    def __imul__(self, other: _Operand, /) -> Self: ...
    def __truediv__(self, other: _Operand, /) -> Array: ...
    def __rtruediv__(self, other: _Operand, /) -> Array: ...
    def __itruediv__(self, other: _Operand, /) -> Self: ...
    def __floordiv__(self, other: _Operand, /) -> Array: ...
    def __rfloordiv__(self, other: _Operand, /) -> Array: ...
    def __ifloordiv__(self, other: _Operand, /) -> Self: ...
    def __mod__(self, other: _Operand, /) -> Array: ...
    def __rmod__(self, other: _Operand, /) -> Array: ...
    def __imod__(self, other: _Operand, /) -> Self: ...
    def __pow__(self, other: _Operand, /) -> Array: ...
    def __rpow__(self, other: _Operand, /) -> Array: ...
    def __ipow__(self, other: _Operand, /) -> Self: ...
    def __invert__(self) -> Array: ...
    def __and__(self, other: _Operand, /) -> Array: ...
    def __rand__(self, other: _Operand, /) -> Array: ...
    def __iand__(self, other: _Operand, /) -> Self: ...
    def __or__(self, other: _Operand, /) -> Array: ...
    def __ror__(self, other: _Operand, /) -> Array: ...
    def __ior__(self, other: _Operand, /) -> Self: ...
    def __xor__(self, other: _Operand, /) -> Array: ...
    def __rxor__(self, other: _Operand, /) -> Array: ...
    def __ixor__(self, other: _Operand, /) -> Self: ...
    def __lshift__(self, other: _Operand, /) -> Array: ...
    def __rlshift__(self, other: _Operand, /) -> Array: ...
    def __ilshift__(self, other: _Operand, /) -> Self: ...
    def __rshift__(self, other: _Operand, /) -> Array: ...
    def __rrshift__(self, other: _Operand, /) -> Array: ...
    def __irshift__(self, other: _Operand, /) -> Self: ...
    def __matmul__(self, other: _Operand, /) -> Array: ...
    def __rmatmul__(self, other: _Operand, /) -> Array: ...
    def __imatmul__(self, other: _Operand, /) -> Self: ...
    def __lt__(self, other: _Operand, /) -> Array: ...
    def __le__(self, other: _Operand, /) -> Array: ...
    def __gt__(self, other: _Operand, /) -> Array: ...
    def __ge__(self, other: _Operand, /) -> Array: ...
    def __eq__(self, other: object, /) -> Array: ...  # type: ignore[override]
    def __ne__(self, other: object, /) -> Array: ...  # type: ignore[override]

@final
class Encoding:
    """x is (rows, inputs), and dfeatures row-major (rows, width). Both are float32."""

    def __new__(
        cls,
        parts: tuple[tuple[object, ...], ...],
        table: Array | None,
        device: Device,
        /,
    ) -> Self: ...
    def __call__(self, x: Array, dtype: DTypeLike, direction: Array = ..., /) -> Array: ...
    def input_gradient(self, x: Array, dfeatures: Array, /) -> Array: ...
    def table_gradient(
        self, x: Array, dfeatures: Array, deterministic: bool, direction: Array = ..., /
    ) -> Array: ...
    def memory(self) -> tuple[Array, Array]:
        """The members of an `Encoding` in shaders/encoding/encodings.glsl."""
    def describe(self) -> tuple[list[tuple[int, ...]], float]:
        """The members of each `Part` there, and the cost of encoding a row."""

@final
class Network:
    def __new__(
        cls,
        layers: tuple[tuple[int, int, bool, str], ...],
        dtype: DTypeLike,
        device: Device,
        parameters: NDArray[np.float32],
        /,
    ) -> Self: ...
    @property
    def checks_overflow(self) -> bool: ...
    @property
    def members(self) -> int: ...
    @property
    def size(self) -> int: ...
    def memory(self) -> Array: ...
    def thread_defines(self) -> tuple[str, int, int]: ...
    def __call__(self, x: _Operand, encoding: Encoding | None = None, /) -> Array: ...
    # csrc/ops/train/train.h describes these.
    def trains_fused(self) -> bool: ...
    def gradients(
        self,
        x: Array,
        objective: _Objective,
        counters: Array | None,
        input_gradient: bool,
        /,
    ) -> tuple[Array, ...]: ...
    def family_gradients(
        self, x: Array, objective: _Objective, /, *arrays: Array | None
    ) -> Array: ...
    def collect(self, partials: Array, summary: Array, /) -> Array: ...
    def load(self, parameters: Array, /) -> None: ...

def update(
    network: Network | None,
    rule: tuple[int, bytes, int, bool, bool],
    sparse: bool,
    /,
    *arrays: Array | None,
) -> None: ...
def run_bank(
    families: tuple[Network, ...], slots: Array | None, x: Array, ids: Array, /
) -> Array: ...
def group_rows(ids: Array, slots: Array | None, count: int, /) -> tuple[Array, Array]: ...

@final
class Graph:
    def run(
        self, inputs: tuple[Array, ...], late_values: bytes, awaits_checks: bool, /
    ) -> tuple[Array, ...] | None:
        """The inputs must have the traced signature. None if they alias memory that it writes."""
    def writes(self, input: int, /) -> bool: ...

@final
class UserKernel:
    """shaders/user/kernel.comp around a source. Bit k of `written` is for array k."""

    def __new__(
        cls, name: str, source: str, digest: str, tier: int, written: int, device: Device, /
    ) -> Self: ...
    def compile(self, arrays: list[Array], scalars: bytes, /) -> None: ...
    def run(self, arrays: list[Array], scalars: bytes, threads: int, cost: float, /) -> None:
        """The arrays must have the layouts that the source was made for. `cost` is a thread's."""

def user_layouts(arrays: list[Array], device: Device, /) -> bytes:
    """A bit for each allowed tier, then each array's cm_user_layout. All must be on the device."""

def shader_text(path: str, /) -> str: ...
def preprocess(text: str, /) -> str: ...
def set_hooks(
    default_device: Callable[[], Device],
    format_array: Callable[[Array], str],
    report: Callable[[str, str], None],
    get_items: Callable[[Array, Any], Array],
    set_items: Callable[[Array, Any, Any], None],
    readable: Callable[[Any], Any],
    raise_failure: Callable[[int, int, int, int], NoReturn],
    constant: Callable[[NDArray[Any], Device], Array],
    complex_primitive: Callable[[str, tuple[Any, ...], Array | None], Any],
    with_options: Callable[[str, int, tuple[Any, ...], tuple[str, ...] | None], Any],
    /,
) -> None: ...
def find_devices(
    *,
    fallback_loader: bytes,
    compiler: bytes,
    compiler_limits: bytes,
    cache_dir: bytes,
    cpu_driver: bytes,
    debug: str,
    validate: bool,
    max_tier: int,
    memory_limit: int,
    apis: int,
) -> list[Device]: ...
def api_problems() -> tuple[bytes, bytes]: ...
def set_default_device(device: Device, /) -> None: ...
def swap_max_tier(tier: int, /) -> int: ...
def set_profiling(enabled: bool, /) -> None: ...
def plan_faults(kind: int, spared: int, count: int, /) -> int:
    """For the tests: see csrc/gpu/faults.h."""

def live_allocations() -> int: ...
def asarray(
    obj: object, dtype: DTypeLike | None, device: Device | None, copy: bool | None, /
) -> Array: ...
def upload(values: object, device: Device, /) -> Array:
    """asarray, but never traced: the result has values of its own, under jit too."""

def empty(shape: _Shape, dtype: DTypeLike | None, device: Device | None, /) -> Array: ...
def promote(a: DTypeLike, b: DTypeLike, device: Device | None, /) -> np.dtype[Any]:
    """NumPy's promotion, with bfloat16, and float32 for a float64 that the device lacks."""

def iota(length: int, dtype: DTypeLike | None, device: Device | None, /) -> Array:
    """0, 1, 2, ..., in the device's default integer unless a dtype is given."""

def strided(x: Array, shape: Sequence[int], strides: Sequence[int], offset: int, /) -> Array:
    """A view within the span of `x`. The strides and the offset from x's start count elements.

    A view that repeats elements along an axis cannot be written.
    """

def readable(obj: object, /) -> Any: ...
def overlap(a: Array, b: Array, /) -> bool: ...
def refuse_complex(what: str, /, *operands: object) -> None:
    """Raises TypeError if an operand is a complex number or array, or holds one."""

def as_pairs(z: Array, /) -> Array:
    """A real view of complex values, whose last axis has the two parts."""

def as_complex(pairs: Array, /) -> Array:
    """The inverse of `as_pairs`: a view where the strides allow one."""

def reinterpret(x: Array, dtype: DTypeLike | None, /) -> Array:
    """The same bytes as another dtype, as `ndarray.view` gives them."""

def reduce(
    name: Literal["sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin"],
    x: Array,
    axes: Sequence[int],
    keepdims: bool,
    dtype: DTypeLike | None,
    /,
) -> Array: ...
def scan(
    name: Literal["sum", "prod", "max", "min"],
    x: Array,
    axis: int,
    dtype: DTypeLike | None,
    include_initial: bool,
    /,
) -> Array: ...
def sort(
    x: Array, descending: bool, keep: int, values: bool, positions: bool, /
) -> tuple[Array, ...]:
    """The first `keep` of each stably sorted row: values, positions or both. NaN is largest."""

def fft(
    x: Array,
    axis: int,
    length: int,
    kept: int,
    parts: int,
    inverse: bool,
    scale: float,
    doubles: bool,
    /,
) -> Array: ...
def search(haystack: Array, needles: Array, right: bool, /) -> Array:
    """searchsorted, for a 1-d haystack and needles of the same dtype."""

def gather(x: Array, positions: Array, clips: bool = ..., /) -> Array:
    """result[p] = x[positions[p], p], with broadcasting.

    A position out of range gives 0. With `clips`, it and a negative one read the nearer end.
    """

def scatter(x: Array, positions: Array, values: Array, /) -> None:
    """x[positions[p], p] = values[p], with broadcasting. A position out of range is skipped."""

def sum_runs(values: Array, starts: Array, ends: Array, /) -> None: ...
def run_linalg(
    file: str,
    name: str,
    operands: tuple[Array, ...],
    inputs: int,
    defines: dict[str, int],
    threads: int,
    team: int,
    tasks: int,
    numbers: tuple[int, ...],
    cost: float,
    /,
) -> None: ...
def tally(
    totals: Array, keys: Array, weights: Array | None, edges: Array | None, stray: Array | None, /
) -> None:
    """csrc/ops/array/tally.h describes these."""

def can_tally(totals: Array, /) -> bool: ...
def check_range(
    values: Array, low: int, end: int, kind: int, detail: int, /, *dependents: Array
) -> None: ...
def draw(
    state: Array, distribution: int, shape: _Shape, dtype: DTypeLike, low: int, span: int, /
) -> Array: ...
def trace(
    name: str, function: Callable[..., tuple[Array, ...]], inputs: tuple[Array, ...], /
) -> Graph: ...
def is_tracing() -> bool: ...
def trace_version(x: Array, /) -> tuple[int, int, int]: ...
def all_arrays(items: tuple[object, ...], /) -> bool: ...
def is_placeholder(x: object, /) -> bool:
    """Whether it is an Array that a trace has made."""

def first_change(reads: tuple[Any, ...], arguments: object, held: object, /) -> int:
    """Repeats the reads of _reads.py. The number of the first result that differs, or 0."""

def signature(inputs: tuple[Array, ...], /) -> bytes:
    """All that a graph assumes about its inputs, the default device and the tier."""

def recorder() -> Any:
    """The tape that this thread's primitives are handed to, or None."""

def set_recorder(tape: object, /, *ignored: object) -> None: ...
def locate(x: Array, /) -> tuple[int, int]:
    """A number that only its buffer ever has, and its offset there in elements."""

def loss_gradient(
    logits: Array, activation: str, objective: _Objective, /
) -> tuple[Array, Array]: ...
def matmul(
    a: _Operand, b: _Operand, out: Array | None, dtype: DTypeLike | None, precision: str, /
) -> Array: ...
def tune_matmul(
    a: _Operand, b: _Operand, dtype: DTypeLike | None, precision: str, /
) -> list[tuple[str, str, int, float]]: ...

# The stride, the dilation, and the padding before and after.
_Slide: TypeAlias = tuple[tuple[int, int], tuple[int, int], tuple[int, int], tuple[int, int]]

def conv2d(
    x: _Operand,
    weight: _Operand,
    bias: _Operand | None,
    residual: _Operand | None,
    slide: _Slide,
    groups: int,
    activation: str | None,
    /,
) -> Array: ...
def pool2d(
    x: _Operand,
    size: tuple[int, int],
    slide: _Slide,
    averages: bool,
    rounds_up: bool,
    counts_padding: bool,
    /,
) -> Array: ...
def matmul_tiles() -> list[tuple[str, str]]: ...
def window_tiles() -> list[tuple[str, str]]: ...
def force_matmul_tile(index: int, splits: int, /) -> None: ...
@overload
def attention(
    q: _Operand,
    k: _Operand,
    v: _Operand,
    mask: _Operand | None,
    length: _Operand | None,
    scale: float | None,
    fill: float | None,
    causal: bool,
    /,
) -> Array: ...
@overload
def attention(
    q: _Operand,
    k: _Operand,
    v: _Operand,
    mask: _Operand | None,
    length: _Operand | None,
    scale: float | None,
    fill: float | None,
    causal: bool,
    gradients: tuple[Array, Array, Array, Array, Array],
    /,
) -> bool: ...
def linear(
    x: _Operand,
    weight: _Operand,
    bias: _Operand | None,
    activation: str | None,
    residual: _Operand | None,
    dtype: DTypeLike | None,
    precision: str,
    format: tuple[str, int, int] | None = None,
    /,
) -> Array: ...
def unpack(
    words: Array, inputs: int, format: tuple[str, int, int], dtype: DTypeLike, /
) -> Array: ...

positive: _Unary
negative: _Unary
abs: _Unary
sign: _Unary
square: _Unary
reciprocal: _Unary
floor: _Unary
ceil: _Unary
trunc: _Unary
rint: _Unary
sqrt: _Unary
cbrt: _Unary
exp: _Unary
exp2: _Unary
expm1: _Unary
log: _Unary
log2: _Unary
log10: _Unary
log1p: _Unary
sin: _Unary
cos: _Unary
tan: _Unary
asin: _Unary
acos: _Unary
atan: _Unary
sinh: _Unary
cosh: _Unary
tanh: _Unary
asinh: _Unary
acosh: _Unary
atanh: _Unary
erf: _Unary
relu: _Unary
sigmoid: _Unary
silu: _Unary
gelu: _Unary
isnan: _Unary
isinf: _Unary
isfinite: _Unary
signbit: _Unary
bitwise_invert: _Unary
logical_not: _Unary
add: _Binary
subtract: _Binary
multiply: _Binary
divide: _Binary
floor_divide: _Binary
remainder: _Binary
fmod: _Binary
pow: _Binary
maximum: _Binary
minimum: _Binary
fmax: _Binary
fmin: _Binary
atan2: _Binary
hypot: _Binary
logaddexp: _Binary
copysign: _Binary
nextafter: _Binary
bitwise_and: _Binary
bitwise_or: _Binary
bitwise_xor: _Binary
bitwise_left_shift: _Binary
bitwise_right_shift: _Binary
logical_and: _Binary
logical_or: _Binary
logical_xor: _Binary
equal: _Binary
not_equal: _Binary
less: _Binary
less_equal: _Binary
greater: _Binary
greater_equal: _Binary

def where(
    condition: _Operand, x1: _Operand, x2: _Operand, /, *, out: Array | None = None
) -> Array: ...
