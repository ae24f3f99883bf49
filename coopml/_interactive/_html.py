"""The HTML form of every object that has one.

Text takes the page's colour and lines are a translucent grey, so it suits light and dark themes.
Styles are inline, since notebook viewers drop style sheets.
"""

from __future__ import annotations

import base64
import html
import re
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_ROWS, _LONGEST_CELL, _LONGEST_TEXT = 1000, 300, 50_000
_NUMBER = re.compile(r"\s*(-?\d[.,\d]*(e[-+]\d+)?|-?inf|nan|…)\s*")
_LINE = "1px solid rgba(128,128,128,0.35)"
_BLOCK = "margin-top:8px;max-height:32em;overflow:auto"


def html_summary(
    title: str, facts: Mapping[str, object], *tables: Sequence[Sequence[object]], text: str = ""
) -> str:
    """HTML in the style of coopml's own objects, for the `_repr_html_` of a class of yours.

    It shows the title, the named facts, `text` with its spacing kept, and the tables, whose first
    rows are their headings. A value that is a (height, width, 3) NumPy array of uint8 is a picture.
    Any other is shown as its `str`, never as markup. Very long texts and tables are cut short.
    """
    parts = [f'<b style="margin-right:1.2em">{_escaped(title)}</b>']
    parts += (
        '<span style="display:inline-block;margin-right:1.2em">'
        f'<span style="opacity:0.7">{_escaped(name)}</span> {_value(value)}</span>'
        for name, value in facts.items()
    )
    if text:
        style = f"{_BLOCK};margin-bottom:0;white-space:pre;background:none;color:inherit"
        parts.append(f'<pre style="{style}">{_escaped(text, _LONGEST_TEXT)}</pre>')
    parts += (_table(table[0], table[1:]) for table in tables if len(table) > 1)
    # The classes keep MathJax from typesetting what lies between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="display:inline-block;max-width:100%;'
        f'box-sizing:border-box;padding:8px 12px;border:{_LINE};border-radius:6px">'
        f"{' '.join(parts)}</div>"
    )


def size_text(size: float) -> str:
    """A number of bytes, in the unit that suits it."""
    for unit in "B", "KiB", "MiB", "GiB":
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"


def _table(headings: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    body = [[*map(_value, row)] for row in rows[:_MOST_ROWS]]
    columns = zip(*body, strict=True)
    sides = ["right" if all(map(_NUMBER.fullmatch, column)) else "left" for column in columns]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(cells, sides, strict=True)
        line = f";border-bottom:{_LINE}" * (tag == "th")
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="padding:2px 8px;text-align:{side}{line}">{cell}</{tag}>'
                for cell, side in pairs
            )
        )

    rest = f"and {len(rows) - len(body):,} more" * (len(rows) > len(body))
    return (
        f'<div style="{_BLOCK}"><table style="margin:0;border-collapse:collapse;color:inherit;'
        f'font-variant-numeric:tabular-nums"><thead>{row("th", [*map(_escaped, headings)])}</thead>'
        f"<tbody>{''.join(row('td', cells) for cells in body)}</tbody></table>{rest}</div>"
    )


def _value(value: object) -> str:
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,):
        return f'<img alt="preview" src="data:image/png;base64,{_png(value)}">'
    return _escaped(value)


def _escaped(value: object, longest: int = _LONGEST_CELL) -> str:
    text = str(value)
    text = text if len(text) <= longest else f"{text[:longest]}…"
    # A lone surrogate, as from a file's name, could not be sent to the browser.
    return html.escape(text.encode(errors="backslashreplace").decode())


def _png(image: NDArray[Any]) -> str:
    """In base 64. Pillow is optional, so this does without it."""
    height, width, _ = image.shape
    lines = b"".join(b"\0" + line.tobytes() for line in image)  # Each names its filter: none.
    header = b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)  # 8-bit RGB
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in header, b"IDAT" + zlib.compress(lines), b"IEND":
        data += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return base64.b64encode(data).decode()
