"""The Trainer's interface: steps, fit, vjp, jit, and what an error or Ctrl-C leaves behind."""

import copy
import os
import pickle
import signal
import threading
import time
import warnings

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn, optim
from processes import run_isolated, run_script
from reference import assert_same, assert_within
from training import LABELS, POINTS, TARGET, X, file_of, grid, network, values

both_networks = pytest.mark.parametrize(
    ("encoded", "x"), [(False, X), (True, POINTS)], ids=["plain", "grid"]
)


def trainer_of(encoded=False, loss="l2", optimizer=None, **options):
    optimizer = optimizer or optim.Adam(1e-2)
    return nn.Trainer(network(encoded), loss, optimizer, deterministic=True, **options)


def rebuilt(net):
    """An untrained network with the same values, which has been on no device."""
    return pickle.loads(pickle.dumps(net))


def test_step_gives_the_loss_before_the_update():
    trainer = trainer_of()
    for steps in range(3):
        assert trainer.steps == steps
        expected = np.mean((reference.mlp(X, trainer.net.weights()) - TARGET) ** 2)
        loss = trainer.step(X, TARGET)
        assert (loss.shape, loss.dtype) == ((), np.float32)
        assert float(loss) == pytest.approx(expected, rel=4 * reference.epsilon(np.float16))
    assert trainer.skipped == 0


@both_networks
def test_step_gives_the_gradient_by_its_input(encoded, x):
    trainer, plain = trainer_of(encoded), trainer_of(encoded)
    y, backward = trainer.net.vjp(x)
    expected, _ = backward(2 * (y.numpy().astype(np.float32) - TARGET) / y.size)
    shape = 2, len(x) // 2, -1
    loss, dx = trainer.step(x.reshape(shape), TARGET.reshape(shape), input_gradient=True)
    assert (dx.shape, dx.dtype) == (x.reshape(shape).shape, np.float32)
    assert reference.relative_error(dx.reshape(x.shape), expected) < 4 * reference.epsilon("f2")
    assert_same(loss, plain.step(x, TARGET).numpy())
    assert_same(values(trainer.net), values(plain.net))


def test_step_takes_any_leading_axes_and_any_kind_of_array():
    weight = np.linspace(0, 2, 64, dtype=np.float32)
    forms = [
        lambda a: a,
        lambda a: a.astype(np.float64),
        lambda a: a.tolist(),
        lambda a: a.reshape(4, 2, 8, *a.shape[1:]),
        lambda a: cm.asarray(a.reshape(8, 8, *a.shape[1:])),
        lambda a: cm.asarray(np.repeat(a, 2, 0))[::2],
    ]
    results = []
    for form in forms:
        trainer = trainer_of()
        loss = trainer.step(form(X), form(TARGET), sample_weight=form(weight))
        results.append(np.append(values(trainer.net), float(loss)))
        assert_same(results[-1], results[0])


def test_one_row_and_one_output_need_no_axis():
    trainers = [nn.Trainer(nn.Linear(4, 1, seed=0), deterministic=True) for _ in range(2)]
    trainers[0].step(X, TARGET[:, :1]), trainers[0].step(X[:1], TARGET[:1, :1])
    trainers[1].step(X, TARGET[:, 0]), trainers[1].step(X[0], TARGET[0, 0])
    assert_same(*(values(trainer.net) for trainer in trainers))


def train_on_float64_and_int64():
    x, weight = X.astype(np.float64), np.ones(64)
    trainer = trainer_of(loss="cross_entropy")
    trainer.step(x, LABELS.astype(np.int64), sample_weight=weight)
    history = trainer.fit(x, LABELS.tolist(), 30, 32, sample_weight=weight, progress=False)
    return history[0], history[-1]


@pytest.mark.long
def test_wide_host_data_trains_on_a_device_without_wide_dtypes():
    first, last = run_isolated(train_on_float64_and_int64, debug="no_float64=1,no_int64=1")
    assert last < first


