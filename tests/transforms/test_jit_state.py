"""A jitted call does what the plain call would, or raises before it changes anything."""

import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import itertools
import logging
import os
import queue
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest

import coopml as cm
from coopml import nn, optim

GAIN = 1.0
settings = types.ModuleType("settings")
traces = []


def floats(*values):
    return cm.asarray(values, cm.float32)


def times(read):
    """A jitted product with what `read` gives, which counts its traces."""
    traces.clear()

    @cm.jit
    def scaled(x):
        traces.append(None)
        return x * read()

    return scaled


class Plain:
    inherited = 1.0

    def __init__(self, **values):
        vars(self).update(values)

    @property
    def through_property(self):
        return self._hidden

    def __call__(self):
        return self.gain

    def __getitem__(self, key):
        return self.items[key]


class Child(Plain):
    pass


class Slotted:
    __slots__ = ("gain",)


class Mode(enum.IntEnum):
    ONE, THREE = 1, 3


def attribute(box, name, read=None):
    setattr(box, name, 1.0)
    return lambda: read(box), lambda value: setattr(box, name, value)


def item(container, key, read):
    container[key] = 1.0
    return lambda: read(container), lambda value: container.__setitem__(key, value)


def closure(convert=float):
    gain = convert(1)

    def write(value):
        nonlocal gain
        gain = convert(value)

    return lambda: gain, write


def default_argument():
    held = [1.0]
    return lambda held=held: held[0], lambda value: held.__setitem__(0, value)


def behind(wrap):
    read, write = closure()
    return wrap(read), write


def in_sequential(read):
    model = nn.Sequential(lambda x: x * read())
    return lambda: model(floats(1))


def aliased():
    box = Plain(first=[1.0])
    box.second = box.first
    return lambda: box.first[0] * box.second[0], lambda value: setattr(box, "second", [value])


def shadowed():
    box = Plain()
    return lambda: box.inherited, lambda value: setattr(box, "inherited", value)


def replaced_method():
    kind = type("Kind", (), {"gain": lambda self: 1.0})
    box = kind()
    return lambda: box.gain(), lambda value: setattr(kind, "gain", lambda self: value)


def overridden():
    kind = type("Kind", (Plain,), {})
    box = kind()
    return lambda: box.inherited, lambda value: setattr(kind, "inherited", value)


def cached():
    options = functools.cache(lambda: {"gain": 1.0})
    options()
    return lambda: options()["gain"], lambda value: options().update(gain=value)


def in_context():
    variable = contextvars.ContextVar("gain")
    variable.set(1.0)
    return lambda: variable.get(), variable.set


def environment():
    os.environ["_TEST_GAIN"] = "1"
    return lambda: float(os.getenv("_TEST_GAIN")), lambda x: os.environ.update(_TEST_GAIN=str(x))


def library_object():
    line = np.polynomial.Polynomial([1.0])
    return lambda: float(line(0)), lambda value: line.coef.fill(value)


def bound_builtin():
    values = {"gain": 1.0}
    get = values.get
    return lambda: get("gain"), lambda value: values.update(gain=value)


STATES = {
    "overridden": overridden,
    "cached": cached,
    "context": in_context,
    "environment": environment,
    "library object": library_object,
    "bound builtin": bound_builtin,
    "schedule": lambda: attribute(optim.Exponential(1.0, 1.0), "lr", lambda rate: rate(3)),
    "module by name": lambda: attribute(settings, "gain", lambda _: getattr(settings, "gain", 0)),
    "attribute": lambda: attribute(Plain(), "gain", lambda box: box.gain),
    "property": lambda: attribute(Plain(), "_hidden", lambda box: box.through_property),
    "callable": lambda: attribute(Plain(), "gain", lambda box: box()),
    "getattr": lambda: attribute(Plain(), "gain", lambda box: getattr(box, "GAIN".lower())),
    "slot": lambda: attribute(Slotted(), "gain", lambda box: box.gain),
    "namespace": lambda: attribute(types.SimpleNamespace(), "gain", lambda box: box.gain),
    "base class": lambda: attribute(Plain, "inherited", lambda _: Child().inherited),
    "module": lambda: attribute(settings, "gain", lambda _: settings.gain),
    "global": lambda: attribute(sys.modules[__name__], "GAIN", lambda _: GAIN),
    "list": lambda: item([0], 0, lambda values: values[0]),
    "dict": lambda: item({}, "gain", lambda values: values["gain"]),
    "deque": lambda: item(collections.deque([0]), 0, sum),
    "NumPy array": lambda: item(np.zeros(1, np.float32), 0, lambda values: values),
    "NumPy element": lambda: item(np.zeros((3, 2))[:, 1], 2, lambda values: float(values[2])),
    "closure": closure,
    "Array": lambda: closure(floats),
    "NumPy scalar": lambda: closure(np.float32),
    "enum": lambda: closure(lambda value: Mode(int(value))),
    "default": default_argument,
    "partial": lambda: behind(functools.partial),
    "inner jit": lambda: behind(cm.jit),
    "Sequential": lambda: behind(in_sequential),
    "alias": aliased,
    "shadowed": shadowed,
    "method": replaced_method,
}


