"""Each family's logits against transformers', from a folder and from GGUF."""

import json

import numpy as np
import pytest

import coopml as cm
from coopml import llm, nn
from language_models import (
    CONTEXT,
    FAMILIES,
    LLAMA3,
    VOCABULARY,
    YARN,
    convert,
    reference_logits,
    reference_model,
)

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
# Importing transformers' models takes longer than running these.
pytestmark = pytest.mark.long

# Two pieces, of which the second overlaps the first, and longer than any window.
IDS = np.random.default_rng(0).integers(VOCABULARY, size=40).tolist()
# Each layer rounds its activations about eight times.
FLOAT16, FLOAT32 = 8 * 2.0**-11, 64 * 2.0**-24


def error(model, reference, ids=IDS):
    logits, expected = model.logits(ids), reference_logits(reference, ids)
    assert (logits.dtype, logits.shape) == (cm.float32, expected.shape)
    return np.linalg.norm(logits.numpy() - expected) / np.linalg.norm(expected)


def saved(reference, folder, dtype=torch.float16, **options):
    """Saves it, and leaves it computing in float32 on the rounded weights."""
    rounded = {name: x.to(dtype) for name, x in reference.named_parameters()}
    reference.save_pretrained(folder, state_dict=dict(rounded), **options)
    reference.load_state_dict(rounded, strict=False)
    return folder


def edit_config(folder, *removed, **added):
    fields = json.loads((folder / "config.json").read_text())
    fields = {name: value for name, value in fields.items() if name not in removed}
    (folder / "config.json").write_text(json.dumps(fields | added))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_gives_transformers_logits(family, tmp_path):
    reference = reference_model(family)
    assert error(llm.load(saved(reference, tmp_path)), reference) < FLOAT16


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_file_gives_transformers_logits(family, tmp_path):
    reference = reference_model(family)
    assert error(llm.load(convert(reference, tmp_path / "m.gguf", "F16")), reference) < FLOAT16


@pytest.mark.parametrize("family", ["qwen2", "gemma3"])
def test_a_batch_decodes_as_transformers_reads_each_whole_sequence(family, tmp_path):
    reference, prompts = reference_model(family), [IDS[:3], IDS[:35]]
    model = llm.load(saved(reference, tmp_path))
    with pytest.warns(UserWarning, match="cut short"):
        steps = list(model.generate_ids(prompts, temperature=0, stop_ids=()))
    for prompt, column in zip(prompts, zip(*steps, strict=True), strict=True):
        new = [id for id in column if id is not None]
        assert len(prompt + new) == CONTEXT
        logits = reference_logits(reference, prompt + new)[len(prompt) - 1 : -1]
        assert (logits.max(1) - logits[range(len(new)), new]).max() < 4 * FLOAT16


def test_float32_weights_compute_in_float32(tmp_path):
    reference = reference_model("llama3")
    assert error(llm.load(saved(reference, tmp_path, torch.float32)), reference) < FLOAT32


def test_bfloat16_shards_lose_no_more_than_float16(tmp_path):
    reference = reference_model("qwen2")
    reference.lm_head.weight *= 1e-9  # Beyond float16's range.
    saved(reference, tmp_path, torch.bfloat16, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert error(llm.load(tmp_path), reference) < FLOAT16


def test_a_split_gguf_file_of_mixed_formats_opens_by_any_part(tmp_path):
    def format(name):
        return {"attn_v": "Q5_0", "ffn_up": "BF16"}.get(name.split(".")[-2], "Q8_0")

    reference = reference_model("smollm2")
    convert(reference, tmp_path / "m.gguf", format, split_max_tensors=8)
    # Unpacked weights are rounded to float16 too.
    assert error(llm.load(tmp_path / "m-00002-of-00003.gguf"), reference) < 2 * FLOAT16
    (tmp_path / "m-00003-of-00003.gguf").unlink()
    with pytest.raises(FileNotFoundError, match="m-00003-of-00003"):
        llm.load(tmp_path)


@pytest.mark.parametrize("bits", [4, pytest.param(8, marks=pytest.mark.slow)])
def test_bits_rounds_float_weights(bits, tmp_path):
    reference = reference_model("smollm2", hidden_size=256, intermediate_size=256, head_dim=64)
    size = (saved(reference, tmp_path) / "model.safetensors").stat().st_size
    before = cm.get_device().memory().in_use
    model = llm.load(tmp_path, bits=bits, device=cm.get_device())
    cache = 2 * 2 * 2 * CONTEXT * 64 * 2
    assert cm.get_device().memory().in_use - before < 1.1 * size * (bits + 0.5) / 16 + cache
    for name, weight in reference.named_parameters():
        if weight.ndim == 2:
            layer = nn.QuantizedLinear.from_weights(
                weight.numpy(), bits=8 if "embed" in name else bits
            )
            weight.copy_(torch.from_numpy(layer.weights()[0][0]))
    assert error(model, reference) < 2 * FLOAT16


def test_the_residual_stream_may_pass_float16s_range(tmp_path):
    reference = reference_model("gemma3")
    reference.model.layers[0].post_feedforward_layernorm.weight += 60000
    assert error(llm.load(saved(reference, tmp_path)), reference) < FLOAT16


def test_qwen_slides_only_its_later_layers(tmp_path):
    options = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
    reference = reference_model("qwen2", **options)
    edit_config(saved(reference, tmp_path), "layer_types")
    assert error(llm.load(tmp_path), reference) < FLOAT16


@pytest.mark.parametrize(("family", "rope"), [("llama3", LLAMA3), ("qwen2", YARN)])
def test_configs_of_transformers_4(family, rope, tmp_path):
    reference, scaling = reference_model(family), dict(rope)
    base, scaling["type"] = scaling.pop("rope_theta"), scaling.pop("rope_type")
    saved(reference, tmp_path)
    edit_config(tmp_path, "rope_parameters", rope_theta=base, rope_scaling=scaling)
    assert error(llm.load(tmp_path), reference) < FLOAT16


def test_the_text_part_of_a_gemma_that_sees_images(tmp_path):
    from safetensors.numpy import load_file, save_file

    reference = reference_model("gemma3", query_pre_attn_scalar=20)
    path = saved(reference, tmp_path) / "model.safetensors"
    tensors = {f"language_model.{name}": x for name, x in load_file(path).items()}
    save_file(tensors | {"vision_tower.probe": np.ones(3, np.float32)}, path)
    scaling = {"rope_type": "linear", "factor": 4.0}
    older = {"rope_theta": 1e3, "rope_local_base_freq": 100.0, "rope_scaling": scaling}
    edit_config(tmp_path, "rope_parameters", "layer_types", "tie_word_embeddings", **older)
    text = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    assert error(llm.load(tmp_path), reference) < FLOAT16


@pytest.mark.download
def test_smollm2_gives_transformers_greedy_tokens():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    tokenizer = AutoTokenizer.from_pretrained(name)
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    reference = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    new = reference.generate(**inputs, max_new_tokens=32, do_sample=False)[0, -32:]
    reply = llm.load(name, context=128).chat(messages, max_tokens=32, temperature=0)
    assert reply == tokenizer.decode(new)
