"""What jit promises: when it traces, what it fuses, and what it refuses."""

import collections
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from processes import run_isolated
from reference import normal, whole, wide


def launches(function, *args):
    function(*args)
    with cm.profile() as profile:
        function(*args)
    return len(profile.kernels)


def counting(function):
    calls = []

    def counted(*args, **kwargs):
        calls.append(None)
        return function(*args, **kwargs)

    return cm.jit(counted), calls


def test_it_traces_once_for_each_signature():
    scale, traces = counting(lambda x, factor: x * factor)
    rows = cm.asarray(whole((6, 8)))
    for row in rows:
        np.testing.assert_array_equal(scale(row, 2), row.numpy() * 2)
    scale(whole(8, seed=1), 2)
    assert len(traces) == 1
    others = [(rows, 2), (rows[0, ::-1], 2), (rows[0].astype(cm.int32), 2), (rows[0], 2.0)]
    for count, arguments in enumerate(others, 2):
        scale(*arguments)
        scale(*arguments)
        assert len(traces) == count


def test_numbers_that_compare_equal_are_told_apart():
    scale, traces = counting(lambda x, factor: x * factor)
    x = cm.ones(2, cm.int32)
    assert [scale(x, factor).dtype.kind for factor in (1, 1.0)] == ["i", "f"]
    assert [bool(cm.signbit(scale(x, zero))[0]) for zero in (0.0, -0.0)] == [False, True]
    scale(x, float("nan"))
    scale(x, float("nan"))
    assert len(traces) == 5


def test_arguments_at_any_offset_are_read_there():
    double = cm.jit(lambda x: (x * 2, x[1:]))
    host = np.arange(40, dtype=np.float32)
    x = cm.asarray(host)
    for start in range(20):
        doubled, tail = double(x[start : start + 16])
        np.testing.assert_array_equal(doubled, host[start : start + 16] * 2)
        np.testing.assert_array_equal(tail, host[start + 1 : start + 16])


def test_earlier_results_stay_valid():
    step = cm.jit(lambda x: (x + 1, cm.asarray([1, 2]), cm.sum(x * x)))
    results = [step(cm.full(5, float(i), cm.float32)) for i in range(4)]
    results[0][1][...] = 9
    for i, (shifted, constant, total) in enumerate(results[1:], 1):
        assert (shifted.tolist(), constant.tolist(), total.item()) == (
            [i + 1] * 5,
            [1, 2],
            5 * i * i,
        )


def test_containers_and_keywords_come_and_go():
    Pair = collections.namedtuple("Pair", "low high")

    @cm.jit
    def spread(data, *, by):
        return {"pair": Pair(data["x"][0] - by, data["x"][1] + by), "label": data["label"]}

    for value in (1, 5):
        result = spread(
            {"x": [cm.asarray(value), np.array(10, np.int32)], "label": "a"}, by=cm.asarray(2)
        )
        assert (int(result["pair"].low), int(result["pair"].high)) == (value - 2, 12)
        assert result["label"] == "a"


def test_a_method_sees_updates_to_the_arrays_that_it_holds():
    class Counter:
        def __init__(self):
            self.total = cm.zeros(3, cm.int32)

        @cm.jit
        def add(self, x):
            self.total += x
            return self.total * 2

    first, second = Counter(), Counter()
    first.add(1)
    first.total[0] = 10
    assert first.add(1).tolist() == [22, 4, 4]
    assert second.add(1).tolist() == [2, 2, 2]


def test_aliased_arguments_give_the_eager_result():
    held = cm.asarray([1, 2, 3])

    @cm.jit
    def update(x, y):
        before = y + held
        x *= 2
        return before + y + held

    assert update(cm.asarray([1, 2, 3]), cm.asarray([1, 2, 3])).tolist() == [4, 8, 12]
    x = cm.asarray([1, 2, 3])
    assert update(x, x).tolist() == [5, 10, 15]
    assert update(held, cm.asarray([1, 2, 3])).tolist() == [5, 10, 15]


def normalise(x, w, b):
    centred = x - x.mean(-1, keepdims=True)
    return centred / cm.sqrt((centred * centred).mean(-1, keepdims=True) + 1) * w[0] + b