@both_networks
def test_everything_sees_the_trained_values(encoded, x, tmp_path):
    trainer = trainer_of(encoded)
    net, on_device = trainer.net, cm.asarray(x)
    before, infer = values(net), cm.jit(net)
    untrained, twin = infer(on_device).numpy(), copy.deepcopy(net)
    trainer.fit(x, TARGET, 3, progress=False)

    assert (values(net) != before).mean() > 0.5
    expected = rebuilt(net)(x)
    assert not np.array_equal(expected, untrained)
    net.save(tmp_path / "net")
    for each in net, infer, copy.deepcopy(net), cm.load(tmp_path / "net"), nn.Sequential(net):
        assert_same(each(on_device), expected)
    assert_same(twin(on_device), untrained)


def test_networks_share_an_encoding():
    shared = grid()
    first, second = (nn.MLP([4, 16, 3], encoding=shared, seed=seed) for seed in (0, 1))
    before, (_, backward) = second(POINTS).numpy(), second.vjp(POINTS)
    nn.Trainer(first, optimizer=optim.Adam(0.1), deterministic=True).step(POINTS, TARGET)
    assert first.encoding is shared
    assert not np.array_equal(second(POINTS), before)
    assert_same(second(POINTS), rebuilt(second)(POINTS))
    with pytest.raises(RuntimeError, match="vjp again"):
        backward(TARGET)


def test_a_network_checks_its_encoding():
    net = network(encoded=True)
    assert (net.in_features, net.widths) == (2, (4, 16, 3))
    assert repr(net.encoding) in repr(net)
    with pytest.raises(ValueError, match="gives 4 features, but the first layer takes 2"):
        nn.MLP([2, 16, 3], encoding=grid())
    with pytest.raises(TypeError, match="Encoding"):
        nn.Linear(4, 3, encoding="hash")


@pytest.mark.skipif(len(cm.devices()) < 2, reason="needs two devices")
@both_networks
def test_training_moves_between_devices(encoded, x):
    net = network(encoded)
    trainers = {device: nn.Trainer(net, deterministic=True) for device in cm.devices()[:2]}
    for device in [*trainers, *trainers]:
        before = values(net)
        trainers[device].step(cm.asarray(x, device=device), TARGET)
        assert 0 < np.abs(values(net) - before).max() < 2e-3
        for other in trainers:
            there = cm.asarray(x, device=other)
            assert_same(net(there), rebuilt(net)(there))
    with pytest.raises(ValueError, match="to_device"):
        trainers[device].step(cm.asarray(x, device=cm.devices()[0]), TARGET)


