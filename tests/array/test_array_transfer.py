"""Values reach the device and come back unchanged, whatever holds them."""

import array

import numpy as np
import pytest

import coopml as cm
from layouts import embed
from reference import DTYPES, FLOATS, assert_same, bfloat16, normal, sample


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.needs_dtype_of("dtype")
def test_every_dtype_round_trips(dtype):
    for shape in [(), (0,), (1,), (3, 0, 2), (7,), (5, 3, 17)]:
        host = sample(shape, dtype)
        x = cm.asarray(host)
        for name in ["shape", "dtype", "ndim", "size", "itemsize", "nbytes"]:
            assert getattr(x, name) == getattr(host, name)
        assert_same(x.numpy(), host)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.needs_dtype_of("dtype")
def test_copies_keep_every_bit(dtype):
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    words = np.arange(2**16, dtype=bits) << (8 * bits.itemsize - 16)
    x = cm.asarray(words.view(dtype))
    assert_same(x.numpy().view(bits), words)
    assert_same(x[::-1].copy().numpy().view(bits), words[::-1])


def test_bfloat16_is_that_of_ml_dtypes():
    assert cm.bfloat16 is bfloat16
    x = cm.asarray(np.array([0x3F80, 0xC020, 0x4789], np.uint16).view(bfloat16))
    assert x.astype(cm.float32).tolist() == [1, -2.5, 70144]


def test_negative_strides_upload():
    assert cm.asarray(np.int32([[0, 1, 2], [3, 4, 5]])[::-1, ::-2]).tolist() == [[5, 3], [2, 0]]


HOST_LAYOUTS = {
    "fortran": np.asfortranarray,
    "zero strides": lambda a: np.broadcast_to(a[1], (4, *a.shape)),
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "record field": lambda a: np.rec.fromarrays([a > 0, a], names="flag,value")["value"],
    "overlapping": lambda a: np.lib.stride_tricks.sliding_window_view(a, 3, axis=1),
}


@pytest.mark.parametrize("layout", HOST_LAYOUTS)
def test_any_host_layout_uploads_as_a_clean_copy(layout):
    host = HOST_LAYOUTS[layout](normal((5, 7)))
    assert_same(cm.asarray(host), host.copy())


@pytest.mark.parametrize("code", [">f4", ">f2", ">i4", ">f8", ">u2"])
@pytest.mark.needs_dtype_of("code")
def test_swapped_bytes_upload(code):
    native = np.array([1, 2, 3], code[1:])
    assert_same(cm.asarray(np.array([1, 2, 3], code)), native)
    assert_same(cm.asarray([1, 2, 3], dtype=code), native)


@pytest.mark.parametrize(
    "source",
    [
        True,
        3,
        2.5,
        pytest.param(2**63, marks=pytest.mark.needs("int64")),
        np.float16(1.5),
        [],
        [[1, 2], [3, 4]],
        (1, 2.5),
        range(4),
        bytearray(b"abc"),
        array.array("h", [1, -2]),
        pytest.param(array.array("q", [1, -2]), marks=pytest.mark.needs("int64")),
        memoryview(np.arange(6, dtype=np.float32))[::2],
    ],
    ids=lambda source: type(source).__name__,
)
def test_python_objects_convert_as_in_numpy(source):
    assert_same(cm.asarray(source), np.asarray(source))


def test_dlpack_objects_upload():
    host = normal((4, 6))[:, ::2]

    class Exporter:
        def __dlpack__(self, **options):
            return host.__dlpack__(**options)

        def __dlpack_device__(self):
            return host.__dlpack_device__()

    assert_same(cm.asarray(Exporter()), host)


def test_upload_converts_to_the_dtype_asked_for():
    host = normal((3, 5), np.float64, scale=30)
    for dtype in [np.float16, bfloat16, np.float32, np.int16, np.bool]:
        assert_same(cm.asarray(host, dtype), host.astype(dtype))


@pytest.mark.parametrize("size", [5, 2**20])
def test_upload_does_not_see_later_host_writes(size):
    host = np.ones(size, np.float32)
    x = cm.asarray(host)
    host[:] = 2
    assert_same(x, np.ones(size, np.float32))


def test_download_outlives_the_array():
    x = cm.asarray(np.arange(5000, dtype=np.float32))
    host = np.asarray(x)
    del x
    others = [cm.full(5000, -1, cm.float32) for _ in range(20)]
    cm.synchronize()
    del others
    cm.empty_cache()
    assert_same(host, np.arange(5000, dtype=np.float32))


def test_download_is_a_private_copy():
    x = cm.ones(4, cm.float32)
    first, second = x.numpy(), np.asarray(x)
    first[0] = 5
    x[1] = 7
    assert (x.tolist(), second.tolist()) == ([1, 7, 1, 1], [1, 1, 1, 1])


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
@pytest.mark.needs_dtype_of("dtype")
def test_views_download(dtype):
    host = sample((5, 7), dtype)
    assert_same(embed(host, before=(1, 0)), host)
    assert_same(embed(host, before=1, after=2, steps=(-1, 2), order=(1, 0)), host)


def test_large_transfers_of_odd_size():
    host = np.random.default_rng(0).integers(0, 256, 70 * 2**20 + 3, np.uint8)
    x = cm.asarray(host)
    assert np.array_equal(x.numpy(), host)
    assert np.array_equal(x[12345:].numpy(), host[12345:])


def test_array_protocol_honours_dtype_and_copy():
    x = cm.asarray(np.float32([1.5, 2.5]))
    assert_same(x.__array__(np.float64), np.float64([1.5, 2.5]))
    assert_same(np.array(x, copy=True), np.float32([1.5, 2.5]))
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, copy=False)


def test_asarray_copies_an_array_only_when_it_must():
    x = cm.ones(3, cm.float32)
    assert cm.asarray(x) is x
    assert cm.asarray(x, cm.float32, device=x.device, copy=False) is x
    duplicate = cm.asarray(x, copy=True)
    duplicate[0] = 2
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="copy"):
        cm.asarray(x, cm.float16, copy=False)
    with pytest.raises(ValueError, match="copy"):
        cm.asarray(np.ones(3, np.float32), copy=False)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (["text"], "U4|str"),
        (None, "NoneType"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
        (np.zeros(2, "V2"), "V2|void"),
    ],
)
def test_unsupported_dtypes_are_named(source, cause):
    with pytest.raises(TypeError, match=cause):
        cm.asarray(source)


def test_bad_lists_fail_as_in_numpy():
    with pytest.raises(ValueError, match="inhomogeneous"):
        cm.asarray([[1, 2], [3]])
    with pytest.raises(OverflowError, match="300"):
        cm.asarray([300], cm.int8)
