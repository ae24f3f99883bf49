"""`coopml bench`: its checks catch wrong answers, and its timing waits for the device."""

import importlib.util
import json
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import coopml as cm
from coopml._cli import _bench, main
from coopml.bench import _timing
from coopml.bench._cases import CASES, runnable_cases, select_cases
from coopml.bench._contenders._contender import Check, Contender, Result
from coopml.bench._contenders._coopml import Coopml
from coopml.bench._contenders._numpy import NumPy
from coopml.bench._contenders._peers import PEERS
from coopml.bench._contenders._torch import Torch
from coopml.bench._contenders._torch_training import _FORMS
from coopml.bench._report import summaries_text
from coopml.bench._runner import run_case
from coopml.bench._summary import summarise
from coopml.bench._timing import Schedule, time_call
from coopml.bench._works._array_cases import FORMULAS
from coopml.bench._works._formula import NUMPY
from coopml.bench._works._matmul import Linear, Matmul
from coopml.bench._works._training import CHECKED_ROWS, Training
from coopml.bench._works._work import Errors

RIGHT = Check(None, Errors(0, 0), bound=0)


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(_bench, "_SCHEDULE", Schedule(0, 1e-3, rounds=2))


def bench(capsys, *arguments, status=0):
    assert main(["bench", "--small", "--json", *arguments]) == status
    report = json.loads(capsys.readouterr().out)
    rows = {
        (case["name"], row["contender"]): row for case in report["cases"] for row in case["results"]
    }
    return report, rows


class Peer(Contender):
    """Does nothing, and logs what it is asked."""

    def __init__(self, library, max_tier=None, log=None, on_host=False):
        self.library, self.max_tier, self.log, self.on_host = library, max_tier, log, on_host

    def describe(self):
        return self.library

    def prepare(self, work, inputs):
        return lambda: self.log.append("call")

    def synchronize(self):
        pass

    def time(self, call, schedule):
        self.log.append((self.name, schedule.warm_seconds))
        return [1.0]

    def check(self, call, work, inputs):
        self.log.append("check")
        return RIGHT


def affordable_cases():
    """All but whole models. A CPU driver leaves out those that differ from another only in size."""
    device = cm.get_device()
    repeats = (
        r"(mlp|train)/(64|128).*|(bank|kernel)/.*-64|model/(bert|llama).*|radiance/scattered"
        "|grad/own-loss|tcnn/(?!.*grid-2d).*"
        if device.kind == "cpu"
        else ""
    )
    whole_models = "onnx", "gpt2", "llm"
    cases = runnable_cases([case for case in CASES if case.group not in whole_models], device)
    return [case.name for case in cases if not re.fullmatch(repeats, case.name)]


@pytest.mark.long
def test_every_case_passes_beside_the_peers(capsys, monkeypatch):
    monkeypatch.setitem(PEERS, "torch", lambda: Torch("cpu"))
    names = affordable_cases()
    report, rows = bench(capsys, *names)
    device = cm.get_device()
    assert report["passed"]
    assert report["small"]
    assert report["device"]["name"] == device.name
    cases = {case["name"]: case for case in report["cases"]}
    assert list(cases) == names
    ours, numpy = rows["matmul/float16", "coopml"], rows["matmul/float16", "numpy"]
    assert (ours["tier"] != "portable") == (len(device.tiers) > 1)
    assert 0 < ours["error"] < ours["bound"]
    assert ours["rate"] == pytest.approx(2 * 256**3 / 1e12 / ours["seconds"])
    assert ours["ratios"]["numpy"] == pytest.approx(numpy["seconds"] / ours["seconds"])
    assert numpy["work"].startswith("float32")
    for tier in {"portable", "coopmat"}.intersection(device.tiers[:-1]):
        assert rows["matmul/float16", f"coopml <= {tier}"]["tier"] == tier
    assert ("matmul/float16-8192", "coopml <= portable") not in rows
    ragged = rows["matmul/ragged", "coopml"]
    assert cases["matmul/ragged"]["baseline_ratio"] == pytest.approx(ragged["rate"] / ours["rate"])
    assert rows["matmul/int8", "coopml"]["bound"] == 0
    assert 0 < rows["matmul/float32-high", "coopml"]["frobenius_error"] < 1e-6
    assert rows["jit/chain", "coopml"]["note"].startswith("kernels: 1,")
    assert rows["train/32", "coopml"]["note"].startswith("kernels: 2, skipped steps: 0 of")
    for name, single in ("bank/random-32", "mlp/32"), ("bank/train-32", "train/32"):
        for who in ["coopml", *["coopml <= coopmat"] * ("coopmat" in device.tiers[:-1])]:
            ratio = rows[name, who]["rate"] / rows[single, who]["rate"]
            assert rows[name, who]["baseline_ratio"] == pytest.approx(ratio)
    assert rows["array/softmax-float16", "numpy"]["work"].startswith("float32")
    models = sum(name.startswith("model/") for name in names)
    summaries = {each["peer"]: each["cases"] for each in report["summaries"]}
    absent = {"onnxruntime", *report["absent"]}
    assert summaries == dict.fromkeys(PEERS.keys() - absent, models)
    if importlib.util.find_spec("torch"):
        assert sys.modules["torch"].__version__ in report["contenders"]["torch"]
        alone = "bank/train", "radiance/", "weights/int8", "weights/4-bit"
        shared = [name for name in names if not name.startswith(alone)]
        assert all(rows[name, "torch"]["passed"] for name in shared)
        assert "x the time" in rows["bank/random-32", "torch"]["note"]
        assert (
            rows["matmul/float32-half", "torch"]["work"] == rows["matmul/float32", "torch"]["work"]
        )


