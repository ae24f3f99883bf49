"""`fit(plot=True)`."""

import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from coopml import nn
from coopml._interactive._loss_plot import loss_svg


def points(svg):
    line = ElementTree.fromstring(svg).find("{*}polyline")
    pairs = [] if line is None else line.get("points").split()
    return np.array([pair.split(",") for pair in pairs], float).reshape(-1, 2)


def fit(**options):
    x = np.linspace(0, 1, 16, dtype=np.float32)[:, None]
    return nn.Trainer(nn.MLP([1, 16, 1], seed=0)).fit(x, x, 20, progress=False, **options)


@pytest.fixture
def pictures(monkeypatch):
    shown = []

    def show(picture, **_):
        shown.append(picture)
        return SimpleNamespace(update=show)

    shell, display = SimpleNamespace(kernel=None), SimpleNamespace(display=show)
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=display)
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    return shown


@pytest.mark.long
def test_the_curve_grows_and_changes_no_loss(pictures):
    losses = fit()
    assert not pictures
    assert fit(plot=True) == pytest.approx(losses, rel=1e-3)
    counts = [len(points(each["image/svg+xml"])) for each in pictures]
    assert (counts[0], counts[1], counts[-1]) == (0, 1, 20)


@pytest.mark.long
def test_an_interrupted_fit_shows_its_steps(pictures):
    def interrupt(step, loss):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(plot=True, callback=interrupt, every=7)
    assert pictures[-1]["text/plain"].endswith("at step 7")


@pytest.mark.long
def test_nothing_is_drawn_outside_a_notebook(capsys):
    assert len(fit(plot=True)) == 20
    assert capsys.readouterr().out == ""


def test_exponential_decay_is_a_straight_line_of_few_points():
    x, y = points(loss_svg(np.geomspace(1, 1e-6, 30_000).tolist(), 30_000)).T
    assert len(x) == 300
    assert np.corrcoef(x, y)[0, 1] > 0.9999


@pytest.mark.parametrize("losses", [[np.nan], [0, 0], [2, 2], [1, np.inf, -1], [3e38, 1e-45]])
def test_any_losses_stay_inside_the_picture(losses):
    drawn = points(loss_svg(losses, len(losses)))
    assert len(drawn) == np.isfinite(losses).sum()
    assert ((drawn >= 0) & (drawn <= (540, 224))).all()
