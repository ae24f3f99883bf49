"""A jitted step follows its trainer as a plain one does."""

import _thread
import dataclasses
import gc
import threading
import time
import weakref

import numpy as np
import pytest

import coopml as cm
from coopml import nn, optim
from processes import run_isolated
from training import POINTS, TARGET, X, network, values


def stepping(trainer, count=1):
    traces = []

    def step(x, target):
        traces.append(None)
        return [trainer.step(x, target) for _ in range(count)]

    return step, traces


@pytest.mark.parametrize("count", [1, 2])
def test_options_and_schedules_reach_it_without_a_new_trace(count):
    def train(wrap):
        trainer = nn.Trainer(network(), optimizer=optim.AdamW(0.1), deterministic=True)
        step, traces = stepping(trainer, count)
        step, history = wrap(step), []
        changes = [("lr", 0), ("lr", optim.Cosine(0.1, 12)), ("weight_decay", 0.5)]
        for name, value in [*changes, ("betas", (0.5, 0.6)), ("lr", lambda step: 1 / step)]:
            step(X, TARGET)
            setattr(trainer.optimizer, name, value)
            history.append(values(trainer.net))
        step(X, TARGET)
        assert trainer.steps == 6 * count
        return [*history, values(trainer.net)], len(traces)

    (jitted, traces), (plain, _) = train(cm.jit), train(lambda step: step)
    np.testing.assert_array_equal(jitted, plain)
    np.testing.assert_array_equal(jitted[0], jitted[1])
    assert traces == 1


def test_another_kind_of_update_is_traced():
    def train(wrap):
        trainer = nn.Trainer(network(), optimizer=optim.SGD(0.1, 0.9), deterministic=True)
        step = wrap(trainer.step)
        for trainer.optimizer.nesterov in False, True:
            step(X, TARGET)
        return values(trainer.net)

    np.testing.assert_array_equal(train(cm.jit), train(lambda step: step))


@pytest.mark.parametrize("wrap", [lambda f: f, cm.jit], ids=["eager", "jit"])
def test_a_backward_knows_of_a_replayed_step(wrap):
    trainer = nn.Trainer(network())
    step = cm.jit(trainer.step)
    step(X, TARGET)
    y, backward = trainer.net.vjp(X)
    backward = wrap(backward)
    backward(y)
    step(X, TARGET)
    with pytest.raises(RuntimeError, match="trained since"):
        backward(y)


def test_gradients_pass_into_and_out_of_jitted_functions():
    def train(wrap):
        trainer = nn.Trainer(network(encoded=True), optimizer=optim.SGD(0.5))

        def gradients(x):
            y, backward = trainer.net.vjp(x)
            return backward(y - 1, deterministic=True)[1]

        gradients, apply = wrap(gradients), wrap(trainer.apply)
        for _ in range(2):
            apply(gradients(cm.asarray(POINTS)))
        return values(trainer.net)

    np.testing.assert_array_equal(train(cm.jit), train(lambda f: f))


def test_host_copies_of_the_weights_do_not_go_stale():
    trainer = nn.Trainer(network(), optimizer=optim.SGD(0.5))
    bias = cm.jit(lambda: cm.asarray(trainer.net.weights()[1][1]))
    assert not bias().any()
    trainer.step(X, TARGET)
    with pytest.raises(TypeError, match="cannot be read while jit traces"):
        bias()


def test_a_trainer_made_inside_starts_afresh_at_each_call():
    first_loss = cm.jit(lambda x: nn.Trainer(network()).step(x, TARGET))
    assert first_loss(X).item() == first_loss(X).item()


def test_a_jitted_method_does_not_keep_its_trainer():
    @dataclasses.dataclass(eq=False)
    class Model:
        trainer: nn.Trainer

        @cm.jit
        def step(self, x):
            return self.trainer.step(x, TARGET)

    model = Model(nn.Trainer(network()))
    model.step(X)
    trainer = weakref.ref(model.trainer)
    del model
    gc.collect()
    assert trainer() is None


def test_settings_that_would_have_no_effect_raise():
    trainer = nn.Trainer(network(), optimizer=optim.Adam(optim.Cosine(0.1, 3)))
    with pytest.raises(AttributeError, match=r"trainer\.optimizer\.lr"):
        trainer.lr = 0.0
    trainer.fit(X, TARGET, 3, progress=False)
    with pytest.raises(ValueError, match="would train nothing"):
        trainer.fit(X, TARGET, 3, progress=False)


def interrupt_a_replay():
    def train(strikes):
        trainer = nn.Trainer(network(), optimizer=optim.Adam(0.1), deterministic=True)
        step, x, target = cm.jit(stepping(trainer, 50)[0]), cm.asarray(X), cm.asarray(TARGET)
        step(x, target)
        if strikes:
            threading.Timer(0.02, _thread.interrupt_main).start()
            with pytest.raises(KeyboardInterrupt):
                step(x, target), time.sleep(10)
        else:
            step(x, target)
        return trainer.steps, values(trainer.net).tolist()

    assert train(True) == train(False)


def test_ctrl_c_leaves_all_of_a_replay_or_none():
    # Each workgroup is then a submission, so that the replay waits for the device many times.
    run_isolated(interrupt_a_replay, debug="budget=1,max_groups=1")
