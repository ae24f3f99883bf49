"""`coopml chat`, on a small random model."""

import io
import json
import re
import signal
import sys

import pytest

import coopml.llm
from coopml._cli import main
from language_models import CONTEXT, random_gguf
from processes import environment

# The message "show" makes the template give the conversation away, in an error.
TEMPLATE = (
    "{% if messages[-1].content == 'show' %}"
    "{{ raise_exception(messages[:-1] | tojson) }}{% endif %}"
    "{% for m in messages %}{{ m.content }};{% endfor %}"
)
SHOWN = r"refuses these messages: (\[.*\])"
GREEDY = ["--temperature", "0", "--max-tokens", "4"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """A model with no stop token."""
    metadata = {
        "tokenizer.chat_template": TEMPLATE,
        "tokenizer.ggml.eos_token_id": None,
        "llama.context_length": 2**16,
    }
    return str(random_gguf(tmp_path_factory.mktemp("chat") / "model.gguf", metadata=metadata))


@pytest.fixture(scope="module")
def model(file):
    return coopml.llm.load(file, context=CONTEXT)


@pytest.fixture
def chat(file, monkeypatch, capsys):
    """Runs the command on piped bytes or a list of typed lines. Gives status, output and errors."""

    def run(given, *options, file=file):
        typed = isinstance(given, list)
        stdin = io.TextIOWrapper(io.BytesIO("\n".join(given).encode() if typed else given))
        stdin.isatty = lambda: typed
        monkeypatch.setattr(sys, "stdin", stdin)
        return main(["chat", str(file), "--context", str(CONTEXT), *options]), *capsys.readouterr()

    return run


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def with_replies(model, messages, *texts):
    for text in texts:
        reply = model.chat(messages := [*messages, user(text)], temperature=0, max_tokens=4)
        messages.append({"role": "assistant", "content": reply})
    return messages


def shown(errors):
    return [json.loads(text) for text in re.findall(SHOWN, errors)]


def test_a_pipe_is_one_message_and_the_output_only_the_reply(chat, model):
    options = {"temperature": 1.5, "top_k": 30, "top_p": 0.9, "min_p": 0.01, "seed": 3}
    options |= {"repetition_penalty": 1.3, "max_tokens": 12}
    reply = model.chat([system("Be brief"), user("One\ntwo")], **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--system", "Be brief"]
    assert chat(b"\xef\xbb\xbfOne\ntwo\n", *flags) == (0, reply + "\n", "")
    stopped = chat(b"One\ntwo", *flags, f"--stop={reply[5:8]}", "--stop=never")
    assert stopped == (0, reply[:5] + "\n", "")


def test_a_reply_that_fills_the_context_comes_with_a_warning(chat, model):
    status, output, errors = chat(b"Hi", "--temperature", "0")
    with pytest.warns(UserWarning, match="cut short") as caught:
        reply = model.chat([user("Hi")], temperature=0)
    assert (status, output, errors) == (0, reply + "\n", f"coopml: warning: {caught[0].message}\n")
    assert chat(b"Hi", "--temperature=0", f"--max-tokens={CONTEXT - 3}") == (0, output, "")


def test_a_template_and_its_variables_may_be_given(chat, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("{{ raise_exception([messages | length, a, b, c] | tojson) }}")
    variables = [f"--template-variable={each}" for each in ("a=false", "b=False", "c=x=y")]
    _, _, errors = chat(b"Hi", f"--chat-template={template}", *variables)
    assert shown(errors) == [[1, False, False, "x=y"]]


def test_typed_lines_are_one_conversation_until_it_is_cleared(chat, model):
    lines = ["one", "", "two", "show", "/clear", "three", "show", "/exit", "show"]
    status, output, errors = chat(lines, "--system", "S", *GREEDY)
    first, second = (with_replies(model, [system("S")], *x) for x in (["one", "two"], ["three"]))
    assert (status, shown(errors)) == (0, [first, second])
    assert f"> {first[-1]['content']}\n" in output


def test_old_messages_make_room_but_not_for_one_that_cannot_fit(chat, model):
    lines = ["first, at length", "second, as long", "third", "x" * CONTEXT, "show"]
    _, _, errors = chat(lines, "--system", "S", *GREEDY)
    assert re.findall(r"warning: .* its oldest (\d+) messages are forgotten", errors) == ["4"]
    assert re.search(f"error: .* no room in the context of {CONTEXT}", errors)
    assert shown(errors) == [with_replies(model, [system("S")], "third")]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (b" \n", [], "standard input is empty"),
        (b"x" * CONTEXT, [], f"no room in the context of {CONTEXT}"),
        (["never read"], ["--top-p", "2"], "top_p must be from 0 to 1"),
    ],
)
def test_mistakes_are_explained(chat, given, options, message):
    status, output, errors = chat(given, *options)
    assert (status, output) == (1, "")
    assert re.fullmatch(f"coopml: error: .*{message}.*\n", errors)


def test_a_base_model_is_refused_before_the_first_prompt(chat, tmp_path):
    base = random_gguf(tmp_path / "base.gguf", metadata={"tokenizer.chat_template": None})
    status, output, errors = chat(["never read"], file=base)
    assert (status, output) == (1, "")
    assert "has no chat template" in errors


def test_a_missing_extra_is_named(chat, monkeypatch):
    monkeypatch.delitem(sys.modules, "coopml.llm")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    status, _, errors = chat(b"Hi")
    assert status == 1
    assert re.fullmatch(r'coopml: error: .*tokenizers.*pip install "coopml\[llm\]"\n', errors)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.long
def test_ctrl_c_stops_a_reply_and_keeps_the_conversation(file):
    pexpect = pytest.importorskip("pexpect")
    terminal = pexpect.spawn(
        sys.executable,
        ["-P", "-m", "coopml", "chat", file, "--context=8192", "--seed=0"],
        env=environment(TERM="xterm"),
        encoding="utf-8",
        timeout=300,
        dimensions=(24, 80),
        # A background job ignores the signal, and so would its child.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with terminal:
        terminal.expect(r"(?s)loading.*%.*Ctrl-C stops a reply.*> ")
        starts = []
        for text in "one", "two":
            terminal.sendline(text)
            terminal.expect(text + r"\r\n(?:\x1b\[\?2004l\r)?([ -~]{5})")
            starts.append(terminal.match[1])
            terminal.sendintr()
            terminal.expect(r"(?s)\[stopped\].*> ")
        terminal.send("never sent")
        terminal.expect("never sent")
        # Python overlooks a signal that comes while readline is echoing, so it may take another.
        for _ in range(100):
            terminal.sendintr()
            if terminal.expect([r"(?s)Ctrl-C stops a reply.*> ", pexpect.TIMEOUT], timeout=3) == 0:
                break
        terminal.sendline("show")
        terminal.expect(SHOWN + r"\r\n")
        messages = [message["content"] for message in json.loads(terminal.match[1])]
        assert [text[:5] for text in messages] == ["one", starts[0], "two", starts[1]]
        terminal.expect("> ")
        terminal.sendeof()
        terminal.read()
        assert terminal.wait() == 0
