"""A model's tokenizer: text and conversations to ids, and ids to text."""

import dataclasses
import json
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import tokenizers

from ._template import Messages, render
from ._vocabulary import BYTE_LETTERS, SPACE, Vocabulary

# Many files name only one of the tokens that end a reply.
_END_MARKERS = frozenset(
    ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>"]
)
_LETTER_BYTES = {letter: bytes([byte]) for byte, letter in BYTE_LETTERS.items()}
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Tokenizer:
    """`Tokenizer()` is that of a model without one, and raises on any use of text."""

    to_ids: Callable[[str], list[int]] | None = None  # Adds no BOS.
    tokens: Mapping[int, str] = dataclasses.field(default_factory=dict)
    added: frozenset[int] = frozenset()  # Found whole in the text, and spelled as they are there.
    control: frozenset[int] = frozenset()  # They stand for no text.
    stop_ids: frozenset[int] = frozenset()
    bos_id: int | None = None
    eos_id: int | None = None
    add_bos: bool = False
    chat_bos: bool = False  # llama.cpp adds a BOS that a template lacks, and transformers does not.
    byte_level: bool = False  # Otherwise tokens are spelled as in SentencePiece.
    space_prefix: bool = False  # Encoding puts a space before the text.
    template: str | None = None

    @classmethod
    def from_gguf(cls, metadata: Mapping[str, Any]) -> Self:
        if metadata.get("tokenizer.ggml.model", "none") in ("none", "no_vocab"):
            return cls()
        vocabulary = Vocabulary(metadata, _END_MARKERS)
        tokens = dict(enumerate(vocabulary.tokens))
        defaults = {} if vocabulary.byte_level else {"bos": 1, "eos": 2}
        bos, *ends = (
            metadata.get(f"tokenizer.ggml.{name}_token_id", defaults.get(name))
            for name in ("bos", "eos", "eot", "eom")
        )
        ends += [i for i in vocabulary.added if tokens[i] in _END_MARKERS]
        return cls(
            to_ids=vocabulary.encode,
            tokens=tokens,
            added=vocabulary.added,
            control=vocabulary.control,
            stop_ids=frozenset(i for i in ends if i in tokens),
            bos_id=bos if bos in tokens else None,
            eos_id=ends[0],
            add_bos=vocabulary.add_bos,
            chat_bos=True,
            byte_level=vocabulary.byte_level,
            space_prefix=vocabulary.space_prefix,
            template=metadata.get("tokenizer.chat_template"),
        )

    @classmethod
    def from_folder(cls, path: str | os.PathLike[str]) -> Self:
        folder = Path(path)
        ends = [*_end_ids(folder / "config.json"), *_end_ids(folder / "generation_config.json")]
        if not (file := folder / "tokenizer.json").exists():
            return cls(stop_ids=frozenset(ends))
        try:
            encoder = tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # The library raises nothing more specific.
            raise ValueError(f"cannot read {file}: {error}") from None
        # Fine-tuning scripts leave these set in the file.
        encoder.no_truncation()
        encoder.no_padding()
        decoder = repr(encoder.decoder)
        if "ByteLevel" not in decoder and SPACE not in decoder:
            raise ValueError(
                f"{file} is neither byte-level BPE nor SentencePiece: its decoder is {decoder}"
            )
        config = _json(folder / "special_tokens_map.json") | _json(folder / "tokenizer_config.json")
        bos, eos = (_named_id(encoder, config.get(f"{name}_token")) for name in ("bos", "eos"))
        sample = encoder.encode("a")
        starts_with_bos = sample.special_tokens_mask[:1] == [1]
        added = encoder.get_added_tokens_decoder()
        ends += [eos, *(i for i, token in added.items() if token.content in _END_MARKERS)]
        add_bos = config.get("add_bos_token")
        return cls(
            to_ids=lambda text: encoder.encode(text, add_special_tokens=False).ids,
            tokens={i: token for token, i in encoder.get_vocab().items()},
            added=frozenset(added),
            control=frozenset(i for i, token in added.items() if token.special),
            stop_ids=frozenset(i for i in ends if i is not None),
            bos_id=sample.ids[0] if starts_with_bos else bos,
            eos_id=eos,
            add_bos=starts_with_bos if add_bos is None else add_bos,
            byte_level="ByteLevel" in decoder,
            space_prefix=SPACE in "".join(encoder.encode("a", add_special_tokens=False).tokens),
            template=_template(folder, config),
        )

    def encode(self, text: str, *, bos: bool = True) -> list[int]:
        """The ids of a text, after one BOS if the model wants it. Control tokens are recognised."""
        if not isinstance(text, str):
            raise TypeError(f"the text must be a str, not {type(text).__name__}")
        text.encode()  # Names a lone surrogate, which the library would call a wrong type.
        ids = self._encoder()(text)
        if bos and self.add_bos and self.bos_id is not None and ids[:1] != [self.bos_id]:
            ids.insert(0, self.bos_id)
        return ids

    def encode_chat(self, messages: Messages, /, **variables: Any) -> list[int]:
        """The ids of a conversation, up to the model's reply. The template sees `variables`."""
        self._encoder()
        if not self.template:
            raise ValueError(
                "the model has no chat template. If it is a base model, continue a text with "
                "generate(), or take its instruct version. If it is a chat model, give it one with "
                "load(chat_template=), or coopml chat's --chat-template"
            )
        named = {"bos_token": self.bos_id, "eos_token": self.eos_id}
        names = {name: self.tokens.get(i, "") for name, i in named.items() if i is not None}
        return self.encode(render(self.template, messages, names | variables), bos=self.chat_bos)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of ids, without control tokens. Bytes that are not UTF-8 become U+FFFD."""
        self._encoder()
        text = b"".join(map(self.piece, ids)).decode(errors="replace")
        return text.removeprefix(" ") if self.space_prefix else text

    def piece(self, token_id: int) -> bytes:
        """The bytes that a token stands for, which may be part of a character."""
        token_id = operator.index(token_id)
        # A model's embedding often has more rows than there are tokens.
        token = "" if token_id in self.control else self.tokens.get(token_id, "")
        if not self.byte_level:
            byte = _BYTE_TOKEN.fullmatch(token)
            return bytes.fromhex(byte[1]) if byte else token.replace(SPACE, " ").encode()
        if token_id in self.added:
            return token.encode()
        return b"".join(_LETTER_BYTES.get(letter) or letter.encode() for letter in token)

    def _encoder(self) -> Callable[[str], list[int]]:
        if self.to_ids is None:
            raise ValueError(
                "the model has no tokenizer (a GGUF file's vocabulary, or a folder's "
                "tokenizer.json), so it works only on ids"
            )
        return self.to_ids


def _json(file: Path) -> dict[str, Any]:
    """The object in a file that is optional."""
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot read {file}: {error}") from None


def _end_ids(file: Path) -> list[Any]:
    ids = _json(file).get("eos_token_id")
    return ids if isinstance(ids, list) else [] if ids is None else [ids]


def _named_id(encoder: tokenizers.Tokenizer, token: str | dict[str, Any] | None) -> int | None:
    text = token["content"] if isinstance(token, dict) else token
    return None if text is None else encoder.token_to_id(text)


def _template(folder: Path, config: Mapping[str, Any]) -> str | None:
    """The chat template, from wherever a version of transformers saves it."""
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8")
    source = config.get("chat_template") or _json(folder / "chat_template.json").get(
        "chat_template"
    )
    if isinstance(source, list):
        return next((x["template"] for x in source if x["name"] == "default"), None)
    return source
