"""The elementwise operations on complex values: their operands, arithmetic and comparisons."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from .. import _core
from .._array._dtypes import DType, device_of, promoted
from .._core import Array, Device, as_complex, as_pairs, hypot, isfinite, isinf, isnan, where
from .._functions._creation import as_operands, asarray, full, ones_like
from .._transforms import _rules  # noqa: F401
from .._transforms._jit import jit
from .._transforms._primitives import PRIMITIVES, Primitive, Rule, parameters_of
from . import _elementary
from ._parts import conjugate, has_nan, join, parts

# As in NumPy, whole powers below this are products, and so exact where those are.
_LONGEST_PRODUCT = 100


def apply(name: str, args: tuple[Any, ...], out: Array | None) -> Array:
    *operands, _ = as_operands(*args, out)
    device = device_of(*operands, out)
    shapes = [x.shape for x in operands if isinstance(x, Array)]
    if len({*shapes}) > 1:
        _check_shapes(name, shapes)
    for n in range(len(args)) if name.startswith("logical") else range(name == "where"):
        x = operands[n]
        operands[n] = x.astype(bool, copy=False) if isinstance(x, Array) else bool(x)
    dtype = promoted(operands, device)
    if dtype.kind != "c":  # Only a condition or `out` was.
        return cast("Array", getattr(_core, name)(*operands))
    if pairs := _acting_on_each_part(name, operands):
        if out is not None and out.dtype.kind == "c" and out.shape in shapes:
            getattr(_core, name)(*pairs, out=as_pairs(out))
            return out
        result = as_complex(getattr(_core, name)(*pairs))
    elif name not in _DEFINITIONS:
        raise TypeError(f"{name} takes real numbers, not complex ones")
    elif name == "pow" and (exponent := _small_integer(operands[1])) is not None:
        result = _whole_power(_on_device(operands[0], dtype, device), exponent, dtype)
    else:
        arrays = [_on_device(x, dtype, device) for x in operands]
        if name == "where" and not isinstance(operands[0], Array):
            arrays[0] = full((), operands[0], device=device)
        result = _evaluators[name](dtype, *arrays)
    return result if result.ndim or name == "where" else result[()]


def _check_shapes(name: str, shapes: list[tuple[int, ...]]) -> None:
    """The core would name the shapes of the pairs."""
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        listing = " and ".join(map(str, shapes))
        raise ValueError(f"{name}: shapes {listing} cannot be broadcast together") from None


def _acting_on_each_part(name: str, operands: list[Any]) -> list[Any] | None:
    """The operands of the same operation on real values, if that gives both parts."""
    found = [isinstance(x, Array) and x.dtype.kind == "c" for x in operands]
    if name in ("positive", "negative", "rint", "add", "subtract") and all(found):
        return [*map(as_pairs, operands)]
    if name == "multiply" and found == [False, True]:
        operands = operands[::-1]
    elif name not in ("multiply", "divide") or found != [True, False]:
        return None
    z, factor = operands
    if isinstance(factor, complex | np.complexfloating):
        return None
    return [as_pairs(z), factor[..., None] if isinstance(factor, Array) else factor]


def _on_device(x: Any, dtype: DType, device: Device | None) -> Array:
    """A number is a constant of a user's trace. Otherwise it is data, so that no trace has it."""
    if isinstance(x, Array):
        return x
    return (
        full((), x, dtype, device=device)
        if _core.is_tracing()
        else asarray(x, dtype, device=device)
    )


def _small_integer(x: Any) -> int | None:
    is_small = not isinstance(x, Array) and not x.imag and abs(x.real) < _LONGEST_PRODUCT
    return int(x.real) if is_small and x.real == int(x.real) else None


@jit
def _whole_power(z: Array, exponent: int, dtype: DType) -> Array:
    z = z.astype(dtype, copy=False)
    result = z.copy() if exponent else ones_like(z)
    for bit in f"{abs(exponent):b}"[1:]:
        result = _multiply(result, result)
        result = _multiply(result, z) if bit == "1" else result
    return _core.reciprocal(result) if exponent < 0 else result


def _multiply(a: Array, b: Array) -> Array:
    (x, y), (u, v) = parts(a), parts(b)
    return join(x * u - y * v, x * v + y * u)


def _divide(a: Array, b: Array) -> Array:
    """Smith's method, which squares nothing that could overflow."""
    (x, y), (u, v) = parts(a), parts(b)
    is_wide = abs(u) >= abs(v)
    large, small = where(is_wide, u, v), where(is_wide, v, u)
    ratio = where(small == 0, 0, small / large)
    scale = where(large == 0, 0, large + small * ratio)
    c, s = where(is_wide, 1, ratio), where(is_wide, ratio, 1)
    return join((x * c + y * s) / scale, (y * c - x * s) / scale)


