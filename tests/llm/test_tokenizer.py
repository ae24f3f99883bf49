"""Tokenizers from GGUF metadata and from folders, and chat templates."""

import datetime
import itertools
import json
import random

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from coopml.llm import _vocabulary
from coopml.llm._tokenizer import Tokenizer
from vocabularies import CHATML, CONTROL, TEXTS, UNSEEN, USER_DEFINED, byte_level, sentencepiece

HI = [{"role": "user", "content": "Hi"}]
_random = random.Random(0)
MIXED = [*TEXTS, UNSEEN] + [
    "".join(_random.choices([*" ".join(TEXTS).split(" "), *"    \n"], k=30)) for _ in range(10)
]


@pytest.fixture(params=[0, 1000], ids=["whole", "for each text"])
def _both_indexes(request, monkeypatch):
    monkeypatch.setattr(_vocabulary, "_SHORT_TEXTS", request.param)


def ids_of(metadata):
    return {token: i for i, token in enumerate(metadata["tokenizer.ggml.tokens"])}


def merge_greedily(symbols, rank):
    """BPE by its definition: join the best pair of neighbours, the leftmost of equals."""
    symbols = list(symbols)
    while True:
        ranks = [rank(*pair) for pair in itertools.pairwise(symbols)]
        if not (choices := [(r, i) for i, r in enumerate(ranks) if r is not None]):
            return symbols
        _, i = min(choices)
        symbols[i : i + 2] = [symbols[i] + symbols[i + 1]]


def spelled(word):
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return spell.pre_tokenize_str(word)[0][0]


@pytest.mark.usefixtures("_both_indexes")
@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", "It|'s| 3|.|14159|,| WE|'|LL| camelCaseHTTPServer| //|\n|/|\n   | 1234567890"),
        ("smollm", "It|'s| |3|.|1|4|,| WE|'|LL| //|\n|/|\n    |1|2| x|4|2"),
        ("llama-bpe", "It|'s| |3|.|141|59|,| WE|'LL| //\n|/|   | |123|456|789|0| indented|()\n"),
        ("qwen2", "It|'s| |3|.|1|4|,| WE|'LL| camelCaseHTTPServer| //\n|/|   | indented|()\n"),
        ("tekken", "It|'s| |3|.|1|4|,| WE|'LL| camel|Case|HTTPServer| //\n/|  | indented| नमस्ते"),
    ],
)
def test_byte_level_bpe_merges_within_each_word(pre, words):
    metadata = byte_level(pre)
    ids = ids_of(metadata)
    ranks = {merge: rank for rank, merge in enumerate(metadata["tokenizer.ggml.merges"])}
    expected = []
    for word in map(spelled, words.split("|")):
        whole = pre in ("llama-bpe", "tekken") and word in ids
        expected += [word] if whole else merge_greedily(word, lambda a, b: ranks.get(f"{a} {b}"))
    encoded = Tokenizer.from_gguf(metadata).encode(words.replace("|", ""), bos=False)
    assert encoded == [ids[token] for token in expected]


@pytest.mark.usefixtures("_both_indexes")
@pytest.mark.parametrize("prefix", [True, False])
def test_sentencepiece_merges_by_score_and_falls_back_to_bytes(prefix):
    metadata = sentencepiece(add_space_prefix=prefix)
    ids, scores = ids_of(metadata), metadata["tokenizer.ggml.scores"]
    tokenizer = Tokenizer.from_gguf(metadata)
    for text in filter(None, MIXED):
        letters = (" " * prefix + text).replace(" ", "▁")
        expected = [1]
        for x in merge_greedily(
            letters, lambda a, b: -scores[ids[a + b]] if a + b in ids else None
        ):
            expected += [ids[x]] if x in ids else [ids[f"<0x{byte:02X}>"] for byte in x.encode()]
        assert tokenizer.encode(text) == expected, text


@pytest.mark.usefixtures("_both_indexes")
@pytest.mark.parametrize("make", [byte_level, sentencepiece])
def test_text_comes_back(make):
    tokenizer = Tokenizer.from_gguf(make())
    for text in MIXED:
        assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.usefixtures("_both_indexes")
@pytest.mark.parametrize("make", [byte_level, sentencepiece])
def test_added_tokens_are_found_whole_and_only_the_user_defined_are_text(make):
    metadata = make(add_space_prefix=False)
    ids, tokenizer = ids_of(metadata), Tokenizer.from_gguf(metadata)
    parts = ["<|im_start|>", "a", *USER_DEFINED, "b", "<|im_end|>"]
    encoded = tokenizer.encode("".join(parts), bos=False)
    assert encoded == [ids[part] for part in parts]
    assert tokenizer.decode([*encoded, ids["[PAD]"], len(ids) + 3]) == "a<think><é Ġ>b"
    assert ids["[PAD]"] not in tokenizer.encode("[PAD]")


