"""Text from ids, a token at a time."""

import random

import pytest

from coopml.llm._stream import TextStream
from coopml.llm._tokenizer import Tokenizer
from vocabularies import TEXTS, UNSEEN, byte_level, sentencepiece


@pytest.fixture(scope="module", params=[byte_level, sentencepiece])
def tokenizer(request):
    return Tokenizer.from_gguf(request.param())


def pieces(tokenizer, ids, stop=(), context=()):
    stream = TextStream(tokenizer, stop, context)
    return [*map(stream.push, ids), stream.finish()], stream.stopped


def by_letter(tokenizer, text):
    ids = {tokenizer.piece(i): i for i in tokenizer.tokens}
    return [ids[bytes([byte])] for byte in text.encode()]


def test_pieces_are_whole_characters_and_add_up_to_the_text(tokenizer):
    for text in [*TEXTS, UNSEEN, "\ufffd itself"]:
        assert "".join(pieces(tokenizer, tokenizer.encode(text))[0]) == text
    assert pieces(tokenizer, by_letter(tokenizer, "é🦙"))[0] == ["", "é", "", "", "", "🦙", ""]


def test_a_continuation_keeps_its_space_and_completes_a_character(tokenizer):
    text = f"Hello, world!  {UNSEEN} end"
    ids = tokenizer.encode(text)
    for cut in range(len(ids)):
        start = "".join(pieces(tokenizer, ids[:cut])[0])
        assert start + "".join(pieces(tokenizer, ids[cut:], context=ids[:cut])[0]) == text


def test_wrong_bytes_are_replaced_at_once_and_an_unfinished_character_is_dropped(tokenizer):
    lead, rest = by_letter(tokenizer, "é")
    ids = [rest, rest, lead, *by_letter(tokenizer, "a"), lead]
    assert pieces(tokenizer, ids)[0] == ["\ufffd", "\ufffd", "", "\ufffda", "", ""]


def test_only_the_start_of_a_stop_string_is_held_back(tokenizer):
    ids = by_letter(tokenizer, "xaabxab")
    assert pieces(tokenizer, ids, ["abc"]) == (["x", "", "a", "", "abx", "", "", "ab"], False)


def test_text_ends_before_the_first_stop_string(tokenizer):
    draw = random.Random(0)
    for _ in range(200):
        text, *stop = ("".join(draw.choices("lo,é", k=length)) for length in (20, 3, 3))
        found = [text.index(x) for x in stop if x in text]
        given, stopped = pieces(tokenizer, tokenizer.encode(text), stop)
        assert ("".join(given), stopped) == (text[: min(found, default=None)], bool(found))


def test_a_control_token_can_be_a_stop_string(tokenizer):
    given, stopped = pieces(tokenizer, tokenizer.encode("a<<|im_start|>b"), "<|im_start|>")
    assert ("".join(given), stopped) == ("a<", True)


@pytest.mark.parametrize("stop", [[""], [3]])
def test_stop_strings_are_checked(tokenizer, stop):
    with pytest.raises(ValueError, match="stop must hold strings"):
        TextStream(tokenizer, stop)
