"""The commands other than bench."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import coopml as cm
from coopml._cli import _bench, _demo, _report_file, _selftest, main
from coopml._runtime import _cpu_driver
from coopml.bench._contenders._coopml import Coopml
from coopml.bench._runner import run_case
from coopml.bench._timing import Schedule
from coopml.bench._works._matmul import Matmul
from drivers import only_drivers
from processes import environment


@pytest.fixture(autouse=True)
def _hurry(monkeypatch, tmp_path):
    monkeypatch.setattr(_report_file, "_cache_folder", lambda: tmp_path)
    monkeypatch.setattr(_bench, "_SCHEDULE", Schedule(0, 1e-3, rounds=1))
    monkeypatch.setattr(_demo, "_SCHEDULE", Schedule(0, 1e-3, rounds=1))


def command(*arguments, stdout=subprocess.PIPE, **variables):
    return subprocess.run(
        [sys.executable, "-P", "-m", "coopml", *arguments],
        env=environment(**variables),
        stdout=stdout,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        timeout=300,
        check=False,
    )


def fail_with(error):
    def fail(*_):
        raise error

    return fail


def attached_report(output):
    return json.loads(Path(re.search("attach (.*)", output)[1]).read_text())


def test_version_and_help(capsys):
    assert command("--version").stdout == f"coopml {cm.__version__}\n"
    assert main([]) == 0
    assert "install-cpu-driver" in capsys.readouterr().out


def test_info_describes_every_device(capsys):
    assert main(["info", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    for facts, device in zip(report["devices"][: len(cm.devices())], cm.devices(), strict=True):
        assert (facts["name"], facts["limits"]) == (device.name, device.limits)
        assert tuple(facts["tiers"]) == device.tiers
        assert [tuple(s.values()) for s in facts["matrix_shapes"]] == list(device.matrix_shapes)
        shapes = (f"{s.m}x{s.n}x{s.k}" for s in device.matrix_shapes)
        for expected in (device.name, *device.tiers, *device.features, *device.limits, *shapes):
            assert expected in text


@pytest.mark.parametrize("name", ["info", "selftest", "bench"])
def test_without_a_driver_the_message_says_what_to_install(name, tmp_path):
    process = command(name, **only_drivers([tmp_path / "none.json"], tmp_path))
    assert process.returncode == 1
    assert re.fullmatch(r"coopml: error: .*coopml install-cpu-driver\n", process.stderr)


def test_an_ascii_console_and_an_unknown_device():
    process = command("selftest", COOPML_DEVICE="gráfica", PYTHONIOENCODING="ascii")
    assert process.returncode == 1
    assert r"COOPML_DEVICE=gr\xe1fica" in process.stdout
    assert re.fullmatch(r"coopml: error: .*no device matches.*\n", process.stderr)


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    process = command("bench", "--list", stdout=writing)
    os.close(writing)
    assert (process.returncode, process.stderr) == (141, "")


@pytest.mark.long
def test_selftest_runs_on_every_tier(capsys):
    assert main(["selftest"]) == 0
    text = capsys.readouterr().out
    report = attached_report(text)
    assert report["passed"]
    assert report["device"]["limits"] == cm.get_device().limits
    assert list(report["checks"]) == list(cm.get_device().tiers)
    assert all(line in text for lines in report["checks"].values() for line in lines)
    assert cm.get_device().driver in text
    assert "FAILED" not in text
    for tier in cm.get_device().tiers:
        assert re.search(rf"^  ok .* {tier} +error", text, re.MULTILINE)


@pytest.mark.long
@pytest.mark.skipif("coopmat" not in cm.get_device().tiers, reason="needs a tier to drop")
def test_selftest_fails_when_a_tier_is_dropped():
    process = command("selftest", _COOPML_DEBUG="wrong_tier=1")
    assert process.returncode == 1
    assert "FAILED: the coopmat tier fails its self-test" in process.stdout


@pytest.mark.slow
@pytest.mark.skipif("coopmat" not in cm.get_device().tiers, reason="needs a kernel to drop")
def test_selftest_fails_when_a_kernel_is_dropped(empty_cache_dir):
    process = command(
        "selftest", _COOPML_DEBUG="wrong_kernels=5", COOPML_CACHE_DIR=str(empty_cache_dir)
    )
    assert process.returncode == 1
    assert "FAILED: attention fails its self-test" in process.stdout
    assert "FAILED: attention's gradient fails its self-test" in process.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda result, tier: (result * 1.01, tier), "FAILED  float16 matmul"),
        (lambda result, _: (result, None), "FAILED  no check ran on portable"),
        (fail_with(cm.CompileError("line 3")), "CompileError: line 3"),
    ],
)
@pytest.mark.long
def test_selftest_reports_faults(capsys, monkeypatch, fault, message):
    trace = Coopml.trace
    monkeypatch.setattr(Coopml, "trace", lambda *arguments: fault(*trace(*arguments)))
    monkeypatch.setattr(_selftest, "_ON_EVERY_TIER", (Matmul(256, 256, 256, dtype="float16"),))
    assert main(["selftest"]) == 1
    text = capsys.readouterr().out
    report = attached_report(text)
    assert message in text
    assert message in str(report["checks"])
    assert not report["passed"]


def test_a_report_names_no_path_and_outlasts_the_device(capsys, monkeypatch):
    def run_one_case(*arguments):
        error = cm.DeviceLostError(r"in '/home/Ann Lee/a.so' at 9 GB/s, C:\Users\Ann Lee\a.dll")
        monkeypatch.setattr(_bench, "run_case", fail_with(error))
        return run_case(*arguments)

    monkeypatch.setattr(_bench, "run_case", run_one_case)
    monkeypatch.setenv("VK_LAYER_PATH", "Ann/layers")
    assert main(["bench", "--small", "--peers=none", "transfer"]) == 1
    report = attached_report(capsys.readouterr().out)
    assert report["error"] == "DeviceLostError: in '<path>' at 9 GB/s, <path>"
    assert [case["name"].split("/")[0] for case in report["cases"]] == ["transfer"]
    assert "Ann" not in str(report)


def test_ctrl_c_leaves_a_report(capsys, monkeypatch):
    monkeypatch.setattr(_bench, "run_case", fail_with(KeyboardInterrupt()))
    assert main(["bench", "--small", "--peers=none", "transfer"]) == 130
    assert attached_report(capsys.readouterr().out)["error"].startswith("KeyboardInterrupt")


def test_an_unwritable_folder_loses_no_results(capsys, monkeypatch, tmp_path):
    def bench():
        assert main(["bench", "--small", "--json", "--peers=none", "transfer/upload"]) == 0
        out, err = capsys.readouterr()
        return json.loads(out)["cases"], err

    monkeypatch.setattr(_report_file, "_cache_folder", lambda: tmp_path / "missing")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cases, notice = bench()
    assert attached_report(notice)["cases"] == cases
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    cases, notice = bench()
    assert json.loads(notice.partition("\n")[2])["cases"] == cases


@pytest.mark.long
def test_demo_installs_a_driver_when_it_must_and_agrees_with_sklearn(capsys, monkeypatch):
    installed = []
    monkeypatch.setattr(cm, "devices", list)
    monkeypatch.setattr(_cpu_driver, "install", lambda: installed.append(True))
    assert main(["demo"]) == 0
    text = capsys.readouterr().out
    assert installed
    assert "No device was found" in text
    assert int(re.search(r"agreement +(\d+) of 450", text)[1]) >= 449
    assert float(re.search(r"accuracy +([\d.]+)%", text)[1]) > 95
    assert ("with cooperative matrices" in text) == (len(cm.get_device().tiers) > 1)
    assert text.count("NumPy's speed") == 3


def test_demo_fails_on_wrong_results(capsys, monkeypatch):
    trace = Coopml.trace
    monkeypatch.setattr(Coopml, "trace", lambda *arguments: (trace(*arguments)[0] / 2, None))
    assert main(["demo"]) == 1
    assert "coopml selftest" in capsys.readouterr().err


def test_demo_without_sklearn_says_how_to_get_it(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    assert main(["demo"]) == 1
    assert "pip install scikit-learn" in capsys.readouterr().err


def test_install_cpu_driver_reports_its_outcome(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(_cpu_driver, "install", lambda: tmp_path)
    assert main(["install-cpu-driver"]) == 0
    assert str(tmp_path) in capsys.readouterr().out
    monkeypatch.setattr(_cpu_driver, "install", fail_with(cm.CoopmlError("no network")))
    assert main(["install-cpu-driver"]) == 1
    assert capsys.readouterr().err == "coopml: error: no network\n"
    monkeypatch.setattr(_cpu_driver, "install", fail_with(KeyboardInterrupt()))
    assert main(["install-cpu-driver"]) == 130
