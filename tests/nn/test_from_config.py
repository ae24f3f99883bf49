"""tiny-cuda-nn's JSON configuration: what it maps to, and what is refused."""

import copy
import json
import re

import numpy as np
import pytest

import coopml as cm
from coopml import nn, optim
from training import POINTS, TARGET, file_of

TEXT = """\ufeff// A comment, with a "quote.
{
    "loss": {"otype": "l2"}, /* another
    one */
    "optimizer": {"otype": "EMA", "decay": 0.9, "nested": {
        "otype": "ExponentialDecay", "decay_start": 2e1, "decay_interval": 5, "decay_base": 0.5,
        "nested": {"otype": "adam", "learning_rate": 1e-2, "beta2": 0.99, "epsilon": 1e-15,
                   "l2_reg": 1e-6, "adabound": false}
    }},
    "encoding": {"otype": "HashGrid", "n_levels": 2, "log2_hashmap_size": 6,
                 "base_resolution": 4, "per_level_scale": 4, "fixed_point_pos": false},
    "network": {"otype": "FullyFusedMLP", "n_neurons": 16, "n_hidden_layers": 1,}  // The end.
}
"""


def test_text_and_files_give_the_trainer_that_one_would_write(tmp_path):
    schedule = optim.Exponential(1e-2, 0.5, interval=5, start=20, end=10**7)
    drawn = nn.from_config(TEXT, 2, 3, seed=0).net
    grid = nn.HashGrid(2, 2, 2, 6, 4, 4, layout="tcnn", table=drawn.encoding.table())
    net = nn.MLP.from_weights(drawn.weights(), dtype=cm.float16, encoding=grid)
    assert net.widths == (4, 16, 3)
    adam = optim.Adam(schedule, (0.9, 0.99), 1e-15, 1e-6, table_weight_decay=0)
    expected = nn.Trainer(net, "l2", adam, ema=0.9)
    path = tmp_path / "config.json"
    path.write_text(TEXT, "utf-8")
    for config in TEXT, path, str(path):
        trainer = nn.from_config(config, 2, 3, seed=0)
        assert file_of(trainer, tmp_path) == file_of(expected, tmp_path)
    assert file_of(nn.from_config(TEXT, 2, 3, seed=1), tmp_path) != file_of(expected, tmp_path)
    history = trainer.fit(POINTS, TARGET, 50, progress=False)
    assert history[-1] < 0.8 * history[0]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-16", "\r\n"), ("utf-8-sig", "\r"), ("cp1252", "\r\n")]
)
def test_files_as_editors_save_them(encoding, newline, tmp_path):
    path = tmp_path / "config.json"
    path.write_text("// Größe\n" + TEXT[1:], encoding, newline=newline)
    assert repr(nn.from_config(path, 2, 3)) == repr(nn.from_config(TEXT, 2, 3))


def test_a_file_changes_its_parents_options(tmp_path):
    (tmp_path / "base.json").write_text(TEXT, "utf-8")
    slower = {"nested": {"nested": {"learning_rate": 1e-3, "beta2": None}}}
    (tmp_path / "slow.json").write_text(json.dumps({"parent": "base.json", "optimizer": slower}))
    (child := tmp_path / "more" / "child.json").parent.mkdir()
    child.write_text('{"parent": "../slow.json", "encoding": {"otype": "OneBlob", "n_bins": 8}}')
    trainer = nn.from_config(child, 2, 3)
    assert (repr(trainer.net.encoding), trainer.net.widths) == (repr(nn.OneBlob(2, 8)), (16, 16, 3))
    assert (trainer.optimizer.betas, trainer.optimizer.lr(20)) == ((0.9, 0.999), 5e-4)
    child.write_text('{"parent": "child.json"}')
    with pytest.raises(ValueError, match="its own parent"):
        nn.from_config(child, 2, 3)


def test_a_radiance_fields_density():
    grid = {"otype": "HashGrid", "n_levels": 3, "log2_hashmap_size": 6}
    config = {"loss": {"otype": "Huber"}, "encoding": grid, "rgb_network": {}, "envmap": {}}
    with pytest.warns(UserWarning, match=r"leaves out .*\n  rgb_network: .*\n  envmap: "):
        trainer = nn.from_config(config, 3, 16, finest_resolution=256)
    assert trainer.net.encoding.resolutions == (15, 63, 255)
    assert trainer.loss == "huber"
    assert "huber_delta=0.1" in repr(trainer)


def test_only_inherited_options_of_other_encodings_are_ignored(tmp_path):
    (parent := tmp_path / "base.json").write_text(TEXT, "utf-8")
    for config in {}, {"parent": parent}:
        with pytest.raises(ValueError, match=r":\n  encoding\.n_levels: unknown option$"):
            nn.from_config(config | {"encoding": {"otype": "Frequency", "n_levels": 4}}, 2, 3)


