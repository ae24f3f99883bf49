"""GLSL's operators, functions and statements in a Kernel, against NumPy.

On OpenCL this is the test of the translator. Kernels are slow to compile, so each has many cases.
"""

import numpy as np
import pytest

import coopml as cm
from processes import run_isolated
from reference import assert_same, assert_within, epsilon, normal, wide

THREADS = 40


def evaluate(cases, x, scalar, prefix, setup="", header=""):
    """Yields each case's expression, its values in all threads, and the expected ones.

    A thread has the rows of its `x` as vectors a, b, c..., of the scalar type T, or V4. `cases`
    maps an expression to its value, which is converted to T. A matrix is a list of columns.
    """
    parts = []
    for text, value in cases.items():
        if np.ndim(value) > 2:
            parts += [(f"({text})[{k}]", value[:, k]) for k in range(value.shape[1])]
        else:
            parts.append((text, np.reshape(value, (THREADS, -1))))
    header = f"""
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        #define T {scalar}
        #define V2 {prefix}vec2
        #define V3 {prefix}vec3
        #define V4 {prefix}vec4
        {header}
    """
    padded = [f"V4({text}{', 0' * (4 - value.shape[1])})" for text, value in parts]
    element = {"f": "float", "i": "int", "u": "uint"}[x.dtype.kind] if x.itemsize < 8 else scalar
    body = f"""
        V4 rows[4];
        for (int k = 0; k < {x[0].size}; k++) rows[k / 4][k % 4] = T(x[{x[0].size} * i + k]);
        V4 a = rows[0], b = rows[1], c = rows[2], d = rows[3];
        {setup}
        V4 results[] = {{{", ".join(padded)}}};
        int size = 4 * results.length();
        for (int k = 0; k < size; k++) y[size * i + k] = {element}(results[k / 4][k % 4]);
    """
    y = cm.zeros((THREADS, len(parts), 4), dtype=x.dtype)
    cm.Kernel(body, header=header)(THREADS, x=x, y=y)
    for (text, value), result in zip(parts, np.asarray(y).swapaxes(0, 1), strict=True):
        yield text, result[:, : value.shape[1]], value


def dot(a, b):
    return np.vecdot(a, b)[:, None]


def columns(*values):
    return np.column_stack(values)


# ---- Floats ----


def arithmetic(a, b, c):
    t = np.clip((c + 1) / 3, 0, 1)
    return {
        "a + b": a + b,
        "a - b": a - b,
        "a * b": a * b,
        "a / b": a / b,
        "-a * b.x": -a * b[:, :1],
        "c + a * b": c + a * b,
        "a.xy * b.x + c.xy": a[:, :2] * b[:, :1] + c[:, :2],
        "fma(a, b, c)": a * b + c,
        "mod(a, T(-0.5))": a % -0.5,
        "abs(a)": np.abs(a),
        "sign(trunc(a))": np.sign(np.trunc(a)),
        "min(a, b)": np.minimum(a, b),
        "max(a, b)": np.maximum(a, b),
        "clamp(a, T(-0.5), T(1))": np.clip(a, -0.5, 1),
        "mix(a, b, c)": a * (1 - c) + b * c,
        "mix(a, b, lessThan(c, V4(0)))": np.where(c < 0, b, a),
        "step(a, b)": b >= a,
        "smoothstep(T(-1), T(2), c)": t * t * (3 - 2 * t),
        "floor(a)": np.floor(a),
        "ceil(a)": np.ceil(a),
        "fract(a)": a % 1,
        "round(floor(a) + T(0.75))": np.floor(a) + 1,
        "roundEven(vec4(floor(a)) + 0.5)": np.rint(np.floor(a) + 0.5),
        "sqrt(abs(a))": np.sqrt(np.abs(a)),
        "inversesqrt(abs(a))": np.abs(a) ** -0.5,
        "ldexp(a, ivec4(-2, 0, 1, 3))": np.ldexp(a, [-2, 0, 1, 3]),
        "V4(fraction.xy, whole.xy)": columns(*np.modf(a[:, :2])),
        "V4(mantissa.xy, exponent.xy)": columns(*np.frexp(a[:, :2])),
        "ivec4(a * T(4))": np.trunc(4 * a),
        "uvec4(abs(a) * T(4))": np.trunc(4 * np.abs(a)),
        "vec4(a)": a.astype(np.float32),
        "bvec4(trunc(a))": np.trunc(a) != 0,
        "bvec4(a.x <= b.x, a.x > b.x, a.x >= a.x, a.xy == V2(a.x, b.y))": columns(
            a[:, 0] <= b[:, 0], a[:, 0] > b[:, 0], a[:, 0] >= a[:, 0], a[:, 1] == b[:, 1]
        ),
        "isinf(V4(uintBitsToFloat(uvec4(lessThan(a, b)) * 0x7F800000u)))": a < b,
        "isnan(V4(uintBitsToFloat(uvec4(lessThan(a, b)) * 0x7FC00000u)))": a < b,
    }


