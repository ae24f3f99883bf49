"""A GGUF file of a Llama with random weights, and its logits in NumPy."""

import atexit
import functools
import importlib
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_EPSILON, _ROTARY_BASE, _CONTEXT = 1e-5, 5e5, 16384


class Llama(NamedTuple):
    """The sizes, by default Llama 3 8B's. As in a Q4_K file, the output's weights are Q6_K."""

    layers: int = 32
    width: int = 4096
    hidden: int = 14336
    heads: int = 32
    kv_heads: int = 8
    vocabulary: int = 128256

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def layer_shapes(self) -> dict[str, tuple[int, int]]:
        shared = self.kv_heads * self.head_size
        return {
            "attn_q": (self.width, self.width),
            "attn_k": (shared, self.width),
            "attn_v": (shared, self.width),
            "attn_output": (self.width, self.width),
            "ffn_gate": (self.hidden, self.width),
            "ffn_up": (self.hidden, self.width),
            "ffn_down": (self.width, self.hidden),
        }

    def cache_bytes(self, tokens: int) -> int:
        """Those of float16 keys and values."""
        return 4 * self.layers * self.kv_heads * self.head_size * tokens


@functools.cache
def gguf_file(model: Llama) -> Path:
    """A temporary file that lasts as long as the process. All layers have the same values."""
    gguf, rng = importlib.import_module("gguf"), np.random.default_rng(0)
    folder = tempfile.TemporaryDirectory(prefix="coopml-bench-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    path = Path(folder.name, "llama.gguf")
    file = gguf.GGUFWriter(path, "llama")
    file.add_block_count(model.layers)
    file.add_embedding_length(model.width)
    file.add_feed_forward_length(model.hidden)
    file.add_head_count(model.heads)
    file.add_head_count_kv(model.kv_heads)
    file.add_vocab_size(model.vocabulary)
    file.add_context_length(_CONTEXT)
    file.add_layer_norm_rms_eps(_EPSILON)
    file.add_rope_freq_base(_ROTARY_BASE)
    file.add_rope_dimension_count(model.head_size)
    file.add_tokenizer_model("none")

    def random_blocks(rows: int, columns: int, format: str = "Q4_K") -> dict[str, Any]:
        kind = gguf.GGMLQuantizationType[format]
        shape = rows, columns // 256, gguf.GGML_QUANT_SIZES[kind][1]
        blocks = rng.integers(0, 256, shape, np.uint8)
        # With these float16 scales, the weights are centred and as small as a real model's.
        if format == "Q4_K":
            blocks.view(np.float16)[..., :2] = 2e-5, 1.5e-4
        else:
            blocks.view(np.float16)[..., -1] = 1e-5
        return {"tensor": blocks.reshape(rows, -1), "raw_dtype": kind}

    gain = {"tensor": np.ones(model.width, np.float32)}
    layer = {name: random_blocks(*shape) for name, shape in model.layer_shapes.items()}
    layer |= {"attn_norm": gain, "ffn_norm": gain}
    tensors = {
        "token_embd": random_blocks(model.vocabulary, model.width),
        **{f"blk.{n}.{name}": layer[name] for n in range(model.layers) for name in layer},
        "output_norm": gain,
        "output": random_blocks(model.vocabulary, model.width, "Q6_K"),
    }
    for name, tensor in tensors.items():
        file.add_tensor(f"{name}.weight", **tensor)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path


@functools.cache
def logits(model: Llama, ids: tuple[int, ...], words: tuple[int, ...]) -> NDArray[np.float64]:
    """The logits of these words after each token. The products are float32, to halve the memory."""
    gguf = importlib.import_module("gguf")
    tensors = {each.name: each for each in gguf.GGUFReader(gguf_file(model)).tensors}

    def weight(name: str, rows: Any = slice(None)) -> Any:
        tensor = tensors[f"{name}.weight"]
        return gguf.dequantize(tensor.data[rows], tensor.tensor_type)

    def normalised(x: Any) -> Any:
        return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + _EPSILON)

    def heads(x: Any) -> Any:
        x = x.reshape(len(ids), -1, model.head_size)
        return x.repeat(model.heads // x.shape[1], axis=1).swapaxes(0, 1)

    def rotated(x: Any) -> Any:
        frequencies = _ROTARY_BASE ** -np.linspace(0, 1, model.head_size // 2, endpoint=False)
        turns = np.exp(1j * np.outer(range(len(ids)), frequencies)).astype(np.complex64)
        return (x.view(np.complex64) * turns).view(np.float32)

    wq, wk, wv, wo, gate, up, down = (weight(f"blk.0.{name}").T for name in model.layer_shapes)
    x = weight("token_embd", list(ids))
    for _ in range(model.layers):
        q, k, v = (heads(normalised(x) @ w) for w in (wq, wk, wv))
        scores = np.tril(np.exp(rotated(q) @ rotated(k).swapaxes(1, 2) / model.head_size**0.5))
        x = x + (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape) @ wo
        gates, values = normalised(x) @ gate, normalised(x) @ up
        x = x + gates / (1 + np.exp(-gates)) * values @ down
    return np.asarray(normalised(x) @ weight("output", list(words)).T, np.float64)