@pytest.mark.parametrize("method", ["step", "fit"])
@pytest.mark.parametrize(
    ("loss", "x", "target", "weight", "error", "text"),
    [
        ("l2", X[:, :3], TARGET, None, ValueError, r"takes \(\.\.\., 4\)"),
        ("l2", 1.0, TARGET, None, ValueError, r"x is \(\)"),
        ("l2", X, TARGET[:63], None, ValueError, r"\(64, 3\), not \(63, 3\)"),
        ("l2", X, TARGET[:, :1], None, ValueError, r"not \(64, 1\)"),
        ("l2", X, TARGET[:, 0], None, ValueError, r"not \(64,\)"),
        ("l2", X, TARGET.T, None, ValueError, r"not \(3, 64\)"),
        ("l2", X, TARGET, np.ones((64, 1)), ValueError, "sample_weight"),
        ("l2", X[:0], TARGET[:0], None, ValueError, "at least one row"),
        ("l2", X + 0j, TARGET, None, TypeError, "real numbers"),
        ("l2", X, None, None, TypeError, "real numbers"),
        ("cross_entropy", X, LABELS * 1.0, None, TypeError, "integer labels"),
        ("cross_entropy", X, np.eye(3, dtype=int)[LABELS], None, ValueError, "one label"),
        ("cross_entropy", X, LABELS + 1, None, IndexError, "label 3"),
        ("cross_entropy", X, LABELS - 1, None, ValueError, "label -1"),
        ("cross_entropy", X, LABELS + np.int64(2**32), None, IndexError, "label 4294967296"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_changes_nothing(method, loss, x, target, weight, error, text, tmp_path):
    trainer = trainer_of(loss=loss)
    trainer.step(X, TARGET if loss == "l2" else LABELS)
    before, (_, backward) = file_of(trainer, tmp_path), trainer.net.vjp(X)
    with pytest.raises(error, match=text):
        getattr(trainer, method)(x, target, sample_weight=weight)
    assert (file_of(trainer, tmp_path), trainer.steps) == (before, 1)
    backward(TARGET)


@pytest.mark.parametrize("label", [-1, 3])
def test_bad_labels_on_the_device(label):
    trainer, labels = trainer_of(loss="cross_entropy"), cm.asarray(LABELS)
    labels[5] = label
    with pytest.raises(IndexError, match=f"label {label}"):
        trainer.fit(X, labels)
    loss = trainer.step(X, labels)
    with pytest.raises(IndexError, match=f"label {label}"):
        float(loss)
    assert (trainer.steps, trainer.skipped) == (1, 1)
    assert_same(values(trainer.net), values(network()))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda net: nn.Trainer(cm.relu), TypeError, "takes a Module"),
        (lambda net: nn.Trainer(nn.Frequency(2)), TypeError, "no parameters"),
        (lambda net: nn.Trainer(net, "mse"), ValueError, "choose from .*l2"),
        (lambda net: nn.Trainer(net, 2), TypeError, "a name or a function"),
        (lambda net: nn.Trainer(net, optimizer=optim.Adam), TypeError, "optimizer"),
        (lambda net: nn.Trainer(net, clip_norm=0), ValueError, "clip_norm"),
        (lambda net: nn.Trainer(net, ema=1), ValueError, "ema"),
        (lambda net: nn.Trainer(net, huber_delta=-1), ValueError, "huber_delta"),
        (lambda net: nn.Trainer(net, seed=0.5), TypeError, "seed"),
        (lambda net: nn.Trainer(net).averaged(), ValueError, "ema="),
        (lambda net: nn.Trainer(net).fit(X, TARGET, -1), ValueError, "steps"),
        (lambda net: nn.Trainer(net).fit(X, TARGET, 1, 0), ValueError, "batch_size"),
        (lambda _: nn.Trainer(nn.Linear(4, 2), "relative_l2_luminance"), ValueError, "three"),
        (lambda _: nn.Trainer(nn.Linear(4, 5), "relative_l2_luminance_sum"), ValueError, "six"),
        (
            lambda _: nn.Trainer(network(output_activation="softmax"), "binary_cross_entropy"),
            ValueError,
            "softmax",
        ),
    ],
)
def test_bad_options(call, error, text):
    with pytest.raises(error, match=text):
        call(network())


@both_networks
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_skipped_step_leaves_everything_whole(encoded, x, poison):
    bad = TARGET.copy()
    bad[7, 1] = poison
    trainer, twin = trainer_of(encoded, ema=0.9), trainer_of(encoded, ema=0.9)
    trainer.step(x, TARGET), twin.step(x, TARGET)
    assert not np.isfinite(float(trainer.step(x, bad)))
    assert (trainer.steps, trainer.skipped) == (2, 1)
    assert_same(values(trainer.net), values(twin.net))
    assert_same(values(trainer.averaged()), values(twin.averaged()))
    assert_same(trainer.net(x), twin.net(x))
    trainer.step(x, TARGET), twin.step(x, TARGET)
    # The loss scale may differ now, and with it float16's rounding.
    np.testing.assert_allclose(values(trainer.net), values(twin.net), atol=1e-4)


