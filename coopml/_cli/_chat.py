"""`coopml chat`."""

import argparse
import contextlib
import io
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import coopml as cm

from ._options import add_device_option

if TYPE_CHECKING:
    from ..llm import Model

_HELP = "Ctrl-C stops a reply, /clear starts a new conversation, and Ctrl-D or /exit leaves."

# Keywords of `Model.chat`, whose defaults hold for those not given.
_SAMPLING: dict[str, tuple[Any, str, str]] = {
    "max_tokens": (int, "N", "the most tokens in a reply"),
    "temperature": (float, "T", "divide the logits by this; 0 takes the likeliest token"),
    "top_k": (int, "K", "draw from so many of the likeliest tokens"),
    "top_p": (float, "P", "draw from the likeliest tokens that add up to this probability"),
    "min_p": (float, "P", "leave out tokens less likely than this share of the likeliest"),
    "repetition_penalty": (float, "R", "above 1, makes tokens that have appeared less likely"),
    "seed": (int, "N", "make the replies repeatable"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a GGUF file, a Hugging Face folder, or a name on the hub, as in owner/name:Q4_K_M",
    )
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument(
        "--context", type=int, metavar="N", help="the most tokens in a conversation"
    )
    parser.add_argument(
        "--bits", type=int, choices=[4, 8], help="round float weights to so many bits as they load"
    )
    parser.add_argument(
        "--chat-template", type=Path, metavar="FILE", help="a Jinja file to replace the model's own"
    )
    parser.add_argument(
        "--template-variable",
        type=_variable,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for the chat template, as in enable_thinking=false; may be repeated",
    )
    parser.add_argument("--no-progress", action="store_true", help="draw no progress bar")
    add_device_option(parser)
    sampling = parser.add_argument_group("sampling")
    for name, (kind, metavar, summary) in _SAMPLING.items():
        flag = "--" + name.replace("_", "-")
        sampling.add_argument(flag, type=kind, metavar=metavar, help=summary)
    sampling.add_argument(
        "--stop", metavar="TEXT", action="append", help="end a reply before this; may be repeated"
    )


def _variable(text: str) -> tuple[str, Any]:
    """The value is JSON, or else a string."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=VALUE")
    try:
        # As a string, Python's False would be true.
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value


def run(arguments: argparse.Namespace) -> int:
    try:
        from ..llm import load
    except ModuleNotFoundError as error:
        raise cm.CoopmlError(error) from None
    piped = None if sys.stdin.isatty() else _piped_message()
    template = arguments.chat_template and arguments.chat_template.read_text("utf-8-sig")
    model = load(
        arguments.model,
        context=arguments.context,
        bits=arguments.bits,
        chat_template=template,
        device=arguments.device,
        progress=sys.stderr.isatty() and not arguments.no_progress,
    )
    options = {name: getattr(arguments, name) for name in [*_SAMPLING, "stop"]}
    options["template_variables"] = dict(arguments.template_variable)
    conversation = _Conversation(model, arguments.system, options)
    if piped is None:
        _interact(conversation)
    else:
        conversation.answer(piped)
    return 0


class _Conversation:
    def __init__(self, model: "Model", system: str | None, options: dict[str, Any]) -> None:
        self.model, self.options = model, options
        self.system = [] if system is None else [{"role": "system", "content": system}]
        self.turns: list[dict[str, str]] = []  # The user's and the assistant's messages alternate.

    def start_reply(self, turns: list[dict[str, str]]) -> Any:
        return contextlib.closing(self.model.chat(self.system + turns, stream=True, **self.options))

    def answer(self, text: str) -> None:
        """Prints the reply. If that fails before it has begun, the conversation is unchanged."""
        turns = self._fit([*self.turns, {"role": "user", "content": text}])
        reply = []
        try:
            # A warning waits for the end of the reply's line.
            with warnings.catch_warnings(record=True) as held, self.start_reply(turns) as pieces:
                for piece in pieces:
                    reply.append(piece)
                    print(piece, end="", flush=True)
            reply.append("")  # Even an empty reply answers the message.
        finally:
            if reply:
                self.turns = [*turns, {"role": "assistant", "content": "".join(reply)}]
                print()
        for warning in held:
            warnings.warn(warning.message, stacklevel=1)

    def _fit(self, turns: list[dict[str, str]]) -> list[dict[str, str]]:
        """The newest turns, few enough to leave room for a reply."""
        context = self.model.context
        room = min(self.options["max_tokens"] or context, context // 4)
        if len(turns) == 1 or self._length(turns) <= context - room:
            return turns
        # Dropping turns invalidates the cache, so free enough for several more.
        kept = turns[2:]
        while len(kept) > 1 and self._length(kept) > context // 2:
            kept = kept[2:]
        if self._length(kept) < context:
            warnings.warn(
                f"the conversation has outgrown the context of {context:,} tokens, so its oldest "
                f"{len(turns) - len(kept)} messages are forgotten; --context gives more",
                stacklevel=1,
            )
        return kept

    def _length(self, turns: list[dict[str, str]]) -> int:
        variables = self.options["template_variables"]
        return len(self.model.encode_chat(self.system + turns, template_variables=variables))


def _interact(conversation: _Conversation) -> None:
    # Finds a bad option or template before anything is typed. No token is computed.
    with conversation.start_reply([{"role": "user", "content": "Hi"}]):
        pass
    warnings.simplefilter("always", UserWarning)  # The context can fill up more than once.
    print(_HELP, file=sys.stderr)
    for text in _typed_messages():
        if text == "/clear":
            conversation.turns = []
            continue
        try:
            conversation.answer(text)
        except KeyboardInterrupt:
            print("[stopped]", file=sys.stderr)
        except ValueError as error:
            print(f"coopml: error: {error}", file=sys.stderr)


def _typed_messages() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")  # Backspace can leave half of a character.
    with contextlib.suppress(ImportError):  # Windows has no readline, and edits lines itself.
        import readline

        # Several pasted lines are then one message.
        readline.parse_and_bind("set enable-bracketed-paste on")
    while True:
        try:
            print()
            text = input("> ").strip()
        except KeyboardInterrupt:
            print(f"\n{_HELP}", file=sys.stderr)
            continue
        except EOFError:
            print()
            return
        if text == "/exit":
            return
        if text:
            yield text


def _piped_message() -> str:
    text = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").strip()
    if not text:
        raise ValueError("standard input is empty, and is no terminal: pipe a message into it")
    return text
