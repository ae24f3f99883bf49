"""Making the core's allocations and drivers' calls fail, and jobs that use each part of it."""

import contextlib
import gc
from types import SimpleNamespace

import numpy as np
import pytest

import coopml as cm
from coopml import _core, nn, optim
from reference import whole

KINDS = ("host", "driver", "loss")  # as cm_fault in csrc/gpu/faults.h
FOR_GOOD = 2**62


@contextlib.contextmanager
def failing(kind, spared=0, count=1):
    """After `spared` calls of this kind, `count` fail. `.struck` then tells how many did."""
    plan = SimpleNamespace(struck=0)
    _core.plan_faults(KINDS.index(kind), spared, count)
    try:
        yield plan
    finally:
        plan.struck = _core.plan_faults(0, 0, 0)


def lose_device():
    x = cm.empty(4, cm.float32)
    with failing("loss"), pytest.raises(cm.DeviceLostError):
        (x + x).numpy()


def holdings():
    """What the core holds that it cannot give back."""
    gc.collect()
    cm.empty_cache()
    memory = cm.get_device().memory()
    return {"host": _core.live_allocations(), "in use": memory.in_use, "reserved": memory.reserved}


# Each job makes all that it needs, and returns arrays.


def transfers():
    return [cm.asarray(whole(size)) for size in (3, 5000, 300_000)]


def arrays():
    x = cm.asarray(whole((9, 40)))
    x[1:] += x[:-1]
    return x, cm.sum(x, axis=0)


def indexing():
    x = cm.asarray(whole((9, 40)))
    x[[1, 3]] = x[[0, 8]]
    return x, x[x > 0]


def sorting():
    x = cm.asarray(whole(5000))
    return cm.sort(x), cm.argsort(x[:50], stable=True), cm.cumulative_sum(x)


def products():
    a, deep = whole((40, 24), np.float16), whole((9, 5000), np.float16)
    return cm.linear(a, a, a[:, 0], "relu"), cm.matmul(deep, deep.T, dtype=cm.float32)


def scaled_products():
    a = whole((40, 40))
    return [cm.matmul(a, a, precision="high")]


def traces():
    captured = cm.asarray(whole(40))

    @cm.jit
    def function(x):
        y = x * captured + 1
        return y, cm.sum(y, axis=0)

    return [*function(whole((9, 40))), *function(whole((9, 40), seed=1))]


def fused_traces():
    @cm.jit
    def function(x, rows):
        return cm.softmax(cm.relu(x[rows] @ x.T + 1))

    return [function(whole((9, 40)), np.int32([4, 2]))]


def networks():
    x = whole((20, 3)) / 4
    return nn.MLP([3, 16, 2], seed=0)(x), nn.Linear(3, 200, seed=0)(x)


def language_layers():
    rows = nn.LayerNorm(64)(nn.Embedding.from_weights(whole((9, 64)))([3, 1]))
    return [nn.QuantizedLinear.from_weights(whole((8, 64)), bits=4)(rows)]


def training():
    x = np.abs(whole((64, 2))) / 8
    grid = nn.HashGrid(dims=2, levels=2, log2_size=6, base_resolution=4, seed=0)
    net = nn.MLP([grid.width, 16, 2], encoding=grid, seed=0)
    trainer = nn.Trainer(net, optimizer=optim.SGD(lr=0.1))
    return trainer.step(x, x), trainer.step(x, x), net(x)


def gradients():
    y, backward = nn.MLP([3, 16, 2], dtype=cm.float32, seed=0).vjp(whole((20, 3)))
    return y, backward(y)[0]


def banks():
    bank = nn.MLPBank([nn.MLP([3, 16, 3], seed=seed) for seed in range(2)])
    x, ids = whole((40, 3)) / 4, np.arange(40, dtype=np.int32) % 2
    return nn.Trainer(bank, optimizer=optim.SGD(lr=0.1)).step(x, x, ids=ids), bank(x, ids)


def kernels():
    source = "float x[2] = float[](i, 1), y[1]; net(x, y); result[i] = y[0];"
    result = cm.empty(20, cm.float32)
    cm.Kernel(source, {"net": nn.MLP([2, 16, 1], seed=0)})(20, result=result)
    return [result]


def attention():
    q = whole((2, 9, 16), np.float16) / 4
    return [cm.attention(q, q, q, causal=True)]


def convolution():
    images, weight = whole((1, 8, 6, 6), np.float16), whole((8, 8, 3, 3), np.float16)
    return [cm.max_pool2d(cm.conv2d(images, weight, padding=1), 2)]


def random_numbers():
    return [cm.random.default_rng(0).random(100, cm.float32)]


def profiles():
    with cm.profile():
        return arrays()


JOBS = {
    job.__name__: job
    for job in (
        *(transfers, arrays, indexing, sorting, products, scaled_products, traces, fused_traces),
        *(networks, language_layers, training, gradients, banks, kernels, attention),
        *(convolution, random_numbers, profiles),
    )
}


def results_of(job):
    return [x.numpy() for x in job()]


def assert_alike(actual, expected, where=""):
    """Atomic sums come in any order, which may move a float16 result by a step or two."""
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-3, atol=1e-4, err_msg=where, strict=True)
