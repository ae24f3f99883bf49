"""Kernel: arguments, names, errors and launches. Networks are in test_kernel_networks.py."""

import contextlib
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import coopml as cm
from processes import run_isolated, run_script
from reference import DTYPES, assert_same, bfloat16, normal, sample, whole

AXPY = "out[i] = a * x[i] + y[i];"


def floats(*shape):
    return cm.zeros(shape, dtype=cm.float32)


def ints(*shape):
    return cm.zeros(shape, dtype=cm.int32)


def device_dtypes():
    lacking = {"int64", "float64"} - set(cm.get_device().features)
    return [dtype for dtype in DTYPES if np.dtype(dtype).name.removeprefix("u") not in lacking]


@pytest.mark.parametrize("n", [0, 1, 127, 128, 129, 1000])
def test_exactly_n_threads_run(n):
    x, y, out = whole(1000, seed=1), whole(1000, seed=2), floats(1000)
    cm.Kernel(AXPY)(n, a=2.0, x=x, y=cm.asarray(y), out=out)
    assert_same(out, np.where(np.arange(1000) < n, 2 * x + y, 0))


def test_new_values_and_sizes_compile_nothing():
    cm.Kernel(AXPY)(3, a=1.0, x=floats(3), y=floats(3), out=floats(3))
    x, y, out = cm.asarray(whole((7, 9))), floats(70)[3:], floats(63)
    with cm.profile() as profile:
        cm.Kernel(AXPY, name="axpy")(63, a=-0.5, x=x, y=y, out=out)
    assert profile.compiled == 0
    assert [kernel.name for kernel in profile.kernels] == ["axpy"]
    assert_same(out, -0.5 * x.numpy().ravel())


def copy_every_dtype():
    # With 26 arrays, the arguments also outgrow the push constants.
    values = {np.dtype(dtype).name: sample(301, dtype) for dtype in device_dtypes()}
    body = "".join(f"to_{k}[i] = i == 0 ? one_{k} : from_{k}[i];" for k in values)
    results = {f"to_{k}": cm.zeros(302, dtype=x.dtype)[1:] for k, x in values.items()}
    sources = {f"from_{k}": x for k, x in values.items()}
    cm.Kernel(body)(301, **results, **sources, **{f"one_{k}": x[0] for k, x in values.items()})
    for name, expected in values.items():
        assert_same(results[f"to_{name}"], expected, name)


def test_arrays_and_scalars_of_every_dtype():
    copy_every_dtype()


def update_narrow_elements():
    x, h, b = normal(64, scale=100), cm.zeros(64, dtype=cm.float16), cm.zeros(64, dtype=bfloat16)
    small = cm.full(4 * 64, 255, dtype=cm.uint8)
    flags, seen = cm.zeros(64, dtype=cm.bool), floats(64, 4)
    cm.Kernel(
        """
        seen[4 * i] = h[i] = b[i] = x[i];
        AT(h, i) *= i < 32 ? 1 + 1 : 4;
        int k = 4 * i;
        small[k++] += 3;
        seen[4 * i + 1] = small[k++]++;
        seen[4 * i + 2] = --small[k++];
        i % 2 == 0 ? small[k] >>= 4 : small[k] = 7;
        seen[4 * i + 3] = k - 4 * i;
        if (!flags[i]) flags[i] = x[i] > 0;
        """,
        header="#define AT(array, k) (array[k])",
    )(64, x=x, h=h, b=b, small=small, flags=flags, seen=seen)
    rounded, i = x.astype(bfloat16).astype(np.float16), np.arange(64)
    assert_same(b, x.astype(bfloat16))
    assert_same(h, rounded * np.where(i < 32, 2, 4).astype(np.float16))
    assert small.numpy().reshape(32, 8).tolist() == [[2, 0, 254, 15, 2, 0, 254, 7]] * 32
    assert_same(flags, x > 0)
    assert_same(seen[:, 0], rounded.astype(np.float32))
    assert seen[:, 1:].numpy().tolist() == [[255, 254, 3]] * 64


