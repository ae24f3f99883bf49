"""In the README and the manual, examples run, command lines parse and links resolve."""

import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from coopml._cli import _parser
from coopml.bench._cases import select_cases
from language_models import random_gguf
from reference import random_layers

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCE = re.compile(r"^( *)(```+|~~~+)(.*?)\n(.*?)^ *\2$", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text("utf-8")


def blocks(page, language):
    """The page's code in that language, with each line at its number in the page."""
    text = read(page)
    lines = [""] * text.count("\n")
    for block in FENCE.finditer(text):
        if block[3] == language:
            first = text.count("\n", 0, block.start(4))
            for number, line in enumerate(block[4].splitlines(), first):
                lines[number] = line.removeprefix(block[1])
    return "\n".join(lines).rstrip()


def prose(page):
    return FENCE.sub("", read(page))


def example_runs():
    for page in PAGES:
        if source := blocks(page, "python"):
            yield pytest.param(page, "example", id=page.name)
        if "__main__" in source:  # That part starts processes.
            yield pytest.param(page, "__main__", id=f"{page.name}-main", marks=pytest.mark.slow)


def stand_in_for_the_published_materials(monkeypatch):
    """They are a download, in a format that coopml does not depend on."""
    arrays = {}
    for n, (weight, bias) in enumerate(random_layers([6, 21, 21, 3]), 1):
        arrays |= {f"dense_{n}/dense_{n}/kernel:0": weight.T, f"dense_{n}/dense_{n}/bias:0": bias}
    Path("rgl-isotropic_nbrdf").mkdir()
    Path("rgl-isotropic_nbrdf/felt_rgb.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", SimpleNamespace(File=lambda _: arrays))


@pytest.mark.long
@pytest.mark.parametrize(("page", "name"), list(example_runs()))
def test_examples_run(page, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = blocks(page, "python")
    if "import h5py" in source:
        stand_in_for_the_published_materials(monkeypatch)
    if "import coopml.torch" in source:
        pytest.importorskip("torch")
    if "llm.load(" in source:
        random_gguf("model.gguf")
    exec(compile(source, page, "exec"), {"__name__": name})


def test_no_example_hides_under_another_label():
    for page in PAGES:
        labels = {block[3] for block in FENCE.finditer(read(page))}
        assert labels <= {"python", "sh", "glsl", "json", "text"}, page.name
        assert not re.search("```|~~~", prose(page)), page.name


def command_lines(text):
    """The arguments of each coopml command in these lines of shell."""
    for command in re.split(r"\n|&&|\|", re.sub(r"\\\n|#.*", "", text)):
        if found := re.match(r"\s*(\w+=\S* )*(python -m )?coopml (.*)", command):
            yield shlex.split(found[3])


def parses(arguments):
    try:
        parsed = _parser().parse_args(arguments)
    except SystemExit as stop:  # --help and --version leave too.
        return stop.code == 0
    return parsed.command != "bench" or select_cases(parsed.filters)


def test_command_lines_parse():
    commands = []
    for page in PAGES:
        commands += [(page.name, line) for line in command_lines(blocks(page, "sh"))]
        for span in re.findall("`([^`]+)`", prose(page)):
            for line in command_lines(span.replace("\n", " ")):
                # A sentence may name a command without its arguments.
                commands.append((page.name, [*line, "--help"] if len(line) == 1 else line))
    assert ("README.md", ["demo"]) in commands
    assert [command for command in commands if not parses(command[1])] == []


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)", re.sub("`[^`]+`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    linked = {path for path, _ in links(readme)}
    assert [page.name for page in PAGES if page != readme and page.resolve() not in linked] == []
