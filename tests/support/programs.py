"""Running a short array program with NumPy and with coopml, and comparing all that it leaves."""

import re
import textwrap
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

import coopml as cm
from reference import assert_same, whole

_LARGEST = 2**20


class InexactError(ArithmeticError):
    """The program's values could depend on the order of a sum, or on a fused multiplication."""


@dataclass(frozen=True)
class Program:
    """A function's body, a statement to a line, in which `xp` is the namespace.

    `arguments` and `captured` give (dtype, shape) by name, or (dtype, shape, step) for a view into
    longer rows, at another place in each call. Captured arrays are closed over, and keep their
    values from call to call. With `alias`, a third call gets the input of the second name as the
    argument of the first.
    """

    arguments: dict
    captured: dict
    body: str
    returns: tuple
    alias: tuple = ()
    seed: int = 0

    @property
    def lines(self):
        return textwrap.dedent(self.body).strip().splitlines()

    def script(self, jit):
        """Python that repeats the check, with this folder on its path."""
        body = textwrap.indent("\n".join(self.lines), " " * 8)
        texts = {name: repr(value) for name, value in vars(self).items()}
        texts["body"] = f'"""\n{body}\n    """'
        listed = "".join(f"    {name}={text},\n" for name, text in texts.items())
        return (
            f"from programs import Program, check\n\n"
            f"program = Program(\n{listed})\ncheck(program, jit={jit})"
        )


def check(program, jit):
    """All arguments, captured arrays and results of all calls end as they do with NumPy."""
    expected = with_numpy(program)
    actual = _calls(program, cm.asarray, lambda captured: _function(program, captured, jit))
    for name, array in expected.items():
        assert_same(actual[name], array, f"in {name}")
    # Arrays that share memory get the later of their values, and no others may.
    for seed, (name, array) in enumerate(expected.items()):
        if array.flags.writeable:
            array[...] = actual[name][...] = whole(array.shape, array.dtype, seed)
    for name, array in expected.items():
        assert_same(actual[name], array, f"in {name}, after every array was overwritten")


def with_numpy(program):
    """What the calls leave, by name. Raises InexactError unless there is one right answer."""
    # NumPy can miss the overlap in an assignment between vectors, such as x[::2] = x[:4].
    lines = [re.sub(r"\] = (.*)", r"] = _copy(\1)", line) for line in program.lines]
    statements = [(compile(line, "<program>", "exec"), line) for line in lines]

    def make(captured):
        def function(*arguments):
            scope = dict(zip(program.arguments, arguments, strict=True)) | captured
            for code, line in statements:
                execute(code, scope, _EXACT_NUMPY)
                if (name := re.match(r"\w+", line)[0]) != "del":
                    _require(np.abs(scope[name].astype(float)) <= _LARGEST)
            return tuple(scope[name] for name in program.returns)

        return function

    return _calls(program, np.asarray, make)


def execute(statement, scope, xp=np):
    with np.errstate(all="ignore"):
        exec(statement, {"xp": xp, "_copy": lambda x: x.copy() if np.ndim(x) else x}, scope)


def shrink(program, jit):
    """The program without the parts that its failure does not need."""
    kind = type(_failure(program, jit))
    while smaller := next((p for p in _smaller(program) if type(_failure(p, jit)) is kind), None):
        program = smaller
    return program


def _smaller(program):
    if program.alias:
        yield replace(program, alias=())
    for name in program.returns:
        yield replace(program, returns=tuple(each for each in program.returns if each != name))
    lines = program.lines
    for i in reversed(range(len(lines))):
        # What the line read may be wrong already, so those arrays are returned in its place.
        read = set(re.findall(r"\bt\d+", lines[i])) | set(program.returns)
        body = "\n".join(lines[:i] + lines[i + 1 :])
        made = re.findall(r"^(t\d+) = ", body, re.MULTILINE)
        for wanted in (program.returns, read):
            yield replace(program, body=body, returns=tuple(n for n in made if n in wanted))
    for field in ("arguments", "captured"):
        inputs = getattr(program, field)
        for name in inputs:
            yield replace(program, **{field: {k: v for k, v in inputs.items() if k != name}})


def _failure(program, jit):
    try:
        with_numpy(program)
    except (NameError, KeyError, IndexError, InexactError):
        return False
    try:
        check(program, jit)
    except Exception as error:
        return error
    return False


def _function(program, captured, jit):
    # A real function, so that its temporaries die as a user's do.
    returned = "".join(f"{name}, " for name in program.returns)
    body = "\n    ".join([*program.lines, f"return ({returned})"])
    names = ", ".join([*program.arguments, *captured])
    scope = {"xp": cm}
    exec(f"def function({names}):\n    {body}", scope)

    def function(*arguments):
        return scope["function"](*arguments, *captured.values())

    return cm.jit(function) if jit else function


def _calls(program, asarray, make_function):
    arrays = {}

    def make(name, call, dtype, shape, step=None):
        seed = [program.seed, call, *name.encode()]
        if step is None:
            return asarray(whole(shape, dtype, seed))
        # Moved by whole blocks of bytes, so that a trace is used again.
        start = program.seed % 3 + 64 * call
        rows = asarray(whole((*shape[:-1], abs(step) * (shape[-1] + 256)), dtype, seed))
        arrays[f"the rows around {name} of call {call}"] = rows
        return rows[..., ::step][..., start : start + shape[-1]]

    def fresh(inputs, call):
        return {name: make(name, call, *layout) for name, layout in inputs.items()}

    captured = fresh(program.captured, 0)
    function = make_function(captured)
    arrays |= captured
    for call in range(1, 4 if program.alias else 3):
        arguments = fresh(program.arguments, call)
        if call == 3:
            name, source = program.alias
            arguments[name] = (arguments | captured)[source]
        results = dict(zip(program.returns, function(*arguments.values()), strict=True))
        arrays |= {f"{name} of call {call}": x for name, x in (arguments | results).items()}
    return arrays


def _require(condition):
    if not np.all(condition):
        raise InexactError


def _summing(function, half_limit):
    """`function`, for as long as its sums are exact in any order."""

    def checked(*arrays, **options):
        result = function(*arrays, **options)
        sizes = [np.abs(x.astype(float)) for x in arrays]
        summed = np.sum if function is np.mean else function
        limit = half_limit if result.dtype == np.float16 else _LARGEST
        _require(summed(*sizes, **options | {"dtype": float}) <= limit)
        return result

    return checked


# NumPy may keep a sum in float16, though not a product's.
_EXACT_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in np.__all__ if name in vars(np)}
    | {name: _summing(getattr(np, name), 2**11) for name in ("sum", "mean", "cumulative_sum")}
    | {"matmul": _summing(np.matmul, _LARGEST)}
)
