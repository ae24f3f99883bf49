"""`coopml bench` on attention, quantised weights and whole models."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

import coopml as cm
from coopml._cli import _bench, main
from coopml.bench._cases import runnable_cases, select_cases
from coopml.bench._contenders._coopml import Coopml
from coopml.bench._contenders._peers import PEERS
from coopml.bench._contenders._torch import Torch
from coopml.bench._timing import Schedule


def small(name):
    work = select_cases([name])[-1].small
    for library in getattr(work, "libraries", ()):
        pytest.importorskip(library)
    return work, work.inputs()


@pytest.mark.slow
@pytest.mark.parametrize("group", ["onnx/minilm", "onnx/resnet", "gpt2/"])
def test_whole_models_pass_beside_torch(group, capsys, monkeypatch):
    small(group)
    monkeypatch.setattr(_bench, "_SCHEDULE", Schedule(0, 1e-3, rounds=1))
    monkeypatch.setitem(PEERS, "torch", lambda: Torch("cpu"))
    assert main(["bench", "--small", "--json", group]) == 0
    first, *others = json.loads(capsys.readouterr().out)["cases"]
    ours, theirs = first["results"]
    assert ours["ratios"] == {"torch": pytest.approx(theirs["seconds"] / ours["seconds"])}
    weights = 2 * sum(values.numel() for values in small(group)[0].module().parameters())
    assert 0.7 * weights < ours["figures"]["peak_bytes"] < 4 * weights
    assert ("compiled_at_17" in ours["figures"]) == ("minilm" in group)
    assert all(bool(case["baseline_ratio"]) == ("gpt2" in group) for case in others)


@pytest.mark.slow
def test_bert_base_passes_beside_torchs_fastest_way(capsys, monkeypatch):
    small("onnx/bert-base-32x256")
    monkeypatch.setattr(_bench, "_SCHEDULE", Schedule(0, 1e-3, rounds=1))
    monkeypatch.setitem(PEERS, "torch", lambda: Torch("cpu"))
    assert main(["bench", "--small", "--json", "onnx/bert-base-32x256"]) == 0
    (case,) = json.loads(capsys.readouterr().out)["cases"]
    assert case["results"][1]["note"] == "eager"


@pytest.mark.slow
def test_the_checks_notice_a_dropped_mask_and_a_forgotten_context():
    work, (ids, mask, types) = small("onnx/minilm-64x128")
    assert work.errors([ids, mask, types], work.exact(ids, mask | 1, types)).largest > work.bound

    work, (prompt,) = small("gpt2/float16")
    right, forgetful = [*prompt], [*prompt]
    for _ in range(work.rows):
        right.append(work.exact(np.array(right))[-1].argmax())
        forgetful.append(work.exact(np.array(forgetful[-1:]))[-1].argmax())
    assert work.errors([prompt], np.array(right[work.prompt :])).largest < 1e-5
    assert work.errors([prompt], np.array(forgetful[work.prompt :])).largest > work.bound


def test_a_model_whose_library_is_missing_is_left_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.warns(UserWarning, match="gpt2/float16 is left out: .*transformers"):
        assert runnable_cases(select_cases(["gpt2/float16"]), cm.get_device()) == []


def test_the_attention_check_tells_causal_from_plain():
    work, inputs = small("attention/causal")
    wide = *map(np.float64, inputs), np.arange(work.rows)
    assert work.errors(inputs, np.float16(work.exact(*wide))).largest < work.bound
    assert work.errors(inputs, replace(work, causal=False).exact(*wide)).largest > work.bound


@pytest.mark.parametrize("name", ["weights/float16", "weights/4-bit"])
def test_each_copy_of_the_weights_has_memory_of_its_own(name):
    assert select_cases([name])[0].name == "weights/float16"
    (work, inputs), device = small(name), cm.get_device()
    call = Coopml(device).prepare(work, inputs)
    held = device.memory().in_use
    del call
    assert held - device.memory().in_use >= 2 * inputs[0].nbytes


def test_the_peak_counts_a_temporary_once():
    device = cm.get_device()
    device._take_peak()
    before = device.memory().in_use
    cm.empty(2**20, cm.uint8)
    assert [device._take_peak() - before for _ in range(2)] == [2**20, 0]