def test_narrow_elements_take_every_assignment():
    update_narrow_elements()


def use_atomics():
    x, bins = whole(5000, limit=50), np.random.default_rng(0).integers(0, 7, 5000, np.int32)
    counts, sums, ends, order = ints(7), floats(7), floats(2), ints(5000)
    total = cm.zeros((), dtype=cm.uint32)
    cm.Kernel("""
        atomicAdd(counts[bins[i]], 1);
        atomicAdd(sums[bins[i]], x[i]);
        atomicMin(ends[0], x[i]);
        atomicMax(ends[1], x[i]);
        order[atomicAdd(total, 1u)] = i;
    """)(5000, x=x, bins=bins, counts=counts, sums=sums, ends=ends, total=total, order=order)
    assert counts.numpy().tolist() == np.bincount(bins).tolist()
    assert sums.numpy().tolist() == np.bincount(bins, x).tolist()
    assert ends.numpy().tolist() == [x.min(), x.max()]
    assert sorted(order.numpy()) == list(range(5000))


def test_atomics():
    use_atomics()


def use_a_minimal_device():
    copy_every_dtype()
    update_narrow_elements()
    use_atomics()
    with pytest.raises(cm.CompileError, match=r"has no float64\nin the body, line 1"):
        cm.Kernel("out[i] = float(double(i) / 3);")(1, out=floats(1))
    with pytest.raises(TypeError, match="'a' is int64"):
        cm.Kernel("out[i] = a;")(1, out=floats(1), a=np.int64(1))


def test_a_device_without_optional_features():
    hidden = "float16", "int64", "float64", "small_storage", "float_atomics"
    debug = ",".join(f"no_{name}=1" for name in hidden)
    run_isolated(use_a_minimal_device, debug=f"{debug},max_push=128,max_groups=3")


def test_python_scalars_and_vectors():
    out, gain = floats(6), cm.asarray(np.float32(3))
    cm.Kernel("""
        out[0] = whole / 2; out[1] = part / 2; out[2] = on ? 1 : -1;
        out[3] = dot(eye, vec3(1, 10, 100)) + eye[0]; out[4] = size.x / size.y; out[5] = 2 * gain;
    """)(1, out=out, whole=-8, part=7.0, on=False, eye=(0.5, 2, 3), size=(7, 2), gain=gain)
    assert out.numpy().tolist() == [-4, 3.5, -1, 321, 3, 6]


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 1e39])
def test_a_scalar_that_does_not_fit_is_refused(value):
    with pytest.raises(OverflowError, match=r"'a' is .* does not fit (int|float)32"):
        cm.Kernel(AXPY)(1, a=value, x=floats(1), y=floats(1), out=floats(1))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:],
        lambda x: x[2, ::-2, 3],
        lambda x: x[1:, :, 2:5],
        lambda x: x.T,
        lambda x: x[:0, ::2],
        lambda x: x[:0].reshape(3, 0),
    ],
)
def test_views_are_flattened_in_place(view):
    values = whole((4, 5, 6), limit=100)
    x, out, expected = cm.asarray(values), floats(4, 5, 6), np.zeros_like(values)
    size = view(values).size
    cm.Kernel("out[i] = x[i] + i * x.length();")(size, x=view(x), out=view(out))
    view(expected)[...] = view(values) + size * np.arange(size).reshape(view(values).shape)
    assert_same(out, expected)


def test_a_broadcast_array_is_read_only():
    row, out = whole(5), floats(15)
    x, kernel = cm.broadcast_to(cm.asarray(row), (3, 5)), cm.Kernel("out[i] = x[i];")
    kernel(15, x=x, out=out)
    assert_same(out, np.tile(row, 3))
    with pytest.raises(ValueError, match="broadcast"):
        kernel(15, x=out, out=x)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_two_names_for_one_array_see_each_others_writes(dtype):
    x = cm.asarray(np.arange(200, dtype=dtype))
    cm.Kernel("b[i] = a[i] + 1; b[i] = 2 * a[i];")(200, a=x, b=x)
    assert_same(x, 2 * np.arange(1, 201, dtype=dtype))


