"""Finding a model's files, and refusing those that cannot be run."""

import gc
import json
from fnmatch import fnmatch

import gguf
import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

import coopml as cm
from coopml import llm
from coopml.llm import _folder, _loading
from coopml.llm._sampling import Sampling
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


def test_a_folder_s_main_files_stand_for_it(tmp_path):
    for name in "config.json", "model.safetensors":
        assert locate(folder(tmp_path) / name, progress=False) == tmp_path
    (other := tmp_path / "adapter_model.safetensors").touch()
    with pytest.raises(ValueError, match="load its folder"):
        llm.load(other)


def test_a_folder_s_sampling_settings(tmp_path):
    def read(**stored):
        (tmp_path / "generation_config.json").write_text(json.dumps(stored))
        return Sampling.from_options(_folder._sampling(tmp_path))

    own = {"temperature": 0.6, "top_k": 20, "repetition_penalty": 1.1}
    assert read(do_sample=True, max_new_tokens=9, top_p=None, **own) == Sampling(**own)
    assert read(do_sample=False, temperature=0.6) == Sampling(temperature=0)


def test_a_chat_template_may_be_given(tmp_path):
    path = random_gguf(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": None})
    messages = [{"role": "user", "content": "Hi"}]
    with pytest.raises(ValueError, match=r"no chat template.*chat_template="):
        llm.load(path).encode_chat(messages)
    with pytest.raises(ValueError, match="is Jinja source"):
        llm.load(path, chat_template="llama2.jinja")
    model = llm.load(path, chat_template="[{{ messages[0].content }}]{{ end }}")
    assert model.encode_chat(messages, template_variables={"end": "!"}) == model.encode("[Hi]!")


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
    with pytest.raises(MemoryError, match=r"too large.*512\.0 TiB for its cache"):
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
    model = llm.load(path, device=cm.get_device())
    assert cm.get_device().memory().in_use - before < 1.02 * path.stat().st_size + cache
    del model
    assert cm.get_device().memory().in_use == before


def test_a_model_without_a_tokenizer_takes_ids(tmp_path):
    model = llm.load(random_gguf(tmp_path / "m.gguf", metadata={"tokenizer.ggml.model": "none"}))
    assert len(list(model.generate_ids([[1]], max_tokens=2, temperature=0))) == 2
    with pytest.raises(ValueError, match="tokenizer"):
        model.generate("Hi")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Locates a name in a repository of these files, and gives those that it has downloaded."""

    def download(files, choice=""):
        def snapshot(_, allow_patterns, **__):
            fetched.extend(x for x in files if any(fnmatch(x, each) for each in allow_patterns))
            return tmp_path

        fetched = []
        monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: files)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
        found = locate(f"owner/name{choice}", progress=False)
        assert found == (tmp_path if "config.json" in fetched else tmp_path / fetched[0])
        return fetched

    return download


def parts(stem):
    return [f"{stem}-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.mark.long  # huggingface_hub takes seconds to import.
def test_a_hub_name_downloads_only_one_model(hub):
    split = parts("big/m-Q8_0")
    files = ["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-F16.gguf", "m-BF16.gguf", "mmproj-F16.gguf"]
    for choice, expected in {
        "": files[:1],
        ":UD-Q4_K_M": files[1:2],
        ":f16": ["m-F16.gguf"],
        ":m-BF16.gguf": ["m-BF16.gguf"],
        ":Q8_0": split,
        f":{split[1]}": split,
    }.items():
        assert hub([*files, *split, "config.json"], choice) == expected
    assert hub([*parts("x-q4_k_m"), "x-q4_k_m.gguf", "x-q8_0.gguf"]) == ["x-q4_k_m.gguf"]
    assert hub(["README.md", "[m].Q8_0.gguf"]) == ["[m].Q8_0.gguf"]
    floats = ["config.json", "model.safetensors"]
    assert hub([*floats, "pytorch_model.bin", *files]) == floats
    with pytest.raises(FileNotFoundError, match=r"for Q4_K_M.*: m-BF16\.gguf, m-F16\.gguf$"):
        hub(files[2:])
    with pytest.raises(ValueError, match="several models"):
        hub(["m-1B-Q4_K_M.gguf", "m-12B-Q4_K_M.gguf"])


@pytest.mark.long
def test_what_is_downloaded_is_found_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FileNotFoundError, match="hub did not give it"):
        locate("owner/name", progress=False)

    cached, commit = tmp_path / "models--owner--name", "a" * 40
    (snapshot := cached / "snapshots" / commit).mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    (file := snapshot / "m-Q8_0.gguf").touch()
    assert locate("owner/name:Q8_0", progress=False).samefile(file)
    with pytest.raises(FileNotFoundError, match=r"offline copy .* for Q2_K"):
        locate("owner/name:Q2_K", progress=False)
    folder(snapshot)
    assert locate("owner/name", progress=False).samefile(snapshot)


def test_a_folder_of_several_models_lists_them(tmp_path):
    for name in "a.gguf", "b.gguf", "mmproj-a.gguf":
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"name one: a\.gguf, b\.gguf$"):
        llm.load(tmp_path)