@pytest.mark.parametrize("make", STATES.values(), ids=STATES)
def test_a_change_in_what_it_read_is_seen(make):
    read, write = make()
    scaled, x = times(read), floats(2)
    assert [scaled(x).item(), scaled(x).item(), len(traces)] == [2, 2, 1]
    write(3.0)
    assert [scaled(x).item(), scaled(x).item(), len(traces)] == [6, 6, 2]
    write(1.0)
    assert scaled(x).item() == 2


def test_a_global_that_is_looked_up_by_its_name_is_seen(monkeypatch):
    scaled = cm.jit(lambda x: x * globals()["gain".upper()])
    assert scaled(floats(1)).item() == 1
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert scaled(floats(1)).item() == 3


def test_object_arguments_are_watched():
    @dataclasses.dataclass
    class Batch:
        x: cm.Array

    double = cm.jit(lambda batch: batch.x * 2)
    for batch in Plain(x=floats(1)), Batch(floats(1)), types.SimpleNamespace(x=floats(1)):
        assert double(batch).item() == 2
        batch.x = floats(5)
        assert double(batch).item() == 10


def test_what_it_did_not_read_costs_no_trace(capsys):
    box = Plain(gain=2.0, count=0, options={"gain": 3.0, "step": 0}, data=np.zeros(4))

    def read():
        print("tracing")
        logging.getLogger("test").warning("tracing")
        return getattr(box, "gain", 0) * box.options.get("gain") * len(box.data) * box.data.shape[0]

    scaled = times(read)
    for step in range(3):
        box.count = box.options["step"] = box.data[0] = step
        assert scaled(floats(1)).item() == 96
    assert len(traces) == capsys.readouterr().out.count("tracing") == 1


def test_an_attribute_is_not_taken_for_a_global_of_its_name(monkeypatch):
    box = Plain(GAIN=2.0)
    scaled = times(lambda: box.GAIN)
    for step in range(3):
        monkeypatch.setitem(globals(), "GAIN", step)
        assert scaled(floats(1)).item() == 2
    assert len(traces) == 1


def test_a_flag_that_goes_back_and_forth_keeps_both_traces():
    read, write = closure()
    scaled = times(read)
    for value in [1.0, 3.0] * 3:
        write(value)
        assert scaled(floats(1)).item() == value
    assert len(traces) == 2


def counter():
    box = Plain(count=0)

    def read():
        box.count += 1
        return box.count

    return read


def growing():
    seen = []

    def length():
        return len(seen)

    return lambda: seen.append(0) or length()


def iterating():
    numbers = itertools.count(1)
    return lambda: next(numbers)


def queued():
    batches = queue.Queue()
    for number in range(1, 30):
        batches.put(number)
    return lambda: batches.get()


@pytest.mark.parametrize("make", [counter, growing, iterating, queued])
def test_state_that_it_changes_is_traced_at_each_call_with_one_warning(make):
    scaled, x = times(make()), floats(1)
    with pytest.warns(RuntimeWarning, match="box.count|seen|numbers|batches") as caught:
        assert [scaled(x).item() for _ in range(20)] == [*range(1, 21)]
    assert len(caught) == 1


def test_the_clock_is_read_at_each_call():
    now = cm.jit(lambda: time.perf_counter())
    assert now() < now()


def test_a_cache_that_it_fills_settles():
    cache = {}

    def read():
        if "gain" not in cache:
            cache["gain"] = cm.upload(np.float32(3))
        return cache["gain"]

    scaled = times(read)
    assert [scaled(floats(1)).item() for _ in range(4)] == [3] * 4
    assert len(traces) == 2


def test_an_array_that_it_stores_is_refused_by_name_and_nothing_changes():
    class Model:
        def __init__(self):
            self.w, self.count, self.history = floats(8), 0, []

        @cm.jit
        def rebind(self, g):
            self.count += 1
            self.w = self.w - g
            return self.w.sum()

        @cm.jit
        def add(self, g):
            self.w -= g
            self.last = g

        @cm.jit
        def log(self, g):
            self.history.append(g + 1)

    @cm.jit
    def bind_global(g):
        global NEW
        NEW = g + 1

    model = Model()
    before = dict(vars(model))
    for step, name in [
        (model.rebind, r"self\.w"),
        (model.add, r"self\.last"),
        (model.log, r"self\.history\[0\]"),
        (bind_global, "NEW"),
    ]:
        with pytest.raises(TypeError, match=f"stores a new Array in {name}"):
            step(floats(1))
        assert vars(model).keys() == before.keys()
        assert (model.w is before["w"], model.w.item(), model.count) == (True, 8, 0)
    assert model.history == []
    assert "NEW" not in globals()


def test_a_dataclass_that_it_changes_is_refused_by_name():
    @dataclasses.dataclass
    class Model:
        w: cm.Array

    def step(model, g):
        model.w = model.w - g

    with pytest.raises(TypeError, match=r"model\.w"):
        cm.jit(step)(Model(floats(8)), floats(1))


