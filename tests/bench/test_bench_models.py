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
from coopml.bench._contenders._torch_models import TorchModel
from coopml.bench._timing import Schedule
from coopml.bench._works._onnx_files import VOICE


def small(name):
    work = select_cases([name])[-1].small
    for library in getattr(work, "libraries", ()):
        pytest.importorskip(library)
    return work, work.inputs()


@pytest.fixture
def bench(capsys, monkeypatch):
    monkeypatch.setattr(_bench, "_SCHEDULE", Schedule(0, 1e-3, rounds=1))
    monkeypatch.setitem(PEERS, "torch", lambda: Torch("cpu"))

    def cases(*arguments):
        assert main(["bench", "--small", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)["cases"]

    return cases


@pytest.mark.slow
@pytest.mark.parametrize("group", ["onnx/minilm", "onnx/resnet18", "onnx/resnet50-1", "gpt2/"])
def test_whole_models_pass_beside_torch(group, bench):
    small(group)
    first, *others = bench(group)
    ours, theirs = first["results"]
    assert ours["ratios"] == {"torch": pytest.approx(theirs["seconds"] / ours["seconds"])}
    weights = 2 * sum(values.numel() for values in small(group)[0].module().parameters())
    assert 0.7 * weights < ours["figures"]["peak_bytes"] < 4 * weights
    assert ("compiled_at_17" in ours["figures"]) == ("minilm" in group)
    assert ("batch norms folded" in theirs["note"]) == ("resnet" in group)
    assert all(bool(case["baseline_ratio"]) == ("gpt2" in group) for case in others)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "peers"),
    [("bert-base-32x256-int8", []), ("smollm2-growing", ["torch"]), ("lstm", ["torch"])],
)
def test_exports_pass_beside_their_peer_or_baseline(name, peers, bench):
    small(f"onnx/{name}")
    *baselines, case = bench(f"onnx/{name}")
    ours, *theirs = case["results"]
    assert list(ours["ratios"]) == peers
    assert [row["note"] for row in theirs] == ["eager"] * len(peers)
    assert bool(case["baseline_ratio"]) == bool(baselines) == (name != "lstm")


def test_the_forest_passes_beside_onnxruntime(bench):
    (case,) = bench("onnx/forest", "--peers=onnxruntime")
    assert list(case["results"][0]["ratios"]) == ["onnxruntime"]


@pytest.mark.download
def test_piper_is_timed_with_noise_and_checked_without():
    pytest.importorskip("huggingface_hub").hf_hub_download(*VOICE)
    work, (sentence, *_) = small("onnx/piper")
    peer = PEERS["onnxruntime"]()
    call = peer.prepare(work, [sentence])
    assert not np.array_equal(call()[0], call()[0])
    assert peer.check(call, work, [sentence]).passed


def test_piper_is_left_out_without_its_voice(monkeypatch):
    small("onnx/piper")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *names: None)
    with pytest.warns(UserWarning, match="onnx/piper is left out: .*hf download rhasspy"):
        assert runnable_cases(select_cases(["onnx/piper"]), cm.get_device()) == []


@pytest.mark.slow
def test_a_growing_cache_never_starts_from_the_same_length():
    for name, lengths in ("growing", [20, 21, 22]), ("fixed", [24, 24, 24]):
        call = Coopml(cm.get_device()).prepare(*small(f"onnx/smollm2-{name}"))
        assert [len(call()) for _ in lengths] == lengths


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2/float16", "onnx/smollm2-growing"])
def test_the_decoder_that_torch_captures_is_right(name, monkeypatch):
    work, inputs = small(name)
    torch = sys.modules["torch"]
    monkeypatch.setattr(TorchModel, "_replayed", lambda self, call: call)
    model = TorchModel(torch, torch.device("cpu"), work, inputs)
    model._add_ways(inputs)
    for _ in range(2):
        assert work.errors(inputs, np.array(model.ways["CUDA graph"]())).largest < work.bound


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
