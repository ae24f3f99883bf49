"""The limits of docs/limits.md on text and graphs, and work in proportion to size below them."""

import sys

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from coopml._kernel._arguments import DTYPES, ScalarArgument
from coopml._kernel._cost import estimate
from coopml._kernel._rewrite import Rewriter
from coopml._kernel._text import Text
from coopml._kernel._tokens import Part
from onnx_graphs import build, weight


def test_layers_and_operands():
    with pytest.raises(ValueError, match="at most 4096 layers, not 4097"):
        nn.MLP([2] * 4098)
    with pytest.raises(ValueError, match="1 to 64 operands, not 65"):
        cm.einsum(",".join("i" * 65), *[np.ones(2, np.float32)] * 65)


@pytest.mark.parametrize(
    ("opening", "closing", "count", "message"),
    [
        ("{", "}", 1001, "nested more than 1000 deep"),
        ("if (true) ", "", 1001, "nested more than 1000 deep"),
        ("do ", " while (false);", 1001, "nested more than 1000 deep"),
    ],
)
def test_kernel_text(opening, closing, count, message):
    with pytest.raises(cm.CompileError, match=message):
        cm.Kernel(opening * count + "x[i] = 1.0;" + closing * count)(1, x=cm.empty(1, cm.float32))


MAX = "#define MAX(a, b) /* twice\n each */ \\\n ((a) > (b) ? (a) : (b))\n"
DOUBLING = "".join(f"#define A{k} A{k + 1} A{k + 1}\n" for k in range(60))
SQUARING = "".join(f"#define F{k + 1}(x) F{k}(F{k}(x))\n" for k in range(60)) + "#define F0(x) x x"


@pytest.mark.parametrize(
    ("header", "body", "message"),
    [
        (MAX, "\n" + "MAX(1, " * 40 + "1" + ")" * 40, "16,777,216 characters\nin the body, line 2"),
        (DOUBLING, "A0", "16,777,216 characters"),
        (SQUARING, "F60(1)", "16,777,216 characters"),
        (DOUBLING + "#define DROP(x)", "DROP(A0)", "16,777,216 characters"),
        (MAX + "#define F(x) x", "F(" * 5000 + ")" * 5000, "nested more than 1000 deep"),
        (MAX + "#if " + "- " * 10**5 + "1\n#endif", "", "directive .*\nin the header, line 4"),
        (DOUBLING + "#define A60 (\n#if A40\n#endif", "", "directive expands to more than 10,000"),
    ],
    ids=["calls", "names", "definitions", "unused", "depth", "condition", "condition's macros"],
)
def test_macros_are_refused_before_they_are_expanded(header, body, message):
    with pytest.raises(cm.CompileError, match=message):
        cm.Kernel(body, header=header)(1)


def test_macros_that_are_passed_by_name_are_refused_afterwards(monkeypatch):
    monkeypatch.setattr("coopml._kernel._macros._LONGEST_EXPANSION", 1000)
    header = "#define TWICE(f) f(f(;))\n#define MANY(x) " + "x " * 40
    with pytest.raises(cm.CompileError, match=r"expand to more than 1,000 characters$"):
        cm.Kernel("TWICE(MANY)", header=header)(1)


def test_macros_below_the_limits_work():
    header = MAX + DOUBLING + "#define x x\n#if " + "(" * 4000 + "1" + ")" * 4000 + "\n#endif"
    header += "\n#ifndef A0\n#elif defined(A0) && defined A1\n#undef A1\n#endif"
    x = cm.zeros(1, cm.int32)
    cm.Kernel("x[i] = " + "MAX(3, " * 5 + "7" + ")" * 5 + ";  // A0", header=header)(1, x=x)
    assert x.tolist() == [7]


def test_onnx_nodes(monkeypatch):
    monkeypatch.setattr("coopml.onnx._validity.MOST_NODES", 2)
    with pytest.raises(ValueError, match="has 3 nodes, and the limit is 2"):
        cm.onnx.load(build("(float x) => (float y) { a = Neg(x)  b = Abs(a)  y = Neg(b) }"))


def test_nested_configurations():
    encoding = {}
    for _ in range(65):
        encoding = {"otype": "Composite", "nested": [encoding]}
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        nn.from_config({"encoding": encoding}, 2, 3)


def lines_run(work):
    """A measure of time that a busy machine does not disturb."""
    count, before = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def rewriting(body, header=""):
    arguments = {"x": ScalarArgument("x", "float", DTYPES["float32"], "value", "f")}
    return lambda: Rewriter(
        Text(Part("", header), Part("", body)), "p", arguments, {}, [], (), True
    )


def estimating(n):
    """Functions that each call the one before in loops over several arguments."""
    arguments = {k: ScalarArgument(k, "int", DTYPES["int32"], k, "i") for k in "abc"}
    loops = "".join(f"for (int k = 0; k < {bound}; k++) f{{0}}();" for bound in arguments)
    header = "".join(f"void f{k + 1}() {{ {loops.format(k)} }}" for k in range(n))
    return lambda: estimate(Text(Part("", header), Part("", f"f{n}();")), arguments, {}, None)


def loading(n):
    """Pairs of projections of one input, which are merged."""
    layer = "a{0} = MatMul(x{0}, v{0})  b{0} = MatMul(x{0}, w{0})  x{1} = Add(a{0}, b{0}) "
    nodes = "".join(layer.format(k, k + 1) for k in range(n))
    weights = {f"{name}{k}": weight(2, 2) for name in "vw" for k in range(n)}
    model = build(f"(float[1, 2] x0) => (float[1, 2] x{n}) {{ {nodes} }}", **weights)
    return lambda: cm.onnx.load(model)


@pytest.mark.parametrize(
    ("job", "size"),
    [
        (lambda n: rewriting("{ float x = 1.0; x += x; }" * n), 20),
        (lambda n: rewriting(f"float a[] = float[]({'x, ' * n} x);"), 20),
        (lambda n: rewriting("f(x);" * n, "void f(float a);" * n), 20),
        (lambda n: rewriting("for (int k = 0; k < 1; k++) " * n + ";"), 20),
        (lambda n: rewriting("M(x, 1);" * n, "#define M(a, b) a + b\n" * n), 20),
        (estimating, 40),
        (loading, 15),
        (lambda n: lambda: nn.Sequential(*[nn.Linear(2, 2)] * n), 20),
        (lambda n: lambda: nn.MLPBank([nn.Linear(2, 2)] * n), 20),
    ],
    ids=["scopes", "list", "overloads", "loops", "macros", "cost", "onnx", "sequential", "bank"],
)
def test_ten_times_the_size_is_ten_times_the_work(job, size):
    job(1)()  # Imports and caches.
    assert lines_run(job(10 * size)) < 11 * lines_run(job(size))
