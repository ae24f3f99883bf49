"""Indexing and assignment with integer and boolean arrays follow NumPy."""

import numpy as np
import pytest
from numpy import s_

import coopml as cm
from layouts import embed
from processes import run_isolated
from reference import INTEGERS, assert_same, bfloat16, sample

SHAPE = (4, 5, 6)
ROWS, PAIRS = np.int32([3, 0, -2]), np.int32([[0, 1], [-1, 2]])
MASK = sample(SHAPE, np.bool)
NOTHING = np.int32([])

# No two places are the same in any of these.
INDICES = {
    "first axis": s_[ROWS],
    "middle axis": s_[:, ROWS],
    "after dots": s_[..., ROWS],
    "a matrix": s_[:, PAIRS],
    "a list": s_[[2, -1]],
    "nested lists": s_[[[0], [2]], [1, 3]],
    "a tuple inside": s_[:, (1, 0)],
    "strided positions": s_[np.int32([0, 9, 3, 9, 1])[::-2]],
    "with steps": s_[::-2, ROWS, 1::3],
    "with new axes": s_[None, :, ROWS, None],
    "neighbours": s_[:, ROWS, ROWS],
    "every axis": s_[ROWS, ROWS, ROWS],
    "an open mesh": np.ix_(*map(np.int32, ([0, 2], [4, 1, 3], [5, 0]))),
    "apart by a slice": s_[ROWS, :, ROWS],
    "apart by a new axis": s_[:, ROWS, None, ROWS],
    "apart by empty dots": s_[:, ROWS, ..., ROWS],
    "beside an integer": s_[:, 2, ROWS],
    "apart from an integer": s_[1, :, ROWS],
    "no axes": s_[np.array(-1, np.int32), 1:],
    "no axes, apart": s_[np.array(1, np.int32), :, ROWS],
    "no positions": s_[:, NOTHING],
    "an empty list": s_[[]],
    "an empty slice": s_[ROWS, 2:2],
    "true": s_[True],
    "false": s_[:, False],
    "true without axes": s_[np.array(True), 1],
    "false without axes": s_[..., np.array(False)],
    "true, apart": s_[True, :, ROWS],
    "a full mask": s_[MASK],
    "a mask of rows": s_[np.array([True, False, True, True])],
    "a list of booleans": s_[:, [True, False, False, True, False]],
    "a leading mask": s_[MASK[..., 0]],
    "a trailing mask": s_[::-1, MASK[0]],
    "a mask in column order": s_[..., np.asfortranarray(MASK[0])],
    "a mask and an integer": s_[MASK[..., 0], -1],
    "a mask, apart": s_[np.array([True, False, True, True]), :, ROWS],
    "two masks": s_[np.array([True, False, False, True]), np.arange(5) % 4 == 0],
    "a mask of nothing": s_[np.zeros(SHAPE[:2], bool)],
    "a mask of everything": s_[np.ones(SHAPE, bool)],
}


def numbered(shape=SHAPE):
    host = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    return host, cm.asarray(host)


def on_device(index):
    if isinstance(index, tuple):
        return tuple(map(on_device, index))
    return cm.asarray(index) if isinstance(index, np.ndarray) else index


def assert_positions(actual, expected):
    assert_same(actual, expected.astype(cm.asarray(0).dtype))


@pytest.fixture(params=[lambda index: index, on_device], ids=["host", "device"])
def place(request):
    return request.param


@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
def test_reading_gives_a_copy(index, place):
    host, x = numbered()
    result = x[place(index)]
    x[...] = 0
    assert_same(result, host[index])


@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
def test_assignment(index, place):
    host, x = numbered()
    values = -1 - host[index]
    for value in (values, 7):
        host[index], x[place(index)] = value, place(value)
        assert_same(x, host)


