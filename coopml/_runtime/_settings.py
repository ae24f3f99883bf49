"""The environment variables, read and checked in one place."""

import os
from pathlib import Path

from .._core import APIS, TIERS


def cache_dir() -> Path:
    """The folder for compiled kernels and the CPU driver. It may not exist yet."""
    if chosen := os.environ.get("COOPML_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("coopml", appauthor=False)


def device() -> str | None:
    return os.environ.get("COOPML_DEVICE", "").strip() or None


def index_of(kind: str, name: str, source: str) -> int:
    """The number of an "API" or a "tier". `source` is what gave the name."""
    names = APIS if kind == "API" else TIERS
    if name not in names:
        raise ValueError(f"{source}: unknown {kind} {name!r}; the {kind}s are {', '.join(names)}")
    return names.index(name)


def apis() -> int:
    """A bit for each API that this process may start."""
    name = os.environ.get("COOPML_API", "").strip().lower()
    return 1 << index_of("API", name, "COOPML_API") if name else 2 ** len(APIS) - 1


def validate() -> bool:
    text = os.environ.get("COOPML_VALIDATE", "").strip().lower()
    return text not in {"", "0", "false", "no", "off"}


def max_tier() -> int:
    name = os.environ.get("COOPML_MAX_TIER", "").strip().lower()
    return index_of("tier", name or TIERS[-1], "COOPML_MAX_TIER")


def memory_limit() -> int:
    """Bytes of device memory that each device may reserve; 0 means all of it."""
    text = os.environ.get("COOPML_MEMORY_LIMIT", "").strip()
    if not text:
        return 0
    try:
        limit = int(float(text))
    except (ValueError, OverflowError):
        limit = 0
    if limit <= 0:
        raise ValueError(f"COOPML_MEMORY_LIMIT must be a positive number of bytes, not {text!r}")
    return min(limit, 2**63 - 1)


def debug() -> str:
    """Switches for coopml's own tests, listed in csrc/gpu/debug.c. Not a stable interface."""
    return os.environ.get("_COOPML_DEBUG", "")
