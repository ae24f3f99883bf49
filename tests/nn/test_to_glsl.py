"""Exported networks compile in a renderer's shaders, and give the network's results."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from launches import more_on_a_gpu
from processes import run_script
from reference import ACTIVATIONS, assert_within, normal, random_layers

HIDDEN = [name for name in ACTIVATIONS if name != "softmax"]
FORMS = [(False, np.float32), (False, np.float16), (True, np.float16)]

# Each has `x` going in and `y` coming out, around the calls.
STAGES = {
    "frag": "layout(location = 0) in float x[3]; layout(location = 0) out float y[2];",
    "rgen": "#extension GL_EXT_ray_tracing : require\n"
    "layout(binding = 9) buffer Pixel { float x[3], y[2]; };",
    "comp": "layout(local_size_x = 64) in; layout(binding = 9) buffer Row { float x[3], y[2]; };",
}


def every_activation(dtype):
    layers = random_layers([3] + [5] * len(HIDDEN) + [2])
    layers[1] = layers[1][0], None
    return nn.MLP.from_weights(layers, HIDDEN, "softmax", dtype)


def run(exports, x, outputs, cooperative):
    """Each export's results, from one kernel and one buffer. All have the same sizes."""
    if cooperative and "coopvec" not in cm.get_device().tiers:
        pytest.skip("the device has no cooperative vectors")
    header, data, inputs = "", b"", x.shape[1]
    body = f"""float x[{inputs}], y[{outputs}];
        for (int k = 0; k < {inputs}; k++) x[k] = rows[i * {inputs} + k];"""
    for number, (name, (source, weights)) in enumerate(exports.items()):
        header += f"#define {name}_WEIGHTS weights\n{source}"
        body += f"""{name}({f"{len(data)}u, " if data else ""}x, y);
            for (int k = 0; k < {outputs}; k++) out[({number} * n + i) * {outputs} + k] = y[k];"""
        data += weights
    out = cm.empty((len(exports), len(x), outputs), cm.float32)
    kernel = cm.Kernel(body, header=header)
    kernel(len(x), n=len(x), rows=x, out=out, weights=np.frombuffer(data, np.uint32))
    return out.numpy()


@pytest.mark.parametrize(("cooperative", "dtype"), FORMS)
def test_exports_agree_with_numpy(cooperative, dtype):
    names = more_on_a_gpu(["sine", "gelu"], HIDDEN)
    cases = {name: (random_layers([3, 7, 2], k, k % 2), name, name) for k, name in enumerate(names)}
    cases["wide"] = random_layers([3, 33, 128, 2]), "relu", "softmax"
    cases["linear"] = random_layers([3, 2]), None, None
    exports = {
        f"net_{key}": nn.MLP.from_weights(*case, dtype).to_glsl(
            f"net_{key}", cooperative=cooperative
        )
        for key, case in cases.items()
    }
    x = normal((100, 3), np.float16).astype(np.float32)
    for (key, case), y in zip(cases.items(), run(exports, x, 2, cooperative), strict=True):
        bound = reference.mlp_bound(x, *case, dtype, half_sums=cooperative)
        # Vulkan allows sin an error of 2**-11, and exp and log a few units.
        bound += 2**-9 if key == "sine" else 2**-18
        assert_within(y, reference.mlp(x, *case, dtype), bound, key)


def test_the_cooperative_form_takes_the_drivers_layout():
    layers, x = random_layers([3, 33, 16, 2]), normal((100, 3), np.float16).astype(np.float32)
    layers[1] = layers[1][0], None
    net = nn.MLP.from_weights(layers, dtype=cm.float16)
    export = net.to_glsl("net", cooperative=True)
    # coopml's own copy of the network holds converted matrices, so no renderer is needed.
    packed = net._families_on(cm.get_device())[0][0]
    places = re.findall(r"LAYER\(.*?(-?\d+), *-?\d+\)", packed.thread_defines()[0])
    offsets = [f"{len(export.weights) + int(place)}u" for place in places]
    assert len(offsets) == len(layers)
    weights = bytearray(export.weights) + packed.memory().numpy().tobytes()
    for matrix in export.matrices:
        weights[matrix.offset : matrix.offset + matrix.size] = bytes(matrix.size)
    source = f"#define net_OPTIMAL_OFFSETS {', '.join(offsets)}\n{export.source}"
    (y,) = run({"net": (source, weights + bytes(-len(weights) % 64))}, x, 2, cooperative=True)
    options = x, layers, "relu", None, np.float16
    assert_within(y, reference.mlp(*options), reference.mlp_bound(*options, half_sums=True))