@pytest.mark.parametrize("name", ["apart by a slice", "a matrix", "a leading mask"])
def test_a_view_is_read_and_updated_in_place(name):
    index, (host, _) = INDICES[name], numbered()
    x = embed(host, before=1, steps=(1, -1, 2), order=(2, 0, 1))
    host[index] *= 2
    x[index] *= 2
    assert_same(x, host)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.needs_dtype_of("dtype")
def test_positions_of_any_dtype(dtype, place):
    # The axis is too long for int8, so a negative position must be widened before it is wrapped.
    host, x = numbered(300)
    index = np.array([127, 0, -128 if np.iinfo(dtype).min else 255], dtype)
    assert_same(x[place(index)], host[index])
    host[index] = x[place(index)] = -1
    assert_same(x, host)


@pytest.mark.parametrize("dtype", [np.bool, np.int8, bfloat16, np.float64])
@pytest.mark.needs_dtype_of("dtype")
def test_values_of_any_size_leave_their_neighbours(dtype):
    host, values = sample(9, dtype), sample(3, dtype, seed=1)
    x = cm.asarray(host)
    assert_same(x[ROWS], host[ROWS])
    host[ROWS] = x[ROWS] = values
    assert_same(x, host)


@pytest.mark.parametrize(
    ("index", "value"),
    [
        (s_[ROWS], np.float32([1, 2, 3, 4, 5, 6])),
        (s_[ROWS, :, ROWS], np.float32([[1], [2], [3]])),
        (s_[ROWS, 0, 0], np.float32([[[1, 2, 3]]])),
        (s_[ROWS, 0, 0], np.int8([1, -2, 3])),
        (s_[ROWS, 0, 0], [1, 2.5, True]),
        (s_[MASK], np.float32([9])),
        (s_[MASK[..., 0]], np.float32([1, 2, 3, 4, 5, 6])),
        (s_[MASK[..., 0]], np.float32([[1, 2, 3, 4, 5, 6]])),
        (s_[:, MASK[0]], np.float32([[1], [2], [3], [4]])),
    ],
)
def test_values_broadcast_and_are_cast(index, value, place):
    host, x = numbered()
    host[index], x[place(index)] = value, place(value)
    assert_same(x, host)


@pytest.mark.parametrize("columns", [(), (3,)])
def test_the_last_value_for_a_place_wins(columns, place):
    index = np.random.default_rng(0).integers(-50, 50, 20_000, np.int32)
    (host, x), (values, _) = numbered((50, *columns)), numbered((20_000, *columns))
    for position, value in zip(index, values, strict=True):
        host[position] = value
    x[place(index)] = values
    assert_same(x, host)
    x[place(index)] += 1
    assert_same(x, host + 1)


def test_values_positions_and_masks_are_read_before_their_memory_is_written():
    host = np.random.default_rng(0).permutation(20_000).astype(np.int32)
    x, expected = cm.asarray(host), host.copy()
    x[x] = x[::-1]
    expected[host] = host[::-1]
    assert_same(x, expected)

    x = cm.asarray(host)
    x[np.arange(20_000) > 0] = x[:-1]
    assert_same(x, np.r_[host[:1], host[:-1]])

    flags = cm.asarray(host % 2 == 0)
    flags[flags[::-1]] = False
    assert_same(flags, (host % 2 == 0) & (host[::-1] % 2 == 1))


@pytest.mark.parametrize(
    "index",
    [
        s_[np.int32([0, 4])],
        s_[np.int32([0, -5])],
        s_[:, [1, 5]],
        s_[ROWS, :, np.int32([0, 1, 6])],
        s_[ROWS, 5],
        s_[np.array(4, np.int32)],
        s_[np.uint8([0, 255])],
        s_[np.uint32([0, 2**32 - 1])],
        s_[np.int64([0, 2**32])],
        s_[np.int64([0, -(2**32) + 1])],
        s_[ROWS, PAIRS],
        s_[ROWS, ROWS, ROWS, ROWS],
        s_[..., ROWS, ...],
        s_[np.float32([0, 1])],
        s_[[0.5]],
        s_[np.ones(5, bool)],
        s_[:, MASK[..., 0]],
        s_[MASK, 0],
    ],
)
def test_a_bad_index_changes_nothing(index, place):
    if getattr(index, "dtype", None) == np.int64 and "int64" not in cm.get_device().features:
        pytest.skip("the device has no int64")
    host, x = numbered()
    for array, key in ((host, index), (x, place(index))):
        with pytest.raises(IndexError):
            array[key]
        with pytest.raises(IndexError):
            array[key] = -1
    assert_same(x, numbered()[0])


