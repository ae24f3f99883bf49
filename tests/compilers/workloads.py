"""Typical work at full size. On a device that runs nothing, it only makes the planners compile."""

import os
from functools import partial
from pathlib import Path

import coopml as cm
from coopml import nn

ROWS = 2**18


def halves(*shape):
    return cm.empty(shape, cm.float16)


def product(side, dtype=cm.float16, **options):
    a = cm.empty((side, side), dtype)
    cm.matmul(a, a, **options)


def layer(rows, inputs, outputs, activation=None):
    cm.linear(halves(rows, inputs), halves(outputs, inputs), halves(outputs), activation)


def quantised(rows, format="Q4_K", block_bytes=144):
    blocks = cm.empty((2048, 8 * block_bytes), cm.uint8)
    nn.QuantizedLinear.from_blocks(blocks, format)(halves(rows, 2048))


def attention(queries, size):
    k = halves(8, 2048, size)
    cm.attention(halves(16, queries, size), k, k, causal=True)


def attention_gradient(size):
    q = halves(16, 2048, size)
    cm.vjp(partial(cm.attention, causal=True), q, q, q)[1](cm.empty(q.shape, cm.float32))


def convolution(channels, side):
    x = halves(16, side, side, channels).transpose(0, 3, 1, 2)
    cm.conv2d(x, halves(channels, 3, 3, channels).transpose(0, 3, 1, 2), padding=1)


def network(width):
    nn.MLP([width] * 5)(halves(ROWS, width))


def training(width, layers=4):
    nn.Trainer(nn.MLP([width] * (layers + 1))).step(halves(ROWS, width), halves(ROWS, width))


def grid_training():
    net = nn.MLP([32, 64, 64, 3], encoding=nn.HashGrid(3, log2_size=14))
    nn.Trainer(net).step(cm.zeros((ROWS, 3), cm.float32), halves(ROWS, 3))


def bank(width, trains=False):
    nets, x, ids = nn.MLPBank.random(4, [width] * 5), halves(ROWS, width), cm.empty(ROWS, cm.int32)
    return nn.Trainer(nets).step(x, x, ids=ids) if trains else nets(x, ids)


def network_in_a_kernel():
    source = """
        float x[8], y[4];
        for (int k = 0; k < 8; k++) x[k] = rows[8 * i + k];
        net(x, y);
        out[i] = y[0];
    """
    cm.Kernel(source, {"net": nn.MLP([8, 32, 32, 4])})(
        ROWS, rows=halves(8 * ROWS), out=halves(ROWS)
    )


# Each must reach the matrix units of a chip that has them.
ON_MATRICES = {
    "float16 4096³": partial(product, 4096),
    "float16 512³": partial(product, 512),
    "layer with GELU": partial(layer, 1024, 768, 3072, "gelu"),
    "layer, 32 rows": partial(layer, 32, 4096, 4096),
    "int8 4096³": partial(product, 4096, cm.int8),
    "float32 high": partial(product, 4096, cm.float32, precision="high"),
    "4 bits, 100 rows": partial(quantised, 100),
    **{f"attention {size}": partial(attention, 2048, size) for size in (32, 64, 80, 128)},
    **{f"attention gradient {size}": partial(attention_gradient, size) for size in (32, 64)},
    "convolution 64": partial(convolution, 64, 56),
    "convolution 256": partial(convolution, 256, 14),
    **{f"network {width}": partial(network, width) for width in (32, 64, 128)},
    **{f"training {width}": partial(training, width) for width in (32, 64, 128)},
    "training 8 layers": partial(training, 64, 8),
    "training on a grid": grid_training,
    "network in a kernel": network_in_a_kernel,
    "bank 64": partial(bank, 64),
    "bank training 32": partial(bank, 32, True),
}
WORKLOADS = ON_MATRICES | {
    "float32 4096³": partial(product, 4096, cm.float32),
    "layer, one row": partial(layer, 1, 4096, 4096),
    "4 bits, one row": partial(quantised, 1),
    "6 bits, 4 rows": partial(quantised, 4, "Q6_K", 210),
    "many small matrices": lambda: halves(ROWS, 8, 8).mT @ halves(ROWS, 8, 8),
    "attention gradient 128": partial(attention_gradient, 128),
    "attention, one query": partial(attention, 1, 128),
    "attention, two queries": partial(attention, 2, 128),
}


def describe():
    """What the planners know of the device, but for its size."""
    device = cm.get_device()
    names = "subgroup_size", "max_workgroup_size", "max_shared_memory", "max_push_constants"
    shapes = sorted([*map(str, shape)] for shape in device.matrix_shapes)
    return [device.tiers, device.features, shapes, {name: device.limits[name] for name in names}]


def compile_all(names):
    """The device's description, and the files of the kernels that each workload adds, in order."""
    description, folder = describe(), Path(os.environ["COOPML_CACHE_DIR"], "kernels")
    seen, files = {*folder.glob("*.asm")}, {}
    for name in names:
        WORKLOADS[name]()
        files[name] = sorted(map(str, {*folder.glob("*.asm")} - seen), key=os.path.getmtime)
        seen.update(map(Path, files[name]))
    return description, files