def test_the_finest_resolution_reaches_a_nested_grid():
    grid = {"otype": "HashGrid", "n_levels": 2, "n_features_per_level": 8, "log2_hashmap_size": 6}
    config = {"encoding": {"otype": "Composite", "nested": [grid]}}
    assert nn.from_config(config, 2, 3, finest_resolution=64).net.encoding.resolutions == (15, 63)
    with pytest.raises(ValueError, match=r"16 is above finest_resolution, 8$"):
        nn.from_config(config, 2, 3, finest_resolution=8)


def test_defaults():
    net = nn.MLP([32, *[128] * 5, 3], bias=False, encoding=nn.OneBlob(2, 16))
    expected = nn.Trainer(net, "relative_l2", optim.Adam(weight_decay=1e-8, table_weight_decay=0))
    assert repr(nn.from_config({}, 2, 3)) == repr(expected)
    sgd = nn.from_config({"optimizer": {"otype": "SGD"}}, 2, 3).optimizer
    assert repr(sgd) == repr(optim.SGD(1e-3, weight_decay=1e-8))
    rate = nn.from_config({"optimizer": {"otype": "ExponentialDecay"}}, 2, 3).optimizer.lr
    assert [rate(s) for s in (9999, 10_000, 20_000)] == pytest.approx([1e-3, 1e-4, 1e-5])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            {"otype": "Grid", "log2_hashmap_size": 8},
            nn.HashGrid(3, log2_size=8, scale=2, layout="tcnn"),
        ),
        (
            {"otype": "Grid", "type": "tiled", "n_features": 8, "n_features_per_level": 4},
            nn.TiledGrid(3, 2, 4, scale=2, layout="tcnn"),
        ),
        (
            {"otype": "DenseGrid", "n_levels": 1, "interpolation": "Smoothstep"},
            nn.DenseGrid(3, 1, scale=2, interpolation="smoothstep", layout="tcnn"),
        ),
        ({"otype": "DenseGrid", "n_levels": 3}, nn.DenseGrid(1, 3, scale=4, layout="tcnn")),
        ({"otype": "Frequency"}, nn.Composite(nn.Frequency(3, 12), nn.Ones(8))),
        ({"otype": "Frequency"}, nn.Frequency(2, 12)),
        (
            {"otype": "Identity", "scale": 2, "offset": -1},
            nn.Composite(nn.Identity(3, 2, -1), nn.Ones(13)),
        ),
        (
            {"otype": "SphericalHarmonics", "degree": 2},
            nn.Composite(nn.SphericalHarmonics(2, unit_cube=True), nn.Ones(12)),
        ),
        (
            {
                "otype": "Composite",
                "nested": [
                    {"n_dims_to_encode": 3, "otype": "TriangleWave", "n_frequencies": 5},
                    {"otype": "Identity"},
                    {"n_dims_to_encode": 0, "otype": "Frequency"},
                    {"n_dims_to_encode": 1, "n_bins": 4},
                ],
            },
            nn.Composite(nn.TriangleWave(3, 5), nn.Identity(2), nn.OneBlob(1, 4), nn.Ones(11)),
        ),
    ],
)
def test_encodings(config, expected):
    untouched = copy.deepcopy(config)
    network = {"n_hidden_layers": 0, "output_activation": "exponential"}
    net = nn.from_config({"encoding": config, "network": network}, expected.dims, 1).net
    assert repr(net.encoding) == repr(expected)
    assert (net.widths, net.output_activation) == ((expected.width, 1), "exp")
    assert config == untouched


def composite(*nested):
    dims = sum(each["n_dims_to_encode"] for each in nested)
    return {"otype": "Composite", "nested": nested, "n_dims_to_encode": dims}


ONE = {"otype": "Identity", "n_dims_to_encode": 1}
FOUR = {"otype": "HashGrid", "n_dims_to_encode": 2, "n_levels": 1, "n_features_per_level": 4}


@pytest.mark.parametrize(
    ("config", "ones"),
    [
        (composite(FOUR, ONE), 11),
        (composite(ONE, FOUR), 3),
        (composite(FOUR, FOUR), 0),
        (composite(FOUR | {"n_features_per_level": 1}, FOUR, ONE), 7),
        (composite(ONE, composite(ONE, FOUR)), 6),
        (composite(composite(FOUR, ONE), FOUR | {"n_features_per_level": 1}), 3),
    ],
)
def test_each_part_is_padded_up_to_the_next(config, ones):
    parts = nn.from_config({"encoding": config}, config["n_dims_to_encode"], 1).net.encoding.parts
    assert sum(part.width for part in parts if isinstance(part, nn.Ones)) == ones


@pytest.mark.long
def test_the_padding_acts_as_a_bias(tmp_path):
    config = {
        "encoding": {"otype": "Identity"},
        "network": {"n_neurons": 16, "n_hidden_layers": 1},
        "loss": {"otype": "L2"},
        "optimizer": {"learning_rate": 1e-2},
    }
    trainer, x = nn.from_config(config, 1, 1), np.linspace(0, 1, 64)[:, None]
    trainer.fit(x, 1 - x, 200, progress=False)
    trainer.save(tmp_path / "trainer")
    np.testing.assert_allclose(cm.load(tmp_path / "trainer").net(x), 1 - x, atol=0.03)


