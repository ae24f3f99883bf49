"""A fault that the device finds is an exception at the next wait, and overwrites nothing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from processes import run_isolated, run_script
from training import LABELS, POINTS, TARGET, X, network, values

eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, cm.jit], ids=["eager", "jit"])
TABLE = np.float32([[1, 2], [3, 4], [5, 6], [7, 8]])


def ints(*numbers):
    return cm.asarray(numbers, cm.int32)


def indexing():
    table = cm.asarray(TABLE)
    return lambda ids: table[ids]


def banked():
    bank = nn.MLPBank.from_weights([(TABLE[:, :, None], None)])
    return lambda ids: bank(cm.ones((2, 1), cm.float32), ids)


def attending():
    q, k = cm.ones((2, 1, 1, 2), cm.float32), cm.ones((2, 1, 3, 2), cm.float32)
    return lambda lengths: cm.attention(q, k, k, length=lengths)


LOOKUPS = {
    "index": (indexing, IndexError, "index 4 is out of bounds for axis 0 with size 4"),
    "embedding": (lambda: nn.Embedding.from_weights(TABLE), IndexError, "id 4 is out of range"),
    "bank": (banked, IndexError, "id 4 is out of range"),
    "length": (attending, ValueError, "length is 4, but there are 3"),
}


@eager_and_jit
@pytest.mark.parametrize(("make", "error", "text"), LOOKUPS.values(), ids=LOOKUPS)
def test_nothing_is_overwritten_from_a_bad_lookup(wrap, make, error, text):
    lookup, total = make(), cm.zeros((), cm.float32)

    @wrap
    def add(ids):
        total[...] += lookup(ids).sum()

    add(ints(1, 2))
    before = total.item()
    assert before == lookup(ints(1, 2)).sum().item()
    with pytest.raises(error, match=text):
        add(ints(1, 4)), cm.synchronize()
    assert total.item() == before
    add(ints(1, 2))
    assert total.item() == 2 * before


@pytest.mark.parametrize(("make", "error", "text"), LOOKUPS.values(), ids=LOOKUPS)
def test_a_jitted_call_on_numpy_values_raises_at_once(make, error, text):
    lookup, calls = make(), cm.zeros((), cm.int32)

    @cm.jit
    def counted(ids):
        found = lookup(ids)
        calls[...] += 1
        return found

    with pytest.raises(error, match=text):
        counted(np.int32([1, 4]))
    assert calls.item() == 0


@pytest.mark.parametrize("wait", [lambda: cm.synchronize(), lambda: cm.ones(1, cm.int32).item()])
def test_any_wait_raises_it_once_and_other_work_goes_on(wait):
    embedding = nn.Embedding.from_weights(TABLE)
    embedding(ints(1, -7)), embedding(ints(1, 9))
    unrelated = ints(1, 2) * 2
    with pytest.raises(IndexError, match=r"id (-7|9)"):
        wait()
    assert unrelated.tolist() == [2, 4]


def test_it_reaches_the_thread_that_reads_the_result_and_no_bystander():
    embedding = nn.Embedding.from_weights(TABLE)
    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(lambda: embedding(ints(1, 4)) + 1).result()
        cm.synchronize()
        assert embedding(ints(1, 0)).tolist() == [[3, 4], [1, 2]]
        with pytest.raises(IndexError, match="id 4"):
            rows.numpy()


def test_a_bank_in_a_kernel_reports_all_bad_ids_but_minus_one():
    bank = nn.MLPBank.from_weights([(TABLE[:, :1, None], None)])
    source = "float y[1]; bank(ids[i], float[](1.0), y); out[i] = y[0];"
    kernel, out = cm.Kernel(source, {"bank": bank}), cm.zeros(2, cm.float32)
    kernel(2, ids=ints(2, -1), out=out)
    np.testing.assert_array_equal(out, [5, np.nan])
    kernel(2, ids=ints(2, -2), out=out)
    with pytest.raises(IndexError, match="id -2"):
        out.numpy()


@eager_and_jit
def test_labels_counted_from_one_are_not_saved_as_training(wrap, tmp_path):
    trainer = nn.Trainer(network(), "cross_entropy")
    step, x, labels = wrap(trainer.step), cm.asarray(X), cm.asarray(LABELS + 1)
    for _ in range(40):
        loss = step(x, labels)
    with pytest.raises(IndexError, match="label 3"):
        trainer.save(tmp_path / "trainer")
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(values(trainer.net), values(network()))
    assert np.isnan(loss.item())
    total = cm.zeros((), cm.float32)
    with pytest.raises(IndexError, match="label 3"):
        total += step(x, labels)
    assert total.item() == 0
    with pytest.raises(IndexError, match="label 3"):
        step(X, LABELS + 1)
    assert trainer.steps == 41


def test_a_step_on_rows_of_a_bad_lookup_changes_no_weight():
    trainer, x = nn.Trainer(network()), cm.asarray(X)
    step = cm.jit(lambda rows: trainer.step(x[rows], TARGET))
    with pytest.raises(IndexError, match="index 64"):
        step(cm.arange(1, 65))
    assert trainer.steps == 0
    np.testing.assert_array_equal(values(trainer.net), values(network()))


@eager_and_jit
def test_a_long_run_of_skipped_steps_raises(wrap):
    trainer, x = nn.Trainer(network()), cm.asarray(X)
    step, good, bad = wrap(trainer.step), cm.asarray(TARGET), cm.asarray(TARGET * np.nan)
    for target in [*[bad] * 31, good, *[bad] * 31]:
        step(x, target)
    assert trainer.skipped == 62
    step(x, bad)
    with pytest.raises(FloatingPointError, match="32 steps in a row"):
        trainer.net.weights()
    assert np.isfinite(step(x, good).item())


def train_by_vjp(trainer, x):
    y, backward = trainer.net.vjp(x)
    trainer.apply(backward(y)[1])


TRAININGS = {
    "fit": lambda trainer, x: trainer.fit(x, TARGET, 2, progress=False),
    "step": lambda trainer, x: trainer.step(x, TARGET),
    "jit": lambda trainer, x: cm.jit(trainer.step)(x, TARGET),
    "jit on Arrays": lambda trainer, x: cm.jit(trainer.step)(*map(cm.asarray, (x, TARGET))).item(),
    "vjp": train_by_vjp,
}


@pytest.mark.parametrize("train", TRAININGS.values(), ids=TRAININGS)
def test_a_grid_does_not_train_on_data_outside_its_box(train):
    trainer = nn.Trainer(network(encoded=True))
    with pytest.raises(ValueError, match=r"\d\d% of these coordinates .* bounds="):
        train(trainer, 2 * POINTS - 1)
    np.testing.assert_array_equal(values(trainer.net), values(network(encoded=True)))
    train(trainer, 1.1 * POINTS - 0.05)
    assert trainer.steps > trainer.skipped


def two_layers(activation="relu", width=16, dtype=cm.float16):
    """Its hidden values are four times its first input, and its output is half that input."""
    first = np.tile(np.float32([4, 0]), (width, 1))
    second = np.full((1, width), 1 / (8 * width))
    return nn.MLP.from_weights([(first, None), (second, None)], "relu", activation, dtype)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
@pytest.mark.parametrize("width", [16, 256])
def test_a_float16_network_reports_its_overflow(tier, activation, width):
    net, rows = two_layers(activation, width), np.ones((70, 2), np.float32)
    for large in 70000, 20000:
        rows[37, 0] = large
        with pytest.raises(OverflowError, match="float32"):
            net(rows).numpy()
    rows[37, 0] = np.nan
    assert np.isnan(net(rows).numpy()[:, 0]).nonzero()[0].tolist() == [37]


def test_overflow_is_reported_in_banks_kernels_and_training():
    net, rows = two_layers(None), np.float32([[70000, 1], [20000, 1]])
    assert two_layers(None, dtype=cm.float32)(rows).tolist() == [[35000], [10000]]
    bank, out = nn.MLPBank([net]), cm.zeros(1, cm.float32)
    kernel = cm.Kernel("float y[1]; net(float[](x[0], 1.0), y); out[0] = y[0];", {"net": net})
    for call in [
        *[lambda row=row: bank(row, 0) for row in (*rows, cm.asarray(rows[:1]))],
        *[lambda row=row: kernel(1, x=row, out=out) for row in rows],
        lambda: net.vjp(cm.asarray(rows[:1])),
        lambda: nn.Trainer(net).step(rows, np.zeros(2)),
    ]:
        with pytest.raises(OverflowError, match="float32"):
            call(), cm.synchronize()


def look_up_badly():
    embedding, total = nn.Embedding.from_weights(TABLE), cm.zeros(2, cm.float32)
    with pytest.raises(IndexError, match="id 4"):
        total += embedding(ints(1, 4))[0]
    return total.tolist()


def test_checks_work_through_staging_and_spilled_arguments():
    assert run_isolated(look_up_badly, debug="staging=1,max_push=32,reverse=1") == [0, 0]


def test_a_distributions_parameters_are_checked_on_the_device():
    rng, ends = cm.random.default_rng(0), cm.asarray([1, -1], cm.float32)
    for draw in lambda: rng.normal(0, ends, dtype="f"), lambda: rng.uniform(0, ends, dtype="f"):
        with pytest.raises(ValueError, match="must not be"):
            draw().numpy()


def test_batches_without_weight_change_nothing_and_are_no_fault():
    trainer = nn.Trainer(network())
    trainer.step(X, TARGET)
    before = values(trainer.net)
    for _ in range(40):
        trainer.step(X, TARGET, sample_weight=np.zeros(len(X)))
    np.testing.assert_array_equal(values(trainer.net), before)


def test_a_fault_that_no_wait_has_raised_is_printed_at_exit():
    source = "import coopml as cm; cm.nn.Embedding(4, 2)(cm.asarray([4], cm.int32))"
    assert "id 4 is out of range" in run_script(source).stderr