def geometry(a, b, c):
    unit, other = a / np.sqrt(dot(a, a)), b / np.sqrt(dot(b, b))
    cosine = dot(unit, other)
    return {
        "dot(a, b)": dot(a, b),
        "length(a.xyz)": np.linalg.norm(a[:, :3], axis=1),
        "length(a.x)": np.abs(a[:, 0]),
        "distance(a, b)": np.linalg.norm(a - b, axis=1),
        "normalize(a)": unit,
        "cross(a.xyz, b.xyz)": np.cross(a[:, :3], b[:, :3]),
        "faceforward(a, b, c)": np.where(dot(b, c) < 0, a, -a),
        "reflect(b, normalize(a))": b - 2 * dot(b, unit) * unit,
        "refract(normalize(b), normalize(a), T(0.5))": other / 2
        - (cosine / 2 + np.sqrt(1 - (1 - cosine**2) / 4)) * unit,
        "refract(V2(1, 0), V2(0, sign(a.x)), T(2))": 0 * a[:, :2],
    }


def matrices(rows, prefix):
    a, b = rows[:, 0], rows[:, 1]
    m = rows.mT / 4 + 2 * np.eye(4)
    cases = {
        "m * a": np.vecdot(m, a[:, None]),
        "a * m": np.vecdot(m.mT, a[:, None]),
        f"{prefix}mat3x2(m) * {prefix}mat4x3(m)": (m[:, :2, :3] @ m[:, :3]).mT,
        f"transpose({prefix}mat2x3(m))": m[:, :3, :2],
        "outerProduct(a.xyz, b.xy)": b[:, :2, None] * a[:, None, :3],
        "matrixCompMult(m, m) - m * a.x": (m * m - m * a[:, :1, None]).mT,
    }
    for n in (2, 3, 4):
        cases[f"determinant({prefix}mat{n}(m))"] = np.linalg.det(m[:, :n, :n])
        cases[f"inverse({prefix}mat{n}(m))"] = np.linalg.inv(m[:, :n, :n]).mT
    return cases


@pytest.mark.parametrize(
    ("dtype", "scalar", "prefix"),
    [
        pytest.param(np.float16, "float16_t", "f16", marks=pytest.mark.needs("float16")),
        (np.float32, "float", ""),
        pytest.param(np.float64, "double", "d", marks=pytest.mark.needs("float64")),
    ],
)
def test_arithmetic_geometry_and_matrices(dtype, scalar, prefix):
    x = normal((THREADS, 4, 4), np.float64).clip(-2, 2).astype(dtype)
    vectors = wide(x).swapaxes(0, 1)[:3]
    setup = f"""
        {prefix}mat4 m = {prefix}mat4(a, b, c, d) / T(4) + {prefix}mat4(2);
        ivec4 exponent;
        V4 whole, fraction = modf(a, whole), mantissa = frexp(a, exponent);
    """
    cases = arithmetic(*vectors) | geometry(*vectors) | matrices(wide(x), prefix)
    for text, actual, expected in evaluate(cases, x, scalar, prefix, setup):
        # Vulkan lets a driver compute these with the precision of float32.
        is_rough = any(word in text for word in ("sqrt", "length", "distance", "normalize"))
        is_rough |= text == "vec4(a)"  # It may also skip a conversion there and back.
        unit = max(epsilon(dtype), epsilon(np.float32) * is_rough)
        assert_within(actual, expected, 8 * unit * (1 + np.abs(expected)), text)


def test_transcendental_functions():
    x = normal((THREADS, 2, 4)).clip(-1.9, 1.9) / 2
    a, b = wide(x).swapaxes(0, 1)
    names = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp exp2 radians degrees"
    cases = {f"{name}(a)": getattr(np, name)(a) for name in names.split()} | {
        "atan(a, b)": np.atan2(a, b),
        "acosh(a + 2)": np.acosh(a + 2),
        "log(a + 1)": np.log(a + 1),
        "log2(a + 1)": np.log2(a + 1),
        "pow(a + 1, b)": (a + 1) ** b,
    }
    for text, actual, expected in evaluate(cases, x, "float", ""):
        # The least that Vulkan asks of any of these.
        assert_within(actual, expected, 2**-11 * (1 + np.abs(expected)), text)