@pytest.mark.parametrize(
    "body", ["x[i] = 1;", "(x[i])++;", "atomicAdd(x[0], 1);", "fill(x[i]);", "modf(1.5, x[i]);"]
)
def test_writing_to_a_host_array_is_refused(body):
    kernel, x = cm.Kernel(body, header="void fill(out float v) { v = 1; }"), floats(1)
    with pytest.raises(TypeError, match=r"writes to x.*coopml\.asarray"):
        kernel(1, x=np.zeros(1, np.float32))
    kernel(1, x=x)
    assert float(x[0]) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_built_in_functions_write_their_results_to_elements(dtype):
    body = """
        x[0] = modf(x[0], (x[1]));
        x[2] = frexp(x[2], n[0]);
        imulExtended(-65536, n[0] * 65537, n[1], n[2]);
        u[0] = uaddCarry(~0u, 3u, u[1]);
        u[2] = usubBorrow(2u, 3u, u[3]);
        uint high;
        umulExtended(65536u, 196609u, high, u[4]);
        u[5] = high;
    """
    x, n, u = cm.asarray(np.array([2.75, 0, 12], dtype)), ints(3), cm.zeros(6, cm.uint32)
    cm.Kernel(body)(1, x=x, n=n, u=u)
    assert x.tolist() == [0.75, 2, 0.75]
    assert n.tolist() == [4, -5, -4 * 65536]
    assert u.tolist() == [2, 1, 2**32 - 1, 1, 65536, 3]


def test_names_collide_with_nothing():
    header = """
        #define MIN(a, b) (a + b)
        #define THREADS 3
        struct Part { float index, length; vec2 rgb; };
        const float NAN = 5, LN2 = 6;
        float advance(float address, inout float real) { return real += address; }
        float dot(Part a, Part b) { return a.index * b.length + dot(a.rgb, b.rgb); }
        float first(vec3 x) { return x.x + input[0]; }
        float main() { return i + x[i]; }
    """
    body = """
        vec4 v = vec4(1, 2, 3, 4);
        float half = 0.5, real = 1, BLOCK[2] = float[](7, 8);
        Part gather = Part(2, 3, vec2(1));
        out[0] = v.x + v.a * a + v.rgb.b * rgb[0];
        out[1] = advance(index, real) + args * half;
        out[2] = MIN(THREADS, NAN) * LN2 + BLOCK[1];
        out[3] = dot(gather, gather) + length(vec2(3, 4)) * length + step(0.0, step);
        out[4] = first(v.wzy) + main();
        for (int x = 0; x < 3; x++) if (x > 0) out[5] += x; else out[5] -= x + 1;
        out[5] += x[0];
        { float x = x[0] + 1, n = x; out[6] = n; }
        out[7] = x[0] + n;
        if (smooth) return;
        out[7] = 0;
    """
    out, ten = floats(8), np.float32([10])
    scalars = {"a": 2, "index": 4.0, "args": 6, "length": 2, "step": 1.0, "n": 9, "smooth": True}
    cm.Kernel(body, header=header)(1, out=out, x=ten, rgb=ten, input=ten, **scalars)
    assert out.numpy().tolist() == [39, 8, 56, 19, 24, 12, 11, 19]


@pytest.mark.parametrize("name", ["i", "float", "if", "gl_x", "é", "a b"])
def test_impossible_names_are_refused(name):
    with pytest.raises(ValueError, match="cannot name an argument"):
        cm.Kernel("")(1, **{name: 1})


