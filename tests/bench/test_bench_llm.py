"""The llm/ cases. llama-bench is a script here, which logs how it is called."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import coopml as cm
from coopml._cli import _bench, main
from coopml.bench._cases import select_cases
from coopml.bench._contenders._contender import UnavailableError
from coopml.bench._contenders._coopml import Coopml
from coopml.bench._contenders._ggml import vulkan_twin
from coopml.bench._contenders._llama_cpp import LlamaCpp, llama_cpp_peers
from coopml.bench._timing import Schedule
from processes import environment

llm = pytest.importorskip("coopml.llm")

QUICK = Schedule(0, 1e-3, rounds=1)
SCRIPT = """#!{python}
import json, os, sys
options = sys.argv[1:]
if options == ["--list-devices"]:
    print("Available devices:\\n  Vulkan0: Voodoo 2 (12 MiB)\\n  Vulkan1: {name} (1 MiB)")
    sys.exit()
if "SPOILT" in os.environ:
    sys.exit("loading\\nout of memory")
with open(__file__ + ".log", "a") as log:
    switches = sorted(name for name in os.environ if name.startswith("GGML_VK_DISABLE"))
    print(*options, *switches, file=log)
runs = int(options[options.index("-r") + 1])
print(json.dumps({{"build_commit": "abc", "samples_ns": [9e9] * (runs - 1) + [2e9]}}))
"""


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(_bench, "_SCHEDULE", QUICK)


@pytest.fixture
def program(tmp_path):
    if sys.platform == "win32":
        pytest.skip("a script is no program on Windows")
    path = tmp_path / "llama-bench"
    path.write_text(SCRIPT.format(python=sys.executable, name=vulkan_twin(cm.get_device()).name))
    path.chmod(0o755)
    return path


@pytest.fixture
def _portable():
    """This tier compiles in half the time on a CPU driver."""
    with cm.max_tier("portable"):
        yield


def bench(capsys, *arguments):
    assert main(["bench", "--small", "--json", *arguments]) == 0
    report = json.loads(capsys.readouterr().out)
    cases = report["cases"]
    return report, {(c["name"], row["contender"]): row for c in cases for row in c["results"]}


@pytest.mark.long
@pytest.mark.usefixtures("_portable")
def test_a_prompt_is_checked_and_set_beside_the_llama_bench_on_the_path(
    capsys, monkeypatch, program
):
    monkeypatch.setattr(_bench, "find_peers", lambda names: ([], {}))
    monkeypatch.setenv("PATH", str(program.parent))
    _, rows = bench(capsys, "llm/prompt")
    ours, theirs = rows["llm/prompt", "coopml"], rows["llm/prompt", "llama.cpp"]
    assert 0 < ours["error"] < ours["bound"]
    assert ours["figures"]["peak_bytes"] > ours["figures"]["file_bytes"] > 0
    assert (theirs["rate"], theirs["error"]) == (16 / 2, None)
    assert ours["ratios"] == {"llama.cpp": pytest.approx(2 / ours["seconds"])}


@pytest.mark.slow
def test_every_case_passes(capsys, monkeypatch, program):
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    report, rows = bench(capsys, "llm/", "--peers=none", f"--llama-bench={program}")
    assert len(report["cases"]) == 5
    single, many = rows["llm/generate", "coopml"], rows["llm/batch-16", "coopml"]
    assert many["baseline_ratio"] == pytest.approx(16 * single["seconds"] / many["seconds"])
    assert not many["ratios"]
    assert rows["llm/start", "coopml"]["ratios"]["llama.cpp"] > 0


@pytest.mark.long
@pytest.mark.usefixtures("_portable")
@pytest.mark.parametrize("method", ["logits", "generate_ids"])
def test_the_check_notices_wrong_logits_and_wrong_tokens(monkeypatch, method):
    right = getattr(llm.Model, method)
    wrong = {
        "logits": lambda *arguments: cm.asarray(right(*arguments).numpy() * np.float32(1.05)),
        "generate_ids": lambda *arguments, **options: (
            [id ^ 1 for id in step] for step in right(*arguments, **options)
        ),
    }
    monkeypatch.setattr(llm.Model, method, wrong[method])
    ours, (case,) = Coopml(cm.get_device()), select_cases(["llm/prompt"])
    inputs = case.small.inputs()
    assert not ours.check(ours.prepare(case.small, inputs), case.small, inputs).passed


def test_llama_bench_gets_the_same_work_device_and_cap(program):
    twin = vulkan_twin(cm.get_device())
    tiers = "portable", "coopmat", "coopmat2"
    peers = llama_cpp_peers(str(program), SimpleNamespace(name=twin.name, index=-1, tiers=tiers))
    for case in select_cases(["llm/"]):
        for peer in peers:
            if peer.enters(case) and (call := peer.prepare(case.small, [])):
                assert len(peer.time_itself(call, QUICK)) == 1
    lines = program.with_suffix(".log").read_text().splitlines()
    common = f"--device Vulkan1 -ngl 99 -fa 1 -o jsonl -m {case.small.path} "
    assert [line.removeprefix(common) for line in lines] == [
        "-p 0 -n 16 -d 0 -r 2",
        "-p 0 -n 16 -d 0 -r 2 GGML_VK_DISABLE_COOPMAT GGML_VK_DISABLE_COOPMAT2",
        "-p 0 -n 16 -d 32 -r 2",
        "-p 16 -n 0 -r 13",
        "-p 16 -n 0 -r 13 GGML_VK_DISABLE_COOPMAT2",
        *(f"-p 16 -n 0 -r 1 --no-warmup --mmap {mapped}" for mapped in (1, 0, 1)),
    ]


def test_another_device_is_not_taken_and_a_failure_is_quoted(monkeypatch, program):
    with pytest.raises(UnavailableError, match="does not offer Voodoo through"):
        LlamaCpp(str(program), "Voodoo")
    monkeypatch.setenv("SPOILT", "1")
    peer, (case,) = LlamaCpp(str(program), "Voodoo 2"), select_cases(["llm/prompt"])
    with pytest.raises(UnavailableError, match="llama-bench ended with status 1: out of memory"):
        peer.time_itself(peer.prepare(case.small, []), QUICK)


def test_an_absent_llama_bench_is_left_out_unless_it_is_named(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(_bench, "find_peers", lambda names: ([], {}))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(_bench, "run_case", lambda *_: sys.exit())  # The heading comes first.
    with pytest.raises(SystemExit):
        main(["bench", "llm/prompt"])
    assert "left out: no llama-bench on PATH" in capsys.readouterr().out
    assert main(["bench", "llm/prompt", "--llama-bench=nowhere"]) == 1
    assert "nowhere is no program" in capsys.readouterr().err


def test_the_cases_run_only_when_they_are_asked_for(capsys, monkeypatch):
    groups = set()
    monkeypatch.setattr(
        _bench, "runnable_cases", lambda cases, _: groups.update(c.group for c in cases) or []
    )
    bench(capsys, "--peers=none")
    assert "gpt2" in groups
    assert "llm" not in groups
