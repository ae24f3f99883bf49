"""Lays the site out as the repository is, so that a relative link works in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import reference

ROOT = Path(__file__).parents[2]
# What the pages may link to. MkDocs warns of a link to anything else.
PUBLISHED = [
    "*.md",
    "LICENSE",
    "docs/*.md",
    "docs/*.jpg",
    "docs/*.png",
    "docs/*.svg",
    "docs/site/style.css",
    "notebooks/*.ipynb",
    "tests/array_api/xfails.txt",
    "tests/data/public-api.txt",
]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT) for pattern in PUBLISHED for path in ROOT.glob(pattern)]
    stored = [File(str(path), str(ROOT), config.site_dir, False) for path in paths]
    generated = [
        File.generated(config, f"docs/reference/{module}.md", content=text)
        for module, text in reference.pages().items()
    ]
    return Files([*of_theme, *stored, *generated])


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri != "docs/reference.md":
        return markdown
    # The repository has no such pages to link to.
    return re.sub(r"(?m)^\| `([\w.]+)`", r"| [`\1`](reference/\1.md)", markdown)