def test_argument_names_are_checked():
    kernel, x = cm.Kernel(AXPY), floats(1)
    with pytest.raises(TypeError, match=r"'y' is neither declared nor an argument\n"):
        kernel(1, a=1.0, x=x, out=x)
    with pytest.raises(TypeError, match=r"'out' is neither .* not used: 'otu'"):
        kernel(0, a=1.0, x=x, y=x, otu=x)
    with pytest.raises(TypeError, match="does not use: 'z'"):
        kernel(1, a=1.0, x=x, y=x, out=x, z=x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": 1.0}, "x is indexed, but its argument is a scalar"),
        ({"a": np.zeros(3, np.float32)}, "a is an array, so it needs an index"),
        ({"x": None}, "argument 'x'"),
        ({"x": "text"}, "argument 'x'"),
        ({"x": np.zeros(1, complex)}, "argument 'x'.*complex"),
        ({"a": np.complex64(1)}, "argument 'a' is complex64"),
    ],
)
def test_argument_types_are_checked(change, message):
    with pytest.raises(TypeError, match=message):
        cm.Kernel(AXPY)(1, **{"a": 1.0, "x": floats(1), "y": floats(1), "out": floats(1)} | change)


def test_bad_calls_are_refused():
    kernel = cm.Kernel("")
    for n in -1, 2**31:
        with pytest.raises(ValueError, match="threads"):
            kernel(n)
    with pytest.raises(TypeError):
        kernel(2.0)
    with pytest.raises(ValueError, match="at most 30 arrays"):
        kernel(1, **{f"x{k}": floats(1) for k in range(31)})
    with pytest.raises(ValueError, match="in parts"):
        cm.Kernel("float v = x[i];")(1, x=cm.broadcast_to(floats(1), (2**31,)))
    with pytest.raises(TypeError, match="body must be a str"):
        cm.Kernel(b"")
    with pytest.raises(ValueError, match="cost"):
        cm.Kernel("", cost=float("nan"))


@pytest.mark.parametrize("macros", ["", "#define UNUSED \\\n 1"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("float v = nope;", "'nope' is neither declared"),
        ("float v = 1 +;", "syntax error"),
        ("int v = x[0];", "cannot convert"),
        ("x[0] = nope(1);", "'nope' : no matching"),
        ("x[0.5] = 1;", "an index must be an integer"),
        ("bytes[0] = 0.5;", "a uint8 element takes a uint"),
        ("atomicAdd(bytes[0], 1);", "atomics take"),
        ("i += 1;", "cannot be changed"),
        ("x[0] = (1;", r"'\(' is never closed"),
        ("x[0] = $;", r"\$|unexpected token"),
        ("x[0] =\xa01;", r"stray '\\xa0'"),
        ("x[0] = 1; /* four", "this comment never ends"),
        ("x[0][1] = 1;", "takes one index"),
        ("x[0, 1] = 1;", "takes one index"),
        ("x[0] = vec2(x[1]);", "of float' to 'float'"),
        ("barrier();", "one thread"),
        ('#include "noise.glsl"', "cannot use #include"),
        ("#error stop", "stop"),
    ],
)
def test_compile_errors_quote_the_line(line, message, macros):
    arguments = {"x": floats(1), "bytes": cm.zeros(1, dtype=cm.uint8)}
    text = f"/* one\ntwo */ x[0] = 1; // three\n\n  {line}\nx[0] = 2;"
    for place, kernel in {
        "body": cm.Kernel(text, header=macros),
        "header": cm.Kernel(macros, header=f"void f() {{ {text} }}"),
    }.items():
        with pytest.raises(cm.CompileError, match=message) as caught:
            kernel(1, **arguments)
        assert f"in the {place}, line 4:\n    {line}" in str(caught.value)


