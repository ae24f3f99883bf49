"""What a notebook shows of each object."""

import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import coopml as cm
from coopml import nn

MARKUP = '<script>alert("&amp;")</script>'


def parsed(shown):
    """As XML, which also proves that every tag is closed."""
    html = shown if isinstance(shown, str) else shown._repr_html_()
    root = ElementTree.fromstring(re.sub(r"(<img [^>]*)>", r"\1/>", html))
    assert root.find(".//script") is None
    return root


def rows(shown):
    return [[(cell.text or "").strip() for cell in row] for row in parsed(shown).iter("tr")]


def text(shown):
    return "".join(parsed(shown).itertext())


def test_text_stays_text_in_every_place():
    html = cm.html_summary(MARKUP, {MARKUP: MARKUP}, [[MARKUP], [MARKUP]], text=MARKUP)
    assert text(html).count(MARKUP) == 6
    assert text(cm.html_summary("a\udc80", {})) == r"a\udc80"


def test_long_texts_and_tables_are_cut_short():
    html = cm.html_summary("x" * 10**6, {}, [["n"], *[[1]] * 5000], text="x" * 10**6)
    assert len(html) < 150_000
    assert "and 4,000 more" in html


def test_a_matrix_is_a_table():
    x = cm.asarray([[1.5, -2, np.nan], [0, np.inf, 4]], dtype=cm.bfloat16)
    assert rows(x) == [["", "0", "1", "2"], ["0", "1.5", "-2.", "nan"], ["1", "0.", "inf", "4."]]
    assert all(fact in text(x) for fact in ("(2, 3)", "bfloat16", "12 B", x.device.name))
    assert rows(cm.asarray([[1 + 2j]]))[1] == ["0", "1.+2.j"]


def test_a_large_array_is_not_downloaded():
    x = cm.broadcast_to(cm.arange(1000), (10**9, 1000))  # 8 TB
    table = rows(x)
    assert table[0] == ["", "0", "1", "2", "…", "997", "998", "999"]
    assert table[4] == ["…"] * 8
    assert table[7] == ["999999999", *table[0][1:]]
    assert parsed(x[None]).find("pre").text == str(x[None])


@pytest.mark.parametrize("shape", [(5,), (0,), (0, 3), (2, 3, 4)])
def test_other_shapes_are_printed_as_by_numpy(shape):
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    assert parsed(cm.asarray(x)).find("pre").text == str(x)


def test_numbers_and_traced_arrays_keep_their_repr():
    shown = [cm.asarray(1.0)._repr_html_()]
    cm.jit(lambda x: shown.append(x._repr_html_()) or x)(cm.ones(3))
    assert set(shown) == {None}


def test_a_device():
    device = cm.get_device()
    assert device.name in text(device)
    assert ["tiers", ", ".join(device.tiers)] in rows(device)


def test_a_profile_has_the_rows_that_it_prints():
    with cm.profile() as profile:
        cm.ones(3) + 1
    assert rows(profile)[1:] == [line.split() for line in repr(profile).splitlines()[1:-1]]
    assert rows(cm.Profile()) == []


def test_a_module_counts_tied_parameters_once():
    model, net = nn.Module(), nn.MLP([3, 5, 2])
    model.first, model.parts = net, {MARKUP: net, "gain": cm.ones(7)}
    assert rows(model)[1:] == [
        ["first", "MLP", "32"],
        [f"parts.{MARKUP}", "MLP", "32"],
        ["parts.gain", "Array", "7"],
    ]
    assert f"parameters {sum(x.size for x in model.parameters().values())}" in text(model)
    assert repr(model) in text(model)


def test_an_onnx_model():
    pytest.importorskip("onnx")
    from onnx import parser

    proto = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[n, 3] x) => (float[n, 3] y) {y = Neg(x)}'
    )
    proto.graph.input[0].name = proto.graph.node[0].input[0] = MARKUP
    expected = [["input", MARKUP, "float32[n, 3]"], ["output", "y", "float32[n, 3]"]]
    assert rows(cm.onnx.load(proto))[1:] == expected


def test_a_language_model(tmp_path):
    llm = pytest.importorskip("coopml.llm")
    pytest.importorskip("gguf")
    from language_models import random_gguf

    model = llm.load(random_gguf(tmp_path / "model.gguf"))
    sizes = dict(zip(*rows(model), strict=True))
    assert (sizes["layers"], sizes["width"], sizes["heads"]) == ("2", "64", "4")


@pytest.mark.long
def test_a_texture_shows_each_map(monkeypatch):
    image = pytest.importorskip("PIL.Image")
    from textures import untrained

    monkeypatch.setattr("coopml.graphics._texture._texture.fit", untrained)
    rng = np.random.default_rng(0)
    shapes = {MARKUP: (48, 96, 4), "grey": (48, 96), "pair": (48, 96, 2)}
    maps = {name: rng.integers(256, size=shape, dtype=np.uint8) for name, shape in shapes.items()}
    texture = cm.graphics.NeuralTexture.compress(maps, progress=False)
    assert rows(texture)[1][:3] == [MARKUP, "4", "uint8"]
    files = (base64.b64decode(img.get("src").split(",")[1]) for img in parsed(texture).iter("img"))
    for file, decoded in zip(files, texture.decode().values(), strict=True):
        expected = np.atleast_3d(decoded)[..., :3]
        shown = np.asarray(image.open(io.BytesIO(file)), int)
        assert np.abs(shown[..., : expected.shape[2]] - expected).max() <= 1