def test_the_error_names_the_position_and_the_axis(place):
    with pytest.raises(IndexError, match=r"-7 .*axis 1 .*size 5"):
        numbered()[1][:, place(np.int32([0, -7]))]
    with pytest.raises(IndexError, match="size 0"):
        cm.zeros((0, 3), cm.float32)[place(np.int32([0]))]


@pytest.mark.parametrize("index", [s_[ROWS], s_[MASK], s_[MASK[..., 0]], s_[:, NOTHING]])
def test_values_that_do_not_fit_change_nothing(index, place):
    host, x = numbered()
    with pytest.raises(ValueError, match=r"shape|values"):
        x[place(index)] = np.float32([1, 2])
    assert_same(x, host)


@pytest.mark.parametrize("index", [s_[ROWS], s_[MASK]])
def test_a_broadcast_view_is_not_written(index):
    x = cm.zeros(6, cm.float32)
    with pytest.raises(ValueError, match=r"read-only|written"):
        cm.broadcast_to(x, SHAPE)[index] = 1
    assert_same(x, np.zeros(6, np.float32))


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize(
    ("mode", "index"),
    [
        ("raise", PAIRS),
        ("raise", np.array(-1, np.int32)),
        ("raise", NOTHING),
        ("wrap", np.int32([-121, -1, 0, 4, 6, 500])),
        ("wrap", np.int8([-128, 127])),
        ("clip", np.int32([-121, -1, 0, 4, 6, 500])),
        ("clip", np.uint32([2, 2**32 - 1])),
        ("clip", np.int8([-128, 1, 127])),
    ],
)
def test_take(mode, index, axis, place):
    host, x = numbered()
    assert_same(cm.take(x, place(index), axis=axis, mode=mode), host.take(index, axis, mode=mode))


@pytest.mark.skipif("int64" not in cm.get_device().features, reason="the device has no int64")
def test_take_clips_in_its_one_kernel():
    x, positions = cm.arange(5, dtype=cm.int32), cm.asarray([2**32, 3 - 2**32, -1, 2])
    with cm.profile() as profile:
        assert cm.take(x, positions, mode="clip").tolist() == [4, 0, 0, 2]
    assert len(profile.kernels) == 1


def take_far_positions():
    return [cm.take(cm.arange(5), [2**32, 3 - 2**32], mode=m).tolist() for m in ("clip", "wrap")]


def test_take_moves_positions_before_it_narrows_them():
    assert run_isolated(take_far_positions, debug="no_int64=1") == [[4, 0], [1, 2]]


def test_take_refuses():
    _, x = numbered()
    with pytest.raises(IndexError, match="120"):
        cm.take(x, cm.asarray(np.int32([120])))
    with pytest.raises(np.exceptions.AxisError):
        cm.take(x, ROWS, axis=3)
    with pytest.raises(ValueError, match="mode"):
        cm.take(x, ROWS, mode="reflect")
    for mode in ("raise", "wrap", "clip"):
        with pytest.raises(IndexError):
            cm.take(x[:0], ROWS, axis=0, mode=mode)


