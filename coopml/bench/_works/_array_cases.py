"""The work of the array/, fft/, linalg/ and jit/ cases. `xp` is a library's namespace."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ._formula import Binned, ByColumn, Factoring, Flat, Formula, Ordering, Whole

_SIDE = 8192
_ROWS = {"1024": (1024, "float32"), "8192": (8192, "float32"), "float16": (4096, "float16")}
_SMALL: dict[str, Any] = {"columns": 64, "size": 32 * 64, "jit": True}


def _row(
    text: str,
    function: Callable[..., Any],
    kind: type[Formula] = Formula,
    columns: int = _SIDE,
    size: int = 2**26,
    **fields: Any,
) -> Formula:
    return kind(size // columns, columns=columns, text=text, function=function, **fields)


def _along_rows(name: str, function: Callable[..., Any], operands: str) -> dict[str, Formula]:
    text = name.replace("-", " ")
    return {
        f"array/{name}-{label}": _row(
            text, function, columns=columns, terms=columns, dtype=dtype, operands=operands
        )
        for label, (columns, dtype) in _ROWS.items()
    }


def _binned(text: str, function: Callable[..., Any], bins: int, **fields: Any) -> Formula:
    text = f"{text}, {bins} bins"
    return _row(text, partial(function, bins=bins), Binned, bins=bins, **fields)


def _histogram(xp: Any, x: Any, bins: int) -> Any:
    return xp.count_bins(x, bins, (-4.0, 4.0))


def _bincount(xp: Any, positions: Any, bins: int) -> Any:
    return xp.bincount(positions, minlength=bins)


def _add_at(xp: Any, positions: Any, x: Any, bins: int) -> Any:
    return xp.add_at(positions, x, bins)


def _transposed(xp: Any, x: Any) -> Any:
    # A plain copy may keep the order in memory. Flattening has to move the values, in any library.
    return x.T.reshape(-1).reshape(x.shape[::-1])


def _eight(xp: Any, a: Any, b: Any) -> Any:
    return (xp.tanh(a * b + 0.5) * a - xp.sqrt(abs(b))) * 2


def _hundred(xp: Any, x: Any, gain: Any, shift: Any) -> Any:
    for _ in range(20):
        x = x + 0.01 * xp.tanh(x * gain + shift)
    return x


def _blocks(xp: Any, x: Any, *parameters: Any) -> Any:
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        y = xp.tanh(x @ weight + bias)
        y = y - xp.mean(y, axis=-1, keepdims=True)
        x = x + y / xp.sqrt(xp.mean(y * y, axis=-1, keepdims=True) + 1e-5)
    return x


def _fourier(name: str, text: str, kind: type[Formula]) -> Formula:
    """Of 4096 x 4096 complex values, which the inputs and the results hold as pairs of reals."""

    def function(xp: Any, x: Any) -> Any:
        z = x.view(xp.complex64 if x.itemsize == 4 else xp.complex128)
        return getattr(xp.fft, name)(z).view(x.dtype)

    return _row(f"{text} of pairs", function, kind, size=2**25, terms=24)


# Vectors are computed too, but only the values are unique enough to compare.
_FACTORINGS: dict[str, tuple[str, Callable[..., Any]]] = {
    "cholesky": ("p", lambda xp, a: xp.linalg.cholesky(a)),
    "solve": ("ab", lambda xp, a, b: xp.linalg.solve(a, b)),
    "eigh": ("p", lambda xp, a: xp.linalg.eigh(a)[0]),
    "svd": ("x", lambda xp, a: xp.linalg.svd(a, full_matrices=False)[1]),
}


def _factoring(name: str, rows: int, columns: int, count: int = 1) -> Formula:
    operands, function = _FACTORINGS[name]
    fields: dict[str, Any] = {"text": name, "function": function, "operands": operands}
    # The peers' Jacobi rotations leave errors that grow with the side, not with its root.
    return Factoring(
        rows, columns=columns, count=count, terms=(4 * min(columns, 256)) ** 2, **fields
    )


FORMULAS = {
    "array/add": _row("sum of two arrays", lambda xp, a, b: a + b, operands="xx", terms=1),
    "array/cast": _row("cast to float16", lambda xp, x: xp.astype(x, xp.float16)),
    "array/transpose": _row("transposing copy", _transposed, ByColumn),
    "array/sum-0": _row("column sums", lambda xp, x: xp.sum(x, axis=0), ByColumn, terms=_SIDE),
    "array/sum-1": _row("row sums", lambda xp, x: xp.sum(x, axis=1), terms=_SIDE),
    "array/sum-all": _row("sum", lambda xp, x: xp.sum(x), Whole, terms=2 * _SIDE),
    **_along_rows("softmax", lambda xp, x: xp.softmax(x, axis=-1), "x"),
    **_along_rows("layer-norm", lambda xp, x, weight, bias: xp.layer_norm(x, weight, bias), "xvv"),
    "array/sort": _row("sort", lambda xp, x: xp.sort(x), Flat, size=2**24),
    "array/argsort": _row("argsort", lambda xp, x: xp.argsort(x), Ordering, size=2**24),
    "array/cumsum": _row(
        "cumulative sum", lambda xp, x: xp.cumulative_sum(x), Flat, size=2**24, terms=2**24
    ),
    "array/histogram": _binned("histogram", _histogram, 256),
    "array/bincount": _binned("bincount", _bincount, 1024, operands="i"),
    "array/add-at": _binned("add.at", _add_at, 2**20, operands="ix", terms=2**12),
    "array/add-at-few": _binned("add.at", _add_at, 1024, operands="ix", terms=2**18),
    "fft/rows": _fourier("fft", "row FFTs", Formula),
    "fft/image": _fourier("fft2", "2-D FFT", Whole),
    "linalg/cholesky": _factoring("cholesky", 4096, 4096),
    "linalg/solve": _factoring("solve", 4096, 4096),
    "linalg/eigh": _factoring("eigh", 1024, 1024),
    "linalg/svd": _factoring("svd", 100_000, 256),
    **{f"linalg/{name}-8": _factoring(name, 8, 8, 2**16) for name in ("solve", "eigh", "svd")},
    "jit/chain": _row("chain of 8 operations", _eight, operands="xx", terms=8, jit=True),
    "jit/elementwise": _row("100 operations", _hundred, operands="xxx", terms=100, **_SMALL),
    "jit/mixed": _row("10 blocks", _blocks, operands="x" + "wv" * 10, terms=10 * 128, **_SMALL),
}
