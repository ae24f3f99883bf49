"""ggml as a peer. Most of these need COOPML_TEST_GGML, the folder of an installed copy."""

import json
import os
import timeit
from pathlib import Path
from types import SimpleNamespace

import pytest

import coopml as cm
from coopml._cli import _bench, main
from coopml.bench._contenders._contender import UnavailableError
from coopml.bench._contenders._ggml import Ggml, ggml_peers
from coopml.bench._contenders._ggml_api import Backend, Graph
from coopml.bench._timing import Schedule
from coopml.bench._works._matmul import Matmul


@pytest.fixture
def folder(monkeypatch):
    if not (path := os.environ.get("COOPML_TEST_GGML")):
        pytest.skip("COOPML_TEST_GGML does not name a copy of ggml")
    if cm.get_device().kind == "cpu":
        monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", os.getenv("GGML_VK_VISIBLE_DEVICES", "0"))
    return Path(path)


def test_ggml_runs_the_model_cases_only(folder, capsys, monkeypatch):
    monkeypatch.setattr(_bench, "_SCHEDULE", Schedule(0, 1e-3, rounds=2))
    # Several rows tell a transposed result from the right one, and ggml's kernel for so few
    # compiles quickly on a CPU driver.
    cases = "matmul/vector", "model/llama-8x"
    assert main(["bench", "--small", "--json", "--peers=none", f"--ggml={folder}", *cases]) == 0
    report = json.loads(capsys.readouterr().out)
    other, model = ({row["contender"]: row for row in case["results"]} for case in report["cases"])
    assert "ggml" not in other
    assert 0 < model["ggml"]["error"] < 1e-5  # Nothing was rounded to float16.
    assert "returns float32" in model["ggml"]["note"]
    summary = report["summaries"][0]
    assert (summary["contender"], summary["peer"]) == ("coopml", "ggml")
    assert summary["minimum"] == pytest.approx(model["coopml"]["rate"] / model["ggml"]["rate"])


def test_ggml_computes_every_repeat_of_a_node(folder):
    inputs = Matmul(8, 256, 256, layout="nt", dtype="float16").inputs()
    graph = Graph(Backend(folder, cm.get_device().name), *inputs)

    def seconds(count):
        for _ in range(count):
            graph.queue()
        return timeit.timeit(graph.run, number=1)

    few = min(seconds(50) for _ in range(3))
    assert seconds(1000) > 5 * few
    graph.free()


def test_the_khr_path_is_offered_beside_a_coopmat_cap(folder):
    device = SimpleNamespace(name=cm.get_device().name, tiers=("portable", "coopmat", "coopmat2"))
    default, khr = ggml_peers(folder, device)
    assert (default.name, khr.name) == ("ggml", "ggml <= coopmat")
    assert "NV_coopmat2" not in khr.describe()
    assert "unknown" not in khr.describe()


def test_another_device_is_not_taken_in_its_place(folder):
    with pytest.raises(UnavailableError, match="ggml does not offer Voodoo 2"):
        Ggml(folder, SimpleNamespace(name="Voodoo 2"))


def test_a_folder_without_ggml_is_an_error(capsys, tmp_path):
    assert main(["bench", "--peers=none", f"--ggml={tmp_path}"]) == 1
    assert f"in {tmp_path}, or in its lib or bin" in capsys.readouterr().err