ONE_KERNEL = {
    "chain": lambda x, w, b: cm.abs(cm.maximum(x * 2 + b, -x) - 3) / 4,
    "diamond": lambda x, w, b: (y := x + b) * y - y,
    "views": lambda x, w, b: ((x + b).T[::-1] * 2)[1:, None, ::2] + 1,
    "neighbours": lambda x, w, b: (y := x * x)[1:] - y[:-1],
    "in place": lambda x, w, b: (x + 1).__imul__(b).__isub__(x),
    "positions": lambda x, w, b: cm.where(cm.arange(48) % 2 == 0, x, b),
    "into a sum": lambda x, w, b: cm.sum((x - b) * x, axis=0),
    "around a sum": lambda x, w, b: cm.sqrt(cm.sum(x * x, axis=1)) + x[:, 0],
    "into an argmax": lambda x, w, b: cm.argmax(x * b, axis=1) + 1,
    "normalisation": normalise,
    "variance": lambda x, w, b: cm.std(x + b, axis=1) * 2,
    "epilogue": lambda x, w, b: cm.relu(x @ w * 0.5 + b) - x,
    "after linear": lambda x, w, b: cm.linear(x, w, b, "relu") * b + x[:, :1],
    "vector product": lambda x, w, b: (x @ b + x[:, 0]) > 0,
    "batches": lambda x, w, b: x.reshape(2, 10, 48) @ w + x[:10],
    "unused": lambda x, w, b: [x @ w, cm.sort(x), x + 1][2],
}


@pytest.mark.parametrize("function", ONE_KERNEL.values(), ids=ONE_KERNEL)
def test_it_is_one_kernel_with_the_eager_result(function):
    arguments = [
        cm.asarray(whole(shape, seed=i)) for i, shape in enumerate([(20, 48), (48, 48), 48])
    ]
    fused = cm.jit(function)
    assert launches(fused, *arguments) == 1
    np.testing.assert_allclose(fused(*arguments), function(*arguments), rtol=2**-21, atol=2**-20)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum().sum(),
        lambda x: (x * x[1, 1].sum()).sum(),
        lambda x: x.sum(axis=()).sum(0),
        lambda x: (x @ x.T).max(axis=()),
        lambda x: (x + x[1, 1].argmax()).max(1),
    ],
)
def test_a_reduction_along_no_axes_takes_none_from_its_neighbours(function):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(cm.jit(function)(x), function(x))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_fused_chain_has_the_bits_of_the_eager_one(dtype):
    def chain(x, y):
        return cm.tanh((x * y + x + 1000) - 1000) / cm.exp(y) - x * y

    x, y = (cm.asarray(normal(999, dtype, seed)) for seed in range(2))
    np.testing.assert_array_equal(cm.jit(chain)(x, y), chain(x, y))


@pytest.mark.parametrize("shape", [(70, 40, 130), (3, 2100, 5), (1, 64, 200)])
def test_an_epilogue_is_right_on_every_tier(tier, shape):
    m, k, n = shape
    a, b = whole((m, k), np.float16, limit=1), whole((k, n), np.float16, 1, limit=1)
    scale, extra = whole((m, 1), np.float16, 2), whole((n, m), np.int8, 3)
    fused = cm.jit(lambda a, b, scale, extra: cm.maximum(a @ b, 2) * scale + extra.T)
    expected = np.maximum(wide(a) @ wide(b), 2) * scale + extra.T
    np.testing.assert_array_equal(fused(a, b, scale, extra), expected)


def find_largest_distance():
    farthest = cm.jit(lambda x: ((x[:, None] - x[None]) ** 2).sum(-1).max())
    return farthest(whole((512, 16))).item()


def test_temporaries_that_are_fused_away_take_no_memory():
    x = whole((512, 16))
    # The differences alone would take 16 MiB.
    found = run_isolated(find_largest_distance, COOPML_MEMORY_LIMIT=4 << 20)
    assert found == ((x[:, None] - x[None]) ** 2).sum(-1).max()


def run_deep_function():
    @cm.jit
    def deep(x):
        for _ in range(30):
            x = cm.cumsum(x, axis=0, dtype=cm.int32) & 1
        return x

    x = cm.ones((4, 2**16), cm.int32)
    before = x.device.memory().in_use
    deep(x)
    return x.device.memory().in_use - before