# ---- Integers ----


def random_bits(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (THREADS, 3, 4), dtype, True)
    x[0, 0] = [0, 1, limits.max, limits.min + 1]
    return x


def assert_exact(results):
    for text, actual, expected in results:
        assert_same(actual, expected.astype(actual.dtype), text)


@pytest.mark.parametrize(
    "bits",
    [
        pytest.param(8, marks=pytest.mark.needs("int8")),
        32,
        pytest.param(64, marks=pytest.mark.needs("int64")),
    ],
)
def test_integers(bits):
    x = random_bits(f"i{bits // 8}")
    a, b, c = x.swapaxes(0, 1)
    ua, ub, uc = x.view(f"u{bits // 8}").swapaxes(0, 1)
    small, shift = b >> bits // 2 | 1, uc % bits
    setup = "U4 ua = U4(a), ub = U4(b), uc = U4(c), shift = uc % U4(BITS);"
    setup += "V4 small = b >> BITS / 2 | T(1);"
    cases = {
        "a + b": a + b,
        "a - b": a - b,
        "-a * b": -a * b,
        "a / small": (a - np.fmod(a, small)) // small,
        # The remainder of a negative number is undefined, and the least one has no `abs`.
        "abs(a >> 1) % abs(small)": np.abs(a >> 1) % np.abs(small),
        "ua / U4(small)": ua // small.view(ua.dtype),
        "ua % U4(small)": ua % small.view(ua.dtype),
        "sign(a)": np.sign(a),
        "min(a, b) ^ max(b, c)": np.minimum(a, b) ^ np.maximum(b, c),
        "min(ua, ub) ^ max(ub, uc)": np.minimum(ua, ub) ^ np.maximum(ub, uc),
        "clamp(a, min(b, c), max(b, c))": np.sort(x, axis=1)[:, 1],
        "clamp(ua, ub >> 1, ub)": np.clip(ua, ub >> 1, ub),
        "~a & b | c": ~a & b | c,
        "a << shift": ua << shift,
        "a >> shift": a >> shift.view(a.dtype),
        "ua >> shift": ua >> shift,
        "ivec4(a)": a.astype(np.int32),
        "uvec4(ua)": ua.astype(np.uint32),
        "vec4(a >> BITS - 7) / 2": np.trunc((a >> bits - 7) / 2),
        "vec4(ua >> BITS - 7) / 2": ua >> bits - 6,
    }
    comparisons = {"lessThan": np.less, "lessThanEqual": np.less_equal, "equal": np.equal}
    comparisons |= {"greaterThan": np.greater, "greaterThanEqual": np.greater_equal}
    for name, compare in (comparisons | {"notEqual": np.not_equal}).items():
        cases[f"{name}(a, V4(a.x, b.yzw))"] = compare(a, columns(a[:, 0], b[:, 1:]))
        cases[f"{name}(ua, U4(ua.x, ub.yzw))"] = compare(ua, columns(ua[:, 0], ub[:, 1:]))
    header = f"#define U4 u{bits}vec4\n#define BITS {bits}"
    assert_exact(evaluate(cases, x, f"int{bits}_t", f"i{bits}", setup, header))


