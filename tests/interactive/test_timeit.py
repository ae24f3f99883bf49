"""`cm.timeit`."""

import itertools

import pytest

import coopml as cm
from coopml._interactive import _timeit
from coopml.bench import _timing


def test_it_counts_queued_work_but_not_compiling(monkeypatch):
    costs, queued, done = itertools.chain([3.0], itertools.repeat(0.002)), [], []

    def synchronize():
        done.extend(queued)
        queued.clear()

    monkeypatch.setattr(_timing, "perf_counter", lambda: sum(done))
    monkeypatch.setattr(_timeit, "synchronize", synchronize)
    timing = cm.timeit(lambda: queued.append(next(costs)))
    assert tuple(timing) == pytest.approx([0.002] * 3)


def test_it_raises_what_the_device_finds():
    x, indices = cm.ones(3), cm.asarray([5])
    with pytest.raises(IndexError):
        cm.timeit(lambda: x[indices])


def test_times_are_printed_in_their_own_units():
    assert repr(cm.Timing(0.0009999, 2.5e-7, 12.0)) == "1 ms per call (best 250 ns, worst 12 s)"


def test_bad_arguments():
    with pytest.raises(TypeError, match="lambda"):
        cm.timeit(cm.ones(3))
    with pytest.raises(ValueError, match="rounds"):
        cm.timeit(list, rounds=0)
