"""Loading a model, whose description and size are checked before anything is uploaded."""

import math
import operator
import os
import warnings
from pathlib import Path

from tqdm.auto import tqdm

import coopml as cm

from ._attention import cache_shape
from ._checkpoint import Checkpoint
from ._decoder import Decoder
from ._folder import read_folder
from ._gguf import read_gguf
from ._model import Model
from ._sources import locate
from ._transformer import Transformer
from ._weights import Weights

_USUAL_CONTEXT = 4096


def load(
    source: str | os.PathLike[str],
    *,
    context: int | None = None,
    bits: int | None = None,
    device: cm.Device | int | str | None = None,
    progress: bool = False,
) -> Model:
    """Load a GGUF file, a Hugging Face folder, or a name on the hub: `"owner/name:Q4_K_M"`.

    `context` is the most tokens of a conversation: by default 4,096, or the model's own limit if
    that is less. `bits=4` or `8` rounds float weights as they load. `progress` shows bars.
    """
    if bits not in (None, 4, 8):
        raise ValueError(f"bits must be 4, 8 or None, not {bits!r}")
    if context is not None and operator.index(context) < 1:
        raise ValueError(f"context must be positive, not {context}")
    path = locate(source, progress)
    checkpoint = _read(path)
    config, tensors = checkpoint.config, checkpoint.tensors
    context = int(context or min(config.context, _USUAL_CONTEXT))

    total = sum(tensor.data.nbytes for tensor in tensors.values())
    with tqdm(
        desc="loading", total=total, unit="B", unit_scale=True, leave=False, disable=not progress
    ) as bar:
        weights = Weights(tensors, bits, cm.get_device(device), bar.update)
        cache = math.prod(cache_shape(config, 1, context)) * weights.dtype.itemsize
        _check_room(path, weights.sizes(), [cache] * len(config.layers), weights.device)
        network = Transformer(config, weights)
    cm.empty_cache(weights.device)  # Converting weights leaves memory that nothing else will use.
    if context > config.context:
        warnings.warn(
            f"the context of {context} is beyond the model's own, {config.context}", stacklevel=2
        )
    decoder = Decoder(network, context, tensors["token_embd.weight"].shape[0])
    return Model(decoder, checkpoint.tokenizer)


def _read(path: Path) -> Checkpoint:
    try:
        return read_folder(path) if path.is_dir() else read_gguf(path)
    except KeyError as error:
        raise ValueError(f"cannot load {path}: its description lacks {error}") from None
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (TypeError, AttributeError, IndexError, ArithmeticError) as error:
        raise ValueError(f"cannot load {path}: its description is damaged ({error})") from error


def _check_room(path: Path, weights: list[int], caches: list[int], device: cm.Device) -> None:
    memory, most = device.memory(), device.limits["max_allocation"]
    if sum(weights + caches) > memory.total - memory.in_use:
        raise MemoryError(
            f"{path} is too large for {device.name}: its weights need {_size(sum(weights))} and "
            f"its cache {_size(sum(caches))}, but {_size(memory.total - memory.in_use)} of memory "
            "is free. Use fewer bits a weight, or a shorter context"
        )
    if (largest := max(weights + caches)) > most:
        raise MemoryError(
            f"{path} is too large for {device.name}: it needs an array of {_size(largest)}, and "
            f"the limit is {_size(most)}. Use fewer bits a weight, or a shorter context"
        )


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 10) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB"
