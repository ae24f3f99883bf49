"""The vocabulary in a GGUF file's metadata, rebuilt with the `tokenizers` library."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

SPACE = "▁"  # How SentencePiece spells a space.

# Byte-level BPE spells a byte as its Latin-1 character, or from U+0100 on if that is not visible.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = sorted(set(range(256)).difference(_VISIBLE))
BYTE_LETTERS = {byte: chr(byte) for byte in _VISIBLE} | {
    byte: chr(0x100 + place) for place, byte in enumerate(_INVISIBLE)
}

# GGUF's token types.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_LLAMA3 = rf"{_WORDS}|\p{{N}}{{1,3}}|{_SYMBOLS}|{_SPACES}"
_QWEN2 = rf"{_WORDS}|\p{{N}}|{_SYMBOLS}|{_SPACES}"
_TEKKEN = rf"{_CASED_WORDS}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"

# These come from tiktoken: a word that is a token is taken whole, and BOS is the default.
_TIKTOKEN = dict.fromkeys(["llama-bpe", "llama-v3", "llama3"], (_LLAMA3,)) | {"tekken": (_TEKKEN,)}
# The patterns that cut text into words, one after the other, by `tokenizer.ggml.pre`.
_PRE_TOKENIZERS: dict[str, Sequence[str]] = {
    **_TIKTOKEN,
    **dict.fromkeys(["dbrx", "smaug-bpe"], (_LLAMA3,)),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], (_QWEN2,)),
    **dict.fromkeys(["smollm", "starcoder", "refact"], (r"\p{N}", _GPT2)),
    "gpt-2": (_GPT2,),
}

# Indexing a large vocabulary delays the first token by half a second or more. So the first few
# short texts each get an index of only the tokens that they can hold, in a fifth of that time.
_SHORT_TEXT = 2048
_SHORT_TEXTS = 4
_CLUE = 8  # How many of a token's letters are looked for in the text.


class Vocabulary:
    """Turns text into ids as llama.cpp does, by byte-level BPE or by SentencePiece's BPE.

    `markers` are control tokens whatever type the file gives them.
    """

    def __init__(self, metadata: Mapping[str, Any], markers: frozenset[str]) -> None:
        kind = metadata["tokenizer.ggml.model"]
        if kind not in ("gpt2", "llama"):
            raise ValueError(
                f"the tokenizer {kind!r} is not supported: only 'gpt2' (byte-level BPE) and "
                "'llama' (SentencePiece) are"
            )
        self.byte_level = kind == "gpt2"
        self._pre = pre = _field(metadata, "pre") if self.byte_level else ""
        if self.byte_level and pre not in _PRE_TOKENIZERS:
            raise ValueError(
                f"the pre-tokenizer {pre!r} (tokenizer.ggml.pre) is not supported; "
                f"these are: {', '.join(sorted(_PRE_TOKENIZERS))}"
            )
        self.tokens: list[str] = _field(metadata, "tokens")
        count = len(self.tokens)
        self._merges = _field(metadata, "merges") if self.byte_level else []
        self._scores = [] if self.byte_level else _field(metadata, "scores", count)
        self.space_prefix = not self.byte_level and metadata.get(
            "tokenizer.ggml.add_space_prefix", True
        )
        self.add_bos = metadata.get(
            "tokenizer.ggml.add_bos_token", not self.byte_level or pre in _TIKTOKEN
        )
        self._types = {
            i: _CONTROL if token in markers else kind
            for i, (token, kind) in enumerate(
                zip(self.tokens, _field(metadata, "token_type", count), strict=True)
            )
            if kind != _NORMAL or token in markers
        }
        self.added = self._of_type(_UNKNOWN, _CONTROL, _USER_DEFINED)
        self.control = self._of_type(_UNKNOWN, _CONTROL, _UNUSED)
        self._short_texts_left = _SHORT_TEXTS

    def encode(self, text: str) -> list[int]:
        if self._short_texts_left > 0 and len(text) <= _SHORT_TEXT:
            self._short_texts_left -= 1
            encoder = self._for_text(text)
        else:
            self._short_texts_left = 0
            encoder = self._whole
        ids: list[int] = encoder.encode(text).ids
        return ids

    def _of_type(self, *types: int) -> frozenset[int]:
        return frozenset(i for i, kind in self._types.items() if kind in types)

    @functools.cached_property
    def _whole(self) -> tokenizers.Tokenizer:
        return self._build({token: i for i, token in enumerate(self.tokens)}, self._merges)

    def _for_text(self, text: str) -> tokenizers.Tokenizer:
        """A tokenizer that lacks most tokens, but none that occurs in `text`."""
        if self.byte_level:
            letters = text.encode().decode("latin-1").translate(BYTE_LETTERS)
        else:
            letters = text.replace(" ", SPACE)
        clues = {letters[i : i + n] for i in range(len(letters) + 1) for n in range(_CLUE + 1)}
        # A token's first letter may be the space prefix, which the text does not have.
        ids = {token: i for i, token in enumerate(self.tokens) if token[1 : 1 + _CLUE] in clues}
        ids |= {self.tokens[i]: i for i in self._of_type(_BYTE)}
        ids |= {self.tokens[i]: i for i in self.added if self.tokens[i] in text}
        possible = {" ".join(pair) for token in ids for pair in _halves(token, ids)}
        return self._build(ids, [merge for merge in self._merges if merge in possible])

    def _build(self, ids: dict[str, int], merges: list[str]) -> tokenizers.Tokenizer:
        encoder = self._byte_level(ids, merges) if self.byte_level else self._sentencepiece(ids)
        added = (self.tokens[i] for i in self.added)
        encoder.add_tokens([tokenizers.AddedToken(x, normalized=False) for x in added if x in ids])
        return encoder

    def _byte_level(self, ids: dict[str, int], merges: list[str]) -> tokenizers.Tokenizer:
        pairs: list[Any] = [tuple(merge.split(" ")) for merge in merges]
        try:
            model = models.BPE(ids, pairs, ignore_merges=self._pre in _TIKTOKEN)
        except Exception as error:  # The library raises nothing more specific.
            raise ValueError(f"tokenizer.ggml.merges is damaged: {error}") from None
        encoder = tokenizers.Tokenizer(model)
        patterns = map(tokenizers.Regex, _PRE_TOKENIZERS[self._pre])
        encoder.pre_tokenizer = pre_tokenizers.Sequence(
            [
                *(pre_tokenizers.Split(pattern, "isolated") for pattern in patterns),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        return encoder

    def _sentencepiece(self, ids: dict[str, int]) -> tokenizers.Tokenizer:
        # SentencePiece lists no merges: it joins the neighbours whose token has the best score.
        # Runs of spaces share one score, and there it grows the leftmost, so longer ones go first.
        best_first = sorted(ids, key=lambda token: (-self._scores[ids[token]], -len(token)))
        pairs = [pair for token in best_first for pair in _halves(token, ids)]
        encoder = tokenizers.Tokenizer(models.BPE(ids, pairs, byte_fallback=True))
        prefix = [normalizers.Prepend(SPACE)] if self.space_prefix else []
        encoder.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", SPACE)])
        return encoder


def _halves(token: str, ids: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Every way to cut a token into two others, the longest left part first."""
    for cut in range(len(token) - 1, 0, -1):
        if token[:cut] in ids and token[cut:] in ids:
            yield token[:cut], token[cut:]


def _field(metadata: Mapping[str, Any], name: str, count: int | None = None) -> Any:
    value = metadata.get(key := f"tokenizer.ggml.{name}")
    if value is None:
        raise ValueError(f"the file's tokenizer lacks {key}; convert the model again")
    if count not in (None, len(value)):
        raise ValueError(f"{key} has {len(value):,} entries for {count:,} tokens")
    return value
