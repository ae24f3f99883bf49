"""Comparisons with llama.cpp's programs, where they are on the PATH.

Those of a real model also need COOPML_TEST_GGUF to name its file, and run with `-m slow`.
"""

import json
import os
import re
import shutil
import subprocess
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest

import coopml.llm
from coopml.llm._tokenizer import Tokenizer
from coopml.llm._vocabulary import _PRE_TOKENIZERS
from vocabularies import CONTROL, TEXTS, UNSEEN, USER_DEFINED, byte_level, sentencepiece

pytestmark = pytest.mark.skipif(not shutil.which("llama-tokenize"), reason="needs llama.cpp")

TEXT = "".join([*TEXTS, *CONTROL[1:], "x", *USER_DEFINED, UNSEEN, " ".join(TEXTS)])
MODEL = os.environ.get("COOPML_TEST_GGUF")
CHUNKS, CHUNK = 4, 256


def llama_cpp(program, *arguments):
    command = [f"llama-{program}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=600, check=True)


def their_ids(model, text, folder):
    (file := folder / "text.txt").write_bytes(text.encode())
    return json.loads(llama_cpp("tokenize", "-m", model, "-f", file, "--ids", "--no-escape").stdout)


@pytest.mark.parametrize(
    "metadata",
    [
        *(pytest.param(byte_level(pre), id=pre) for pre in _PRE_TOKENIZERS),
        pytest.param(sentencepiece(), id="sentencepiece"),
        pytest.param(sentencepiece(add_space_prefix=False), id="sentencepiece without prefix"),
    ],
)
def test_ids_of_each_kind_of_vocabulary(metadata, tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "vocabulary.gguf", "llama")
    for key, value in metadata.items():
        kind = gguf.GGUFValueType.UINT32 if key.endswith("_id") else None
        writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    text = TEXT
    if metadata.get("tokenizer.ggml.pre") == "tekken":
        # llama.cpp only approximates this pattern's cases and combining marks, outside ASCII.
        text = text.encode("ascii", "ignore").decode()
    assert Tokenizer.from_gguf(metadata).encode(text) == their_ids(path, text, tmp_path)


@pytest.fixture(scope="module")
def model():
    if not MODEL:
        pytest.skip("needs COOPML_TEST_GGUF")
    return coopml.llm.load(MODEL, context=CHUNK)


@pytest.mark.slow
def test_ids_of_a_real_model(model, tmp_path):
    text = " ".join(TEXTS)
    assert model.encode(text) == their_ids(MODEL, text, tmp_path)


@pytest.mark.slow
def test_perplexity_of_a_real_model(model, tmp_path):
    text = " ".join((topics["objects"] + topics["execmodel"]).split())
    (file := tmp_path / "text.txt").write_bytes(text.encode())
    report = llama_cpp("perplexity", "-m", MODEL, "-f", file, "-c", CHUNK, "--chunks", CHUNKS)
    theirs = float(re.search(rb"PPL = ([\d.]+)", report.stdout + report.stderr)[1])

    # llama.cpp starts each chunk with BOS, if the model has one, and scores its second half.
    bos, losses = model.encode(""), []
    for ids in np.reshape(model.encode(text)[: CHUNKS * CHUNK], (CHUNKS, CHUNK)):
        ids[: len(bos)] = bos
        logits = model.logits(ids)[CHUNK // 2 : -1].numpy().astype(float)
        chosen = np.take_along_axis(logits, ids[CHUNK // 2 + 1 :, None], axis=1)[:, 0]
        losses.append(np.logaddexp.reduce(logits, axis=1) - chosen)
    ours = np.exp(np.mean(losses))
    print(f"perplexity {ours:.4f}, and llama.cpp's {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=0.01)
