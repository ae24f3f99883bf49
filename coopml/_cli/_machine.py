"""Descriptions of this machine and its devices, as JSON and as text."""

import os
import platform
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

import coopml as cm


def versions() -> dict[str, str]:
    return {
        "coopml": cm.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": platform.platform(),
    }


def versions_text() -> str:
    return "coopml {coopml}, Python {python}, NumPy {numpy}, {platform}".format(**versions())


def variables() -> dict[str, str]:
    """The environment variables that coopml and the loaders read."""
    prefixes = "COOPML_", "_COOPML_", "VK_", "OCL_"
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(prefixes)}


def device_json(device: cm.Device) -> dict[str, Any]:
    """Describes a device for JSON.

    One that cannot be opened has an "error" in place of the later fields.
    """
    names = "index", "name", "vendor", "driver", "kind", "api", "api_version", "vulkan_version"
    facts = {name: getattr(device, name) for name in names} | {"label": device._label}
    try:
        facts["tiers"] = list(device.tiers)
        facts["memory"] = device.memory().total
        facts["matrix_shapes"] = [shape._asdict() for shape in device.matrix_shapes]
        facts["features"] = list(device.features)
        facts["limits"] = device.limits
    except (cm.CoopmlError, MemoryError) as error:
        facts["error"] = str(error)
    return facts


def device_text(facts: Mapping[str, Any]) -> str:
    rows = {name: facts[name] for name in ("kind", "vendor", "driver")}
    rows["API"] = "{api} {api_version}".format(**facts)
    if "error" in facts:
        rows["error"] = facts["error"]
    else:
        shapes: dict[str, list[str]] = {}
        for shape in facts["matrix_shapes"]:
            sizes = shapes.setdefault("{operand} -> {accumulator}".format(**shape), [])
            sizes.append("{m}x{n}x{k}".format(**shape))
        rows["memory"] = f"{facts['memory'] / 2**30:.1f} GiB"
        rows["tiers"] = ", ".join(facts["tiers"])
        rows["matrix shapes"] = "\n".join(f"{k}: {', '.join(v)}" for k, v in shapes.items())
        rows["features"] = textwrap.fill(", ".join(facts["features"]), 80)
        rows["limits"] = "\n".join(f"{name}: {value}" for name, value in facts["limits"].items())
    lines = [f"device {facts['label']}: {facts['name']}"]
    for label, text in rows.items():
        lines.append(f"  {label:<15}" + (text or "none").replace("\n", "\n" + " " * 17))
    return "\n".join(lines)
