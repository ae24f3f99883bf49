"""DLPack in both directions, and buffers as a source."""

import array
import ctypes
import gc
import weakref

import numpy as np
import pytest

import coopml as cm
from reference import DTYPES, assert_same, bfloat16, normal, sample

# NumPy 2.0's from_dlpack takes no options.
HAS_OPTIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
TO_CPU = {"device": "cpu", "copy": True} if HAS_OPTIONS else {}


class Producer:
    """Another library's array, which offers DLPack alone."""

    def __init__(self, values):
        self.values, self.__dlpack_device__ = values, values.__dlpack_device__

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class OldProducer(Producer):
    """From before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.needs_dtype_of("dtype")
def test_every_dtype_goes_out_and_comes_back(dtype):
    host = sample((2, 3), dtype)
    x = cm.asarray(host)
    assert_same(cm.from_dlpack(Producer(x)), host)
    assert_same(cm.asarray(Producer(x)), host)
    if dtype != bfloat16:
        assert_same(np.from_dlpack(x, **TO_CPU), host)


@pytest.mark.parametrize("key", [np.s_[::-1, 1::2], np.s_[1, 2, ...], np.s_[:0]])
@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_views_are_exchanged(key, producer):
    host = normal((3, 4))
    assert_same(np.from_dlpack(cm.asarray(host)[key]), host[key])
    assert_same(cm.from_dlpack(producer(host[key]), device=cm.get_device()), host[key])


def test_an_export_is_a_copy_that_outlives_the_array():
    x = cm.asarray(np.float32([1, 2]))
    first, second = np.from_dlpack(x), np.from_dlpack(x, **TO_CPU)
    x[0] = 5
    assert not np.shares_memory(first, second)
    del x
    gc.collect()
    assert (first.tolist(), second.tolist()) == ([1, 2], [1, 2])


def test_an_import_lets_the_source_go():
    host = normal(3)
    reference = weakref.ref(host)
    x = cm.from_dlpack(Producer(host))
    del host
    assert reference() is None
    assert_same(x, normal(3))


def test_an_array_shares_its_memory_unless_copied():
    x = cm.zeros(2, cm.float32)
    shared, copied = cm.from_dlpack(x, copy=False), cm.from_dlpack(x, copy=True)
    x[0] = 1
    assert (shared.tolist(), copied.tolist()) == ([1, 0], [0, 0])


def test_what_cannot_be_exchanged_is_refused():
    x = cm.zeros(2, cm.float32)
    assert x.__dlpack_device__() == ({"vulkan": 7, "opencl": 4}[x.device.api], x.device.index)
    with pytest.raises(BufferError, match="copy=False"):
        x.__dlpack__(copy=False)
    with pytest.raises(BufferError, match="copy=False"):
        cm.from_dlpack(np.ones(2), copy=False)
    with pytest.raises(BufferError, match="only to the CPU"):
        x.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=1)
    with pytest.raises(AttributeError, match="list has no __dlpack__"):
        cm.from_dlpack([1])


@pytest.mark.parametrize("name", ["bool", "uint8", "int32", "float16", "bfloat16", "float32"])
def test_pytorch_both_ways(name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[0, 1, 2], [3, 0, 100]]).to(getattr(torch, name)).T
    for x in cm.asarray(tensor), cm.from_dlpack(tensor):
        assert (x.dtype.name, x.tolist()) == (name, tensor.tolist())
    assert_same(cm.asarray(tensor, cm.float32), tensor.float().numpy())
    for back in torch.from_dlpack(x), torch.from_dlpack(x.__dlpack__()):
        assert (back.dtype, back.tolist()) == (tensor.dtype, tensor.tolist())


@pytest.mark.parametrize(
    ("buffer", "expected"),
    [
        (b"12", np.uint8([49, 50])),
        (bytearray(b"12"), np.uint8([49, 50])),
        (memoryview(b"1234")[::-2], np.uint8([52, 50])),
        (
            memoryview(np.int16([1, 2, 3, 4]).tobytes()).cast("h", (2, 2)),
            np.int16([[1, 2], [3, 4]]),
        ),
        (memoryview(np.array([1.5, -2], ">f4")), np.float32([1.5, -2])),
        (array.array("i", [1, -2]), np.int32([1, -2])),
        (array.array("f"), np.float32([])),
        ((ctypes.c_float * 2)(1, 2), np.float32([1, 2])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_buffers_are_a_source(buffer, expected):
    assert_same(cm.asarray(buffer), expected)
    assert_same(cm.asarray(buffer, cm.float32), expected.astype(np.float32))
