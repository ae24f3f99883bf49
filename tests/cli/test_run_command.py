"""`coopml run`."""

import errno
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from coopml._cli import main
from lookup_model import write_lookup
from onnx_graphs import build
from reference import assert_same, assert_within, epsilon, whole

X, WEIGHT = whole((7, 4)), whole((3, 4), seed=1)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nn.Linear.from_weights(WEIGHT).save("net")
    np.save("x.npy", X)


def run(line):
    assert main(["run", *line.split(), "-o", "y.npz"]) == 0
    with np.load("y.npz") as file:
        return dict(file)


def refusal(capsys, line, output="y.npz"):
    before = sorted(Path().iterdir())
    assert main(["run", *line.split(), "-o", output]) == 1
    assert sorted(Path().iterdir()) == before
    return re.fullmatch("coopml: error: (.*)\n", capsys.readouterr().err)[1]


@pytest.mark.parametrize("x", [X, np.asfortranarray(X, ">f8"), np.int16(X), X[:0], X[0]])
def test_a_network_takes_files_as_people_save_them(x, capsys):
    np.save("a=b.npy", x)
    expected = np.float32(x) @ WEIGHT.T
    for option in ("a=b.npy", "x=a=b.npy"):
        assert_same(run(f"net --input {option}")["output"], expected)
    assert capsys.readouterr().out.endswith(f"output: float32 {expected.shape}\n")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_inputs_come_from_archives(save):
    nn.MLPBank([nn.Linear.from_weights(sign * WEIGHT) for sign in (1, -1)]).save("bank")
    save("only.npz", np.asfortranarray(X, ">f8"))
    save("more.npz", notes=np.array([{}]), x=X)
    save("both.npz", ids=np.ones(7, int), x=X)
    for option in "only.npz", "x=only.npz", "x=more.npz":
        assert_same(run(f"net -i {option}")["output"], X @ WEIGHT.T)
    for options in "-i both.npz", "-i x=x.npy -i ids=both.npz":
        assert_same(run(f"bank {options}")["output"], -X @ WEIGHT.T)


def test_an_array_of_an_archive_can_be_named():
    np.savez("a=b:c.npz", **{"x": X, "y": -X, "dense:0": 2 * X})
    np.savez("data.npz", x=X, y=-X)
    for option, factor in [("data.npz:x", 1), ("x=data.npz:y", -1), ("x=a=b:c.npz:dense:0", 2)]:
        assert_same(run(f"net -i {option}")["output"], factor * X @ WEIGHT.T)


def write_fixed(nodes):
    text = f"(float[2, 4] x) => (float[2, n] y) {{ {nodes} }}"
    Path("model").write_bytes(build(text, w=np.float32(WEIGHT.T)).SerializeToString())


@pytest.mark.parametrize("option", ["", "--batch-size 2", "--batch-size 3"])
def test_a_fixed_batch_size_takes_any_number_of_rows_and_integers(option):
    write_fixed("y = MatMul(x, w)")
    for x in X[:5], X[:1], X[:0], np.int64(X[:4]), X > 0:
        np.save("x.npy", x)
        assert_same(run(f"model -i x.npy {option}")["y"], np.float32(x) @ WEIGHT.T)


def test_padding_never_changes_a_result(capsys):
    write_fixed("m = ReduceSum(x)  y = Sub(x, m)")
    np.save("x.npy", np.ones((3, 4)))
    assert "rows of its output 'y' depend on each other" in refusal(capsys, "model -i x.npy")


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs a shell's <(...)")
@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_an_input_may_be_a_pipe(name):
    np.savez("x.npz", X)
    reading, writing = os.pipe()
    os.write(writing, Path(name).read_bytes())
    os.close(writing)
    assert_same(run(f"net -i /dev/fd/{reading}")["output"], X @ WEIGHT.T)
    os.close(reading)


@pytest.mark.filterwarnings("always")
def test_an_overflow_is_reported(capsys):
    nn.Linear.from_weights([[1.0]], dtype=cm.float16).save("half")
    np.save("x.npy", [[1.0], [1e6]])
    assert main(["run", "half", "-i", "x.npy", "-o", "y.npy"]) == 1
    assert "float32" in capsys.readouterr().err
    np.save("x.npy", [[1.0], [np.inf]])
    assert run("half -i x.npy")["output"].tolist() == [[1], [np.inf]]
    assert "warning: output has NaN or infinity in 1 of 2 places" in capsys.readouterr().err


def test_a_classifiers_labels_may_be_strings():
    text = """(float[n, 4] x) => (string[n] label, float[n, 3] scores) {
        label, scores = ai.onnx.ml.LinearClassifier <classlabels_strings = ["a", "bb", "ccc"],
            coefficients = [1., 0., 0., 0., 0., 1., 0., 0., 0., 0., 1., 0.]> (x) }"""
    Path("model").write_bytes(build(text).SerializeToString())
    np.save("x.npy", np.eye(3, 4))
    for options in "", "--batch-size 1":
        assert run(f"model -i x.npy {options}")["label"].tolist() == ["a", "bb", "ccc"]


def test_an_output_named_npy_is_no_archive():
    assert main(["run", "net", "-i", "x.npy", "-o", "y.npy"]) == 0
    assert_same(np.load("y.npy"), X @ WEIGHT.T)


