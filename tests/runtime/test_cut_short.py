"""After Ctrl-C, a MemoryError or a lost device, an object is right or it raises."""

import _thread
import contextlib
import copy
import itertools
import operator
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import coopml as cm
from banks import PLAIN, SINGLE, members
from coopml import nn, optim, storage
from coopml._transforms import _tracing
from coopml.graphics import RadianceCache
from coopml.nn._training import _update
from faults import FOR_GOOD, failing, lose_device
from onnx_graphs import build
from processes import run_isolated
from training import POINTS, TARGET, X, network

TEXTURE = Path(__file__).parents[1] / "data" / "neural-texture-v1.safetensors"
ROWS = np.random.default_rng(0).random((64, 4), np.float32)
IDS, TRIPLES = np.arange(64) % 2, ROWS[:, :3]


def trainer_of(net):
    return nn.Trainer(net, "l2", optim.Adam(optim.Cosine(0.1, 9)), ema=0.9, deterministic=True)


def bank_trainer():
    return trainer_of(nn.MLPBank(members([PLAIN, SINGLE])))


def step_bank(trainer):
    trainer.step(ROWS, TARGET, ids=IDS)
    return trainer


def model():
    text = "(float[n, 4] x) => (float[n, 3] y) { a = MatMul(x, w)  y = Softmax(a) }"
    return cm.onnx.load(build(text, w=ROWS[:4, :3]))


# How to make each, what is cut short, and what it gives.
CASES = {
    "bank": (bank_trainer, step_bank, lambda it: it.net(ROWS, IDS)),
    "grid": (
        lambda: trainer_of(network(True)),
        lambda it: it.step(POINTS, TARGET),
        lambda it: it.net(POINTS),
    ),
    "apply": (
        lambda: trainer_of(network(False)),
        lambda it: it.apply(it.net.vjp(X)[1](TARGET, True)[1]),
        lambda it: it.net(X),
    ),
    "texture": (lambda: cm.load(TEXTURE), *[lambda it: it.sample(ROWS[:, :2])] * 2),
    "onnx": (model, *[lambda it: it(x=ROWS)["y"]] * 2),
}


def contents(held, result=CASES["bank"][2]):
    tensors = {"result": result(held).numpy(), "steps": np.array(getattr(held, "steps", 0))}
    if isinstance(held, storage.Storable):
        storage.describe(held, tensors, "")
    return {name: values.tobytes() for name, values in tensors.items()}


@contextlib.contextmanager
def interrupted(spared, modules="coopml"):
    """Ctrl-C, at one of the places where Python looks for it: as a call begins or ends."""
    plan, places = SimpleNamespace(struck=False), itertools.count()

    def watch(frame, event, _):
        # A generator that is being closed would swallow it.
        counts = event in ("call", "c_return") and frame.f_code.co_name != "<genexpr>"
        if counts and frame.f_globals["__name__"].startswith(modules) and next(places) == spared:
            plan.struck = True
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        yield plan
    finally:
        sys.setprofile(None)


def sweep(name, kind):
    make, act, result = CASES[name]
    held, states = make(), []
    for _ in range(3):
        states.append(contents(held, result))
        act(held)
    # Parsing a kernel takes many thousands of calls, of which some will do.
    for spared in itertools.chain(range(400), (int(400 * 1.1**n) for n in itertools.count())):
        held = make()
        fault = interrupted(spared) if kind == "interrupt" else failing(kind, spared, FOR_GOOD)
        with contextlib.suppress(KeyboardInterrupt, MemoryError), fault as plan:
            act(held)
        if not plan.struck:
            return spared
        found = [contents(held, result)]
        act(held)
        assert [*found, contents(held, result)] in (states[:2], states[1:]), spared
    return None


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["interrupt", "host"])
@pytest.mark.parametrize("name", CASES)
def test_a_call_that_fails_anywhere_has_happened_or_has_not(name, kind):
    assert run_isolated(sweep, name, kind) > 5


# Python ignores, with a warning, an interrupt that lands in a generator being closed.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere_leaves_no_tape_behind():
    x, gradient = cm.ones(2, cm.float32), cm.grad(lambda x: (x * x).sum())
    gradient(x)
    for spared in itertools.count():
        with contextlib.suppress(KeyboardInterrupt), interrupted(spared) as plan:
            gradient(x)
        assert cm._core.recorder() is None
        if not plan.struck:
            break
    assert spared > 100


