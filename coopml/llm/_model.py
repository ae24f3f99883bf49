"""A loaded language model, as its user sees it."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from typing import Any

import coopml as cm

from ._decoder import Decoder, Step
from ._sampling import Sampling
from ._stream import TextStream
from ._tokenizer import Tokenizer


class Model:
    """A language model on a device, which `load` makes. Any thread may use it."""

    def __init__(self, decoder: Decoder, tokenizer: Tokenizer, sampling: Mapping[str, Any]) -> None:
        self._decoder, self._tokenizer, self._sampling = decoder, tokenizer, sampling

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its continuation may have together."""
        return self._decoder.context

    @property
    def vocabulary_size(self) -> int:
        """The number of token ids."""
        return self._decoder.vocabulary

    @property
    def device(self) -> cm.Device:
        """Where its weights are."""
        return self._decoder.network.device

    def __repr__(self) -> str:
        config = self._decoder.network.config
        return (
            f"<coopml.llm.Model {config.family}: {len(config.layers)} layers of width "
            f"{config.width}, context {self.context}, on {self.device.name}>"
        )

    def _repr_html_(self) -> str:
        config = self._decoder.network.config
        sizes = {
            "layers": len(config.layers),
            "width": config.width,
            "feed-forward width": config.hidden,
            "heads": config.heads,
            "key and value heads": config.kv_heads,
            "vocabulary": self.vocabulary_size,
            "context": self.context,
        }
        table = [[*sizes], [f"{size:,}" for size in sizes.values()]]
        facts = {"family": config.family, "on": self.device.name}
        return cm.html_summary("Language model", facts, table)

    def encode(self, text: str, *, bos: bool = True) -> list[int]:
        """The text's token ids. With `bos`, they begin as the model expects a prompt to."""
        return self._tokenizer.encode(text, bos=bos)

    def encode_chat(
        self, messages: Sequence[Any], *, template_variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        """The token ids that `chat` reads for a conversation, up to where the reply starts."""
        return self._tokenizer.encode_chat(messages, **template_variables or {})

    def decode(self, ids: Iterable[int]) -> str:
        """The text of these token ids."""
        return self._tokenizer.decode(self._checked(ids))

    def logits(self, ids: Iterable[int]) -> cm.Array:
        """The float32 scores (tokens, vocabulary) for what follows each of these token ids."""
        ids = self._checked(ids)
        if len(ids) > self.context:
            raise self._too_long(ids)
        return self._decoder.logits(ids)

    def generate(
        self,
        prompt: str | Sequence[str],
        *,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        stream: bool = False,
        **sampling: Any,
    ) -> Any:
        """The text that continues a prompt, or a list of those for a list of prompts.

        It ends at the model's stop token, before a `stop` string, after `max_tokens`, or with a
        warning where the context is full. With `stream`, the result is a generator of its pieces,
        or of lists with a piece for each prompt. `sampling` takes `temperature=0.8`, `top_k=40`,
        `top_p=0.95`, `min_p=0.05`, `repetition_penalty=1.0` and `seed`. Values in the model's
        files replace these defaults, and None stands for the default.
        """
        is_single = isinstance(prompt, str)
        texts = [prompt] if isinstance(prompt, str) else list(prompt)
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a prompt must be a string; chat takes messages, and generate_ids ids")
        prompts = [self.encode(text) for text in texts]
        streams = self._streams(prompts, stop)
        steps = self._start(prompts, streams, max_tokens, None, sampling)
        return _text(steps, streams, is_single, stream)

    def chat(
        self,
        messages: Sequence[Any],
        *,
        template_variables: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        stream: bool = False,
        **sampling: Any,
    ) -> Any:
        """The reply to messages such as `{"role": "user", "content": "Hi"}`.

        A list of conversations gives a list of replies. The options are those of `generate`. What
        the last call has read of the conversation is not read again. The model's chat template
        also gets `template_variables`, such as Qwen 3's `{"enable_thinking": False}`.
        """
        if isinstance(messages, str | Mapping):
            raise TypeError('chat takes a list of messages: [{"role": "user", "content": "Hi"}]')
        is_single = not (messages and isinstance(messages[0], list | tuple))
        prompts = [
            self.encode_chat(each, template_variables=template_variables)
            for each in ([messages] if is_single else messages)
        ]
        streams = self._streams([[]] * len(prompts), stop)
        steps = self._start(prompts, streams, max_tokens, None, sampling)
        return _text(steps, streams, is_single, stream)

    def generate_ids(
        self,
        prompts: Iterable[Iterable[int]],
        *,
        max_tokens: int | None = None,
        stop_ids: Collection[int] | None = None,
        **sampling: Any,
    ) -> Generator[Step, None, None]:
        """For each step, a list with each prompt's next id, or None once that has finished.

        `stop_ids` replaces the model's stop tokens. The other options are those of `generate`.
        """
        return self._start(prompts, [], max_tokens, stop_ids, sampling)

    def _start(
        self,
        prompts: Iterable[Iterable[int]],
        streams: list[TextStream],
        max_tokens: int | None,
        stop_ids: Collection[int] | None,
        sampling: Mapping[str, Any],
    ) -> Generator[Step, None, None]:
        """Checks everything now, and computes nothing until the first step is asked for."""
        checked = [self._checked(prompt) for prompt in prompts]
        for ids in checked:
            if not ids:
                raise ValueError("a prompt needs at least one token")
            if len(ids) >= self.context:
                raise self._too_long(ids)
        max_tokens = self.context if max_tokens is None else operator.index(max_tokens)
        if max_tokens < 0:
            raise ValueError(f"max_tokens must be 0 or more, not {max_tokens}")
        if stop_ids is None:
            stop_ids = self._tokenizer.stop_ids
        options = Sampling.from_options(self._sampling, sampling)
        steps = self._decoder.generate(checked, max_tokens, options, stop_ids)
        return self._warn_if_cut(steps, checked, streams, max_tokens)

    def _warn_if_cut(
        self,
        steps: Generator[Step, None, None],
        prompts: list[list[int]],
        streams: list[TextStream],
        max_tokens: int,
    ) -> Generator[Step, None, None]:
        with contextlib.closing(steps):
            for count, step in enumerate(steps, 1):
                yield step
                for n, id in enumerate(step):
                    is_full = id is not None and len(prompts[n]) + count == self.context
                    # A text that has met a stop string runs on, unread, beside the others.
                    if is_full and count < max_tokens and not (streams and streams[n].stopped):
                        warnings.warn(
                            f"the reply was cut short after {count} tokens, since the context of "
                            f"{self.context} is full. Load the model with a larger context",
                            stacklevel=2,
                        )

    def _streams(
        self, contexts: list[list[int]], stop: str | Sequence[str] | None
    ) -> list[TextStream]:
        return [TextStream(self._tokenizer, stop or (), ids) for ids in contexts]

    def _checked(self, ids: Any) -> list[int]:
        try:
            ids = [*map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids)]
        except TypeError as error:
            raise TypeError(f"token ids must be a list of integers ({error})") from None
        for id in min(ids, default=0), max(ids, default=0):
            if not 0 <= id < self.vocabulary_size:
                raise IndexError(
                    f"the id {id} is out of range: there are ids 0 to {self.vocabulary_size - 1}"
                )
        return list(ids)

    def _too_long(self, ids: list[int]) -> ValueError:
        return ValueError(
            f"a prompt of {len(ids)} tokens leaves no room in the context of {self.context}. "
            "Shorten it, or load the model with a larger context"
        )


def _text(
    steps: Generator[Step, None, None], streams: list[TextStream], is_single: bool, stream: bool
) -> Any:
    pieces = _pieces(steps, streams)
    if stream:
        return _firsts(pieces) if is_single else pieces
    texts = ["".join(each) for each in zip([""] * len(streams), *pieces, strict=True)]
    return texts[0] if is_single else texts


def _pieces(
    steps: Generator[Step, None, None], streams: list[TextStream]
) -> Generator[list[str], None, None]:
    with contextlib.closing(steps):
        for step in steps:
            pieces = [
                "" if id is None or text.stopped else text.push(id)
                for id, text in zip(step, streams, strict=True)
            ]
            if any(pieces):
                yield pieces
            if all(id is None or text.stopped for id, text in zip(step, streams, strict=True)):
                break
    if any(pieces := [text.finish() for text in streams]):
        yield pieces


def _firsts(pieces: Generator[list[str], None, None]) -> Generator[str, None, None]:
    with contextlib.closing(pieces):
        for (piece,) in pieces:
            yield piece
