"""Every kernel is valid on the GPUs of vendors.py. They are planned and compiled, but not run."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
import spirv
from coopml import _core, nn
from processes import run_isolated, run_script
from reference import DTYPES, FLOATS, bfloat16
from vendors import DEVICES

HAS_TOOLS = shutil.which("spirv-val") and shutil.which("spirv-dis")
pytestmark = [
    pytest.mark.long,
    pytest.mark.needs("vulkan"),
    pytest.mark.skipif(not HAS_TOOLS, reason="needs SPIRV-Tools"),
]

SHADERS = Path(__file__).parents[2] / "shaders"
VECTOR_FILES = {"mlp/coopvec.comp", "mlp/vector_test.comp"}
MATRIX_FILES = VECTOR_FILES | {
    "attention/coopmat.comp",
    "attention/gradient.comp",
    "matmul/coopmat.comp",
    "matmul/coopmat2.comp",
    "matmul/pack.comp",
    "matmul/packed.comp",
    "matmul/quads.comp",
    "mlp/coopmat.comp",
    "mlp/probe.comp",
    "mlp/quads.comp",
    "train/coopmat.comp",
    "train/staged.comp",
}
PRODUCTS_A_TILE = 2

# Their portable kernels are the same as another device's.
MATRIX_TIERS_ONLY = {"radv-rdna4", "nvidia", "nvidia-16x8x16", "nvidia-16x8x8"}

# The operands' dtype, the dtypes of results to choose from, and the precision.
MATRIX_ARITHMETIC = [
    (np.float16, [np.float16, np.float32, bfloat16], "highest"),
    (bfloat16, [bfloat16, np.float32, np.float16], "highest"),
    (np.int8, [np.int32, np.int8], "highest"),
    (np.float32, [np.float32, np.float16], "half"),
    (np.float32, [np.float32], "high"),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def device_dtypes():
    lacking = {"int64", "float64"} - set(cm.get_device().features)
    return [dtype for dtype in DTYPES if np.dtype(dtype).name.removeprefix("u") not in lacking]


def operand(shape, dtype, along_k=True, aligned=True):
    """An array of (..., rows, k)."""
    *batch, lines, length = shape if along_k else (*shape[:-2], shape[-1], shape[-2])
    stored = cm.empty((*batch, lines, -(-length // 16) * 16 + (not aligned)), dtype)[..., :length]
    return stored if along_k else stored.mT


def multiply_somehow(rng, dtype, results, precision, aligned):
    """A product of random size, layout and epilogue."""
    (m, n), k = pick(rng, [(256, 256), (259, 261), (35, 37)]), 2048
    batch, has_epilogue = pick(rng, [(), (2, 3)]), rng.random() < 0.5
    a, b = (
        operand(shape, dtype, rng.random() < 0.5, aligned or rng.random() < 0.5)
        for shape in [(*batch, m, k), (n, k) if has_epilogue else (*batch[1:], n, k)]
    )
    options = {"dtype": pick(rng, results), "precision": precision}
    if not has_epilogue:
        return cm.matmul(a, b.mT, **options)
    activation = pick(rng, ["relu", "gelu", "sine"]) if dtype in FLOATS else None
    residual = cm.empty((*batch, m, n), dtype)
    return cm.linear(a, b, cm.empty(n, dtype), activation, residual=residual, **options)


def fits(rng, arithmetic, aligned):
    for _ in range(16):  # Some tiles take only some layouts.
        try:
            multiply_somehow(rng, *arithmetic, aligned)
        except cm.CoopmlError as error:
            if "no kernel fits" not in str(error):
                raise
        else:
            return True
    return False


def force_every_tile(rng, tiers):
    """Returns the tiles of these tiers that took no product."""
    unused = []
    for index, (name, tier) in enumerate(_core.matmul_tiles()):
        if tier not in tiers:
            continue
        _core.force_matmul_tile(index, pick(rng, [1, 1, 1, 2]))
        if tier == "portable":
            # The widest sums take the most shared memory; float32 is for tiles that refuse them.
            dtypes = [pick(rng, device_dtypes()[-2:] + device_dtypes()), np.float32]
            used = any(fits(rng, (dtype, [dtype], "highest"), False) for dtype in dtypes)
        else:
            order = rng.permutation(len(MATRIX_ARITHMETIC))
            tries = (fits(rng, MATRIX_ARITHMETIC[i], tier == "coopmat2") for i in order)
            used = list(islice(filter(None, tries), PRODUCTS_A_TILE))
        if not used:
            unused.append(name)
    _core.force_matmul_tile(-1, 0)
    return unused


def multiply_as_planned():
    for m, n, k in [(1, 14336, 4096), (40, 40, 100_000), (4095, 4097, 4093)]:
        cm.empty((m, k), cm.float16) @ cm.empty((n, k), cm.float16).T
    # So many batch axes that the arguments outgrow the push constants.
    cm.empty((2, 1) * 5 + (40, 40), cm.float16) @ cm.empty((1, 2) * 5 + (40, 40), cm.float16)
    # Its second operand is realigned first.
    cm.matmul(cm.empty((4096, 4096), cm.int8), cm.empty((4096, 4096), cm.int8), dtype=cm.int32)


def convolve(rng, portable):
    def images(*shape, dtype=cm.float16):
        return cm.empty(shape, dtype).transpose(0, 3, 1, 2)

    for index, (name, tier) in enumerate(_core.window_tiles()):
        if tier not in cm.get_device().tiers[0 if portable else 1 :]:
            continue
        # Channels in whole or half vectors, and K whole or split.
        channels, dtype = pick(rng, [12, 64]), cm.float32 if tier == "portable" else cm.float16
        x, weight = (images(n, 3, 3, channels, dtype=dtype) for n in (2, pick(rng, [35, 128])))
        _core.force_matmul_tile(index, pick(rng, [1, 2]))
        try:
            cm.conv2d(x, weight, padding=1, residual=x[:, :1])
        except cm.CoopmlError:
            assert cm.get_device().vendor != "NVIDIA", name
    _core.force_matmul_tile(-1, 0)
    cm.conv2d(*[images(64, 3, 3, 64, dtype=bfloat16)] * 2)
    x, weight = cm.empty((64, 3, 224, 224), cm.float16), images(64, 7, 7, 3)
    y = cm.conv2d(x, weight, weight[:, 0, 0, 0], stride=2, activation="relu")
    if portable:
        cm.conv2d(y, images(64, 3, 3, 1), groups=64)
        cm.conv2d(y, images(32, 3, 3, 4), groups=16)
        cm.avg_pool2d(y, 2)
        cm.max_pool2d(images(2, 9, 9, 8, dtype=pick(rng, device_dtypes())), 3, padding=1)


def attend(rng, portable):
    cases = [
        (4096, 64, cm.float16),
        (9, pick(rng, [40, 128, 256]), pick(rng, [cm.float16, bfloat16])),
    ]
    if portable:
        cases += [(1, 80, pick(rng, device_dtypes()[-2:])), (9, 128, cm.float32)]
    for queries, size, dtype in cases:
        q, k = cm.empty((8, queries, size), dtype), cm.empty((2, 4096, size), dtype)
        mask = cm.empty((queries, 4096), pick(rng, [cm.bool, cm.float16]))
        cm.attention(q, k, k, mask, causal=True, length=5)
    q = cm.empty((8, 100, 16 if cm.get_device().vendor == "Intel" else 64), cm.float16)
    dy = cm.empty(q.shape, cm.float32)
    cm.vjp(lambda q: cm.attention(q, q[:2], q[:2], dy[0, :, :1], causal=True), q)[1](dy)


def use_quantized_layers(rng):
    nn.Linear(200, 200).quantize()(cm.empty((8, 200), cm.float16))
    for rows in 1, 200:
        options = {
            "bits": pick(rng, [4, 8]),
            "dtype": pick(rng, [cm.float16, bfloat16, cm.float32]),
        }
        layer = nn.QuantizedLinear.from_weights(np.ones((200, 200)), **options)
        layer(cm.empty((rows, 200), layer.dtype))
    layer.rows([0])


def evaluate_networks():
    for widths, last, dtype in [
        ([3, 16, 1], "sigmoid", cm.float16),
        ([32, 64, 64, 64], "softmax", cm.float16),
        ([128, 100, 128], "softmax", cm.float16),
        ([128, 33, 128], "softmax", cm.float32),
        ([8, 200, 8], None, cm.float16),
    ]:
        nn.MLP(widths, output_activation=last, dtype=dtype)(cm.empty((1000, widths[0]), dtype))


def use_banks(shapes, dtype=cm.float16):
    bank = nn.MLPBank([nn.MLP(widths, dtype=dtype) for widths in shapes])
    x, ids = cm.empty((1000, bank.in_features), dtype), cm.empty(1000, cm.int32)
    y = bank(x, ids)
    nn.Trainer(bank).step(x, y, ids=ids)


def use_vectors():
    for widths in [6, 21, 3], [100, 128, 70]:
        nn.MLP(widths, output_activation="hardswish")(cm.empty((1000, widths[0]), cm.float16))
        use_banks([widths] * 2)


def use_encodings(rng):
    grid = nn.HashGrid(pick(rng, [1, 2, 3, 4]), 3, log2_size=8, interpolation="smoothstep")
    fixed = nn.Frequency(1), nn.TriangleWave(1), nn.OneBlob(1), nn.SphericalHarmonics()
    boxed = nn.HashGrid(2, 3, log2_size=9, bounds=(-1, 1), layout="tcnn")
    encoding = nn.Composite(grid, nn.TiledGrid(1), nn.Identity(1), nn.Ones(1), boxed, *fixed)
    core, x = encoding._on(cm.get_device()), cm.empty((1000, encoding.dims), cm.float32)
    dfeatures = cm.empty(core(x, pick(rng, [cm.float16, cm.float32])).shape, cm.float32)
    core.input_gradient(x, dfeatures)
    for deterministic in False, True:
        core.table_gradient(x, dfeatures, deterministic, *[x] * deterministic)
    single = nn.HashGrid(grid.dims, 4, log2_size=8)
    nn.MLP([8, 16, 3], encoding=single)(x[:, : grid.dims])
    single(x[:, : grid.dims])


def train_networks():
    for widths, activation, loss in [
        ([32, 32, 32, 32], ["relu", "hardswish"], "l2"),
        ([100, 128, 10], "gelu", "cross_entropy"),
        ([200, 3], None, "huber"),
    ]:
        target = (
            cm.empty(1000, cm.int32)
            if loss == "cross_entropy"
            else cm.empty((1000, widths[-1]), cm.float16)
        )
        nn.Trainer(nn.MLP(widths, activation), loss).step(
            cm.empty((1000, widths[0]), cm.float16), target
        )


def use_arrays(rng):
    dtypes = device_dtypes()
    x = cm.empty((1000, 1000), pick(rng, dtypes))
    x.T.astype(pick(rng, dtypes))
    cm.argmax(x, axis=pick(rng, [0, 1, None]))
    for dtype in [cm.int8, cm.float16, bfloat16]:
        x = cm.empty((1000, 1000), dtype)
        pick(rng, [cm.add, cm.floor_divide, cm.maximum, cm.less])(x, x[:, ::-1])
    cm.sum(cm.empty((1000, 1000), dtypes[-1]), axis=pick(rng, [0, 1, None]))

    x = cm.empty((3, 30_000), pick(rng, dtypes))
    cm.cumsum(x, pick(rng, [0, 1]), x.dtype)
    cm.argsort(x)
    cm.topk(x, 3)
    cm.histogram(x.astype(cm.float32), pick(rng, [10, 10_000, 100_000]), (0, 1))
    totals = cm.empty(pick(rng, [10, 20_000]), pick(rng, [cm.int32, cm.float32]))
    cm.jit(cm.add.at, checks=False)(totals, cm.empty(30_000, cm.int32), totals[0])
    cm.take(x, cm.searchsorted(x[0], x[1]), mode="clip")
    cm.grad(lambda table: table[[0, 0]].sum())(cm.empty(9, cm.float32))
    for length in [64, 8192]:
        cm.layer_norm(cm.empty((100, length), pick(rng, [cm.float16, dtypes[-1]])))
    cm.fft.fft2(cm.empty((4096, 1001), cm.complex64))
    cm.fft.rfft(cm.empty((3, 17), dtypes[-1]))
    generator = cm.random.default_rng(0)
    generator.standard_normal(3)
    generator.integers(5, dtype=cm.uint8)
    cm.jit(lambda a: cm.sin(a @ a) * a.T > 0)(cm.empty((512, 512), cm.float16))


def factor_matrices(rng):
    dtypes = [cm.float32, cm.complex64] + [cm.float64, cm.complex128] * (
        cm.float64 in device_dtypes()
    )
    for n in 8, 136:
        a = cm.empty((n, n), pick(rng, dtypes))
        cm.linalg.solve(cm.linalg.cholesky(a), cm.linalg.qr(a, "r"))
        cm.linalg.svdvals(a[:40, :40])


def use_own_kernels():
    arrays = {f"x{k}": cm.empty((9, 9), dtype).T for k, dtype in enumerate(device_dtypes())}
    body = "".join(f"{name}[i] = {name}[i + 1];" for name in arrays) + "atomicAdd(sums[i], gain);"
    cm.Kernel(body, debug=True)(9, sums=cm.empty(9, cm.float32), gain=2.0, **arrays)


def call_networks_in_own_kernels(exported=True):
    shapes = [([3, 32, 32, 3], "relu"), ([3, 100, 3], "gelu"), ([3, 32, 32, 3], "relu")]
    grid = nn.Composite(nn.HashGrid(2, 2, log2_size=8), nn.Frequency(1))
    networks = {
        "bank": nn.MLPBank([nn.MLP(*shape) for shape in shapes]),
        "encoded": nn.MLP([grid.width, 16, 3], None, "softmax", False, encoding=grid),
        "exact": nn.Linear(3, 3, dtype=cm.float32),
    }
    header, calls = "", "bank(i, v, v); if (v[0] > 0) encoded(v, v); else exact(v, v);"
    arrays = {"x": cm.empty(3, cm.float32)}
    if exported and "coopvec" in cm.get_device().tiers:
        source, weights = nn.MLP([3, 20, 20, 3], ["relu", "tanh"]).to_glsl(cooperative=True)
        header, calls = f"#define network_WEIGHTS weights\n{source}", f"{calls} network(v, v);"
        arrays["weights"] = np.frombuffer(weights, np.uint32)
    body = f"float v[3] = float[](x[0], x[1], x[2]); {calls} atomicMax(x[i], v[0]);"
    cm.Kernel(body, networks, header=header)(3, **arrays)


def use_everything(seed, portable):
    rng = np.random.default_rng(seed)
    multiply_as_planned()
    convolve(rng, portable)
    attend(rng, portable)
    use_quantized_layers(rng)
    evaluate_networks()
    train_networks()
    if "coopvec" in cm.get_device().tiers:
        use_vectors()
    if portable or "coopvec" in cm.get_device().tiers:
        use_banks([[20, 40, 20]] * 2)
    call_networks_in_own_kernels()
    if "coopvec" in cm.get_device().tiers:
        with cm.max_tier("coopmat"):
            call_networks_in_own_kernels(exported=False)
    if portable:
        with cm.max_tier("portable"):
            train_networks()
        use_banks([[128, 128]] * 2, cm.float32)
        use_arrays(rng)
        factor_matrices(rng)
        use_encodings(rng)
        use_own_kernels()
    return force_every_tile(rng, cm.get_device().tiers[0 if portable else 1 :])


def compiling_for(device, folder):
    return {"debug": device.debug(), "COOPML_CACHE_DIR": folder, "COOPML_MAX_TIER": None}


def kernels_in(folder):
    return [spirv.Kernel(path) for path in (folder / "kernels").glob("*.spv")]


def files_out_of_reach(device):
    if "coopmat" not in device.tiers:
        return MATRIX_FILES
    files = set() if "coopmat2" in device.tiers else {"matmul/coopmat2.comp"}
    if "coopvec" not in device.tiers:
        files |= VECTOR_FILES
    if "same_layouts" not in device.facts:
        files |= {"matmul/quads.comp", "mlp/quads.comp"}
    # The fastest training needs square fragments and many registers; the probe, square weights.
    first = next(shape for shape in device.shapes if shape.operand == "f16")
    m, n, k = first.m, device.facts.get("matrix_n", first.n), device.facts.get("matrix_k", first.k)
    is_fastest = m == n == k and device.facts["vendorID"] == 0x10DE
    files |= {"train/staged.comp" if is_fastest else "train/coopmat.comp"}
    if n * k != 256 or device.facts["minSubgroupSize"] < 32:
        files |= {"mlp/probe.comp"}
    if device.facts["minSubgroupSize"] < 16:  # A thread's share would not fit its registers.
        files |= {"attention/gradient.comp"}
    return files


@pytest.mark.parametrize("name", DEVICES)
def test_every_kernel_is_valid(name, empty_cache_dir):
    # Each device draws other layouts and epilogues, so that together they cover more.
    device, seed, portable = DEVICES[name], list(name.encode()), name not in MATRIX_TIERS_ONLY
    settings = compiling_for(device, empty_cache_dir)
    unused_tiles = run_isolated(use_everything, seed, portable, **settings)
    kernels = kernels_in(empty_cache_dir)
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda kernel: list(kernel.faults(device)), kernels)
    reports = [
        "\n".join([*faults, kernel.defines])
        for kernel, faults in zip(kernels, verdicts, strict=True)
        if faults
    ]
    assert not reports, f"{len(reports)} kernels are invalid:\n\n" + "\n\n".join(reports[:3])

    files = {path.relative_to(SHADERS).as_posix() for path in SHADERS.rglob("*.comp")}
    only_opencl = {"attention/warpgroup.comp", "matmul/warpgroup.comp"}
    unreached = files - only_opencl - {kernel.file for kernel in kernels}
    assert (unreached if portable else unreached & MATRIX_FILES) == files_out_of_reach(device)
    if device.facts.get("vendorID") == 0x10DE:
        assert unused_tiles == []


# A script, which starts faster than this module.
def call_two_networks(second):
    networks = {"a": nn.MLP([3, 64, 3]), "b": nn.MLP([3, second, 3])}
    body = "float v[3] = float[](x[0], x[1], x[2]); if (i > 0) a(v, v); else b(v, v); x[i] = v[0];"
    cm.Kernel(body, networks)(3, x=cm.empty(3, cm.float32))


@pytest.mark.parametrize("second", [64, 8])
def test_only_networks_of_one_shape_share_a_kernel_on_vectors(second, empty_cache_dir):
    settings = compiling_for(DEVICES["nvidia-coopmat2"], empty_cache_dir)
    run_isolated(call_two_networks, second, **settings)
    (own,) = (each for each in kernels_in(empty_cache_dir) if each.file == "user/kernel.comp")
    assert f"MATRIX_TIER {3 if second == 64 else 1}" in own.defines


WIDE_NETWORK = "import coopml as cm; cm.nn.MLP([128] * 3)(cm.empty((1000, 128), cm.float16))"


def test_the_checks_refuse_another_devices_kernel(empty_cache_dir):
    run_script(WIDE_NETWORK, **compiling_for(DEVICES["nvidia"], empty_cache_dir))
    (kernel,) = [each for each in kernels_in(empty_cache_dir) if each.file == "mlp/coopmat.comp"]
    faults = "\n".join(kernel.faults(DEVICES["minimal"]))
    for expected in ["capability Float16", "mode RoundingModeRTE", "SharedMemory", "subgroups"]:
        assert expected in faults
    assert "does not list" in "\n".join(kernel.faults(DEVICES["anv-xe2"]))
