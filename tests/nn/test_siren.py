"""SIREN's first weights."""

import numpy as np
import pytest

import coopml as cm
from coopml import nn, optim


@pytest.mark.parametrize(("frequency", "omega"), [(None, 30), (8, 8)])
def test_the_ranges_are_the_papers(frequency, omega):
    options = {"init": "siren", "frequency": frequency, "seed": 0}
    ranges = [omega / 2, omega / 2**0.5, (6 / 128) ** 0.5, omega / 128**0.5, 0.25 / omega, 0]
    widths = [2, 128, 96, 4]
    for net in nn.MLP(widths, "sine", **options), nn.MLPBank.random(2, widths, "sine", **options):
        found = [np.abs(part).max() for pair in net.weights() for part in pair]
        assert found == pytest.approx(ranges, rel=0.05)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"init": "he"}, "'auto' or 'siren'"),
        ({"init": "siren"}, "needs activation='sine'"),
        ({"activation": "sine", "frequency": 30}, "option of init='siren'"),
        ({"activation": "sine", "init": "siren", "frequency": 0}, "positive"),
        ({"activation": "sine", "init": "siren", "frequency": np.nan}, "frequency"),
    ],
)
def test_bad_options(options, text):
    with pytest.raises(ValueError, match=text):
        nn.MLP([2, 8, 1], **options)


@pytest.mark.slow
def test_it_learns_a_photograph():
    image = pytest.importorskip("skimage.data").camera().reshape(64, 8, 64, 8).mean((1, 3)) / 255
    points = np.stack(np.meshgrid(*[np.linspace(-1, 1, 64)] * 2), -1)
    psnr = {}
    for init in "auto", "siren":
        net = nn.MLP([2, 64, 64, 64, 1], "sine", dtype=cm.float32, seed=0, init=init)
        trainer = nn.Trainer(net, optimizer=optim.Adam(optim.Cosine(1e-2, 500)))
        trainer.fit(points, image, 500, 1024, progress=False)
        psnr[init] = -10 * np.log10(np.mean((net(points).numpy()[..., 0] - image) ** 2))
    assert psnr["siren"] > psnr["auto"] + 8, psnr
