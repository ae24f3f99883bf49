"""`coopml bench`: its checks catch wrong answers, and its timing waits for the device."""

import json
import sys

import numpy as np
import pytest

import coopml as cm
from coopml._cli import _bench, main
from coopml.bench import _timing
from coopml.bench._cases import CASES
from coopml.bench._numpy import NumPy
from coopml.bench._peers import PEERS
from coopml.bench._timing import Schedule, time_call
from coopml.bench._torch import Torch
from coopml.bench._work import Matmul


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


def test_every_case_passes_beside_numpy(capsys):
    report, rows = bench(capsys, "--peers", "numpy")
    device = cm.get_device()
    assert report["passed"]
    assert report["small"]
    assert report["device"]["name"] == device.name
    assert [case["name"] for case in report["cases"]] == [case.name for case in CASES]
    ours, numpy = rows["matmul/float16", "coopml"], rows["matmul/float16", "numpy"]
    assert (ours["tier"] != "portable") == (len(device.tiers) > 1)
    assert 0 < ours["error"] < ours["bound"]
    assert ours["rate"] == pytest.approx(2 * 256**3 / 1e12 / ours["seconds"])
    assert numpy["ratio"] == pytest.approx(numpy["seconds"] / ours["seconds"])
    assert numpy["work"].startswith("float32")
    for tier in device.tiers[:-1]:
        assert rows["matmul/float16", f"coopml <= {tier}"]["tier"] == tier


def test_every_case_passes_beside_torch(capsys, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setitem(PEERS, "torch", lambda: Torch("cpu"))
    report, rows = bench(capsys, "--peers", "torch")
    assert torch.__version__ in report["contenders"]["torch"]
    assert all(rows[case.name, "torch"]["passed"] for case in CASES)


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
    assert work.error(inputs, np.float16(sum(parts))) < work.bound
    assert work.error(inputs, sum(map(np.float16, parts))) > work.bound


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
        (["conv"], "no case matches 'conv'; the cases are matmul/"),
        (["--peers", "jax"], "unknown peer 'jax'"),
        (["--peers", "torch"], "PyTorch cannot be imported"),
    ],
)
def test_bad_choices_are_errors(capsys, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["bench", *arguments]) == 1
    assert message in capsys.readouterr().err
