"""Tiny vocabularies as GGUF metadata, learned from text that tells tokenizers apart."""

import functools
import json

import tokenizers
from gguf import TokenType
from tokenizers import models, pre_tokenizers, trainers

TEXTS = [
    "Hello, world! It's 3.14159, isn't it? WE'LL see: camelCaseHTTPServer a/b //\n/",
    " a leading space,  two,   three,        eight, and one at the end ",
    "tabs\t\tand\nlines \n\n \r\n\n   indented()\n    1234567890 x42 ½ ٣٤٥",
    "Größe, naïve café, cafe\u0301; Привет, мир! Καλημέρα κόσμε",
    "你好，世界。こんにちは、안녕하세요 สวัสดีครับ",  # noqa: RUF001
    "مرحبا بالعالم שלום עולם नमस्ते दुनिया",
    "🦙 👩‍👩‍👧 🇳🇴\u00a0\u2003end",
    "",
]
UNSEEN = "Ⴀ 𓀀\x01"
CONTROL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
USER_DEFINED = ["<think>", "<é Ġ>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@functools.cache
def _learn(byte_level):
    """Tokens and merges. They run across words, so that a wrong cut into words gives wrong ids."""
    learner = tokenizers.Tokenizer(models.BPE())
    if byte_level:
        learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if byte_level else []
    trainer = trainers.BpeTrainer(
        initial_alphabet=alphabet, max_token_length=12, show_progress=False
    )
    texts = TEXTS if byte_level else [text.replace(" ", "▁") for text in TEXTS]
    learner.train_from_iterator(texts, trainer)
    model = json.loads(learner.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), model["merges"]


def _metadata(model, groups, **more):
    groups = [(TokenType.UNKNOWN, ["<unk>"]), (TokenType.CONTROL, CONTROL), *groups]
    groups += [(TokenType.USER_DEFINED, USER_DEFINED), (TokenType.UNUSED, ["[PAD]"])]
    fields = {
        "model": model,
        "tokens": [token for _, tokens in groups for token in tokens],
        "token_type": [int(kind) for kind, tokens in groups for _ in tokens],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    metadata = {f"tokenizer.ggml.{name}": value for name, value in (fields | more).items()}
    return metadata | {"tokenizer.chat_template": CHATML}


def byte_level(pre="llama-bpe", **more):
    tokens, merges = _learn(True)
    # No merge makes this token.
    normal = [*tokens, "Ġindented"]
    merges = [" ".join(pair) for pair in merges]
    return _metadata("gpt2", [(TokenType.NORMAL, normal)], pre=pre, merges=merges, **more)


def sentencepiece(**more):
    # As in Llama 2, runs of spaces come last, and share one score.
    runs = ["▁" * length for length in range(2, 7)]
    normal = [token for token in _learn(False)[0] if "▁▁" not in token] + runs
    in_bytes = [f"<0x{byte:02X}>" for byte in range(256)]
    metadata = _metadata("llama", [(TokenType.BYTE, in_bytes), (TokenType.NORMAL, normal)], **more)
    tokens = metadata["tokenizer.ggml.tokens"]
    scores = [-1e9 if token in runs else -float(i) for i, token in enumerate(tokens)]
    return metadata | {"tokenizer.ggml.scores": scores}
