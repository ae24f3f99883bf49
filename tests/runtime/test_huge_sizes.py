"""A size that no memory could hold is refused at once, however it would wrap in 32 or 64 bits."""

import time

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from reference import assert_same

HUGE = [2**44 + 1, 2**61 + 1, 2**62 + 1, 2**63 - 1, 2**63, 2**64 + 1]

# x is (4, 4), image is (1, 1, 4, 4), and wide(...) is a broadcast view of that shape.
REFUSED = """
cm.empty(n)
cm.zeros((n, n))
cm.ones((4, n, 4))
cm.full(n, 1)
cm.empty_like(x, shape=n)
cm.arange(n)
cm.arange(-n, n, 2)
cm.arange(0, 1, 1 / n)
cm.linspace(0, 1, n)
cm.eye(n)
cm.eye(4, n)
cm.diag(x[0], n)
x.reshape(n, n)
x.reshape(16, n)
x.reshape(-1, n, 4)
cm.broadcast_to(x, (n, n, 4, 4))
cm.tile(x, n)
cm.tile(x, (n, n))
cm.repeat(x, n)
cm.repeat(x, [n, n, n, n], axis=0)
cm.repeat(x[0], cm.asarray([n, n, n, n]))
cm.pad(x, n)
cm.pad(x, n, mode="edge")
cm.pad(x, n, mode="reflect")
cm.pad(x, n, mode="wrap")
cm.split(x, n)
cm.topk(x, n)
x[n]
x[[n]]
cm.take(x, [n])
rng.random(n)
rng.normal(size=(n, n))
rng.integers(9, size=n)
rng.permutation(n)
wide(n).copy()
wide(n).numpy()
wide(n).tolist()
wide(n, 1) + wide(1, n)
wide(n, 1) @ wide(1, n)
wide(n, 4, 4) @ x
cm.sum(wide(n, 1) * wide(n))
cm.outer(wide(n), wide(n))
cm.einsum("i,j,k", wide(n), wide(n), wide(n))
cm.meshgrid(wide(n), wide(n))
cm.concat([wide(n)] * 4)
cm.stack([wide(n)] * 4)
cm.sort(wide(n))
cm.cumulative_sum(wide(n))
cm.softmax(wide(n))
cm.nonzero(wide(n))
wide(n, 4)[:, [0, 1, 2, 3]]
cm.jit(lambda a: a[:, None] + a)(wide(n))
cm.jit(lambda: cm.zeros(n))()
cm.attention(wide(n, 4, 4), wide(n, 4, 4), wide(n, 4, 4))
cm.attention(wide(4, n), wide(4, n), wide(4, n))
cm.conv2d(image, image, padding=n)
cm.conv2d(image, image, dilation=n)
cm.conv2d(image, image, groups=n)
cm.conv2d(wide(1, 1, n, 4), image)
cm.conv2d(wide(n, 1, 4, 4), image)
cm.max_pool2d(image, n)
cm.max_pool2d(image, n, padding=n // 2)
cm.avg_pool2d(image, 2, dilation=n)
cm.Kernel("y[0] = 1;")(n, y=x)
nn.Linear(n, 4)
nn.MLP([4, n, 4])
nn.MLP([4, 4])(wide(n, 4))
nn.MLPBank.random(n, [4, 4])
nn.Embedding(n, 4)
nn.LayerNorm(n)
nn.HashGrid(2, levels=n)
nn.HashGrid(2, features=n)
nn.HashGrid(2, log2_size=n)
nn.DenseGrid(2, base_resolution=n)
nn.TiledGrid(n)
nn.Frequency(2, n)
nn.TriangleWave(2, n)
nn.OneBlob(2, n)
nn.Identity(n)
nn.SphericalHarmonics(n)
nn.Trainer(nn.MLP([4, 4])).step(wide(n, 4), wide(n, 4))
nn.Trainer(nn.MLP([4, 4])).fit(x, x, steps=n)
""".strip().splitlines()

# These have an answer for any n, which is the one for a modest n with the same low bits.
ANSWERED = """
xp.eye(4, k=n)
xp.eye(4, k=-n)
xp.tril(x, n)
xp.triu(x, -n)
xp.triu(x, n)
xp.diagonal(x, n)
xp.trace(x, -n)
xp.roll(x, n)
xp.diff(x, n)
x[-n:n:n]
x[::-n]
xp.arange(0, 4, n)
""".strip().splitlines()


def wide(*shape):
    return cm.broadcast_to(cm.empty((), cm.float32), shape)


@pytest.fixture(scope="module")
def names():
    x = cm.asarray(np.arange(16, dtype=np.float32).reshape(4, 4))
    given = {"x": x, "image": x[None, None], "rng": cm.random.default_rng(0), "wide": wide}
    return given | {"cm": cm, "xp": cm, "nn": nn}


@pytest.mark.parametrize("call", REFUSED)
def test_a_huge_size_is_refused(call, names):
    for n in HUGE:
        start = time.process_time()
        # NumPy holds a number past 64 bits as an object, which is no integer. One past 63 bits is
        # a uint64, which the device may lack.
        also = (TypeError,) if n >= 2 ** (63 + ("int64" in cm.get_device().features)) else ()
        with pytest.raises((ValueError, MemoryError, OverflowError, IndexError, *also)):
            eval(call, names | {"n": n})
        assert time.process_time() - start < 5, n


@pytest.mark.parametrize("call", ANSWERED)
def test_a_huge_offset_does_not_wrap(call, names):
    for n in HUGE:
        expected = eval(call, {"xp": np, "x": names["x"].numpy(), "n": 16 + n % 16})
        assert_same(eval(call, names | {"n": n}), expected, n)


def test_a_huge_kernel_is_refused_unread():
    text = " " * 2**22
    cm.Kernel(text, header=text)
    for make in (cm.Kernel, lambda source: cm.KernelFunction("f", source)):
        with pytest.raises(ValueError, match="4,194,305 characters"):
            make(text + " ")
