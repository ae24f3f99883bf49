"""Loading a model, whose description and size are checked before anything is uploaded."""

import dataclasses
import operator
import os
import warnings
from pathlib import Path

import coopml as cm

from ._attention import cache_sizes
from ._checkpoint import Checkpoint
from ._decoder import Decoder
from ._folder import read_folder
from ._gguf import read_gguf
from ._memory import check_room
from ._model import Model
from ._sources import locate
from ._transformer import Transformer
from ._weights import Weights

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # A notebook then gets a bar of text.
    from tqdm.auto import tqdm

_USUAL_CONTEXT = 4096


def load(
    source: str | os.PathLike[str],
    *,
    context: int | None = None,
    bits: int | None = None,
    chat_template: str | None = None,
    device: cm.Device | int | str | None = None,
    progress: bool = False,
) -> Model:
    """Load a GGUF file, a Hugging Face folder, or a name on the hub: `"owner/name:Q4_K_M"`.

    `context` is the most tokens of a conversation: by default 4,096, or the model's own limit if
    that is less. `bits=4` or `8` rounds float weights as they load. `chat_template` is Jinja
    source that replaces the model's own. The device is by default the default GPU, through Vulkan
    if Vulkan offers it. `progress` shows bars.
    """
    if bits not in (None, 4, 8):
        raise ValueError(f"bits must be 4, 8 or None, not {bits!r}")
    if context is not None and operator.index(context) < 1:
        raise ValueError(f"context must be positive, not {context}")
    if chat_template is not None and "messages" not in chat_template:
        raise ValueError(
            f"a chat template is Jinja source that uses `messages`, not {chat_template!r:.60}"
        )
    path = locate(source, progress)
    checkpoint = _read(path)
    config, tensors = checkpoint.config, checkpoint.tensors
    context = int(context or min(config.context, _USUAL_CONTEXT))

    total = sum(tensor.data.nbytes for tensor in tensors.values())
    with tqdm(
        desc="loading", total=total, unit="B", unit_scale=True, leave=False, disable=not progress
    ) as bar:
        weights = Weights(tensors, bits, _choose_device(device), bar.update)
        caches = cache_sizes(config, 1, context, weights.dtype.itemsize)
        advice = "Use fewer bits a weight, or a shorter context"
        check_room(weights.device, str(path), {"weights": weights.sizes(), "cache": caches}, advice)
        network = Transformer(config, weights)
    cm.empty_cache(weights.device)  # Converting weights leaves memory that nothing else will use.
    if context > config.context:
        warnings.warn(
            f"the context of {context} is beyond the model's own, {config.context}", stacklevel=2
        )
    decoder = Decoder(network, context, tensors["token_embd.weight"].shape[0])
    template = chat_template or checkpoint.tokenizer.template
    tokenizer = dataclasses.replace(checkpoint.tokenizer, template=template)
    return Model(decoder, tokenizer, checkpoint.sampling)


def _choose_device(which: cm.Device | int | str | None) -> cm.Device:
    """A token takes hundreds of launches, and each costs the host less through Vulkan."""
    device = cm.get_device(which)
    if which is not None:
        return device
    # Only the two devices of one GPU share an index.
    return next((twin for twin in cm.devices("vulkan") if twin.index == device.index), device)


def _read(path: Path) -> Checkpoint:
    try:
        return read_folder(path) if path.is_dir() else read_gguf(path)
    except KeyError as error:
        raise ValueError(f"cannot load {path}: its description lacks {error}") from None
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (TypeError, AttributeError, IndexError, ArithmeticError) as error:
        raise ValueError(f"cannot load {path}: its description is damaged ({error})") from error