def test_coopml_is_asked_for_the_cases_precision(monkeypatch):
    work = Matmul(2, 2, 2, dtype="float32", precision="half")
    monkeypatch.setattr(cm, "matmul", lambda a, b, dtype, precision: precision)
    assert Coopml(cm.get_device()).prepare(work, work.inputs())() == "half"


def test_all_compile_before_any_is_timed_and_only_a_loaded_gpu_warms_briefly(monkeypatch):
    log = []
    monkeypatch.setattr(Coopml, "time", Peer.time)
    monkeypatch.setattr(Coopml, "log", log, raising=False)
    peers = Peer("host", log=log, on_host=True), Peer("gpu", log=log)
    (case,) = select_cases(["overhead/chain"])
    run_case(case, cm.get_device(), peers, True, Schedule())
    assert log == ["call", "call", ("coopml", 0.5), ("gpu", 0.1), ("host", 0.5), "check", "check"]


def test_the_summary_pairs_each_cap_with_a_peer_under_the_same_cap():
    device, cases = cm.get_device(), select_cases(["model/"])[:2]
    seconds = {
        Coopml(device): (1, 1),
        Coopml(device, "coopmat"): (2, 4),
        Peer("ggml", "coopmat"): (18, 4),
        Peer("ggml"): (2, 8),
        Peer("torch"): (1, 0.25),
    }
    measured = {
        case.name: [Result(who, case.small, RIGHT, [each[i]]) for who, each in seconds.items()]
        for i, case in enumerate(cases)
    }
    summaries = summarise(cases, measured)
    first, second = measured
    assert [summary[1:] for summary in summaries] == [
        ("coopml", "ggml", 2, pytest.approx(4), 2, first),
        ("coopml", "torch", 2, pytest.approx(0.5), 0.25, second),
        ("coopml <= coopmat", "ggml <= coopmat", 2, pytest.approx(3), pytest.approx(1), second),
        ("coopml <= coopmat", "torch", 2, pytest.approx(32**-0.5), 1 / 16, second),
    ]
    line = summaries_text(summaries).splitlines()[2]
    assert line.split() == ["coopml", "ggml", "2", "4.00x", "2.00x", first]


def test_a_whole_name_selects_one_case_and_float64_needs_the_feature():
    assert [case.name for case in select_cases(["matmul/int8"])] == ["matmul/int8"]
    assert select_cases([]) == list(CASES)
    assert [case.name for case in select_cases(["/int"])][:2] == ["matmul/int8", "matmul/int8-nt"]
    device = SimpleNamespace(name="a GPU", features=())
    with pytest.warns(UserWarning, match="matmul/float64 is left out"):
        kept = runnable_cases(select_cases(["float64", "upload"]), device)
    assert [case.name for case in kept] == ["transfer/upload"]


def test_torch_sums_in_float32_while_it_is_measured(request):
    torch = pytest.importorskip("torch")
    flags = torch.backends.cuda.matmul
    flags.allow_tf32 = True
    request.addfinalizer(lambda: setattr(flags, "allow_tf32", False))
    with Torch("cpu").settings():
        assert not flags.allow_tf32
        assert not flags.allow_fp16_reduced_precision_reduction
        assert torch.is_inference_mode_enabled()
    assert flags.allow_tf32
    assert flags.allow_fp16_reduced_precision_reduction


def test_the_table_labels_small_sizes_and_absent_peers(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["bench", "--small", "mlp/32"]) == 0
    text = capsys.readouterr().out
    for expected in (cm.get_device().name, "SMALL SIZES", "left out: PyTorch", "(ran float32 MLP"):
        assert expected in text
    assert "mlp/64" not in text