def test_bit_fields_and_packing():
    x = random_bits(np.uint32)
    a, b, c = x.astype(np.int64).swapaxes(0, 1)
    signed = a.astype(np.int32).astype(np.int64)
    count = np.arange(THREADS)[:, None] % 33
    offset = c[:, :1] % (33 - count) % 32
    mask = (1 << count) - 1
    field = a >> offset & mask
    highest = np.vectorize(lambda value: int(value).bit_length() - 1)
    product = a.astype(np.uint64) * b.astype(np.uint64)
    setup = """
        int count = i % 33, offset = int(c.x % (33 - count) % 32);
        V4 carry, borrow, high, low, sum = uaddCarry(a, b, carry), rest = usubBorrow(a, b, borrow);
        ivec4 signed_high, signed_low;
        umulExtended(a, b, high, low);
        imulExtended(ivec4(a), ivec4(b), signed_high, signed_low);
        vec4 f = vec4(ivec4(a) >> 28) / 7;
    """
    cases = {
        "bitfieldExtract(a, offset, count)": field,
        "bitfieldExtract(ivec4(a), offset, count)": field - 2 * (field & ~(mask >> 1)),
        "bitfieldInsert(a, b, offset, count)": a & ~(mask << offset) | (b & mask) << offset,
        "bitfieldReverse(a)": sum((a >> k & 1) << 31 - k for k in range(32)),
        "bitCount(a)": np.bitwise_count(a),
        "findLSB(a)": highest(a & -a),
        "findMSB(a)": highest(a),
        "findMSB(ivec4(a))": highest(np.maximum(signed, ~signed)),
        "sum": a + b,
        "carry": a + b >> 32,
        "rest": a - b,
        "borrow": a < b,
        "low": product,
        "high": product >> 32,
        "signed_low": product,
        "signed_high": signed * b.astype(np.int32) >> 32,
        "packHalf2x16(f.xy * 7)": (signed[:, :2] >> 28).astype(np.float16).view(np.uint32),
        "floatBitsToUint(unpackHalf2x16(a.x & 0xBFFFBFFFu | 0x04000400u))": (
            (x[:, 0, :1] & 0xBFFFBFFF | 0x04000400).view(np.float16).astype("f").view(np.uint32)
        ),
    }
    for dtype in (np.uint8, np.int8, np.uint16, np.int16):
        size, least, most = np.dtype(dtype).itemsize, np.iinfo(dtype).min, np.iinfo(dtype).max
        name, parts = f"{'S' if least else 'U'}norm{4 // size}x{8 * size}", 4 // size
        f = np.clip((signed[:, :parts] >> 28) / 7, -1 if least else 0, 1)
        cases[f"pack{name}(vec{parts}(f))"] = np.rint(f * most).astype(dtype).view(np.uint32)
        codes = np.ascontiguousarray(x[:, 0, :1]).view(dtype).astype(int)
        cases[f"ivec{parts}(round(unpack{name}(a.x) * {most}))"] = np.maximum(codes, -most)
    if "float64" in cm.get_device().features:
        cases["unpackDouble2x32(double(a.x))"] = wide(a[:, :1]).view(np.uint32)
        cases["packDouble2x32(uvec2(a.x, 0x43300000)) - 4503599627370496.0lf"] = a[:, 0]
    assert_exact(evaluate(cases, x, "uint", "u", setup))


# ---- Statements and composites ----

FUNCTIONS = """
    struct Pair { ivec3 v; int k[2]; };
    const int PRIMES[5] = int[](2, 3, 5, 7, 11);
    const Pair FIXED = Pair(ivec3(-1, 2, -3), int[](4, -5));
    int calls = 0;

    bool counted(bool value) { calls++; return value; }
    void swap(inout int p, inout int q) { int kept = p; p = q; q = kept; }
    void split(int n, out int parts[2]) { parts = int[](n / 10, n % 10); }
    Pair pair(ivec4 v) { Pair p; p.v = v.zyx; split(v.w, p.k); return p; }

    int choose(int n) {
        int sum = 0;
        switch (n) {
        case -2: sum += 1;
        case 0: sum += 10; break;
        case 1: case 2: return 100;
        default: sum += 1000;
        case 3: sum += 10000;
        }
        return sum;
    }

    int collatz(int n) {
        for (int steps = 0;; steps++) {
            if (n == 1) return steps;
            n = n % 2 == 0 ? n / 2 : 3 * n + 1;
        }
    }

    int nested(int n) {
        int sum = 0, p = 0;
        do {
            if (p % 3 == 1) continue;
            int q = 0;
            while (true) {
                switch (++q % 2) { case 0: continue; }
                if (q > p) break;
                sum += q;
            }
        } while (++p < n && p < 30);
        return sum;
    }
"""


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def nested(n):
    return sum(sum(range(1, p + 1, 2)) for p in range(min(max(n, 1), 30)) if p % 3 != 1)