def _sign(a: Array) -> Array:
    x, y = parts(a)
    scale = where(isinf(hypot(x, y)), np.float32(0.5), 1)
    length = hypot(x * scale, y * scale)

    def unit(own: Array, other: Array) -> Array:
        return where(
            (length == 0) | (isinf(own) & isfinite(other)), _core.sign(own), own * scale / length
        )

    return join(unit(x, y), unit(y, x))


def _power(a: Array, b: Array) -> Array:
    at_zero = where(parts(b)[0] > 0, a * 0, complex(math.nan, math.nan))
    return where(b == 0, 1, where(a == 0, at_zero, _core.exp(b * _core.log(a))))


def _in_order(strictly: Callable[..., Array], tie: Callable[..., Array]) -> Callable[..., Array]:
    """NumPy's order: by the real parts, and then by the imaginary ones."""

    def compare(a: Array, b: Array) -> Array:
        (x, y), (u, v) = parts(a), parts(b)
        return where(x == u, tie(y, v), strictly(x, u) & ~(isnan(y) | isnan(v)))

    return compare


def _by_parts(test: Callable[..., Array], combine: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: combine(*map(test, *map(parts, operands)))


def _where(condition: Array, a: Array, b: Array) -> Array:
    return as_complex(where(condition[..., None], as_pairs(a), as_pairs(b)))


def _with_rules(name: str, definition: Callable[..., Array], rules: list[Rule]) -> Primitive:
    """Its branches are chosen for accuracy and special values, and would give wrong gradients."""
    return Primitive(name, jit(definition), ("a", "b"), rules=rules)


def _rule(function: Callable[..., Array]) -> list[Rule]:
    return [Rule(("a",), parameters_of(function)[1:], function)]


def _holomorphic(name: str, definition: Callable[..., Array]) -> Primitive:
    """The gradient is `dy * conj(f'(a))`, which is the real rule at the conjugates."""

    def at_conjugates(rule: Callable[..., Array], dy: Array, /, **values: Array) -> Array:
        return rule(dy, **{key: conjugate(z) for key, z in values.items()})

    rules = PRIMITIVES[name].rules
    if name == "asinh":  # The real rule takes a hypotenuse.
        rules = _rule(lambda dy, a: dy / _core.sqrt(1 + a * a))
    rules = [
        rule._replace(function=functools.partial(at_conjugates, rule.function)) for rule in rules
    ]
    return _with_rules(name, definition, rules)


def _per_length(z: Array, a: Array) -> Array:
    """`z / abs(a)`, and zero where `a` is, as in PyTorch."""
    return where(a == 0, 0, z / where(a == 0, 1, abs(a)))


angle = _with_rules(
    "angle",
    lambda a: _core.atan2(*parts(a)[::-1]),
    _rule(lambda dy, a: _per_length(_core.sign(a) * dy * 1j, a)),
)

_HOLOMORPHIC: dict[str, Callable[..., Array]] = {
    **_elementary.FUNCTIONS,
    "divide": _divide,
    "reciprocal": lambda a: _divide(full((), 1, a.dtype, device=a.device), a),
    "pow": _power,
}
_DEFINITIONS: dict[str, Callable[..., Array]] = {
    **{name: _holomorphic(name, each) for name, each in _HOLOMORPHIC.items()},
    **{name: getattr(_core, name) for name in ("positive", "negative", "rint", "add", "subtract")},
    "multiply": _multiply,
    "square": lambda a: _multiply(a, a),
    "abs": _with_rules("abs", lambda a: hypot(*parts(a)), _rule(lambda dy, a: _core.sign(a) * dy)),
    "sign": _with_rules(
        "sign", _sign, _rule(lambda dy, a, y: _per_length(y * parts(dy * conjugate(y))[1] * 1j, a))
    ),
    "isnan": has_nan,
    "isinf": _by_parts(isinf, _core.logical_or),
    "isfinite": _by_parts(isfinite, _core.logical_and),
    "equal": _by_parts(_core.equal, _core.logical_and),
    "not_equal": _by_parts(_core.not_equal, _core.logical_or),
    "less": _in_order(_core.less, _core.less),
    "less_equal": _in_order(_core.less, _core.less_equal),
    "greater": _in_order(_core.greater, _core.greater),
    "greater_equal": _in_order(_core.greater, _core.greater_equal),
    "maximum": lambda a, b: _where(has_nan(a) | (a >= b), a, b),
    "minimum": lambda a, b: _where(has_nan(a) | (a <= b), a, b),
    "fmax": lambda a, b: _where(has_nan(b) | (a >= b), a, b),
    "fmin": lambda a, b: _where(has_nan(b) | (a <= b), a, b),
    "where": _where,
}


def _evaluator(name: str) -> Callable[..., Array]:
    def evaluate(dtype: DType, *operands: Array) -> Array:
        first = int(name == "where")
        promoted = (x.astype(dtype, copy=False) for x in operands[first:])
        return _DEFINITIONS[name](*operands[:first], *promoted)

    evaluate.__name__ = name  # Profiles show it.
    return jit(evaluate)


_evaluators = {name: _evaluator(name) for name in _DEFINITIONS}