def test_activations_hold_far_from_zero():
    names = [name for name in HIDDEN if name != "sine"]
    exports = {
        f"net_{name}": nn.Linear.from_weights([[1]], activation=name).to_glsl(f"net_{name}")
        for name in names
    }
    x = np.float32([-1e30, -200, -30, -5, -1e-3, 0, 1e-3, 5, 30, 80])[:, None]
    for name, y in zip(names, run(exports, x, 1, False), strict=True):
        expected = ACTIVATIONS[name](reference.wide(x))
        assert_within(y, expected, 1e-6 + 2e-5 * np.abs(expected), name)


@pytest.mark.skipif(
    not (shutil.which("glslang") and shutil.which("spirv-val")), reason="needs glslang's program"
)
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("cooperative", [False, True])
def test_a_renderer_compiles_several_exports(stage, cooperative, tmp_path):
    net = every_activation(np.float16)
    sources = [
        net.to_glsl("metal", cooperative=cooperative, set=1, binding=2).source,
        "layout(constant_id = 0) const uint place = 0;\n#define cloth_OPTIMAL_OFFSETS place",
        nn.Linear(3, 2).to_glsl("cloth", cooperative=cooperative, binding=3).source,
        every_activation(np.float32).to_glsl(binding=4).source,
    ]
    main = """void main() {
        float a[2], b[2];
        if (x[0] > 0) metal(x, a); else cloth(64u * uint(x[1]), x, a);
        network(x, b);
        y[0] = a[0] + b[1];
    }"""
    shader, binary = tmp_path / f"shader.{stage}", tmp_path / "shader.spv"
    shader.write_text("\n".join(["#version 460", STAGES[stage], *sources, main]))
    target = "vulkan1.3" if cooperative else "vulkan1.2" if stage == "rgen" else "vulkan1.0"
    for command in [
        ["glslang", "--target-env", target, shader, "-o", binary],
        ["spirv-val", "--target-env", target, binary],
    ]:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    extensions = set(re.findall(rb"SPV_\w+", binary.read_bytes())) - {b"SPV_KHR_ray_tracing"}
    assert extensions == ({b"SPV_NV_cooperative_vector"} if cooperative else set())


def test_the_cooperative_form_finds_its_matrices_and_biases():
    net = nn.MLP.from_weights(random_layers([3, 21, 9, 1]), dtype=cm.float16)
    export = net.to_glsl(cooperative=True)
    assert export.weights == net.to_glsl().weights
    assert len(export.weights) % 64 == 0
    bias_offsets = map(int, re.findall(r"offset \+ (\d+)u", export.source))
    for (rows, columns, offset, stride, size), (weight, bias), bias_offset in zip(
        export.matrices, net.weights(), bias_offsets, strict=True
    ):
        found = np.frombuffer(export.weights, "<f2", rows, bias_offset)
        assert np.array_equal(found, bias.astype(np.float16))
        assert (offset % 64, stride % 16, size) == (0, 0, rows * stride)
        found = np.ndarray((rows, columns), "<f2", export.weights, offset, (stride, 2))
        assert np.array_equal(found, weight.astype(np.float16))


def test_exporting_needs_no_device():
    script = "import coopml; assert 'void f(' in coopml.nn.MLP([2, 2]).to_glsl('f').source"
    run_script(script, COOPML_DEVICE="no such device")


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(ValueError, match="take float16"):
        nn.Linear(1, 1, dtype=cm.float32).to_glsl(cooperative=True)
    with pytest.raises(ValueError, match="1025 wide"):
        nn.Linear(1025, 1).to_glsl()
    with pytest.raises(ValueError, match="negative"):
        nn.Linear(1, 1).to_glsl(binding=-1)
    for name in ["", "2d", "a b", "vec3", "filter", "gl_net", "net_", "a__b", "main"]:
        with pytest.raises(ValueError, match="cannot name"):
            nn.Linear(1, 1).to_glsl(name)


def test_a_bank_of_several_shapes_has_no_cooperative_form():
    bank = nn.MLPBank([nn.MLP([3, width, 2]) for width in (8, 16)])
    with pytest.raises(ValueError, match="different shapes"):
        bank.to_glsl("bank", cooperative=True)