def test_a_bank_runs_in_batches(monkeypatch):
    nn.MLPBank([nn.Linear.from_weights(sign * WEIGHT) for sign in (1, -1)]).save("bank")
    ids = np.array([0, 1, 1, 0, 0, 1, 1], ">i2")
    np.save("ids.npy", ids)
    sizes, call = [], nn.MLPBank.__call__
    monkeypatch.setattr(
        nn.MLPBank, "__call__", lambda bank, x, ids: sizes.append(len(x)) or call(bank, x, ids)
    )
    y = run("bank -i ids=ids.npy -i x=x.npy --batch-size 3")["output"]
    assert_same(y, np.where(ids[:, None], -X, X) @ WEIGHT.T)
    assert sizes == [3, 3, 1]


def test_a_trainer_stands_for_its_network_and_bfloat16_is_widened():
    nn.Trainer(cm.load("net")).save("trainer")
    assert_same(run("trainer -i x.npy")["output"], X @ WEIGHT.T)
    nn.Embedding.from_weights(X, dtype=cm.bfloat16).save("table")
    np.save("ids.npy", [6, 2])
    assert_same(run("table -i ids=ids.npy")["output"], X[[6, 2]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent -i x.npy", "No such file.*absent"),
        ("net -i x=absent.npy", "No such file.*absent.npy"),
        ("net", "takes x, but was given nothing"),
        ("net -i z=x.npy", "takes x, but was given z"),
        ("net -i x=x.npy -i x=x.npy", "x is given twice"),
        ("net -i x.npy --dtype float16", "dtype is for ONNX files"),
        ("net -i ids.npy", r"shape \(\.\.\., 4\)"),
        ("net -i objects.npy", "objects.npy is .*pickled .*Python objects"),
        ("net -i text.npy", "text.npy holds <U1"),
        ("net -i short.npy", "short.npy is cut short"),
        ("net -i halves.npy", "halves.npy holds .*save bfloat16 as float32"),
        ("net -i twice.npy", "twice.npy is damaged, or holds several arrays"),
        ("net -i other.zip", "other.zip is a zip file, but not of arrays"),
        ("net -i rows.csv", "rows.csv is not a .npy or .npz file"),
        ("net -i many.npz", "takes x, but was given x, labels; pick .*FILE.npz:ARRAY"),
        ("net -i many.npz:z", "many.npz has no array 'z', only x, labels"),
        ("net -i x.npy:x", "x.npy is a .npy file, and has no array 'x'"),
        ("net -i z=many.npz", "many.npz has no array 'z', only x, labels"),
        ("net -i many.npz -i x=x.npy", "x is given twice"),
        ("arrays -i x.npy", "arrays holds only arrays"),
        ("bank -i x.npy", "takes x, ids, so each input needs its name"),
        ("bank -i x=x.npy -i ids=x.npy", "ids must be integers"),
        ("bank -i x=x.npy -i ids=ids.npy --batch-size 2", "x has 7, ids has 2"),
        ("table -i ids.npy --batch-size 1", "id 9 is out of range"),
    ],
)
def test_a_fault_is_one_line_and_leaves_no_file(line, message, capsys):
    np.save("ids.npy", [0, 9])
    np.save("objects.npy", np.array([{}]))
    np.save("text.npy", ["a"])
    np.save("halves.npy", X.astype(cm.bfloat16))
    np.savez("many.npz", x=X, labels=[1])
    Path("twice.npy").write_bytes(2 * Path("x.npy").read_bytes())
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.write("net")
    Path("rows.csv").write_text("1,2,3,4")
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    cm.save("arrays", {"x": X})
    nn.MLPBank([cm.load("net")]).save("bank")
    nn.Embedding.from_weights(X).save("table")
    assert re.search(message, refusal(capsys, line))


def test_the_output_replaces_no_input_and_is_never_half_written(capsys, monkeypatch):
    def fail_with(error):
        def fail(*_):
            raise error

        return fail

    for name in "y.csv", "y":
        assert "must be a .npy or .npz file" in refusal(capsys, "net -i x.npy", name)
    assert "one of the inputs" in refusal(capsys, "net -i x.npy", "x.npy")
    assert "cannot write absent/y.npz" in refusal(capsys, "net -i x.npy", "absent/y.npz")
    Path("y.npz").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail_with(OSError(errno.ENOSPC, "No space left")))
    assert "No space left" in refusal(capsys, "net -i x.npy")
    monkeypatch.setattr(nn.Linear, "__call__", fail_with(MemoryError("cannot allocate")))
    assert refusal(capsys, "net -i x.npy") == "cannot allocate; try --batch-size"
    assert Path("y.npz").read_bytes() == b"old"


def test_an_onnx_model_takes_other_dtypes_and_orders(capsys):
    write_lookup("model", X)
    ids, shift = np.array([[6, 0], [1, 2], [3, 3]], ">i4"), whole((3, 2, 4), seed=2)
    np.save("ids.npy", np.asfortranarray(ids))
    np.save("shift.npy", np.asfortranarray(shift + 2**-12, ">f8"))
    line = "model -i ids=ids.npy -i shift=shift.npy"
    for options, dtype in [("", np.float32), ("--batch-size 2 --dtype float16", np.float16)]:
        outputs = run(f"{line} {options}")
        assert_same(outputs["file"], X[ids])
        assert_within(outputs["y"], X[ids] + shift + 2**-12, 6 * epsilon(dtype))
    assert "only one of" in refusal(capsys, line, "y.npy")
    assert "shift" in refusal(capsys, "model -i ids=ids.npy")
    assert "needs its name" in refusal(capsys, "model -i ids.npy")
    assert "float" in refusal(capsys, "model -i ids=x.npy -i shift=shift.npy")
    Path("model").write_bytes(Path("model").read_bytes()[:-40])
    assert "model" in refusal(capsys, line)
