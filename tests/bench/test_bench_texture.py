"""The texture cases' rules, with a stand-in for compression. test_bench.py runs the real one."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import coopml as cm
from coopml._cli import main
from coopml.bench import _compression
from coopml.bench._cases import select_cases
from coopml.bench._contenders._contender import Check, Result
from coopml.bench._contenders._coopml import Coopml
from coopml.bench._contenders._torch_texture import TorchTexture
from coopml.bench._summary import peer_ratios
from coopml.bench._timing import Schedule
from coopml.bench._works._texture import Material, joined, synthetic_material
from coopml.bench._works._work import Errors

COMPRESS, SAMPLE = (case.small for case in select_cases(["texture/"]))


def race(monkeypatch, goal, file_bytes=0):
    """A step takes 1 s and gives 1 dB, the default is 50 steps, and the peer takes 90 s."""
    work, tried = replace(COMPRESS, steps=None, ladder=(10, 20, 40, 80, 160, 320)), []

    def attempt(work, ours, steps):
        tried.append(steps)
        return _compression._Attempt(
            steps, steps or 50, work.material.maps, steps or 50, file_bytes
        )

    peer = SimpleNamespace(name="torch", library="torch", max_tier=None)
    theirs = Result(peer, work, Check(None, Errors(0, 0), 0, figures={"psnr": goal}), [90])
    monkeypatch.setattr(_compression, "_attempt", attempt)
    monkeypatch.setattr(_compression, "_run_peer", lambda *_: theirs)
    monkeypatch.setattr(Coopml, "compress", lambda *_: None)
    results = _compression.race(work, Coopml(cm.get_device()), peer, Schedule(0))
    return results[0], peer_ratios(results[0], results), tried[-1]


@pytest.mark.parametrize(
    ("goal", "steps", "ratio", "last"),
    [(20, 20, 4.5, 20), (45, None, 1.8, 80), (70, 80, 1.125, 80), (200, None, None, 160)],
)
def test_the_fewest_steps_that_reach_the_peers_quality_count(monkeypatch, goal, steps, ratio, last):
    ours, ratios, last_tried = race(monkeypatch, goal)
    assert (ours.check.figures["steps"], last_tried) == (steps, last)
    assert ratios.get("torch") == pytest.approx(ratio)
    assert ("no try reached" in ours.check.note) == (ratio is None)
    assert ours.check.passed


def test_a_file_over_its_budget_or_a_flat_image_fails(monkeypatch):
    assert not race(monkeypatch, 20, file_bytes=40_200)[0].check.passed
    (image,) = inputs = COMPRESS.inputs()
    flat = np.broadcast_to(image.mean(axis=(0, 1)), image.shape)
    assert COMPRESS.errors(inputs, flat).largest > COMPRESS.bound


def test_psnr_weighs_every_channel_alike_at_any_depth():
    maps = {"a": np.zeros((2, 3, 3), np.uint8), "b": np.zeros((2, 3), np.uint16)}
    material = Material("black", maps)
    found = material.as_maps(np.tile(np.float32([-1, 0.001, 0, 0.2]), (2, 3, 1)))
    assert (found["a"].max(), found["b"].tolist()) == (0, [[13107] * 3] * 2)
    assert material.psnr(found) == pytest.approx(20)


def test_the_check_of_samples_notices_swapped_axes():
    (uv,), image = SAMPLE.inputs(), SAMPLE.material.image
    x, y = np.int32(uv * SAMPLE.side).T
    assert SAMPLE.errors([uv, image], image[y, x]).largest == 0
    assert SAMPLE.errors([uv, image], image[x, y]).largest > SAMPLE.bound


def test_the_peer_is_measured_on_five_bits_a_texel():
    torch = pytest.importorskip("torch")
    image = joined(synthetic_material(16).maps)[:8]
    model = TorchTexture(torch, torch.device("cpu"), image)
    model.train(30, 128)
    features = torch.cat(model._grids).detach().numpy()
    assert 4 * features.size == 5 * 8 * 16
    assert set((features.ravel() * 16).tolist()) <= set(range(-15, 16, 2))
    assert np.square(model.decode() - image).mean() < 0.8 * image.var(axis=(0, 1)).mean()
    uv = np.float32([[0.5, 7.5], [15.5, 0.5], [6.5, 3.5]]) / np.float32([16, 8])
    for way, sample in model.samplers(torch.tensor(uv)).items():
        found = sample().numpy()
        assert np.abs(found - model.decode()[[7, 0, 3], [0, 15, 6]]).max() < SAMPLE.bound, way


def test_a_folder_replaces_the_synthetic_material(capsys, tmp_path):
    image = pytest.importorskip("PIL.Image")
    arguments = ["bench", "--list", "--json", "texture/compress"]
    assert main(arguments) == 0
    assert "synthetic" in capsys.readouterr().out
    image.new("RGB", (256, 256), "red").save(tmp_path / "color.png")
    assert main([*arguments, f"--material={tmp_path}"]) == 1
    assert "is constant" in capsys.readouterr().err
    image.linear_gradient("L").save(tmp_path / "height.png")
    assert main([*arguments, f"--material={tmp_path}"]) == 0
    listed = json.loads(capsys.readouterr().out)["texture/compress"]
    assert listed.startswith(f"{tmp_path.name}, 256x256x4")
