"""Reading a model from GGUF files."""

import re
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGUFValueType
from numpy.typing import NDArray

import coopml as cm
from coopml import nn

from ._checkpoint import FLOATS, Checkpoint, Config, Layer, Tensor, layer_numbers
from ._rotary import scaled_rotary
from ._tokenizer import Tokenizer

# Mistral, SmolLM and SmolLM2 are stored as llama.
_FAMILIES = "llama", "qwen2", "qwen3", "smollm3", "gemma3"
PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_SAMPLING = {
    "penalty_repeat": "repetition_penalty",
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
}
_ROTARY_OPTIONS = {
    "type": "rope_type",
    "factor": "factor",
    "original_context_length": "original_max_position_embeddings",
    "yarn_attn_factor": "attention_factor",
    "yarn_beta_fast": "beta_fast",
    "yarn_beta_slow": "beta_slow",
    "yarn_truncate": "truncate",
}


def read_gguf(path: Path) -> Checkpoint:
    """Maps a file, or all the files that it is a part of."""
    parts = [path]
    if split := PART.search(path.name):
        stem, count = path.name[: split.start()], split[2]
        parts = [path.with_name(f"{stem}-{n + 1:05}-of-{count}.gguf") for n in range(int(count))]
    readers = [_Reader(part) for part in parts]
    metadata = readers[0].metadata()
    if (count := metadata.get("split.count", 0)) > len(parts):
        raise ValueError(
            f"it is one of {count} parts, whose names must end like -00001-of-{count:05}.gguf"
        )
    if (family := metadata["general.architecture"]) not in _FAMILIES:
        raise ValueError(f"its architecture is {family!r}; coopml knows {', '.join(_FAMILIES)}")
    tensors = {each.name: _tensor(each) for reader in readers for each in reader.tensors}
    config = _config(family, metadata, tensors.pop("rope_freqs.weight", None))
    sampling = {name: metadata.get(f"general.sampling.{key}") for key, name in _SAMPLING.items()}
    return Checkpoint(config, tensors, Tokenizer.from_gguf(metadata), sampling)


def _tensor(stored: gguf.ReaderTensor) -> Tensor:
    format = stored.tensor_type.name
    if format not in FLOATS and format not in nn.QuantizedLinear.FORMATS:
        known = ", ".join([*FLOATS, *nn.QuantizedLinear.FORMATS])
        raise ValueError(f"its tensor {stored.name} has the type {format}; coopml knows {known}")
    data = stored.data.view(cm.bfloat16) if format == "BF16" else stored.data
    return Tensor(data, format, tuple(stored.shape[::-1].tolist()))


def _config(family: str, metadata: dict[str, Any], divisors: Tensor | None) -> Config:
    own = {key.removeprefix(f"{family}."): value for key, value in metadata.items()}
    if own.get("expert_count"):
        raise ValueError("its architecture is a mixture of experts, which coopml does not run")
    width, heads, count = own["embedding_length"], own["attention.head_count"], own["block_count"]
    size = own.get("attention.key_length", width // heads)
    is_gemma = family == "gemma3"

    options = {
        "rope_type": "linear",
        "factor": own.get("rope.scale_linear", 1),
        "original_max_position_embeddings": own["context_length"],
        "partial_rotary_factor": own.get("rope.dimension_count", size) / size,
    }
    for key, name in _ROTARY_OPTIONS.items():
        if value := own.get(f"rope.scaling.{key}"):
            options[name] = "default" if value == "none" else value
    options["truncate"] = own.get("rope.scaling.yarn_truncate", True)
    rotary = scaled_rotary(size, own.get("rope.freq_base", 1e4), options)
    if divisors:  # Llama 3's scaling
        rotary = rotary._replace(frequencies=tuple(np.divide(rotary.frequencies, divisors.data)))
    rotary = rotary._replace(scale=rotary.scale * own.get("rope.scaling.attn_factor", 1))
    local = scaled_rotary(size, own.get("rope.freq_base_swa", 1e4), {}) if is_gemma else rotary

    window = own.get("attention.sliding_window")
    # A flag for each layer, or the period of those that see everything.
    pattern = own.get("attention.sliding_window_pattern", 6 if is_gemma else count + 1)

    def layer(n: int) -> Layer:
        if window and (pattern[n] if isinstance(pattern, list) else (n + 1) % pattern):
            return Layer(local, window)
        return Layer(None if family == "smollm3" and n % 4 == 3 else rotary, None)

    return Config(
        family,
        tuple(map(layer, layer_numbers(count))),
        width=width,
        hidden=own["feed_forward_length"],
        heads=heads,
        kv_heads=own.get("attention.head_count_kv", heads),
        head_size=size,
        context=own["context_length"],
        eps=float(own["attention.layer_norm_rms_epsilon"]),
        # Gemma 3 27B has a scale of its own, which its files do not record.
        attention_scale=(width / heads if is_gemma and count == 62 else size) ** -0.5,
        interleaved=family in ("llama", "smollm3"),
        logit_cap=own.get("final_logit_softcapping"),
    )


class _Reader(gguf.GGUFReader):
    """GGUFReader makes NumPy arrays of each item of a list, which takes seconds for a vocabulary.

    This one reads lists whole, and notices a file that ends too early.
    """

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._lists: dict[int, list[Any]] = {}
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ValueError(f"{path.name} is not a GGUF file")
        super().__init__(path)
        if self.byte_order != "I":
            raise ValueError("its byte order is not this machine's")

    def metadata(self) -> dict[str, Any]:
        return {
            name: self._lists[id(field.parts[-1])]
            if field.types == [GGUFValueType.ARRAY]
            else field.contents()
            for name, field in self.fields.items()
        }

    def _require(self, end: int) -> None:
        if end > len(self.data):
            raise ValueError(
                f"{self._name} is truncated: it has {len(self.data):,} bytes, and needs at least "
                f"{end:,}"
            )

    def _get(
        self, offset: int, dtype: Any, count: int = 1, override_order: Any = None
    ) -> NDArray[Any]:
        self._require(int(offset) + int(count) * np.dtype(dtype).itemsize)
        return np.asarray(super()._get(offset, dtype, count, override_order))

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        for field in fields:
            if (number := field.parts[4][0]) not in gguf.GGML_QUANT_SIZES:
                raise ValueError(f"its tensor {field.name} has the unknown type {number}")
        super()._build_tensors(start_offs, fields)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind = GGUFValueType(self._get(orig_offs, np.uint32)[0])
        count, end = int(self._get(orig_offs + 4, np.uint64)[0]), orig_offs + 12
        if kind == GGUFValueType.STRING:
            items, end = self._strings(end, count)
        else:
            numbers = self._get(end, self.gguf_scalar_to_np[kind], count)
            items, end = numbers.tolist(), end + numbers.nbytes
        whole = self._get(orig_offs, np.uint8, end - orig_offs)
        self._lists[id(whole)] = items
        return len(whole), [whole], [0], [GGUFValueType.ARRAY]

    def _strings(self, end: int, count: int) -> tuple[list[str], int]:
        self._require(end + 8 * count)
        data: Any = self.data.base  # The mmap, whose slices are the quickest to decode.
        length_at, items = struct.Struct("=Q").unpack_from, []
        last = len(data) - 8
        for _ in range(count):
            if end > last:
                self._require(end + 8)
            start = end + 8
            end = start + length_at(data, end)[0]
            items.append(data[start:end].decode("utf-8", "replace"))
        return items, end
