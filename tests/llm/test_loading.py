"""Finding a model's files, and refusing those that cannot be run."""

import gc
import json
import shutil
from fnmatch import fnmatch

import gguf
import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

import coopml as cm
from coopml import llm
from coopml.llm import _loading
from coopml.llm._sources import locate
from language_models import CONTEXT, SIZES, random_gguf


@pytest.fixture
def no_upload(monkeypatch):
    monkeypatch.setattr(_loading, "Transformer", lambda *_: pytest.fail("it began to upload"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"family": "mamba"}, "architecture is 'mamba'"),
        ({"family": "qwen3"}, "lacks the tensor blk.0.attn_q_norm"),
        ({"metadata": {"llama.expert_count": 8}}, "mixture of experts"),
        ({"metadata": {"llama.rope.scaling.type": "longrope"}}, "rotary scaling is 'longrope'"),
        ({"metadata": {"llama.rope.dimension_count": 16}}, "part of each head"),
        ({"metadata": {"llama.block_count": None}}, "lacks 'block_count'"),
        ({"metadata": {"llama.block_count": 2**31 - 1}}, "2147483647 layers"),
        ({"metadata": {"llama.block_count": 1}}, "blk.1.* is no part"),
        ({"metadata": {"llama.attention.head_count": 0}}, "damaged"),
        ({"metadata": {"llama.feed_forward_length": 64}}, r"ffn_gate.weight is \(128, 64\)"),
        ({"metadata": {"split.count": 2}}, "one of 2 parts"),
        ({"tensors": {"token_embd.weight": None}}, "lacks the tensor token_embd"),
        (
            {"tensors": {"x": (np.zeros((1, 66), np.uint8), gguf.GGMLQuantizationType.IQ2_XXS)}},
            "type IQ2_XXS",
        ),
        ({"tensors": {"x": (np.zeros(4, np.float32), 200)}}, "unknown type 200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_gguf_file_that_cannot_be_run(changes, message, tmp_path, no_upload):
    with pytest.raises(ValueError, match=rf"m\.gguf: .*{message}"):
        llm.load(random_gguf(tmp_path / "m.gguf", **changes))


def test_a_gguf_file_cut_anywhere(tmp_path, no_upload):
    whole = random_gguf(path := tmp_path / "m.gguf").read_bytes()
    for size in [*range(4, 4000, 53), len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            llm.load(path)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match="not a GGUF file"):
        llm.load(path)


def folder(path, **changes):
    (path / "config.json").write_text(json.dumps(SIZES | {"model_type": "llama"} | changes))
    save_file({"lm_head.weight": np.ones((96, 64), np.float16)}, path / "model.safetensors")
    return path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "architecture is 'gpt2'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rotary scaling is 'dynamic'"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 0}}, "factor"),
        ({"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ({"quantization_config": {}}, "quantization_config"),
        ({}, "lacks the tensor token_embd"),
    ],
    ids=str,
)
def test_a_folder_that_cannot_be_run(changes, message, tmp_path, no_upload):
    with pytest.raises(ValueError, match=message):
        llm.load(folder(tmp_path, **changes))


def test_a_folder_with_bad_weights(tmp_path, no_upload):
    path = folder(tmp_path) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"model\.safetensors is truncated"):
        llm.load(tmp_path)
    path.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match="can run code"):
        llm.load(tmp_path)
    for shard, error in ("../x", ValueError), ("gone.safetensors", FileNotFoundError):
        index = json.dumps({"weight_map": {"lm_head.weight": shard}})
        (tmp_path / "model.safetensors.index.json").write_text(index)
        with pytest.raises(error, match=shard):
            llm.load(tmp_path)


def test_bad_arguments_and_too_little_memory(tmp_path, no_upload):
    path = random_gguf(tmp_path / "m.gguf")
    with pytest.raises(MemoryError, match=r"too large.*its cache 512\.0 TiB"):
        llm.load(path, context=2**40)
    with pytest.raises(ValueError, match="bits"):
        llm.load(path, bits=3)
    with pytest.raises(ValueError, match="context"):
        llm.load(path, context=0)
    for missing in "models/m.gguf", tmp_path / "m":
        with pytest.raises(FileNotFoundError, match="no file or folder"):
            llm.load(missing)


def test_a_model_takes_its_file_and_cache_and_frees_them(tmp_path):
    path = random_gguf(tmp_path / "m.gguf", tensors={"output.weight": None})
    gc.collect()
    before, cache = cm.get_device().memory().in_use, 2 * 2 * 2 * CONTEXT * 32 * 2
    model = llm.load(path)
    assert cm.get_device().memory().in_use - before < 1.02 * path.stat().st_size + cache
    del model
    assert cm.get_device().memory().in_use == before


def test_a_model_without_a_tokenizer_takes_ids(tmp_path):
    model = llm.load(random_gguf(tmp_path / "m.gguf", metadata={"tokenizer.ggml.model": "none"}))
    assert len(list(model.generate_ids([[1]], max_tokens=2, temperature=0))) == 2
    with pytest.raises(ValueError, match="tokenizer"):
        model.generate("Hi")


@pytest.mark.long  # huggingface_hub takes seconds to import.
def test_a_hub_name_downloads_only_the_chosen_files(tmp_path, monkeypatch):
    split = [f"big/m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    files = ["m.q4_k_m.gguf", "m-Q4_K_S.gguf", "m-F16.gguf", "m-BF16.gguf", *split]

    def download(repository, allow_patterns, **_):
        assert repository == "owner/name"
        (tmp_path / "big").mkdir(exist_ok=True)
        for name in files:
            if any(fnmatch(name, pattern) for pattern in allow_patterns):
                (tmp_path / name).touch()
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    for choice, expected in {
        "": files[:1],
        ":f16": ["m-F16.gguf"],
        ":m-BF16.gguf": ["m-BF16.gguf"],
        ":Q8_0": split,
        f":{split[1]}": split,
    }.items():
        assert locate(f"owner/name{choice}", progress=False) == tmp_path / expected[0]
        assert sorted(tmp_path.rglob("*.gguf")) == [tmp_path / name for name in expected]
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
    with pytest.raises(FileNotFoundError, match="no GGUF file for Q2_K"):
        locate("owner/name:Q2_K", progress=False)


def test_a_folder_of_several_models_lists_them(tmp_path):
    for name in "a.gguf", "b.gguf", "mmproj-a.gguf":
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"name one: a\.gguf, b\.gguf$"):
        llm.load(tmp_path)
