"""Exports go through glslang and Slang, run outside coopml, and give coopml's results."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
import encoding_reference
import reference
import renderer
from coopml import nn
from coopml._runtime import _cpu_driver
from coopml.graphics import NeuralBRDF, NeuralTexture
from coopml.graphics._texture import _texture
from processes import run_script
from reference import ACTIVATIONS, assert_within, normal, random_layers
from textures import untrained

PACKAGE, THREADS = Path(cm.__file__).parent, 128
# A build from conda-forge leaves the program there.
GLSLANG = shutil.which("glslang") or shutil.which(
    PACKAGE.parent / "build/native/conda-forge/bin/glslang"
)
needs_glslang = pytest.mark.skipif(not GLSLANG, reason="needs glslang's program")
needs_slang = pytest.mark.skipif(not find_spec("slangpy"), reason="needs slangpy")
long = pytest.mark.long
GLSL = pytest.param("glsl", marks=[long, needs_glslang])
HLSL = pytest.param("hlsl", marks=[long, needs_slang])
in_both_languages = pytest.mark.parametrize("language", [GLSL, HLSL])

# The calls are the same text in both languages.
MAIN = {
    "glsl": """
        layout(binding = 1) readonly buffer Rows { float rows[]; };
        layout(binding = 2) buffer Results { float results[]; };
        #define float2 vec2
        #define float3 vec3
        layout(local_size_x = 64) in;
        void main() { uint i = gl_GlobalInvocationID.x;""",
    "hlsl": """
        [[vk::binding(1)]] StructuredBuffer<float> rows;
        [[vk::binding(2)]] RWStructuredBuffer<float> results;
        [shader("compute")] [numthreads(64, 1, 1)]
        void main(uint3 thread : SV_DispatchThreadID) { uint i = thread.x;""",
}


def export(thing, language, *arguments, **options):
    return getattr(thing, f"to_{language}")(*arguments, **options)


def compile_glsl(source, folder, target="vulkan1.0", stage="comp"):
    (shader := folder / f"shader.{stage}").write_text(f"#version 450\n{source}")
    command = [GLSLANG, "--target-env", target, shader, "-o", folder / "shader.spv"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    return folder / "shader.spv"


def render(language, folder, cases):
    """Each case's `y`, from one shader and one buffer.

    A case is an export, the rows that it gets as `x`, the length of `y`, and the call. The first
    export declares the buffer, and the others find their data by OFFSET.
    """
    if not (driver := _cpu_driver.manifest()):
        pytest.skip("needs the CPU driver")
    source, main, weights, rows, places = "", MAIN[language], b"", b"", [0]
    for name, ((text, data), x, outputs, call) in cases.items():
        source += (f"#define {name}_WEIGHTS {next(iter(cases))}_words\n" if source else "") + text
        inputs = x.shape[1]
        main += f"""{{
            float x[{inputs}], y[{outputs}];
            for (int k = 0; k < {inputs}; k++) x[k] = rows[{len(rows) // 4} + i * {inputs} + k];
            {call.replace("OFFSET, ", f"{len(weights)}u, " if weights else "")}
            for (int k = 0; k < {outputs}; k++) results[{places[-1]} + i * {outputs} + k] = y[k];
        }}"""
        weights, rows = weights + data, rows + x.astype(np.float32).tobytes()
        places.append(places[-1] + THREADS * outputs)
    for name, data in zip(renderer.NAMES, [weights, rows, bytes(4 * places[-1])], strict=True):
        (folder / name).write_bytes(data)
    if language == "glsl":
        shader = compile_glsl(f"{source}{main}}}", folder)
    else:
        (shader := folder / "shader.slang").write_text(f"{source}{main}}}")
    loader = {"LD_LIBRARY_PATH": str(PACKAGE / "_libs"), "VK_DRIVER_FILES": str(driver)}
    loader["GALLIVM_PERF"] = "nopt"  # LLVM's optimiser would take most of the time.
    command = [sys.executable, "-P", renderer.__file__, str(THREADS), shader]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | loader, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    results = np.split(np.fromfile(f"{shader}.out", np.float32), places[1:-1])
    return {name: y.reshape(THREADS, -1) for name, y in zip(cases, results, strict=True)}


def grid(kind, dims, **options):
    options = {"levels": 3, "base_resolution": 3, "scale": 2.3, **options}
    return kind(dims, **options, table=normal(kind(dims, **options).table().shape, seed=dims))


def encodings():
    shared = grid(nn.HashGrid, 2, log2_size=6, features=3)
    fixed = [nn.Frequency(2, 5), nn.TriangleWave(1, 6), nn.OneBlob(2, 5), nn.OneBlob(1, 2)]
    return {
        "waves": nn.Composite(*fixed, nn.Ones(2), nn.Identity(2, -3, -0.25)),
        "harmonics": nn.Composite(
            nn.SphericalHarmonics(5, unit_cube=True), nn.SphericalHarmonics(2)
        ),
        "twice": nn.Composite(grid(nn.DenseGrid, 1, interpolation="nearest"), shared, shared),
        "boxed": grid(nn.HashGrid, 4, log2_size=9, bounds=(-0.1, [1, 2, 0.9, 1])),
        "tiled": grid(nn.TiledGrid, 2, interpolation="smoothstep"),
        "tcnn": nn.Composite(
            grid(nn.HashGrid, 3, log2_size=8, layout="tcnn"), grid(nn.TiledGrid, 2, layout="tcnn")
        ),
    }


@in_both_languages
def test_encodings(language, tmp_path):
    cases, made = {}, encodings()
    for name, encoding in made.items():
        net = nn.Linear.from_weights(np.eye(encoding.width), encoding=encoding)
        x = np.random.default_rng(0).uniform(-0.2, 1.2, (THREADS, encoding.dims))
        x[:2] = [[0], [1]]
        call = f"{name}(OFFSET, x, y);"
        cases[name] = export(net, language, name), x.astype(np.float32), encoding.width, call
    for name, y in render(language, tmp_path, cases).items():
        expected = encoding_reference.encode(made[name], cases[name][1])
        assert_within(y, expected, 2**-16 * (1 + np.abs(expected)), name)


# In GLSL, the materials run a bank too, and test_to_glsl.py runs the activations.
@pytest.mark.parametrize(
    "language", [pytest.param("glsl", marks=[pytest.mark.slow, needs_glslang]), HLSL]
)
def test_networks_and_banks(language, tmp_path):
    hidden = [name for name in ACTIVATIONS if name != "softmax"]
    shapes = [(random_layers([3, 2], k, k % 2), None, name) for k, name in enumerate(hidden)]
    shapes += [(random_layers([3, 9, 3, 2], k), "relu", "softmax") for k in range(2)]
    shapes = [shapes[-1], *shapes[:-1]]  # Those of one shape are not neighbours.
    x, ids = (
        normal((THREADS, 3), np.float16, scale=0.25),
        np.arange(THREADS) % (len(shapes) + 2) - 1,
    )
    # Each name is also a variable or a function in the source.
    banks = {"sum": (shapes, np.float16), "mix": (shapes[:2], np.float32)}
    cases = {}
    for name, (members, dtype) in banks.items():
        bank = nn.MLPBank(nn.MLP.from_weights(*shape, dtype) for shape in members)
        call = f"float v[3] = {{x[0], x[1], x[2]}}; {name}(OFFSET, int(x[3]), v, y);"
        cases[name] = export(bank, language, name), np.column_stack([x, ids]), 2, call
    encoding, points = encodings()["tiled"], np.abs(x[:, :2]).astype(np.float32) / 2
    encoded = nn.MLPBank.random(3, [6, 9, 2], dtype=cm.float32, encoding=encoding)
    call = "offset(OFFSET, i % 3u, x, y);"
    cases["offset"] = export(encoded, language, "offset"), points, 2, call

    results = render(language, tmp_path, cases)
    for name, (members, dtype) in banks.items():
        assert np.isnan(results[name][(ids < 0) | (ids >= len(members))]).all()
        for index, shape in enumerate(members):
            own = x[ids == index], *shape, dtype
            bound = reference.mlp_bound(*own) + 2**-18
            assert_within(results[name][ids == index], reference.mlp(*own), bound, shape[2])
    assert_within(results["offset"], encoded(points, np.arange(THREADS) % 3).numpy(), 2**-16)


NAMES = """
struct Inner { float gain, input, point; uint table[2]; };
struct Outer { Inner inner; float x; };
const float words = 3.0, ENTRY = 4.0;
float first(float a[2]) { return a[0]; }
void f(float offset, float input, out float y[7]) {
    int BASE = 8, WEIGHTS = 1, own_BASE = 12;
    float own_gain = 5.0, out = 6.0, point = 7.0, point_ = 8.0, built0 = 9.0;
    Outer s = Outer(Inner(offset, input, point, uint[](1u, 2u)), x);
    y[0] = float(table[WEIGHTS] + s.inner.table[1]) + float(BASE + own_BASE);
    y[1] = s.inner.gain * gain + s.inner.input + s.inner.point + s.x;
    y[2] = own_gain + out + point_ + words + ENTRY + first(float[](built0, 0.0));
    y[3] = sign(offset) / 2 + (sign(vec2(input, 0)) / 4).x + sign(-3) / 2;
    y[4] = dot(ivec2(1, 2), ivec2(1, 3)) / 2;
    y[5] = round(2.25) / 4;
    y[6] = floor(7) / 2 + pow(2, 2) / 8 + step(1, 2) / 2 + sqrt(9) / 2;
}"""


@in_both_languages
def test_a_users_function_keeps_its_meaning(language, tmp_path):
    arguments = {"gain": 2.0, "x": 0.5, "table": np.arange(10, 30, dtype=np.uint32)}
    own = nn.export_shader(cm.KernelFunction("f", NAMES, arguments=arguments), "own", language)
    x, waves = normal((THREADS, 2)), nn.TriangleWave(2, 2)
    cases = {
        "own": (own, x, 7, "own(x[0], x[1], y);"),
        "bare": (nn.export_shader(waves, "bare", language), x, 4, "bare(x, y);"),
    }
    results = render(language, tmp_path, cases)
    columns = 33, x @ [2, 1] + 7.5, 35, np.sign(x) @ [0.5, 0.25], 3.5, 0.5, 6
    assert_within(results["own"], np.column_stack(np.broadcast_arrays(*columns)), 2**-16)
    assert_within(results["bare"], encoding_reference.encode(waves, x), 2**-16)


def make_texture(height=13, width=22, **options):
    rng = np.random.default_rng(0)
    sky = rng.random((height, width), np.float32) - 0.25
    sky[0, 0] = 5e4
    maps = {"base color": rng.integers(10, 250, (height, width, 3), np.uint8), "sky": sky}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_texture, "fit", untrained)
        return NeuralTexture.compress(maps, **options)


@in_both_languages
def test_textures(language, tmp_path):
    large, tiny = make_texture(bpp=6), make_texture(2, 1, bpp=0.1)
    x = np.random.default_rng(1).uniform([-1, -1, -1], [2, 2, 5], (THREADS, 3)).astype(np.float32)
    x[0] = np.nan
    samplers = {
        "uv": (large, {"address": "clamp"}),
        "wrapped": (large, {"filter": "linear"}),
        "gridless": (tiny, {}),
    }
    cases = {}
    for name, (texture, options) in samplers.items():
        call = f"""float own[{name}_CHANNELS];
            {name}(OFFSET, float2(x[0], x[1]), x[2], own);
            for (int k = 0; k < 3; k++) y[k] = own[{name}_MAP_base_color + k];
            y[3] = own[{name}_MAP_sky];"""
        cases[name] = export(texture, language, name, **options), x, 4, call
    for name, y in render(language, tmp_path, cases).items():
        texture, options = samplers[name]
        expected = texture.sample(x[:, :2], x[:, 2], **options).numpy()
        # coopml rounds the decoder's values to float16, and the sky's are a logarithm.
        assert_within(y[:, :3], expected[:, :3], 2**-10, name)
        assert_within(np.arcsinh(y[:, 3]), np.arcsinh(expected[:, 3]), 2**-6, name)
        assert name == "gridless" or expected.std(axis=0).min() > 2**-7


def make_materials(dtype, names=("gold", "red-felt", None)):
    layers = [random_layers([6, 4, 3], k) for k in range(len(names))]
    return NeuralBRDF([nn.MLP.from_weights(each, dtype=dtype) for each in layers], names)


@in_both_languages
def test_materials(language, tmp_path):
    materials, ids = make_materials(cm.float32), np.arange(THREADS) % 3
    wi, wo = normal((2, THREADS, 3)) + np.float32([0, 0, 1.5])
    wi[:4], wo[:4] = [0.3, 0.4, 1], [-0.3, -0.4, 1]  # mirror directions
    wi[4:8] *= 1e-30
    wo[4:8] *= 1e30
    call = """int id = i % 3u == 0u ? brdf_ID_gold : i % 3u == 1u ? brdf_ID_red_felt : 2;
        float3 f = brdf(id, float3(x[0], x[1], x[2]), float3(x[3], x[4], x[5]));
        for (int k = 0; k < 3; k++) y[k] = f[k];"""
    case = export(materials, language), np.hstack([wi, wo]), 3, call
    expected = materials(wi, wo, ids).numpy()
    assert 0.2 < (expected > 0).mean() < 0.9
    assert_within(
        render(language, tmp_path, {"brdf": case})["brdf"], expected, 2**-16 * (1 + expected)
    )


@long
@needs_glslang
def test_the_cooperative_forms_compile_in_a_fragment_shader(tmp_path):
    encoding = encodings()["tiled"]
    things = {
        "net": nn.MLP([6, 16, 2], encoding=encoding),
        "bank": nn.MLPBank.random(2, [6, 16, 2], "gelu", encoding=encoding),
        "material": make_texture(bpp=12),
        "brdf": make_materials(cm.float16),
    }
    source = ""
    for binding, (name, thing) in enumerate(things.items()):
        fast = thing.to_glsl(name, cooperative=True, binding=binding)
        assert fast.weights == thing.to_glsl().weights == thing.to_hlsl().weights
        assert len(fast.matrices) == (2 if name in ("net", "material") else 0)
        source += fast.source
    source += """layout(location = 0) in vec3 v; layout(location = 0) out vec3 colour;
        void main() {
            float x[2] = {v.x, v.y}, y[4];
            net(x, x); bank(1, x, x); material(v.xy, x[0], y);
            colour = y[0] * brdf(0, v, v);
        }"""
    assert (
        b"SPV_NV_cooperative_vector"
        in compile_glsl(source, tmp_path, "vulkan1.3", "frag").read_bytes()
    )


@pytest.mark.parametrize("language", ["glsl", "hlsl"])
def test_a_users_names_never_become_code(language):
    names = ["a = 0;\n#error */ \\", "$name", "x-y", "x y", "木", "vec3"]
    plain, named = (make_materials(cm.float16, each) for each in ([None] * 6, names))
    lines = [{*export(each, language).source.splitlines()} for each in (plain, named)]
    added = [
        re.fullmatch(r"(static )?const int (\w+) = int\((\d)\);", x) for x in lines[1] - lines[0]
    ]
    ids = {"brdf_ID_a_0_error": "0", "brdf_ID_name": "1", "brdf_ID_vec3": "5"}
    assert {line[2]: line[3] for line in added} == ids


def test_exporting_needs_no_device(tmp_path):
    make_materials(cm.float16).save(tmp_path / "materials")
    script = f"""import coopml as cm
cm.load({str(tmp_path / "materials")!r}).to_hlsl()
cm.nn.MLP([2, 2], encoding=cm.nn.HashGrid(2, 1)).to_hlsl()"""
    run_script(script, COOPML_DEVICE="no such device")


@pytest.mark.parametrize(
    "statement",
    [
        "v = (v = 5.0) * g(float[](v, v));",
        "v = bump(v) + g(float[](v, v));",
        "v = v + g(float[](v++, v));",
        "v = v > 0 ? g(float[](bump(v), v)) : 0;",
        "float a = 1.0, b = g(float[](a, a));",
        "for (; g(float[](v, v)) < 9;) v++;",
    ],
)
def test_a_constructor_is_not_moved_past_a_side_effect(statement):
    source = f"""float g(float a[2]) {{ return a[0]; }}
        float bump(inout float v) {{ return ++v; }}
        void f(float v) {{ {statement} }}"""
    with pytest.raises(ValueError, match="a variable"):
        nn.export_shader(cm.KernelFunction("f", source), "name", "hlsl")


@pytest.mark.parametrize("name", ["float3", "linear", "texture", "point", "static", "a;b"])
def test_hlsls_keywords_are_refused(name):
    with pytest.raises(ValueError, match="cannot name a function in HLSL"):
        nn.Linear(1, 1).to_hlsl(name)


@pytest.mark.parametrize(
    ("source", "options", "error", "text"),
    [
        ("void g() {}", {}, ValueError, "no function 'f'"),
        ("void f() {", {}, ValueError, "ends within"),
        ("void f() {}", {"arguments": {"a": np.ones(2)}}, TypeError, "array of uint32"),
        ("void f() {}", {"arguments": {"a": 1e40}}, ValueError, "finite"),
        ("void f() {}", {"arguments": {"a; b": 1}}, ValueError, "cannot name"),
        ("void f() {}", {"networks": {"a": nn.Dropout(0.5)}}, TypeError, "not Dropout"),
        ("void f() { int a[2]; }", {"arguments": {"a": np.uint32([1])}}, ValueError, "hides"),
        ("int f(int k) { if (k > 0) return int[](k++, 2)[k]; }", {}, ValueError, "a variable"),
    ],
)
def test_what_a_function_cannot_export_is_named(source, options, error, text):
    with pytest.raises(error, match=text):
        nn.export_shader(cm.KernelFunction("f", source, **options), "name", "hlsl")