@pytest.mark.usefixtures("_both_indexes")
def test_the_space_prefix_follows_each_control_token():
    tokenizer = Tokenizer.from_gguf(sentencepiece())
    hello = tokenizer.encode("Hello", bos=False)
    assert tokenizer.encode("Hello</s>Hello") == [1, *hello, 2, *hello]


@pytest.mark.parametrize(
    ("metadata", "wanted"),
    [
        (byte_level("llama-bpe"), True),
        (byte_level("llama-bpe", add_bos_token=False), False),
        (byte_level("qwen2"), False),
        (byte_level("qwen2", add_bos_token=True), True),
        (sentencepiece(), True),
    ],
)
def test_bos_comes_once_if_the_model_wants_it(metadata, wanted):
    tokenizer = Tokenizer.from_gguf(metadata)
    assert tokenizer.encode("") == [1] * wanted
    assert tokenizer.encode("a", bos=False).count(1) == 0
    assert tokenizer.encode("<s>a").count(1) == 1
    assert tokenizer.encode_chat(HI).count(1) == wanted
    own = Tokenizer.from_gguf(metadata | {"tokenizer.chat_template": "{{ bos_token }}" + CHATML})
    assert own.encode_chat(HI).count(1) == 1


def test_the_end_of_a_turn_stops_even_where_the_file_calls_it_text():
    metadata = sentencepiece(eot_token_id=3)
    end = ids_of(metadata)["<|im_end|>"]
    metadata["tokenizer.ggml.token_type"][end] = 1
    tokenizer = Tokenizer.from_gguf(metadata)
    assert tokenizer.stop_ids == {2, 3, end}
    assert tokenizer.encode("<|im_end|>") == [1, end]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "rwkv"}, "the tokenizer 'rwkv' is not supported"),
        ({"pre": "poro-chat"}, "the pre-tokenizer 'poro-chat' .* qwen2"),
        ({"pre": None}, "lacks tokenizer.ggml.pre"),
        ({"merges": None}, "lacks tokenizer.ggml.merges"),
        ({"merges": ["no such"]}, "merges is damaged"),
        ({"merges": ["a b c"]}, "merges is damaged"),
        ({"token_type": [1, 1]}, "token_type has 2 entries for"),
        ({"model": "llama"}, "lacks tokenizer.ggml.scores"),
    ],
)
def test_a_vocabulary_that_cannot_be_used_is_named(changes, message):
    metadata = byte_level() | {f"tokenizer.ggml.{name}": value for name, value in changes.items()}
    with pytest.raises(ValueError, match=message):
        Tokenizer.from_gguf(metadata).encode("long " * 1000)


def test_text_must_be_text():
    tokenizer = Tokenizer.from_gguf(byte_level())
    with pytest.raises(TypeError, match="must be a str, not bytes"):
        tokenizer.encode(b"a")
    with pytest.raises(ValueError, match="surrogates"):
        tokenizer.encode("\ud83d")


def test_a_model_without_a_tokenizer_has_no_text(tmp_path):
    for none in (
        Tokenizer.from_gguf({"tokenizer.ggml.model": "none"}),
        Tokenizer.from_folder(tmp_path),
    ):
        assert not none.stop_ids
        for use, argument in (none.encode, "a"), (none.decode, [1]), (none.encode_chat, HI):
            with pytest.raises(ValueError, match="has no tokenizer"):
                use(argument)


def save_folder(folder, kind, **files):
    """Writes a tokenizer as transformers would, and returns it."""
    learner = tokenizers.Tokenizer(models.BPE(byte_fallback=kind == "sentencepiece"))
    if kind == "sentencepiece":
        learner.normalizer = normalizers.Replace(" ", "▁")
        learner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        learner.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
        learner.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
        options = {"special_tokens": [*CONTROL, *(f"<0x{byte:02X}>" for byte in range(256))]}
    else:
        learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        learner.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        options = {"special_tokens": CONTROL, "initial_alphabet": alphabet}
    learner.train_from_iterator(TEXTS, tokenizers.trainers.BpeTrainer(**options))
    saved = json.loads(learner.to_str())
    del saved["added_tokens"][len(CONTROL) :]
    original = tokenizers.Tokenizer.from_str(json.dumps(saved))
    original.enable_truncation(4)
    original.save(str(folder / "tokenizer.json"))
    original.no_truncation()
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return original


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_a_folder_encodes_and_decodes_as_its_own_tokenizer(tmp_path, kind):
    original = save_folder(tmp_path, kind)
    tokenizer = Tokenizer.from_folder(tmp_path)
    for text in [*MIXED, "a<|im_end|>b"]:
        ids = original.encode(text).ids
        assert tokenizer.encode(text) == ids
        assert tokenizer.decode(ids) == original.decode(ids)