@pytest.mark.parametrize(
    "spoil",
    [lambda y: y * np.float32(1.0001), lambda y: y * np.nan, lambda y: y[:-1]],
    ids=["inexact", "nan", "short"],
)
def test_a_peers_wrong_result_fails_the_run(capsys, monkeypatch, spoil):
    monkeypatch.setattr(NumPy, "trace", lambda _, call: (spoil(call()), None))
    report, rows = bench(capsys, "matmul/float32", "--peers", "numpy", status=1)
    assert not report["passed"]
    assert [row["passed"] for row in rows.values()] == [True, False]


def test_the_bound_tells_float32_sums_from_float16_sums():
    work = Matmul(32, 4096, 32, dtype="float16")
    a, b = inputs = work.inputs()
    parts = [np.float32(a[:, k : k + 16]) @ np.float32(b[k : k + 16]) for k in range(0, 4096, 16)]
    assert work.errors(inputs, np.float16(sum(parts))).largest < work.bound
    assert work.errors(inputs, sum(map(np.float16, parts))).largest > work.bound


@pytest.mark.parametrize("corner", [(0, 0, 0), (-1, -1, -1), (0, -1, 0)])
def test_the_sample_reaches_the_corners_and_int8_must_be_exact(corner):
    work = Matmul(700, 3, 900, layout="tt", batch=(20,), dtype="int8")
    a, b = inputs = work.inputs()
    assert (a.shape, a.min(), a.max()) == ((20, 3, 700), -128, 127)
    result = np.int32(a.mT) @ np.int32(b.mT)
    assert work.errors(inputs, result) == (0, 0)
    result[corner] += 1
    assert work.errors(inputs, result).largest > work.bound


def test_the_frobenius_error_weighs_every_element():
    work = Matmul(30, 8, 20, dtype="float64")
    a, b = inputs = work.inputs()
    result = a @ b
    result[:2, :2] += 0.5
    assert work.errors(inputs, result) == pytest.approx(
        (0.5 / np.abs(a @ b).max(), 1 / np.sqrt(np.sum((a @ b) ** 2)))
    )


def test_the_bound_tells_gelu_from_relu_and_high_from_half():
    work = Linear(64, 4096, 64, dtype="float16")
    x, weight, bias = inputs = work.inputs()
    relu = np.maximum(np.float32(x) @ np.float32(weight).T + bias, 0)
    assert work.errors(inputs, relu).largest > work.bound

    high = Matmul(64, 4096, 64, dtype="float32", precision="high")
    inputs = high.inputs()
    a, b = (np.float32(np.float16(each)) for each in inputs)
    assert high.bound < high.errors(inputs, a @ b).largest < replace(high, precision="half").bound


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formulas_check_notices_a_wrong_or_missing_last_row(name):
    (case,) = select_cases([name])
    work, inputs = case.small, case.small.inputs()
    operands = (x if x.dtype.kind == "i" else np.float32(x) for x in inputs)
    result = np.array(work.function(NUMPY, *operands))
    assert work.errors(inputs, result).largest <= work.bound
    assert not work.errors(inputs, np.atleast_1d(result)[:-1]).largest <= work.bound
    result[(-1,) * min(result.ndim, 1)] += 1
    assert work.errors(inputs, result).largest > work.bound


@pytest.mark.parametrize(("name", "frozen"), [("train/32", 0), ("train/hash-grid", -1)])
def test_the_training_check_notices_a_weight_or_a_table_that_stands_still(
    name, frozen, monkeypatch
):
    (case,) = select_cases([name])
    work, inputs, true_gradients = case.small, case.small.inputs(), Training._gradients

    def gradients(*arguments):
        loss, found = true_gradients(*arguments)
        found[frozen] *= 0
        return loss, found

    with monkeypatch.context() as patch:
        patch.setattr(Training, "_gradients", gradients)
        losses = work.exact(*map(np.float64, inputs))
    assert work.errors(inputs, losses).largest > work.bound


@pytest.mark.parametrize("form", _FORMS)
def test_both_forms_of_torch_train_correctly(form):
    pytest.importorskip("torch")
    peer, (case,) = Torch("cpu"), select_cases(["train/hash-grid"])
    work, inputs = case.small, case.small.inputs()
    with peer.settings():
        assert peer.check_training(peer._step(work, inputs, form), work, inputs).passed