@pytest.mark.parametrize(
    ("shape", "index_shape", "axis"),
    [
        (SHAPE, (4, 5, 9), -1),
        (SHAPE, (2, 5, 6), 0),
        (SHAPE, (1, 3, 1), 1),
        ((1, 5, 6), (3, 2, 6), 1),
        (SHAPE, (4, 0, 6), 1),
    ],
)
def test_take_along_axis(shape, index_shape, axis, place):
    host, x = numbered(shape)
    index = np.random.default_rng(0).integers(-shape[axis], shape[axis], index_shape, np.int32)
    result = cm.take_along_axis(x, place(index), axis=axis)
    assert_same(result, np.take_along_axis(host, index, axis))


@pytest.mark.parametrize(
    ("index", "error"),
    [
        (np.full((4, 5, 1), 6, np.int32), IndexError),
        (np.zeros((3, 5, 1), np.int32), IndexError),
        (np.zeros((4, 5, 1), np.float32), IndexError),
        (np.zeros((4, 5), np.int32), ValueError),
    ],
)
def test_take_along_axis_refuses(index, error):
    for xp, x in zip((np, cm), numbered(), strict=True):
        with pytest.raises(error):
            xp.take_along_axis(x, xp.asarray(index), axis=-1)


@pytest.mark.parametrize(
    "host",
    [
        MASK,
        np.float32([0, -0.0, np.nan, 0.5, -np.inf]),
        np.zeros((3, 2), bool),
        np.zeros((2, 0), bool),
        sample(100_003, np.bool),
    ],
    ids=["three axes", "floats", "none", "empty", "long"],
)
def test_nonzero(host):
    for view, x in ((host, cm.asarray(host)), (host.T[::-1], cm.asarray(host).T[::-1])):
        found = cm.nonzero(x)
        assert isinstance(found, tuple)
        for actual, expected in zip(found, np.nonzero(view), strict=True):
            assert_positions(actual, expected)


def test_nonzero_needs_an_axis():
    with pytest.raises(ValueError, match=r"0-?d|axis"):
        cm.nonzero(cm.asarray(True))


def test_views_of_views_are_indexed_and_written_through():
    host, x = numbered((17, 3))
    view = x[::-1][::-1][::-1][::-1]
    assert_same(view, host)
    view[::-1].T[1:][:, ROWS] = host[::-1].T[1:][:, ROWS] = -1
    assert_same(x, host)


@pytest.fixture(params=[(2**30 + 1, np.float32), (2**31 + 1, np.int8)], ids=["4 GiB", "2**31"])
def huge(request):
    yield request.param
    cm.empty_cache()


def test_past_four_gibibytes_or_31_bits(huge):
    length, dtype = huge
    device, nbytes = cm.get_device(), length * np.dtype(dtype).itemsize
    if nbytes > device.limits["max_allocation"]:
        with pytest.raises(MemoryError, match=str(device.limits["max_allocation"])):
            cm.zeros(length, dtype)
        return
    if device.kind == "cpu" or device.memory().total < 6 * nbytes:
        pytest.skip("this needs a GPU with memory to spare")

    x = cm.zeros(length, dtype)
    x[-1], x[1] = 7, -2
    assert x[-3:].tolist() == [0, 0, 7]
    assert x[::-1][:2].tolist() == [7, 0]
    assert x[:: length // 2].tolist() == [0, 0, 7]
    assert [cm.max(x).item(), cm.min(x).item(), cm.sum(x, dtype=dtype).item()] == [7, -2, 5]
    assert cm.sum(x[1:].reshape(2**15, -1), axis=0, dtype=dtype)[-2:].tolist() == [0, 7]
    assert (x + x[::-1])[:2].tolist() == [7, -2]
    assert x.astype(cm.uint8)[-2:].tolist() == [0, 7]
    if "int64" in device.features:
        assert [cm.argmax(x).item(), cm.argmin(x[::-1]).item()] == [length - 1, length - 2]
        places = cm.asarray([length - 1, 1, -2])
        assert x[places].tolist() == [7, -2, 0]
        x[places] = [1, 2, 3]
        assert x[-3:].tolist() == [0, 3, 1]
    x[...] = 4
    assert [cm.min(x).item(), cm.max(x).item()] == [4, 4]