def test_temporaries_are_reused_and_released():
    assert run_isolated(run_deep_function, COOPML_MEMORY_LIMIT=8 << 20) == 0


def test_a_dropped_function_releases_what_it_held():
    gc.collect()
    before = cm.get_device().memory().in_use
    function = cm.jit(lambda x: x + np.ones(1000, np.float32))
    function(cm.ones(1000, cm.float32))
    del function
    gc.collect()
    assert cm.get_device().memory().in_use == before


def test_networks_and_inner_functions_are_traced_too(tier):
    net = nn.MLP([5, 16, 3], seed=1)
    inner = cm.jit(lambda x: x * 2)
    outer = cm.jit(lambda x: net(inner(x)) + 1)
    for seed in range(2):
        x = cm.asarray(normal((9, 5), seed=seed))
        np.testing.assert_array_equal(outer(x), net(x * 2) + 1)


@pytest.mark.parametrize(
    "read", [float, bool, np.asarray, cm.nonzero, lambda x: x.tolist(), lambda x: x[x > 0]]
)
def test_reading_a_value_while_tracing_raises(read):
    x = cm.ones(1, cm.float32)
    for function in (lambda y: read(y + 1), lambda y: read(x)):
        with pytest.raises(TypeError, match="while jit traces"):
            cm.jit(function)(x)
    assert (x + 1).item() == 2


def test_an_array_that_escapes_has_no_values():
    escaped = cm.jit(lambda x: (y := x + 1) is not None and (lambda: y))(cm.ones(3))()
    uses = [np.asarray, cm.sum, cm.jit(lambda x: x * 2), lambda x: cm.jit(lambda: x * 2)()]
    for use in [*uses, lambda x: cm.jit(lambda: x)()]:
        with pytest.raises(TypeError, match="no values outside"):
            use(escaped)


def test_what_a_replay_could_not_repeat_raises():
    x = cm.ones(3)
    with pytest.raises(TypeError, match="changes a list or dict"):
        cm.jit(lambda state: state.update(x=state["x"] + 1))({"x": x})
    with pytest.raises(TypeError, match="hashable"):
        cm.jit(lambda x, options: x)(x, {1, 2})
    with pytest.raises(TypeError, match="make it outside"):
        cm.jit(lambda: cm.random.default_rng().random(3))()
    with pytest.raises(TypeError, match="iterator"):
        cm.jit(lambda x: (row + 1 for row in x))(x)


def test_a_write_to_a_numpy_argument_is_not_lost_in_silence():
    add = cm.jit(lambda step, total: total.__iadd__(step))
    host = np.ones(3, np.float32)
    assert add(host, cm.asarray(host)).tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match="writes to a NumPy array"):
        add(cm.asarray(host), host)


def count_distinct_draws():
    rng = cm.random.default_rng(0)
    draw = cm.jit(lambda: [rng.integers(2**31, size=2**16, dtype=cm.int32) for _ in range(10)])
    with ThreadPoolExecutor(3) as pool:
        draws = list(pool.map(lambda _: draw(), range(12)))
    return len({each[:4].numpy().tobytes() for several in draws for each in several})


def test_threads_that_share_a_generator_draw_different_numbers():
    # Small batches make a replay wait between a draw and the step that counts it.
    assert run_isolated(count_distinct_draws, debug="budget=1000") == 120


def test_positions_out_of_range_raise_at_each_call():
    @cm.jit
    def move(x, source, target):
        x[target] = x[source]

    x = cm.arange(5)
    move(x, np.int32([0, 1]), np.int32([3, 4]))
    with pytest.raises(IndexError, match="axis 0 with size 5"):
        move(x, np.int32([2, 2]), np.int32([0, 5]))
    assert x.tolist() == [0, 1, 2, 0, 1]
    with pytest.raises(IndexError, match="axis 0 with size 5"):
        move(x, np.int32([2, -6]), np.int32([0, 1]))
    assert x.tolist() == [0, 1, 2, 0, 1]


