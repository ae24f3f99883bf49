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


def api_index(name: str, source: str) -> int:
    if name not in APIS:
        raise ValueError(f"{source}: unknown API {name!r}; the APIs are {', '.join(APIS)}")
    return APIS.index(name)


def apis() -> int:
    """A bit for each API that this process may start."""
    name = os.environ.get("COOPML_API", "").strip().lower()
    return 1 << api_index(name, "COOPML_API") if name else 2 ** len(APIS) - 1


def validate() -> bool:
    text = os.environ.get("COOPML_VALIDATE", "").strip().lower()
    return text not in {"", "0", "false", "no", "off"}


def tier_index(name: str, source: str) -> int:
    if name not in TIERS:
        raise ValueError(f"{source}: unknown tier {name!r}; the tiers are {', '.join(TIERS)}")
    return TIERS.index(name)


def max_tier() -> int:
    name = os.environ.get("COOPML_MAX_TIER", "").strip().lower()
    return tier_index(name or TIERS[-1], "COOPML_MAX_TIER")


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