def test_fit_warns_once_about_its_own_skipped_steps():
    trainer, bad = trainer_of(), np.full_like(TARGET, np.nan)
    with pytest.warns(RuntimeWarning, match="skipped 5 of 5 steps") as caught:
        trainer.fit(X, bad, 5, progress=False)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        trainer.fit(X, TARGET, 5, progress=False)


@pytest.mark.parametrize("batch_size", [None, 64, 4096])
def test_fit_on_the_whole_set_is_a_loop_of_steps(batch_size):
    trainer, twin = trainer_of(), trainer_of()
    history = trainer.fit(X, TARGET, 12, batch_size, progress=False)
    assert history == [float(twin.step(X, TARGET)) for _ in range(12)]
    assert_same(values(trainer.net), values(twin.net))
    assert trainer.fit(X, TARGET, 0) == []


def test_fit_draws_matching_rows_from_its_seed():
    weight = np.linspace(0, 2, 64, dtype=np.float32)
    trainer, twin, generator = trainer_of(seed=7), trainer_of(), cm.random.default_rng(7)
    history = trainer.fit(X, TARGET, 4, 32, sample_weight=weight, progress=False)
    for loss in history:
        rows = generator.integers(64, size=32, dtype=cm.int32).numpy()
        assert loss == float(twin.step(X[rows], TARGET[rows], sample_weight=weight[rows]))


@both_networks
def test_fit_learns(encoded, x, capsys):
    history = trainer_of(encoded).fit(x, TARGET, 150, 32)
    assert np.mean(history[-10:]) < 0.25 * history[0]
    assert "150/150" in capsys.readouterr().err


def test_a_callback_sees_the_steps_so_far_and_changes_none():
    trainer, seen = nn.Trainer(network(), deterministic=True), []
    plain = copy.deepcopy(trainer).fit(X, TARGET, 25, 16, progress=False)

    def watch(step, loss):
        seen.append((step, trainer.steps, loss))
        return trainer.net(X)  # no boolean, so it stops nothing

    assert trainer.fit(X, TARGET, 25, 16, progress=False, callback=watch, every=10) == plain
    spans = (0, 10), (10, 20), (20, 25)
    assert seen == [(end, end, pytest.approx(np.mean(plain[start:end]))) for start, end in spans]


@pytest.mark.parametrize("boolean", [bool, np.bool, cm.asarray])
def test_a_callback_stops_fit(boolean):
    trainer = nn.Trainer(network())
    losses = trainer.fit(X, TARGET, 99, 16, callback=lambda step, _: boolean(step > 3), every=3)
    assert len(losses) == trainer.steps == 6


def test_a_bad_callback_is_refused_before_any_step():
    trainer = nn.Trainer(network())
    with pytest.raises(TypeError, match="callback must be a function"):
        trainer.fit(X, TARGET, callback=[print])
    with pytest.raises(ValueError, match="every"):
        trainer.fit(X, TARGET, callback=print, every=0)
    assert trainer.steps == 0


def test_the_progress_bar_is_imported_late_and_needs_no_widgets():
    source = """
        import sys, types, warnings
        from coopml.nn._training._progress import progress_bar
        assert "tqdm" not in sys.modules
        # What tqdm takes for a notebook.
        shell = types.SimpleNamespace(config={"IPKernelApp": {}})
        sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)
        sys.modules["ipywidgets"] = None
        progress_bar(3).close()
    """
    assert "Warning" not in run_script(source).stderr


def test_ctrl_c_stops_fit_within_a_second(request):
    trainer = trainer_of()
    trainer.fit(X, TARGET, 2, 32, progress=False)
    sent = []

    def press_ctrl_c():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    # A process that was started in the background ignores SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    timer = threading.Timer(0.7, press_ctrl_c)
    request.addfinalizer(timer.cancel)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(X, TARGET, 10**7, 32, progress=False)
    cm.synchronize()
    assert time.monotonic() - sent[0] < 1
    # A copy takes its count from the device.
    assert 2 < trainer.steps == copy.deepcopy(trainer).steps
    assert_same(trainer.net(X), rebuilt(trainer.net)(X))
    assert np.isfinite(trainer.fit(X, TARGET, 2, 32, progress=False)).all()


