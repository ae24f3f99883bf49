"""Small random language models, as transformers saves them and as llama.cpp's converter would."""

import copy
import math

import gguf
import numpy as np

VOCABULARY, CONTEXT = 96, 48
# The models share their sizes, and so their kernels.
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": CONTEXT,
    "rms_norm_eps": 1e-5,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LINEAR = {"rope_type": "linear", "rope_theta": 1e3, "factor": 4.0}
YARN = LINEAR | {"rope_type": "yarn", "original_max_position_embeddings": 12}
LLAMA3 = LINEAR | {
    "rope_type": "llama3",
    "original_max_position_embeddings": 32,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
FAMILIES = {
    "llama2": {"model_type": "llama", "attention_bias": True, "rope_parameters": LINEAR},
    "llama3": {"model_type": "llama", "rope_parameters": LLAMA3},
    "smollm2": {"model_type": "llama", "tie_word_embeddings": True},
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 4},
    "mistral": {"model_type": "mistral", "sliding_window": 7},
    "qwen2": {"model_type": "qwen2", "rope_parameters": YARN},
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": True},
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 6,
        "sliding_window": 7,
        "query_pre_attn_scalar": 32,
        "final_logit_softcapping": 5.0,
        "rope_parameters": {
            "full_attention": LINEAR,
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        },
    },
}


def reference_model(family, **changes):
    """transformers' model, with weights large enough that every part of it shows in the logits."""

    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(**copy.deepcopy(SIZES | FAMILIES[family] | changes))
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    rng, gain = np.random.default_rng(0), 0 if family == "gemma3" else 1
    for name, parameter in model.requires_grad_(False).named_parameters():
        values = rng.normal(size=parameter.shape)
        values *= 0.2 if values.ndim == 1 else values.shape[1] ** -0.5
        parameter.copy_(torch.from_numpy(values + gain * name.endswith("norm.weight")))
    return model


def reference_logits(model, ids):
    import torch

    return model(torch.tensor([list(ids)])).logits[0].numpy()


def convert(model, path, format="F32", **splitting):
    """Writes transformers' model as GGUF, and gives it the weights as they were rounded there.

    `format` is that of the matrices, or a function from a tensor's name to it.
    """
    import torch

    config = model.config
    family = {"mistral": "llama", "gemma3_text": "gemma3"}.get(config.model_type, config.model_type)
    file = gguf.GGUFWriter(path, family, **splitting)
    _describe(file, config)
    architecture = gguf.MODEL_ARCH[family.upper()]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        name, values = names.get_name(name, (".weight", ".bias")), parameter.numpy().copy()
        kind = "F32" if values.ndim == 1 else format(name) if callable(format) else format
        kind = gguf.GGMLQuantizationType[kind]
        values = gguf.quantize(values, kind)
        parameter.copy_(torch.from_numpy(gguf.dequantize(values, kind)))
        if family == "gemma3" and name.endswith("norm.weight"):
            values = values + 1
        if family in ("llama", "smollm3") and (".attn_q." in name or ".attn_k." in name):
            halves = values.reshape(-1, 2, config.head_dim // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        file.add_tensor(name, values, raw_dtype=kind)
    finish(file)
    return path


def _describe(file, config):
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_key_length(config.head_dim)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_tokenizer_model("none")
    if window := getattr(config, "sliding_window", None):
        file.add_sliding_window(window)
    if cap := getattr(config, "final_logit_softcapping", None):
        file.add_final_logit_softcapping(cap)
    if local := config.rope_parameters.get("sliding_attention"):
        file.add_rope_freq_base_swa(local["rope_theta"])

    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    file.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        file.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        file.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        file.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        plain = rope["rope_theta"] ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
        scaled = ROPE_INIT_FUNCTIONS["llama3"](config, "cpu")[0].numpy()
        file.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))


def random_gguf(path, *, family="llama", metadata=(), tensors=()):
    """A float16 Llama that needs no PyTorch, with changes. A tensor of None is left out.

    Its tokens are the printable ASCII characters, and last a stop token.
    """
    width, hidden, size, rng = 64, 128, 32, np.random.default_rng(0)
    matrices = {"token_embd": (VOCABULARY, width), "output": (VOCABULARY, width)}
    arrays = {"output_norm.weight": np.ones(width, np.float32)}
    for n in range(2):
        rows = {"attn_q": 4 * size, "attn_k": 2 * size, "attn_v": 2 * size}
        rows |= {"ffn_gate": hidden, "ffn_up": hidden}
        matrices |= {f"blk.{n}.{name}": (count, width) for name, count in rows.items()}
        matrices |= {
            f"blk.{n}.attn_output": (width, 4 * size),
            f"blk.{n}.ffn_down": (width, hidden),
        }
        for name in "attn_norm", "ffn_norm":
            arrays[f"blk.{n}.{name}.weight"] = np.ones(width, np.float32)
    for name, shape in matrices.items():
        arrays[f"{name}.weight"] = np.float16(rng.normal(size=shape) / math.sqrt(shape[1]))

    fields = {
        "context_length": CONTEXT,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "block_count": 2,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": size,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    fields = {f"{family}.{key}": value for key, value in fields.items()} | {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": ["Ġ", *map(chr, range(33, 126)), "ab", "<end>"],
        "tokenizer.ggml.token_type": [1] * (VOCABULARY - 1) + [3],
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.ggml.eos_token_id": VOCABULARY - 1,
        "tokenizer.chat_template": "{% for m in messages %}{{ m.content }};{% endfor %}",
    }
    file = gguf.GGUFWriter(path, family)
    for key, value in (fields | dict(metadata)).items():
        if value is not None:
            file.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in (arrays | dict(tensors)).items():
        if tensor is not None:
            values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            file.add_tensor(name, values, raw_dtype=kind)
    finish(file)
    return path


def finish(file):
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
