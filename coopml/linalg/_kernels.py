"""Launching the kernels of shaders/linalg. They take arrays of three axes, mostly in place."""

from .. import _core
from .._core import Array

_SMALL = 8  # Matrices up to this size share a workgroup.
_PANEL = 32  # columns that LU and QR factor in one launch
_TRIANGLE = 64  # the side of a block of Cholesky's, and of a triangular solve
_TILE = 32  # the side of Jacobi's tiles
_HELD = 128  # bytes of a panel that a thread of LU holds in registers
_COLUMNS = 8  # that a thread holds, of a right-hand side or of exchanged rows


def _run(
    name: str,
    operands: tuple[Array, ...],
    tasks: int,
    work: int,
    threads: int,
    team: int = 0,
    numbers: tuple[int, int, int] = (0, 0, 0),
    inputs: int = 0,
    **defines: int,
) -> None:
    """`work` counts the multiply-adds in a task. The first `inputs` operands are only read."""
    dtype = operands[0].dtype
    is_complex = dtype.kind == "c"
    defines |= {f"REAL_f{8 * dtype.itemsize >> is_complex}": 1, "IS_COMPLEX": is_complex}
    # These kernels wait for memory and barriers far longer than they compute.
    cost = 4.0 * dtype.itemsize * tasks * work
    file = f"linalg/{name}.comp"
    team = team or threads
    _core.run_linalg(file, name, operands, inputs, defines, threads, team, tasks, numbers, cost)


def _fitting(a: Array, side: int, squares: float) -> int:
    """Halves `side` until so many padded squares fit into shared memory."""
    while squares * side * (side + 1) * a.dtype.itemsize > a.device.limits["max_shared_memory"]:
        side //= 2
    return side


def _most_threads(a: Array) -> int:
    return 1 << int(a.device.limits["max_workgroup_size"]).bit_length() - 1


def panel_width(a: Array) -> int:
    return _fitting(a, _PANEL, 1.5)


def triangle_side(a: Array) -> int:
    n = a.shape[1]
    return _SMALL if n <= _SMALL else _fitting(a, _TRIANGLE if n > 32 else 32, 1.1)


def tile_side(a: Array) -> int:
    n = a.shape[2]
    return _SMALL if n <= _SMALL else _fitting(a, _TILE if n > 16 else 16, 3.2)


def _panel_layout(a: Array, is_small: bool, is_short: bool) -> dict[str, int]:
    if is_small:
        threads = 64 if a.dtype.itemsize <= 8 else 32
        return {"threads": threads, "team": _SMALL, "SIDE": _SMALL, "WIDTH": _SMALL}
    limits = a.device.limits
    most = min(1024, limits["max_workgroup_size"], limits["max_shared_memory"] // 48)
    threads = 64 if is_short else 1 << most.bit_length() - 1
    return {"threads": threads, "team": threads, "SIDE": 0, "WIDTH": panel_width(a)}


def cholesky(a: Array, lower: Array, side: int) -> None:
    below = 0 if side == _SMALL else side // 2
    parts = min(side // 8, _most_threads(a) // (2 * side))
    team, slices = (side + below) * parts, max(-(-(a.shape[1] - side) // (below or 1)), 1)
    threads, tasks, numbers = team if below else 64, len(a) * slices, (slices, 0, 0)
    _run("cholesky", (a, lower), tasks, side**3, threads, team, numbers, 1, SIDE=side, BELOW=below)


def substitute(lower: Array, b: Array, side: int, unit_diagonal: bool = False) -> None:
    """Solves a lower triangular system."""
    columns = 1 if b.shape[2] == 1 else _COLUMNS
    tasks, work = len(b) * -(-b.shape[2] // columns), side * side * columns
    threads, numbers = 64 if side == _SMALL else side, (unit_diagonal, 0, 0)
    _run(
        "triangular", (lower, b), tasks, work, threads, side, numbers, 1, SIDE=side, COLUMNS=columns
    )


def lu(a: Array, pivots: Array, height: int) -> None:
    """`height` is that of the matrix's first panel, so that all of them share one kernel."""
    count, rows, columns = a.shape
    layout = _panel_layout(a, height <= _SMALL and columns <= 2 * _SMALL, height <= 128)
    items = 1 << ((height - 1) // layout["team"]).bit_length()
    run = min(max(_HELD // (items * a.dtype.itemsize), 1), 8 + layout["SIDE"])
    layout |= {"ITEMS": items, "RUN": run}
    _run("lu", (a, pivots), count, rows * columns**2, numbers=(0, 0, 0), **layout)


def exchange(a: Array, pivots: Array) -> None:
    side, tasks = panel_width(a), len(a) * -(-a.shape[2] // _COLUMNS)
    _run("exchange", (a, pivots), tasks, side * side, 2 * side, SIDE=side, COLUMNS=_COLUMNS)


def qr(a: Array, r: Array, t: Array) -> None:
    count, rows, columns = a.shape
    layout = _panel_layout(a, rows <= _SMALL, rows * columns <= 1024)
    _run("qr", (a, r, t), count, 2 * rows * columns**2, numbers=(0, 0, 0), **layout)


def jacobi(
    a: Array, left: Array, right: Array, moved: Array, round: int, sweeps: int, floor: int
) -> None:
    """Rotates the diagonal tiles of a round. Elements up to `2**floor` count as zero."""
    side = tile_side(a)
    team = min(side * side // 4, _most_threads(a))
    _run(
        "jacobi",
        (a, left, right, moved),
        len(right),
        8 * side**3 * min(sweeps, 8),
        max(team, 64),
        team,
        (round, sweeps, floor),
        SIDE=side,
        HERMITIAN=left is right,
    )


def rotate(a: Array, left: Array, right: Array, moved: Array, vectors: Array, round: int) -> None:
    side, hermitian = tile_side(a), left is right
    _run(
        "rotate",
        (a, left, right, moved, vectors),
        len(a) * (3 - hermitian) * moved.shape[2] ** 2,
        side**3 // 2,
        side * side // 16,
        numbers=(round, 0, 0),
        SIDE=side,
        HERMITIAN=hermitian,
    )
