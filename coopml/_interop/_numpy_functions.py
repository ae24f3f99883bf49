"""What NumPy's functions do with an Array: they call coopml's function of the same name.

Operands go by position and options by name. What needs more than that is in _numpy_forms.py.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from .._array._dtypes import is_float, result_type
from .._core import Array
from ._numpy_forms import FORMS, lacking, store

Function: TypeAlias = Callable[..., Any]

# coopml imports this module, and then puts itself here.
namespace = ModuleType("coopml")

# The same name, for another job.
_UNRELATED = {"load", "save"}
_RENAMED = {"newshape": "shape"}
# These choose an algorithm or a subclass, and no value depends on them.
_HINTS = {"kind", "max_work", "overwrite_input", "sorted", "subok"}
# Every result meets these.
_IMPLIED = {"order": "C", "where": True}
# Reductions and `take` cast to `out` whatever its dtype. These do not.
_CAST_WITHIN_KIND = {np.around, np.dot, np.einsum, np.outer, np.round}
_NEED_FLOATS = {np.mean, np.nanmean, np.nanstd, np.nanvar, np.std, np.var}
_UNSET = np._NoValue
_NUMPYS_OWN = np.ndarray.__array_function__


def array_function(
    x: Array,
    function: Function,
    types: Collection[Any],
    args: tuple[Any, ...],
    options: Mapping[str, Any],
    /,
) -> Any:
    if any(t is not Array and t.__array_function__ is not _NUMPYS_OWN for t in types):
        return NotImplemented
    return translation(function).call(x, args, options)


@functools.cache
def counterpart(function: Function) -> Function | None:
    """Our function for one of NumPy's functions or ufuncs, if we have one."""
    if function in FORMS:
        return FORMS[function]
    name, module = function.__name__, getattr(function, "__module__", None)
    if module in ("numpy.fft", "numpy.linalg"):
        ours = getattr(getattr(namespace, module.removeprefix("numpy.")), name, None)
    elif module == "numpy.lib.stride_tricks":
        ours = getattr(namespace.lib.stride_tricks, name, None)
    else:
        is_named = name not in _UNRELATED and getattr(np, name, None) is function
        ours = getattr(namespace, name, None) if is_named else None
    return ours if inspect.isroutine(ours) and ours is not function else None


class _Translation:
    """How the arguments of one of NumPy's functions become those of ours."""

    def __init__(self, function: Function) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        if not (target := counterpart(function)):
            raise lacking(self._name)
        self._function, self._target = function, target
        self._theirs = inspect.signature(self._target)
        self._ours = self._theirs.parameters
        # np.zeros and its kind have no operand. They come here through `like=`, without it.
        self._creates = not isinstance(function, type(np.sum))
        # NumPy's C functions have signatures only since version 2.4.
        with contextlib.suppress(ValueError):
            self._theirs = self._theirs if self._creates else inspect.signature(function)
        named = {name for name, p in self._ours.items() if p.kind is not p.POSITIONAL_ONLY}
        self._alike = (named & self._theirs.parameters.keys()) - {"out"}
        # Such a function takes NumPy's arguments as they are. `clip` has a ufunc's `out`.
        self._takes_all = function is np.clip or [*self._ours] == ["args", "options"]

    def call(self, x: Array, args: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
        if self._takes_all:
            return self._target(*args, **options)
        if self._creates:
            options = {k: v for k, v in options.items() if not _is_implied(k, v)}
            options["device"] = x.device
        # Binding costs more than a small operation does, and x.sum(axis=0) needs none.
        plain = len(args) == 1 and options.keys() <= self._alike
        if plain and all(value is not _UNSET for value in options.values()):
            return self._target(*args, **options)
        operands, keywords, out = self._arguments(args, options)
        if out is None:
            return self._target(*operands, **keywords)

        if not isinstance(out, Array | np.ndarray):
            raise TypeError(f"{self._name}: out must be an array, not {type(out).__name__}")
        # As in NumPy, a wider `out` widens the accumulator too.
        arrays = [each for each in operands if isinstance(each, Array | np.ndarray)]
        if "dtype" in self._ours and keywords.get("dtype") is None:
            dtype = result_type(*arrays, out)
            if is_float(dtype) or self._function not in _NEED_FLOATS:
                keywords["dtype"] = dtype
        result = self._target(*operands, **keywords)
        if out.shape != result.shape:
            raise ValueError(f"{self._name}: out has shape {out.shape}, not {result.shape}")
        store(out, result, "same_kind" if self._function in _CAST_WITHIN_KIND else "unsafe")
        return out

    def _arguments(
        self, args: tuple[Any, ...], options: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any], Any]:
        try:
            bound = self._theirs.bind(*args, **options).arguments
        except TypeError as error:
            raise lacking(f"this form of {self._name} ({error})") from None
        operands: list[Any] = []
        given: dict[str, Any] = {}
        for name, value in bound.items():
            theirs = self._theirs.parameters[name]
            if theirs.kind is theirs.VAR_POSITIONAL:
                operands += value
            elif theirs.kind is theirs.VAR_KEYWORD:
                given |= value
            elif theirs.kind is theirs.POSITIONAL_ONLY or self._is_operand(theirs):
                operands.append(value)
            elif value is not _UNSET and (name in self._ours or not same(value, theirs.default)):
                given[name] = value

        out, keywords = given.pop("out", None), {}
        for name, value in given.items():
            if _RENAMED.get(name, name) in self._ours:
                keywords[_RENAMED.get(name, name)] = value
            elif name not in _HINTS and not _is_implied(name, value):
                raise lacking(f"the argument {name!r} of {self._name}")
        return operands, keywords, out

    def _is_operand(self, theirs: inspect.Parameter) -> bool:
        ours = self._ours.get(theirs.name)
        return theirs.default is theirs.empty and not (ours and ours.kind is ours.KEYWORD_ONLY)


translation = functools.cache(_Translation)


def same(value: object, default: object) -> bool:
    """Whether an argument has its default value. An array never does."""
    return value is default or (isinstance(value, str | int | float) and value == default)


def _is_implied(name: str, value: object) -> bool:
    return name in _IMPLIED and same(value, _IMPLIED[name])
