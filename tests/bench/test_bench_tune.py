"""`coopml bench --tune`. Real tuning runs in another process, to leave other tests' kernels be."""

import json
import subprocess
import sys

import pytest

from coopml import _core
from coopml._cli import _bench, main
from coopml.bench._timing import Schedule
from processes import environment


@pytest.mark.long
def test_the_winner_is_used_afterwards(empty_cache_dir):
    arguments = "bench", "--tune", "--small", "--json", "matmul/vector", "mlp/32"
    process = subprocess.run(
        [sys.executable, "-P", "-m", "coopml", *arguments],
        env=environment(COOPML_CACHE_DIR=empty_cache_dir),
        stdout=subprocess.PIPE,
        timeout=300,
        check=True,
    )
    report = json.loads(process.stdout)
    (case,) = report["cases"]
    assert case["name"] == "matmul/vector"
    assert case["passed"]
    seconds = [candidate["seconds"] for candidate in case["candidates"]]
    assert len(seconds) > 1
    assert seconds == sorted(seconds)
    assert "{kernel} ({tier})".format(**case["candidates"][0]) in case["after"]["kernels"]
    assert report["cache"] == str(empty_cache_dir / "kernels")
    kept = (empty_cache_dir / "kernels").iterdir()
    assert any(b"matmul tunings" in entry.read_bytes() for entry in kept)


@pytest.mark.long
def test_the_tuner_gets_each_cases_layout_dtype_and_precision(capsys, monkeypatch):
    asked = []

    def tune_matmul(a, b, dtype, precision):
        asked.append((a.dtype.name, b.strides[0] < b.strides[1], dtype, precision))
        return [("quick", "coopmat", 4, 2e-6), ("slow", "portable", 1, 3e-6)]

    monkeypatch.setattr(_core, "tune_matmul", tune_matmul)
    monkeypatch.setattr(_bench, "_SCHEDULE", Schedule(0, 1e-3, rounds=1))
    assert main(["bench", "--tune", "--small", "float32-high", "int8-nt"]) == 0
    assert asked == [("float32", False, None, "high"), ("int8", True, "int32", "highest")]
    text = capsys.readouterr().out
    assert text.count("2.00 us  quick (coopmat), splits: 4, of 2 candidates") == 2
    assert "The results are kept in" in text