@pytest.mark.parametrize("name", ["bank/runs-32", "bank/random-32"])
def test_every_way_of_torch_runs_a_bank_correctly(name):
    pytest.importorskip("torch")
    peer, (_, case) = Torch("cpu"), select_cases([name])
    work, inputs = case.small, case.small.inputs()
    with peer.settings():
        forms = peer.prepare(work, inputs)
        assert all("_grouped_mm" in way for way in forms.failures)
        for way in forms.calls:
            forms.seconds = {way: 1.0}
            check = peer.check(forms, work, inputs)
            assert check.passed, way
            assert (check.bound == work.bound) == ("bfloat16" not in way)


def test_a_way_that_torch_lacks_is_skipped_and_named(monkeypatch):
    monkeypatch.delattr(pytest.importorskip("torch"), "_grouped_mm", raising=False)
    peer, (_, case) = Torch("cpu"), select_cases(["bank/runs-32"])
    work, inputs = case.small, case.small.inputs()
    forms = peer.prepare(work, inputs)
    peer.time(forms, Schedule(0, 1e-4, rounds=1))
    check = peer.check(forms, work, inputs)
    assert check.passed
    assert check.note.startswith(min(forms.seconds, key=forms.seconds.get))
    assert "sort and _grouped_mm: skipped after AttributeError" in check.note


def test_the_bank_checks_notice_another_networks_rows():
    _, _, evaluation, training = select_cases(["bank/random-32", "bank/train-32"])
    work, inputs = evaluation.small, evaluation.small.inputs()
    x, ids, *weights = inputs
    assert len(set(ids)) > 240
    result = work.exact(np.float64(x), np.append(ids[:-1], ids[-1] ^ 1), *weights)
    assert work.errors(inputs, result).largest > work.bound

    work, (x, target, ids, *parameters) = training.small, training.small.inputs()
    batch = [np.float64(each[:CHECKED_ROWS]) for each in (x, target)]
    losses = work.exact(*batch, *(np.float64(each[0]) for each in parameters))
    assert work.errors([x, target, 0 * ids, *parameters], losses).largest < 1e-12
    assert work.errors([x, target, ids, *parameters], losses).largest > work.bound


def test_positions_must_be_a_permutation():
    work = replace(FORMULAS["array/argsort"], rows=1, columns=3)
    inputs = [np.float32([5, 2, 2])]
    verdicts = [work.errors(inputs, np.array(order)) for order in ([1, 2, 0], [2, 1, 0], [1, 1, 0])]
    assert [errors.largest for errors in verdicts] == [0, 0, np.inf]


def test_temporaries_show_in_the_memory_of_a_jit_case(monkeypatch):
    # Each array fills one of the pool's blocks.
    work = replace(FORMULAS["jit/chain"], rows=2048, operands="x", function=lambda xp, x: x * x + 1)
    ours = Coopml(cm.get_device())

    def mebibytes():
        inputs = work.inputs()
        return int(ours.check(ours.prepare(work, inputs), work, inputs).note.split()[-2])

    assert mebibytes() == 0
    monkeypatch.setattr(cm, "jit", lambda function: function)
    assert mebibytes() >= 64


def test_numpy_takes_fewer_rows_of_large_work():
    work = NumPy().adapt(Matmul(4096, 4096, 4096, dtype="float16"))
    assert work == Matmul(1024, 4096, 4096, dtype="float32")


def test_timing_warms_up_by_wall_time_and_counts_queued_work(monkeypatch):
    class Gpu:
        """Compiles for 2 s, then takes 5 ms a call until 0.4 s of load brings that to 1 ms."""

        now = load = queued = waits = 0

        def call(self):
            self.now += 0 if self.now else 2
            self.queued += 1

        def synchronize(self):
            seconds = self.queued * (1e-3 if self.load > 0.4 else 5e-3)
            self.now, self.load = self.now + seconds, self.load + seconds
            self.queued, self.waits = 0, self.waits + 1

    gpu = Gpu()
    monkeypatch.setattr(_timing, "perf_counter", lambda: gpu.now)
    assert time_call(gpu.call, gpu.synchronize, Schedule()) == pytest.approx([1e-3] * 5)
    assert gpu.waits < 30


def test_list_names_the_chosen_cases(capsys):
    assert main(["bench", "--list", "transfer"]) == 0
    assert capsys.readouterr().out.count("256 MiB") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["conv"], "no case matches 'conv'"),
        (["--tune", "mlp"], "none of the chosen cases is a matrix product"),
        (["--tune", "--peers", "numpy"], "--tune times only coopml"),
        (["--peers", "jax"], "unknown peer 'jax'"),
        (["--peers", "torch"], "PyTorch cannot be imported"),
    ],
)
def test_bad_choices_are_errors(capsys, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["bench", *arguments]) == 1
    assert message in capsys.readouterr().err