def train_in_one_cell():
    points = 0.5 + 1e-3 * np.random.default_rng(1).random((65536, 2))
    trainer = trainer_of(encoded=True, seed=3)
    trainer.fit(points, np.resize(TARGET, (65536, 3)), 2, None, progress=False)
    trainer.fit(POINTS, TARGET, 2, 32, progress=False)
    assert trainer.skipped == 0
    return values(trainer.net).tobytes().hex()


def test_two_processes_train_to_the_same_bits():
    assert run_isolated(train_in_one_cell) == train_in_one_cell()


def test_a_schedule_sees_each_step_and_lr_can_change():
    seen = []
    trainer = trainer_of(optimizer=optim.SGD(lambda step: seen.append(step) or 0.1 / (1 + step)))
    trainer.step(X, TARGET), trainer.fit(X, TARGET, 2, progress=False)
    twin = trainer_of(optimizer=optim.SGD())
    for step in range(3):
        twin.optimizer.lr = 0.1 / (1 + step)
        twin.step(X, TARGET)
    assert seen == [0, 1, 2]
    assert_same(values(trainer.net), values(twin.net))

    trainer.optimizer.lr = lambda step: np.nan
    with pytest.raises(ValueError, match="learning rate for step 3"):
        trainer.step(X, TARGET)
    assert_same(values(trainer.net), values(twin.net))


@both_networks
def test_the_average_is_a_network_of_its_own(encoded, x):
    trainer, seen = trainer_of(encoded, ema=0.5), []
    assert_same(values(trainer.averaged()), values(trainer.net))
    for rows in slice(0, 8), slice(8, 16):  # Each leaves most of the table alone.
        trainer.step(x[rows], TARGET[rows])
        seen.append(values(trainer.net))
    average = trainer.averaged()
    assert_same(values(trainer.net), seen[1])
    trainer.step(x, TARGET)
    np.testing.assert_allclose(values(average), (seen[0] + 2 * seen[1]) / 3, atol=1e-6)
    assert_same(average(x), rebuilt(average)(x))


@both_networks
def test_step_under_jit(encoded, x):
    trainer, twin = trainer_of(encoded), trainer_of(encoded)
    step, arrays = cm.jit(trainer.step), (cm.asarray(x), cm.asarray(TARGET))
    for steps in range(3):
        assert trainer.steps == steps
        assert_same(step(*arrays), twin.step(*arrays))
    assert_same(values(trainer.net), values(twin.net))
    assert_same(trainer.net(x), twin.net(x))


def test_jit_refuses_fit_and_what_differs_at_each_step():
    trainer = trainer_of()
    with pytest.raises(TypeError, match="optimiser's lr"):
        cm.jit(lambda: setattr(trainer.optimizer, "lr", 0.5))()
    with pytest.raises(TypeError, match=r"trainer\.steps"):
        cm.jit(lambda: trainer.steps)()
    with pytest.raises(TypeError, match="use step"):
        cm.jit(trainer.fit)(X, TARGET)
    assert trainer.steps == 0


@both_networks
@pytest.mark.parametrize("wrap", [lambda function: function, cm.jit], ids=["eager", "jit"])
def test_a_loss_written_with_vjp_trains_as_the_built_in_one(encoded, x, wrap):
    trainer, twin = (trainer_of(encoded, optimizer=optim.SGD(0.5)) for _ in range(2))

    def step(x, target):
        y, backward = trainer.net.vjp(x)
        trainer.apply(backward(2 * (y - target) / y.size, deterministic=True)[1])

    step = wrap(step)
    for _ in range(3):
        step(cm.asarray(x), cm.asarray(TARGET)), twin.step(x, TARGET)
    assert trainer.steps == 3
    moved = np.abs(values(twin.net) - values(network(encoded))).max()
    bound = 8 * reference.epsilon(np.float16) * moved
    np.testing.assert_allclose(values(trainer.net), values(twin.net), rtol=0, atol=bound)