def test_a_folder_s_settings_name_bos_and_the_stop_tokens(tmp_path):
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "add_bos_token": True}
    ends = {"config": {"eos_token_id": 9}, "generation_config": {"eos_token_id": [10, 11]}}
    save_folder(tmp_path, "byte_level", tokenizer_config=config, **ends)
    tokenizer = Tokenizer.from_folder(tmp_path)
    assert tokenizer.encode("") == [0]
    assert tokenizer.stop_ids == {1, 3, 9, 10, 11}


def test_a_folder_s_chat_has_a_bos_only_from_its_template(tmp_path):
    for template, count in (CHATML, 0), ("{{ bos_token }}" + CHATML, 1):
        save_folder(tmp_path, "sentencepiece", tokenizer_config={"chat_template": template})
        assert Tokenizer.from_folder(tmp_path).encode_chat(HI).count(0) == count


def test_a_bos_spelled_like_sentencepiece_is_no_space_prefix(tmp_path):
    original, bos = save_folder(tmp_path, "byte_level"), "<begin▁of▁sentence>"
    original.add_special_tokens([bos])
    special = [(bos, original.token_to_id(bos))]
    original.post_processor = processors.TemplateProcessing(f"{bos} $A", None, special)
    original.save(str(tmp_path / "tokenizer.json"))
    tokenizer = Tokenizer.from_folder(tmp_path)
    assert tokenizer.decode(tokenizer.encode(" a")) == " a"


def test_a_folder_s_template_is_found_in_each_of_its_places(tmp_path):
    named = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": "list"}]
    for name, content, expected in [
        ("chat_template.json", json.dumps({"chat_template": "json"}), "json"),
        ("tokenizer_config.json", json.dumps({"chat_template": "config"}), "config"),
        ("tokenizer_config.json", json.dumps({"chat_template": named}), "list"),
        ("chat_template.jinja", "é", "é"),
    ]:
        save_folder(tmp_path, "byte_level")
        (tmp_path / name).write_text(content, encoding="utf-8")
        tokenizer = Tokenizer.from_folder(tmp_path)
        assert tokenizer.decode(tokenizer.encode_chat(HI)) == expected


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_damaged_file_is_named(tmp_path, name):
    save_folder(tmp_path, "byte_level")
    (tmp_path / name).write_text('{"version": ')
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        Tokenizer.from_folder(tmp_path)


def test_other_kinds_of_tokenizer_are_refused(tmp_path):
    other = tokenizers.Tokenizer(models.WordPiece({"[UNK]": 0}))
    other.decoder = decoders.WordPiece()
    other.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(ValueError, match="its decoder is WordPiece"):
        Tokenizer.from_folder(tmp_path)


def chat_text(template, messages=HI, **variables):
    tokenizer = Tokenizer.from_gguf(byte_level("qwen2") | {"tokenizer.chat_template": template})
    return tokenizer.decode(tokenizer.encode_chat(messages, **variables))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (CHATML, "user\nHi\nassistant\n"),
        ("  {% if true %}\na\n  {% endif %}\nb", "a\nb"),
        ("{{ {'b': 'é<', 'a': 1} | tojson }}", '{"b": "é<", "a": 1}'),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("{% for i in range(3) %}{{ i }}{% break %}{% endfor %}", "0"),
        ("{% generation %}{{ messages[0].content }}{% endgeneration %}!", "Hi!"),
        ("{{ tools is none }} {{ eos_token[1:] }} {{ enable_thinking }}", "True /s> False"),
    ],
)
def test_templates_have_what_they_expect(template, expected):
    assert chat_text(template, enable_thinking=False) == expected


def test_templates_know_the_date():
    before = datetime.date.today()
    assert str(before) <= chat_text("{{ strftime_now('%F') }}") <= str(datetime.date.today())


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("\n{% for %}", "template is broken at line 2"),
        ("{{ raise_exception('roles must alternate') }}", "refuses .*: roles must alternate"),
        ("{{ 1 + messages }}", "template failed: TypeError"),
        ("{{ messages.__class__.__name__ }}", "SecurityError"),
        ("{{ messages[0].clear() }}", "SecurityError"),
        ("{% include 'other.jinja' %}", "no loader"),
    ],
)
def test_a_template_s_failure_is_explained(template, message):
    with pytest.raises(ValueError, match=message):
        chat_text(template)


@pytest.mark.parametrize(
    ("messages", "error", "message"),
    [
        ("Hi", TypeError, "must be a list like"),
        (HI[0], TypeError, "must be a list like"),
        ([], ValueError, "is empty"),
        ([*HI, "Hi"], TypeError, "message 1 must be like"),
        ([{"role": "user", "text": "Hi"}], ValueError, "message 0 needs 'role' and 'content'"),
    ],
)
def test_messages_are_checked(messages, error, message):
    with pytest.raises(error, match=message):
        chat_text(CHATML, messages)