def test_statements_structs_and_arrays():
    x = np.random.default_rng(0).integers(0, 100, (THREADS, 2, 4), np.int32)
    (a, b), i = x.swapaxes(0, 1), np.arange(THREADS)
    p, q = a[:, 0] < 50, a[:, 1] < 50
    setup = """
        bool p = a.x < 50, q = a.y < 50, both = p && counted(q), either = p || counted(q);
        both = counted(both) && counted(true);
        ivec4 sorted = a, marked = a, shuffled = a;
        for (int n = 0; n < 9; n++)
            if (sorted[n % 3] > sorted[n % 3 + 1]) swap(sorted[n % 3], sorted[n % 3 + 1]);
        marked.wzyx[i % 4] = -1;
        shuffled.wx = b.yz;
        memoryBarrierBuffer();
        Pair pairs[2][2] = {{FIXED, pair(a)}, {pair(b), FIXED}}, chosen = p ? pair(a) : FIXED;
        pairs[1][i % 2].k[1] += 100;
    """
    cases = {
        "choose(i - 3)": [{-2: 11, 0: 10, 1: 100, 2: 100, 3: 10000}.get(n, 11000) for n in i - 3],
        "collatz(a.x + 1)": [collatz(n + 1) for n in a[:, 0]],
        "nested(i)": [nested(n) for n in i],
        "V3(both, either, calls)": columns(p & q, p | q, 2 + (p & q)),
        "bvec4(p ^^ q, p == q, !p, p != q)": columns(p ^ q, p == q, ~p, p != q),
        "bvec2(any(bvec2(p, q)), all(bvec3(p, q, true)))": columns(p | q, p & q),
        "sorted": np.sort(a),
        "marked": np.where(np.arange(4) == 3 - i[:, None] % 4, -1, a),
        "shuffled": columns(b[:, 2], a[:, 1:3], b[:, 1]),
        "(a + b)[i % 4]": (a + b)[i, i % 4],
        "PRIMES[i % PRIMES.length()]": np.take([2, 3, 5, 7, 11], i % 5),
        "V4(chosen.v, chosen.k[0])": np.where(
            p[:, None], columns(a[:, 2::-1], a[:, 3] // 10), [-1, 2, -3, 4]
        ),
        "chosen == FIXED": ~p,
        "pairs[1][i % 2].k[1]": np.where(i % 2, 95, b[:, 3] % 10 + 100),
        "V2(gl_GlobalInvocationID.x, gl_WorkGroupID.x)": columns(i, 0 * i),
        "V3(gl_LocalInvocationIndex, gl_LocalInvocationID.x, gl_NumWorkGroups.x)": columns(
            i, i, i**0
        ),
    }
    assert_exact(evaluate(cases, x, "int", "i", setup, FUNCTIONS))


# ---- What Vulkan leaves undefined, or OpenCL lacks ----

on_opencl = pytest.mark.needs("opencl")


def run_undefined_operations():
    body = """
        int zero = 0, own[4] = {1, 2, 3, 4}, far = x[i] * 100000000;
        float huge = 1e30;
        own[far] = own[-far] + ivec4(x[i])[far];
        y[4 * i] = own[i] + x[i] / x[0] + x[i] % x[0] + int(uint(i) / x[0] + uint(i) % x[0]);
        y[4 * i + 1] = (x[1] << 31) / x[2] + (x[1] << 31) % x[2];
        y[4 * i + 2] = x[i / zero] + x[i % zero] + x[int(huge)] + x[uint(-huge)];
        y[4 * i + 3] = 7;
    """
    y = cm.zeros((4, 4), dtype=cm.int32)
    cm.Kernel(body)(4, x=np.int32([0, 1, -1, 20]), y=y)
    return y[:, 3].tolist()


def test_undefined_operations_give_some_value():
    assert run_isolated(run_undefined_operations) == [7] * 4


@on_opencl
def test_large_arrays_fit_the_stack_or_are_refused():
    body = "int own[SIZE]; for (int k = 0; k < SIZE; k++) own[k] = k * i; y[i] = own[y[i]];"
    y = cm.arange(200, dtype=cm.int32)
    cm.Kernel(body, header="#define SIZE 20000")(200, y=y)
    assert_same(y, np.arange(200, dtype=np.int32) ** 2)
    with pytest.raises(cm.CompileError, match="variables take more than 2 MiB"):
        cm.Kernel(body, header="#define SIZE 4000000")(200, y=y)


@on_opencl
def test_a_remainder_has_the_sign_of_the_divisor():
    a, b = np.int32([7, -7, 7, -7, -6, -(2**31)]), np.int32([3, 3, -3, -3, 3, -1])
    y = cm.empty(6, dtype=cm.int32)
    cm.Kernel("y[i] = a[i] % b[i];")(6, a=a, b=b, y=y)
    assert_same(y, a % b)


@on_opencl
@pytest.mark.parametrize(
    ("extension", "value", "name"),
    [
        ("KHR_shader_subgroup_arithmetic", "subgroupAdd(i)", "OpGroupNonUniformIAdd"),
        ("KHR_shader_subgroup_basic", "int(gl_NumSubgroups)", "NumSubgroups"),
        ("KHR_memory_scope_semantics", "0; atomicStore(y[i], 1, 1, 0, 0)", "OpAtomicStore"),
        ("AMD_shader_trinary_minmax", "min3(i, 1, 2)", "SPV_AMD_shader_trinary_minmax"),
    ],
)
def test_what_has_no_translation_is_named(extension, value, name):
    kernel = cm.Kernel(f"y[i] = {value};", header=f"#extension GL_{extension} : require")
    with pytest.raises(cm.CompileError, match=f"{name} has no translation to OpenCL"):
        kernel(1, y=cm.zeros(1, dtype=cm.int32))
