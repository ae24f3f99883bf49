"""Reading a model from a Hugging Face folder: config.json and safetensors files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors import SafetensorError, safe_open

import coopml as cm

from ._checkpoint import FLOATS, Checkpoint, Config, Layer, Tensor, layer_numbers
from ._rotary import Rotary, scaled_rotary
from ._tokenizer import Tokenizer

_GEMMA = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "max_position_embeddings": 131072,
    "rope_theta": 1e6,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
# For each model_type, its family and the values that a config may leave out.
_TYPES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {"max_position_embeddings": 2048}),
    "mistral": ("llama", {"sliding_window": 4096}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 128}),
    "smollm3": ("smollm3", {"rope_theta": 2e6, "tie_word_embeddings": True}),
    "gemma3": ("gemma3", _GEMMA),
    "gemma3_text": ("gemma3", _GEMMA),
}
_SAMPLING = "repetition_penalty", "temperature", "top_k", "top_p", "min_p"
_UNUSED = "rotary_emb.inv_freq", "vision_tower.", "multi_modal_projector."


def read_folder(folder: Path) -> Checkpoint:
    """Maps the folder's weights. Of a model that also sees images, it takes the text part."""
    stored = _read_json(folder / "config.json")
    if (kind := stored["model_type"]) not in _TYPES:
        raise ValueError(f"its architecture is {kind!r}; coopml knows {', '.join(_TYPES)}")
    if "quantization_config" in stored:
        raise ValueError("it has a quantization_config; use its float weights, or a GGUF file")
    family, defaults = _TYPES[kind]
    fields = defaults | stored | stored.get("text_config", {})
    config = _config(family, fields)

    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names, tensors = gguf.get_tensor_name_map(architecture, len(config.layers)), {}
    for name, tensor in _tensors(folder):
        name = name.removeprefix("language_model.").replace(".language_model.", ".")
        name = names.get_name(name, (".weight", ".bias")) or name
        if family == "gemma3" and name.endswith("norm.weight"):  # It stores gains less one.
            tensor = Tensor(tensor.data.astype(np.float32) + 1, "F32", tensor.shape)
        tensors[name] = tensor
    if fields.get("tie_word_embeddings"):
        tensors.pop("output.weight", None)
    elif "output.weight" not in tensors:
        raise ValueError("it lacks the tensor lm_head.weight, and does not tie its embeddings")

    return Checkpoint(config, tensors, Tokenizer.from_folder(folder), _sampling(folder))


def _sampling(folder: Path) -> dict[str, Any]:
    file = folder / "generation_config.json"
    stored = _read_json(file) if file.exists() else {}
    if stored.get("do_sample") is False:
        stored["temperature"] = 0
    return {name: stored.get(name) for name in _SAMPLING}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path.name} is truncated, or is not a JSON object ({error})") from None


def _tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    files, index = {"model.safetensors"}, folder / "model.safetensors.index.json"
    if not (folder / "model.safetensors").exists():
        if not index.exists():
            raise FileNotFoundError(
                f"{folder} has neither model.safetensors nor {index.name}. PyTorch's .bin files "
                "are not read, since they can run code"
            )
        files = set(_read_json(index)["weight_map"].values())
    for file in sorted(files):
        if Path(file).name != file:
            raise ValueError(f"its shard {file!r} is not in its folder")
        yield from _mapped(folder / file)


def _mapped(path: Path) -> Iterator[tuple[str, Tensor]]:
    """safetensors checks the file, but would give copies, of a gigabyte for an embedding."""
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
    except SafetensorError as error:
        raise ValueError(f"{path.name} is truncated, or is not safetensors ({error})") from None
    data = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    dtypes = dict(zip(FLOATS, (cm.float32, cm.float16, cm.bfloat16), strict=True))
    for name in names:
        if any(part in name for part in _UNUSED):
            continue
        format, shape, (first, end) = map(header[name].get, ("dtype", "shape", "data_offsets"))
        if format not in dtypes:
            raise ValueError(f"its tensor {name} is {format}; coopml knows {', '.join(dtypes)}")
        values = data[start + first : start + end].view(dtypes[format]).reshape(shape)
        yield name, Tensor(values, format, values.shape)


def _config(family: str, fields: dict[str, Any]) -> Config:
    fields = {name: value for name, value in fields.items() if value is not None}
    activation = "gelu_pytorch_tanh" if family == "gemma3" else "silu"
    for name, usual in {
        "hidden_activation" if family == "gemma3" else "hidden_act": activation,
        "attn_logit_softcapping": None,
        "use_bidirectional_attention": False,
    }.items():
        if fields.get(name, usual) != usual:
            raise ValueError(f"its {name} is {fields[name]!r}, and coopml knows only {usual!r}")
    width, heads = fields["hidden_size"], fields["num_attention_heads"]
    count = fields["num_hidden_layers"]
    size = fields.get("head_dim", width // heads)
    return Config(
        family,
        tuple(_layer(family, fields, size, n) for n in layer_numbers(count)),
        width=width,
        hidden=fields["intermediate_size"],
        heads=heads,
        kv_heads=fields.get("num_key_value_heads", heads),
        head_size=size,
        context=fields["max_position_embeddings"],
        eps=float(fields.get("rms_norm_eps", 1e-6)),
        attention_scale=fields.get("query_pre_attn_scalar", size) ** -0.5,
        logit_cap=fields.get("final_logit_softcapping"),
    )


def _layer(family: str, fields: dict[str, Any], size: int, n: int) -> Layer:
    rotates = True
    if family == "smollm3":
        flags = fields.get("no_rope_layers")  # Despite the name, 1 is a layer that rotates.
        rotates = flags[n] if flags else (n + 1) % fields.get("no_rope_layer_interval", 4)

    if fields["model_type"] in ("llama", "mistral"):
        slides = fields["model_type"] == "mistral"
    elif "layer_types" in fields:
        slides = fields["layer_types"][n] == "sliding_attention"
    elif family == "gemma3":
        slides = (n + 1) % fields.get("sliding_window_pattern", 6)
    else:
        may_slide = not rotates if family == "smollm3" else n >= fields.get("max_window_layers", 28)
        slides = may_slide and fields.get("use_sliding_window", False)

    rotary = _rotary(fields, size, bool(slides) and family == "gemma3") if rotates else None
    return Layer(rotary, fields.get("sliding_window") if slides else None)


def _rotary(fields: dict[str, Any], size: int, is_local: bool) -> Rotary:
    # transformers 5 writes rope_parameters, perhaps for each type of layer, and 4 the other names.
    current = fields.get("rope_parameters", {})
    if is_local:
        base, options = fields.get("rope_local_base_freq", 1e4), current.get("sliding_attention")
    else:
        base = fields.get("rope_theta", 1e4)
        options = current.get("full_attention", current)
        options = options | fields.get("rope_scaling", {})
        if "type" in fields.get("rope_scaling", {}):
            options["rope_type"] = options["type"]
    options = {
        "rope_theta": base,
        "original_max_position_embeddings": fields["max_position_embeddings"],
        "partial_rotary_factor": fields.get("partial_rotary_factor", 1),
    } | {name: value for name, value in (options or {}).items() if value is not None}
    return scaled_rotary(size, options["rope_theta"], options)