@pytest.mark.parametrize(
    ("header", "body", "message"),
    [
        ("const int a = 1", "", "';' is missing at the end\nin the header"),
        ("#if 0", "#endif", "#if in the header has no #endif"),
        ("#line 7", "", "cannot use #line"),
        ("", "void main() {}", "pass functions in header="),
        ("int f(int k) { return f(k); }", "f(i);", "'f' is recursive"),
        ("int f(int k);", "f(i);", "'f' is declared but never defined"),
        pytest.param(
            "", "int a = i" + "+i" * 20_000 + ";", r"2000 operators.*\n.*\n.{,300}$", id="sum"
        ),
    ],
)
def test_faults_of_structure_are_named(header, body, message):
    with pytest.raises(cm.CompileError, match=message):
        cm.Kernel(body, header=header)(1)


@pytest.mark.needs("int64")
def test_what_vulkan_forbids_reaches_no_driver():
    with pytest.raises(cm.CompileError, match=r"FindSMsb.*32-bit"):
        cm.Kernel("out[i] = int(findMSB(int64_t(out[i]) - 5));")(1, out=ints(1))


def test_a_long_chain_of_branches_is_right_or_refused():
    def run(branch, around="%s"):
        body = around % "".join(branch.format(k) for k in range(85))
        cm.Kernel(body)(85, out=(out := ints(85)))
        assert out.numpy().tolist() == list(range(85))

    run("case {0}: out[i] = {0}; break;", "switch (i) {%s}")
    refusal = pytest.raises(cm.CompileError, match="64 nested branches")
    with refusal if cm.get_device().kind == "cpu" else contextlib.nullcontext():
        run("if (i == {0}) out[i] = {0}; else ", "%s;")


def test_text_as_editors_leave_it():
    header = "\ufeff#define HALF(v) \\\r\n ((v) / 2) // ½ \0\r\n// from C:\\shaders\\"
    out = floats(2)
    cm.Kernel("out[0] = HALF(3.); // π\rout[1] = 2;", header=header)(1, out=out)
    assert out.numpy().tolist() == [1.5, 2]


def test_an_overload_with_a_result_leaves_the_others_reading():
    header = """
        float f(float v) { return 2 * v; }
        void f(out float v, int k) { v = k; }
        void f(out vec2 v) { v = vec2(1); }
    """
    kernel, out = cm.Kernel("f(out[0], 5); out[1] = f(x[0]) + f(a);", header=header), floats(2)
    kernel(1, out=out, x=np.float16([3]), a=4.0)
    assert out.numpy().tolist() == [5, 14]


def test_structs_without_a_name_and_from_other_texts():
    source = "struct Hit { float depth; }; Hit trace() { return Hit(4); }"
    body = "struct { float x, far; } s; s.x = 1; s.far = 2; out[0] = s.x + s.far + hit().depth;"
    cm.Kernel(body, {"hit": cm.KernelFunction("trace", source)})(1, out=(out := floats(1)))
    assert float(out[0]) == 7


def test_out_of_bounds_reads_give_zero_and_writes_do_nothing():
    x, out = cm.ones(30, dtype=cm.float32), floats(12)
    cm.Kernel("x[i - 1] = 2; out[i] = x[i - 1] + none[i] + x[1 << 30];")(
        12, x=x[10:20], out=out, none=floats(0)
    )
    assert x.numpy().tolist() == [1] * 10 + [2] * 10 + [1] * 10
    assert out.numpy().tolist() == [0] + [2] * 10 + [0]


CHECKED = cm.Kernel(
    """if (i != 77) return;
    if (which == 0) x[0] = x[k];
    if (which == 1) x[k] = 1;
    if (which == 2) h[k] += 1;
    if (which == 3) x[at[k]]++;
    if (which == 4) atomicAdd(x[at[0]], 1);
    if (which == 5) h[uint(k)] = 1;""",
    debug=True,
)


