"""Turning ids into text as they are generated."""

import codecs
from collections.abc import Sequence

from ._tokenizer import Tokenizer

_LONGEST_CHARACTER = 4  # In bytes, and so in tokens.


class TextStream:
    """Gives whole characters, and ends just before the first stop string.

    `context` is the ids whose text this one continues. Without any it starts a text, as a reply
    does, and so loses SentencePiece's space prefix.
    """

    def __init__(
        self, tokenizer: Tokenizer, stop: Sequence[str], context: Sequence[int] = ()
    ) -> None:
        self._stop = [stop] if isinstance(stop, str) else list(stop)
        if not all(isinstance(text, str) and text for text in self._stop):
            raise ValueError(f"stop must hold strings that are not empty, not {stop!r}")
        self.stopped = False
        self._tokenizer = tokenizer
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        before = b"".join(map(tokenizer.piece, context[-_LONGEST_CHARACTER:]))
        self._utf8.decode(before)
        self._prefix_is_next = tokenizer.space_prefix and not before

    def push(self, token_id: int) -> str:
        """The text that a token completes, less any end of it that may start a stop string."""
        if self.stopped:
            return ""
        if token_id in self._tokenizer.control and self._tokenizer.tokens[token_id] in self._stop:
            rest = self.finish()
            self.stopped = True
            return rest
        piece = self._tokenizer.piece(token_id)
        if piece and self._prefix_is_next:
            piece, self._prefix_is_next = piece.removeprefix(b" "), False
        text = self._held + self._utf8.decode(piece)
        if found := [text.index(stop) for stop in self._stop if stop in text]:
            self.stopped = True
            return text[: min(found)]
        starts = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stop))
        cut = next(starts, len(text))
        self._held = text[cut:]
        return text[:cut]

    def finish(self) -> str:
        """The text that was held back. A character that was cut short is left out."""
        rest, self._held = self._held, ""
        return "" if self.stopped else rest