def test_a_dataclass_as_self_is_watched_like_any_object():
    @dataclasses.dataclass
    class Model:
        sizes: np.ndarray
        losses: list

        @cm.jit
        def head(self, x):
            traces.append(None)
            return x[: self.sizes[0]]

    model = Model(np.array([1]), [])
    traces.clear()
    for size in 1, 1, 2:
        model.sizes[0] = size
        model.losses.append(model)
        assert len(model.head(floats(1, 2, 3))) == size
    assert len(traces) == 2


def test_a_failed_trace_undoes_nothing_of_another_threads():
    box = Plain(gain=1.0, done=0)

    def read():
        thread = threading.Thread(target=vars(box).update, kwargs={"done": 7, "result": 1})
        thread.start()
        thread.join()
        raise KeyError(box.gain + box.done)

    with pytest.raises(KeyError):
        times(read)(floats(1))
    assert (box.done, box.result) == (7, 1)


def test_compiled_libraries_and_large_containers_are_no_obstacle():
    from numpy.random import default_rng

    records = [{"n": n} for n in range(50_000)]
    scaled = times(lambda: len(records) * int(default_rng(0).integers(1, 2)))
    assert [scaled(floats(1)).item(), scaled(floats(1)).item(), len(traces)] == [50_000] * 2 + [1]


@pytest.mark.parametrize("kind", ["Generator", "method", "global", "Python", "new", "unseeded"])
def test_the_hosts_random_numbers_are_refused(kind):
    rng = np.random.default_rng(0)
    normal = rng.normal
    draw = {
        "Generator": lambda: rng.normal(),
        "method": lambda: normal(),
        "global": lambda: np.random.rand(),  # noqa: NPY002
        "Python": lambda: random.gauss(),
        "new": lambda: random.Random().random(),
        "unseeded": lambda: np.random.default_rng().normal(),
    }[kind]
    with pytest.raises(TypeError, match=r"cm\.random"):
        times(draw)(floats(1))
    assert rng.normal() == np.random.default_rng(0).normal()


def test_a_generator_that_it_seeds_itself_is_a_constant():
    scaled = times(lambda: np.random.default_rng(1).normal())
    assert scaled(floats(1)).item() == scaled(floats(1)).item()
    assert len(traces) == 1


def test_results_hold_arrays_in_any_new_object():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Result:
        value: cm.Array
        rest: object

    owner = Plain()

    @cm.jit
    def function(x):
        traces.append(None)
        return Result(
            x + 1, Plain(deep=[types.SimpleNamespace(y=x * 2)], owner=owner, z=np.ones(1))
        )

    traces.clear()
    first, second = function(floats(1)), function(floats(5))
    first.rest.z[0] = 9
    assert [(each.value.item(), each.rest.deep[0].y.item()) for each in (first, second)] == [
        (2, 2),
        (6, 10),
    ]
    assert (second.rest.owner is owner, second.rest.z[0], len(traces)) == (True, 1, 1)


@pytest.mark.parametrize("slots", [(), ("w",)])
def test_it_keeps_no_dead_object_or_its_memory(slots):
    def step(self, x):
        return x + self.w, None if slots else self

    kind = type("Model", (), {"step": cm.jit(step)} | ({"__slots__": slots} if slots else {}))
    x = cm.ones(1000, cm.float32)
    gc.collect()
    before, weights = x.device.memory().in_use, []
    for value in range(20):
        model = kind()
        model.w = x * value
        assert model.step(x)[0][0] == value + 1
        weights.append(weakref.ref(model.w))
    del model
    assert not any(each() is not None for each in weights)
    assert x.device.memory().in_use == before


def test_all_signatures_share_one_copy_of_a_numpy_weight():
    weight = np.ones((256, 256), np.float32)
    layer, x = cm.jit(lambda x: x[:, :1] + weight.T[0] * cm.sum(weight)), cm.ones((20, 1), "f")
    gc.collect()
    before = x.device.memory().in_use
    for rows in range(1, 21):
        layer(x[:rows])
    assert x.device.memory().in_use - before < 2 * weight.nbytes


def test_a_signature_in_constant_use_is_traced_once():
    seen = []
    function, x = cm.jit(lambda x, tag: seen.append(tag) or x), floats(1)
    for tag in range(600):
        function(x, "constant")
        function(x, tag)
    assert seen.count("constant") == 1


def test_a_thousand_generators_draw_in_one_trace():
    def generators():
        return [cm.random.default_rng(seed) for seed in range(1100)]

    def draw(all_of_them):
        return [each.random(1, cm.float32) for each in all_of_them]

    np.testing.assert_array_equal(
        cm.concat(cm.jit(draw)(generators())), cm.concat(draw(generators()))
    )


def test_a_profiler_keeps_running():
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(frame.f_code.co_name))
    try:
        cm.jit(lambda x: x + 1)(floats(1))
        events.clear()
        floats(1)
    finally:
        sys.setprofile(None)
    assert "floats" in events