@pytest.mark.parametrize(
    ("which", "k", "message"),
    [
        (0, 10, "index 10 .* x with length 10"),
        (1, -1, "index -1 .* x with length 10"),
        (2, 6, "index 6 .* h with length 6"),
        (3, 2, "index 2 .* at with length 2"),
        (4, 0, "index 4294967297 .* x with length 10"),
        (5, -1, "index 4294967295 .* h with length 6"),
    ],
)
def test_debug_reports_an_index_out_of_bounds(which, k, message):
    if "int64" not in cm.get_device().features:
        pytest.skip("the device has no int64")
    x, h, at = floats(30), cm.zeros(18, dtype=cm.float16), np.array([2**32 + 1, 3])
    arrays = {"x": x[10:20], "h": h[6:12], "at": at}
    with pytest.raises(IndexError, match=f"{message}, in thread 77\nin the body, line {which + 2}"):
        CHECKED(100, which=which, k=k, **arrays)
    assert not any(cm.any(untouched) for untouched in (x[:10], x[20:], h))
    CHECKED(100, which=3, k=1, **arrays)
    assert float(x[13]) == 1


@pytest.mark.parametrize("debug", [False, True])
def test_jit_replays_a_kernel_between_other_operations(debug):
    @cm.jit
    def gather(x, at):
        out = cm.ones(at.shape, dtype=x.dtype)
        # The kernel is gone before the trace is compiled.
        cm.Kernel("out[i] += x[at[i]];", debug=debug)(at.size, x=2 * x, at=at, out=out)
        return out + 1

    for seed in range(2):
        x, at = whole(50, seed=seed), np.random.default_rng(seed).integers(0, 50, 300, np.int32)
        assert_same(gather(x, at), 2 * x[at] + 2)
    if debug:
        at[5] = 61
        with pytest.raises(IndexError, match=r"index 61 .* x with length 50, in thread 5"):
            gather(x, at)


def test_jit_knows_what_a_kernel_writes():
    kernel = cm.Kernel(AXPY)
    step = cm.jit(lambda x, out: kernel(4, a=2.0, x=x, y=x, out=out))
    out = floats(4)
    step(np.ones(4, np.float32), out)
    step(out, out)
    assert out.numpy().tolist() == [9] * 4
    with pytest.raises(TypeError, match="NumPy"):
        step(out, np.ones(4, np.float32))


def test_launches_are_ordered_by_what_they_write():
    kernel, (a, b) = cm.Kernel("to[i] = from[n - 1 - i] + 1;"), (ints(50_000), ints(50_000))
    for _ in range(20):
        kernel(a.size, n=a.size, to=b, **{"from": a})
        a, b = b, a
    assert bool(cm.all(a == 20))


def test_a_long_text():
    terms, out = whole(1500, np.int32, limit=1000), ints(1)
    body = f"int table[] = int[]({'-1, ' * 2500}0), sum = table[2500];\n"
    body += "".join(f"sum += {x};\n" for x in terms) + "out[0] = sum;"
    cm.Kernel(body)(1, out=out)
    assert int(out[0]) == terms.sum()


def test_a_headers_globals_belong_to_the_threads_that_run():
    x, out, count = whole(5), floats(5), ints(1)
    header = "float own = x[i]; int ticket = atomicAdd(count[0], 1);"
    cm.Kernel("out[i] = own;", header=header, debug=True)(5, x=x, out=out, count=count)
    assert_same(out, x)
    assert int(count[0]) == 5


def count_pieces():
    """A launch's dispatches, counted by each thread's share of its own."""
    loop = "float sum = 0; for (int j = 0; j < %s; j++) sum += x[j];"
    ending = """if (gl_GlobalInvocationID.x == i && gl_WorkGroupID.x == i / 128)
        out[i] = 1.0 / (128 * gl_NumWorkGroups.x) + min(n, sum); else out[i] = -1;"""
    out, x, counts = floats(128 * 2048), floats(30), []
    for bound, n, cost in [("n", 0, None), ("n", 30, None), ("x.length()", 0, None), ("n", 0, 3e3)]:
        cm.Kernel(loop % bound + ending, cost=cost)(out.size, x=x, out=out, n=n)
        assert out.numpy().min() > 0
        counts.append(round(float(out.numpy().sum(dtype=np.float64))))
    return counts


