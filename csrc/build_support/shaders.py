"""Turns shaders/ into the C table that csrc/gpu/shader_files.h declares."""

import hashlib
from pathlib import Path

_FOLDER = Path("shaders")


def files() -> list[Path]:
    found = (p for p in _FOLDER.rglob("*") if p.is_file() and not p.name.startswith("."))
    return sorted(found, key=Path.as_posix)


def write_table(source: Path) -> None:
    lines = [
        "// Generated from shaders/ by csrc/build_support/shaders.py.",
        "#include <stddef.h>",
        '#include "gpu/shader_files.h"',
        "const cm_shader_file cm_shader_files[] = {",
    ]
    for path in files():
        name = path.relative_to(_FOLDER).as_posix().encode()
        text = path.read_bytes().splitlines(keepends=True) or [b""]
        lines += [f"{{{_literal(name)},", *map(_literal, text), "},"]
    # The table is part of the disk cache's key, and this code too decides what a kernel becomes.
    runtime = b"".join(map(Path.read_bytes, sorted(Path("csrc/gpu").rglob("*.[ch]"))))
    lines.append(f'{{"digest", "{hashlib.sha256(runtime).hexdigest()}"}},')
    lines.append("{NULL, NULL}};\n")
    source.write_text("\n".join(lines), encoding="ascii")


def _literal(text: bytes) -> str:
    # "?" is escaped because -std=c11 turns on trigraphs.
    escaped = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text)
    return f'"{"".join(escaped)}"'
