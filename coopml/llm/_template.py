"""Chat templates. They come with a model's files, so they run only in Jinja's sandbox."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2.ext
import jinja2.parser
import jinja2.sandbox

Messages = Sequence[Mapping[str, Any]]


def render(source: str, messages: Messages, variables: Mapping[str, Any]) -> str:
    """The text of a conversation, up to where the model's reply starts."""
    _check(messages)
    defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
    try:
        return _compile(source).render({**defaults, **variables}, messages=list(messages))
    except _RefusedError as error:
        raise ValueError(f"the model's chat template refuses these messages: {error}") from None
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(
            f"the model's chat template is broken at line {error.lineno}: {error.message}"
        ) from None
    except Exception as error:  # A template is a program, and can fail in any way.
        raise ValueError(
            f"the model's chat template failed: {type(error).__name__}: {error}"
        ) from None


def _check(messages: Messages) -> None:
    example = '{"role": "user", "content": "Hi"}'
    if isinstance(messages, str) or not isinstance(messages, Sequence):
        raise TypeError(f"messages must be a list like [{example}], not {type(messages).__name__}")
    if not messages:
        raise ValueError("messages is empty")
    for place, message in enumerate(messages):
        if not isinstance(message, Mapping):
            raise TypeError(f"message {place} must be like {example}, not {type(message).__name__}")
        # A template would leave out what is missing, without a word.
        if "role" not in message or not message.keys() & {"content", "tool_calls"}:
            raise ValueError(f"message {place} needs 'role' and 'content', and has {list(message)}")


@functools.lru_cache(maxsize=8)
def _compile(source: str) -> jinja2.Template:
    """Compiles with the settings and the names that templates expect from transformers."""
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
    )
    # Jinja's own filter escapes HTML and sorts keys.
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda pattern: datetime.datetime.now().strftime(pattern)
    return sandbox.from_string(source)


class _RefusedError(Exception):
    """The template's own objection, as to roles that do not alternate."""


def _refuse(reason: str) -> NoReturn:
    raise _RefusedError(reason)


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