def test_a_level_that_just_fits_has_an_entry_for_each_vertex():
    config = {
        "otype": "HashGrid",
        "n_levels": 1,
        "log2_hashmap_size": 8,
        "interpolation": "Nearest",
    }
    grid = nn.from_config({"encoding": config}, 2, 1).net.encoding
    vertices = np.stack(np.meshgrid(*[np.arange(16) / 15] * 2), -1).reshape(256, 2)
    np.testing.assert_array_equal(grid(vertices), grid.table())


@pytest.mark.parametrize(
    ("activation", "limits"),
    [
        ("ReLU", np.sqrt(6 / np.array([144, 256, 144]))),
        ("Sine", [30 / 16, *[(6 / 128) ** 0.5] * 2]),
    ],
)
def test_first_weights_have_the_range_for_the_padded_widths(activation, limits):
    config = {"encoding": FOUR, "network": {"activation": activation, "n_hidden_layers": 2}}
    largest = [np.abs(weight).max() for weight, _ in nn.from_config(config, 2, 3).net.weights()]
    np.testing.assert_allclose(largest, limits, rtol=0.02)


def test_two_grids_start_apart():
    net = nn.from_config({"encoding": composite(FOUR, FOUR)}, 4, 1, seed=0).net
    assert not np.array_equal(*(part.table() for part in net.encoding.parts))


@pytest.mark.parametrize(("outputs", "suffix"), [(5, ""), (6, "_sum")])
def test_six_outputs_are_two_colours(outputs, suffix):
    trainer = nn.from_config({"loss": {"otype": "RelativeL2Luminance"}}, 2, outputs)
    assert f"'relative_l2_luminance{suffix}'" in repr(trainer)


def test_one_error_names_every_unsupported_option():
    config = {
        "loss": {"otype": "CrossEntropy"},
        "optimizer": {
            "otype": "Lookahead",
            "alpha": 0.5,
            "nested": {"otype": "Adam", "adabound": True, "beta1": "high", "relative_decay": 0},
        },
        "encoding": {
            "otype": "Composite",
            "reduction": "Sum",
            "nested": [
                {"otype": "HashGrid", "n_dims_to_encode": 1, "n_levels": 1, "hash": "Rng"},
                {"otype": "SphericalHarmonics", "dims_to_encode_begin": 0},
            ],
        },
        "network": {"activation": "Squareplus", "n_neurons": 0, "n_layers": 2},
        "rgb_network": {},
    }
    with pytest.raises(ValueError, match="does not support") as caught:
        nn.from_config(config, 3, 3)
    assert sorted(re.findall(r"^  (\S+):", str(caught.value), re.MULTILINE)) == [
        "encoding.nested[0].hash",
        "encoding.nested[1]",
        "encoding.nested[1].dims_to_encode_begin",
        "encoding.reduction",
        "loss.otype",
        "network.activation",
        "network.n_layers",
        "network.n_neurons",
        "optimizer.nested.adabound",
        "optimizer.nested.beta1",
        "optimizer.otype",
        "rgb_network",
    ]


@pytest.mark.parametrize(
    ("config", "error", "text"),
    [
        ('{\n/* a\nb */ "loss" {}}', ValueError, "not JSON.*line 3"),
        ('{"loss": {"otype": "a//b,}"}}', ValueError, "'a//b,}'"),
        ('{"loss": {"otype": "L1", "otype": "L2"}}', ValueError, "'otype' is given twice"),
        ("{} /* open", ValueError, "not JSON"),
        ({"network": {"n_hidden_layers": 10**12}}, ValueError, "n_hidden_layers: .*at most 4095"),
        ("[]", ValueError, "JSON object"),
        ("missing.json", FileNotFoundError, "missing.json"),
        ({"parent": "missing.json"}, FileNotFoundError, "missing.json"),
        ({"parent": 3}, ValueError, "parent must be the name of a file"),
        (None, TypeError, "dict"),
        ({"loss": "L2"}, ValueError, "loss: expected an object"),
        ({"optimizer": {"beta1": 1}}, ValueError, "optimizer: betas"),
        ({"optimizer": {"otype": "Ema", "nested": {"otype": "Ema"}}}, ValueError, "second Ema"),
        ({"encoding": {"otype": "Composite"}}, ValueError, "list of encodings"),
        ({"encoding": {"otype": "Composite", "nested": [{}, {}]}}, ValueError, "only one part"),
        (
            {"encoding": {"otype": "Composite", "nested": [{"n_dims_to_encode": 1}]}},
            ValueError,
            "take 1 inputs, but there are 2",
        ),
    ],
)
def test_bad_configurations(config, error, text):
    with pytest.raises(error, match=text):
        nn.from_config(config, 2, 3)