def test_vjp_keeps_shapes_and_its_own_x():
    net, x = network(encoded=True, bias=[True, False]), cm.asarray(POINTS.reshape(8, 8, 2))
    y, backward = net.vjp(x)
    plain = net(x).numpy()  # which may round the table to float16
    assert_within(y, plain, 2.0**-22 + 2.0**-9 * np.abs(plain).max())
    dx, grads = backward(TARGET.reshape(8, 8, 3), deterministic=True)
    assert (dx.shape, dx.dtype) == (x.shape, np.float32)
    assert [[np.shape(g) for g in pair] for pair in grads] == [[(16, 4), (16,)], [(3, 16), ()]]
    assert (grads[1][1], grads.encoding.shape) == (None, net.encoding.table().shape)
    x[...] = 0
    assert_same(backward(TARGET.reshape(8, 8, 3), deterministic=True)[1].encoding, grads.encoding)
    with pytest.raises(ValueError, match="y's shape"):
        backward(TARGET)

    dx, grads = network().vjp(X[:0])[1](TARGET[:0])
    assert (dx.shape, grads.encoding) == ((0, 4), None)
    assert not any(part.numpy().any() for pair in grads for part in pair)


@pytest.mark.parametrize(("table_decay", "kept"), [(None, 0.5), (0, 1), (0.25, 0.75)])
def test_the_table_has_its_own_weight_decay(table_decay, kept):
    trainer = trainer_of(True, optimizer=optim.SGD(1, 0, 0.5, table_weight_decay=table_decay))
    before, (_, grads) = values(trainer.net), trainer.net.vjp(POINTS)[1](0 * TARGET, True)
    # Not 0, which would hold the table still.
    grads.encoding = cm.broadcast_to(cm.asarray(2**-100, cm.float32), grads.encoding.shape)
    trainer.apply(grads)
    factors = np.repeat([0.5, kept], [before.size - grads.encoding.size, grads.encoding.size])
    np.testing.assert_allclose(values(trainer.net), before * factors, rtol=1e-6)


def test_apply_sees_what_is_written_to_a_copy_of_the_gradients():
    trainer = trainer_of(True, optimizer=optim.SGD(1.0))
    before = values(trainer.net)
    grads = copy.deepcopy(trainer.net.vjp(POINTS)[1](0 * TARGET, deterministic=True)[1])
    grads[0][0][...] = 1
    trainer.apply(grads)
    assert_same(values(trainer.net), before - (np.arange(before.size) < 64))


def test_apply_takes_edited_gradients():
    trainer = trainer_of(True, optimizer=optim.SGD(1.0))
    net, before = trainer.net, values(trainer.net)
    _, backward = net.vjp(POINTS)
    _, grads = backward(TARGET, deterministic=True)
    for bad, error, text in [
        (list(grads), ValueError, "no attribute `encoding`"),
        (grads[:1], ValueError, "2 layers"),
        ([(w.T, b) for w, b in grads], ValueError, r"grads\[0\]\[0\] must be \(16, 4\)"),
        ([(w, None) for w, _ in grads], ValueError, r"grads\[0\]\[1\]"),
        (backward(TARGET, deterministic=True), TypeError, "pairs"),
    ]:
        with pytest.raises(error, match=text):
            trainer.apply(bad)
    assert trainer.steps == 0

    grads[0][0][...], grads[0][1][...] = 1, 2
    grads[1], grads.encoding = (np.full((3, 16), 3.0), [4, 4, 4]), None
    trainer.apply(grads)
    change = np.repeat(np.float32([1, 2, 3, 4, 0]), [64, 16, 48, 3, net.encoding.table().size])
    assert_same(values(net), before - change)
    with pytest.raises(RuntimeError, match="vjp again"):
        backward(TARGET)