def test_long_launches_are_cut_into_pieces():
    short, *long = run_isolated(count_pieces, debug="budget=100000000", COOPML_MAX_TIER="portable")
    assert short == 1
    assert min(long) >= 4


def test_each_text_is_cached_on_disk(empty_cache_dir):
    script = """
        import coopml as cm
        out = cm.asarray([1], cm.int32)
        cm.Kernel("out[0] *= 6;")(1, out=out)
        cm.Kernel("out[0] *= 7;")(1, out=out)
        assert out.numpy()[0] == 42
    """
    stamps = []
    for _ in range(2):
        run_script(script, COOPML_CACHE_DIR=empty_cache_dir, COOPML_MAX_TIER="portable")
        files = [p for p in (empty_cache_dir / "kernels").iterdir() if b"user/" in p.read_bytes()]
        stamps.append({path: path.stat().st_ino for path in files})
    assert len(stamps[0]) == 2
    assert stamps[0] == stamps[1]


def test_copies_and_threads():
    kernel = cm.Kernel(AXPY, debug=True, name="axpy")
    copies = [kernel, kernel, pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel)]
    assert repr(copies[2]) == "<coopml.Kernel 'axpy'>"

    def work(k):
        x, out = cm.asarray(whole(500, seed=k)), floats(500)
        for _ in range(10):
            copies[k](500, a=float(k), x=x, y=out, out=out)
        assert_same(out, 10 * k * x.numpy())
        with pytest.raises(IndexError, match="index 500"):
            copies[k](501, a=0.0, x=x, y=out, out=out)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_an_object_presents_itself_as_a_function():
    class Table:
        def __init__(self, values, gain):
            self.values, self.gain = values, gain

        def __coopml_function__(self):
            shift = cm.KernelFunction("f", "int f(int k) { return k + n; }", arguments={"n": 1})
            source = """
                const float x = 100;
                float look(int k) { return gain * values[shift(k)] + x; }
                void look(int k, out float result) { result = look(k); }
            """
            arguments = {"values": self.values, "gain": self.gain}
            return cm.KernelFunction("look", source, networks={"shift": shift}, arguments=arguments)

    values, x = cm.asarray(np.float32([1, 2, 3])), floats(2)
    networks = {"texture": Table(values, 2.0), "look": Table(np.float32([4, 5, 6]), np.int16(3))}
    kernel = cm.Kernel("look(i, x[i]); x[i] += gain * texture(i);", networks, debug=True)
    kernel(2, x=x, gain=10.0)
    assert x.numpy().tolist() == [115 + 1040, 118 + 1060]
    values[...] = 0
    kernel(2, x=x, gain=1.0)
    assert x.numpy().tolist() == [215, 218]
    with pytest.raises(
        IndexError, match=r"values with length 3.*\nin the source of 'look', line 3"
    ):
        kernel(3, x=floats(3), gain=1.0)
    with pytest.raises(ValueError, match="defines no function 'g'"):
        cm.Kernel("", {"f": cm.KernelFunction("g", "void f() {}")})(1)
    with pytest.raises(TypeError, match="network 'f' must be"):
        cm.Kernel("", {"f": print})


def test_a_clamped_integer_equals_its_bound():
    # NVIDIA's assembler has one instruction for all of this, which is wrong beyond the bound.
    kernel = cm.Kernel("int k = max(min(x[i], 4), 0), z = x[15 - i]; y[i] = k + (k == 4 ? z : 7);")
    x, y = np.arange(-4, 12, dtype=np.int32), cm.empty(16, cm.int32)
    kernel(16, x=cm.asarray(x), y=y)
    assert_same(y, np.where(x >= 4, 4 + x[::-1], 7 + x.clip(0)))