def test_ctrl_c_anywhere_in_a_replay_frees_its_locks():
    generator = cm.random.default_rng(0)
    draw = cm.jit(lambda: generator.standard_normal(3))
    draw()
    for spared in itertools.count():
        with (
            contextlib.suppress(KeyboardInterrupt),
            interrupted(spared, ("coopml", "contextlib")) as plan,
        ):
            draw()
        assert not _tracing.draw_lock._is_owned(), spared
        if not plan.struck:
            break
    assert spared > 5


def interrupt_each_update():
    bind, found = _update.bind_update, []
    for struck in None, 0, 1:
        trainer, launches = trainer_of(nn.MLPBank(members([PLAIN, SINGLE] * 32))), itertools.count()
        trainer._state.has_compiled = True  # so that only the real step binds its updates

        def bind_struck(*arguments, launches=launches, struck=struck):
            calls = [_thread.interrupt_main] * (next(launches) == struck) + [bind(*arguments)]
            return partial(list, map(operator.call, calls))  # No Python runs between them.

        outcome = contextlib.nullcontext() if struck is None else pytest.raises(KeyboardInterrupt)
        with mock.patch.object(_update, "bind_update", bind_struck), outcome:
            trainer.step(ROWS, TARGET, ids=np.arange(64))
        found.append(contents(trainer))
    assert found[0] == found[1] == found[2]


def test_ctrl_c_waits_for_the_end_of_an_update():
    # Each workgroup is then a submission, so that a launch waits for the device part-way.
    run_isolated(interrupt_each_update, debug="budget=1,max_groups=1")


def test_an_error_between_the_shapes_ends_the_trainer_but_not_the_bank(monkeypatch, tmp_path):
    trainer, bind, launches = bank_trainer(), _update.bind_update, itertools.count()
    trainer._state.has_compiled = True

    def bind_failing(*arguments):
        return mock.Mock(side_effect=MemoryError) if next(launches) == 1 else bind(*arguments)

    monkeypatch.setattr(_update, "bind_update", bind_failing)
    with pytest.raises(MemoryError):
        step_bank(trainer)
    for use in step_bank, copy.deepcopy, nn.Trainer.averaged, lambda it: it.save(tmp_path / "a"):
        with pytest.raises(RuntimeError, match="cut this Trainer's last step short"):
            use(trainer)
    twin = trainer_of(nn.MLPBank([*trainer.net]))
    assert contents(step_bank(trainer_of(trainer.net))) == contents(step_bank(twin))


def use_after_a_loss(folder):
    trainer, onnx, texture = step_bank(bank_trainer()), model(), cm.load(TEXTURE)
    cache, old = RadianceCache([[0, 0, 0], [1, 1, 1]]), cm.asarray(TRIPLES)
    cache.update(TRIPLES, TRIPLES, TRIPLES, TRIPLES)
    onnx(x=ROWS)
    samples = texture.sample(ROWS[:, :2]).tolist()
    lose_device()
    for use in [
        lambda: step_bank(trainer),
        lambda: trainer.net(ROWS, IDS),
        lambda: trainer.net[0],
        trainer.averaged,
        lambda: trainer.save(f"{folder}/trainer"),
        lambda: cache.query(TRIPLES, TRIPLES, TRIPLES),
        lambda: cache.query(cm.asarray(TRIPLES), TRIPLES, TRIPLES),
        lambda: cache.save(f"{folder}/cache"),
        lambda: RadianceCache(cache.bounds).query(old, old, old),
        lambda: onnx(x=ROWS),
        lambda: onnx(x=cm.asarray(ROWS)),
        lambda: copy.deepcopy(onnx),
    ]:
        with pytest.raises(cm.DeviceLostError):
            use()
    assert texture.sample(ROWS[:, :2]).tolist() == samples  # The host has all of it.


@pytest.mark.slow
def test_what_was_on_a_lost_device_raises(tmp_path):
    run_isolated(use_after_a_loss, str(tmp_path))
    assert not [*tmp_path.iterdir()]