def test_positions_are_checked_once_until_they_change():
    caches, positions = cm.zeros((6, 5), cm.int32), cm.asarray(np.int32([3, 1, 3]))

    @cm.jit
    def fill(count, positions, values):
        for cache in caches[:count]:
            cache[positions] = values

    def kernels(count):
        with cm.profile() as profile:
            fill(count, positions, np.int32([7, 8, 9]))
        return len(profile.kernels)

    assert kernels(6) - kernels(1) == 5
    assert caches.tolist() == [[0, 8, 0, 9, 0]] * 6

    @cm.jit
    def walk(positions):
        for cache in caches:
            cache[positions] = -1
            positions[:1] += 1

    with pytest.raises(IndexError, match="size 5"):
        walk(positions)
    assert caches[:3].tolist() == [[0, -1, 0, -1, 0], [0, -1, 0, -1, -1], [0, 8, 0, 9, 0]]


def wait_for_the_check_alone():
    @cm.jit
    def long_after_a_lookup(x, rows):
        y = x[rows]
        for _ in range(12):
            y = y @ x
        return y

    side = 256 if cm.get_device().kind == "cpu" else 2048
    x, rows, shares = cm.eye(side, dtype=cm.float32), cm.arange(side), []
    with pytest.raises(IndexError):
        long_after_a_lookup(x, rows + 1)
    for _ in range(3):
        cm.synchronize()
        start = time.perf_counter()
        y = long_after_a_lookup(x, rows)
        returned = time.perf_counter()
        cm.synchronize()
        shares.append((returned - start) / (time.perf_counter() - start))
    assert cm.array_equal(y, x)
    return min(shares)


@pytest.mark.parametrize("staging", [0, 1])
def test_a_call_does_not_wait_for_what_follows_its_checks(staging):
    assert run_isolated(wait_for_the_check_alone, debug=f"staging={staging}") < 0.5


def test_tracing_leaves_other_threads_alone():
    seen = []

    @cm.jit
    def function(x):
        thread = threading.Thread(target=lambda: seen.append(cm.sum(cm.ones(4)).item()))
        thread.start()
        thread.join()
        return x + 1

    assert function(cm.asarray(1)).item() == 2
    assert seen == [4]


def check_long_function():
    def long(x, y):
        for i in range(150):
            x = np.cumsum((x + y.T * i) & 7, axis=1, dtype=np.int32)
        return x

    x, y = whole((40, 40), np.int32), whole((40, 40), np.int32, 1)
    fused = cm.jit(long)
    for _ in range(2):
        np.testing.assert_array_equal(fused(x, y), long(x, y))


def test_a_long_function_replays_under_low_limits():
    run_isolated(check_long_function, debug="max_push=32,max_groups=2,max_kernels=1")


def test_an_upload_outlives_the_trace():
    kept = []

    @cm.jit
    def shifted(x):
        kept.append(cm.upload(np.float32([1, 2])))
        return x + kept[0]

    assert shifted(np.float32([3, 5])).tolist() == [4, 7]
    assert kept[0].tolist() == [1, 2]
    with pytest.raises(TypeError, match="host data"):
        cm.upload(kept[0])


def test_a_result_is_repeated_once_its_inputs_are_narrow():
    @cm.jit
    def both(a, b):
        difference = a.astype(cm.float32) - b
        return 2 * difference, abs(difference)

    a = cm.ones(1000, cm.float16)
    with cm.profile() as profile:
        assert [x.numpy()[0] for x in both(a, a[::-1].copy() * 3)] == [-4, 2]
    assert [run.name for run in profile.kernels].count("both") == 2
    assert "subtract" not in [run.name for run in profile.kernels]


def test_a_product_runs_where_it_stood_unless_its_reader_cannot():
    def step(a, out):
        first, second = a @ a, a.T @ a
        before = out + 1
        out[0] = first
        return before, second + before[1], cm.sort(a)

    a, out = cm.asarray(np.float32([[1, 2], [3, 4]])), cm.zeros((2, 2, 2), cm.float32)
    written = out.copy()
    expected = [x.tolist() for x in step(a, written)]
    assert [x.tolist() for x in cm.jit(step)(a, out)] == expected
    assert out.tolist() == written.tolist()


def test_a_product_is_not_written_ahead_of_a_failed_check():
    @cm.jit
    def step(a, rows, out):
        product, picked = a @ a, a[rows]
        out[...] = product + 1
        return picked

    out = cm.zeros((4, 4), cm.float32)
    with pytest.raises(IndexError):
        step(cm.ones((4, 4), cm.float32), cm.asarray([9], cm.int32), out).numpy()
    assert not out.numpy().any()
