"""The functions of sampling.glsl, applied to arrays or offered to a user's kernel."""

from collections.abc import Mapping, Sequence

import coopml as cm

from .._common import read_glsl
from ._layout import Layout
from ._maps import Channels

_FUNCTIONS = read_glsl("_texture/sampling.glsl")
_OPTIONS = {"address": ("wrap", "clamp"), "filter": ("nearest", "linear")}
# Channels lie apart, so that neighbouring threads write to neighbouring addresses.
_SAMPLE = """
    float y[{channels}];
    lookup(vec2(uv[2 * i], uv[2 * i + 1]), {lod}, y);
    for (int k = 0; k < {channels}; k++) planes[k * count + i] = y[k];
"""
_CHOOSE = """
void choose(int id, vec2 uv, float lod, out float y[{channels}]) {{
    cm_check_id(id, {count});
    float rest = uint(id) < {count}u ? 0.0 : uintBitsToFloat(0x7fc00000u);
    for (int k = 0; k < {channels}; k++) y[k] = rest;
    switch (id) {{
{cases}
    }}
}}
void choose(uint id, vec2 uv, float lod, out float y[{channels}]) {{ choose(int(id), uv, lod, y); }}
"""
_CHOOSE_INT64 = """
void choose(uint64_t id, vec2 uv, float lod, out float y[{channels}]) {{
    choose(int(id) == int64_t(id) ? int(id) : 0x7fffffff, uv, lod, y);
}}
void choose(int64_t id, vec2 uv, float lod, out float y[{channels}]) {{
    choose(uint64_t(id), uv, lod, y);
}}
"""
_CASE = """
    case {id}: {{
        float own[{channels}];
        texture{id}(uv, lod, own);
        for (int k = 0; k < {channels}; k++) y[k] = own[k];
        break;
    }}
"""


def check_options(**options: str) -> None:
    for name, value in options.items():
        if value not in _OPTIONS[name]:
            first, second = _OPTIONS[name]
            raise ValueError(f"{name} must be {first!r} or {second!r}, not {value!r}")


def sample_function(
    layout: Layout,
    texel: cm.KernelFunction,
    channels: Channels,
    address: str,
    filter: str,
    constants: Mapping[str, int] | None = None,
) -> cm.KernelFunction:
    """`void f(vec2 uv, float lod, out float y[channels])`."""
    # As arguments, so that textures of one shape share a compiled kernel.
    arguments: dict[str, object] = {"size": (layout.width, layout.height), **(constants or {})}
    lines = [
        f"const int CHANNELS = {layout.channels}, LAST_MIP = {layout.mips - 1};",
        f"const bool WRAP = {str(address == 'wrap').lower()};",
        "void to_values(inout float y[CHANNELS]) {",
    ]
    for k, (scale, offset, knee, low, high) in enumerate(zip(*channels, strict=True)):
        arguments[f"c{k}"] = float(scale), float(offset), float(low), float(high)
        value = f"y[{k}] * c{k}.x + c{k}.y"
        if knee:
            arguments[f"knee{k}"] = float(knee)
            value = f"knee{k} * sinh(clamp({value}, -87.0, 87.0))"
        lines.append(f"y[{k}] = clamp({value}, c{k}.z, c{k}.w);")
    source = "\n".join([*lines, "}", _FUNCTIONS])
    return cm.KernelFunction(filter, source, networks={"texel": texel}, arguments=arguments)


def choice_function(
    functions: Sequence[cm.KernelFunction], widths: Sequence[int], device: cm.Device
) -> cm.KernelFunction:
    """`void f(id, vec2 uv, float lod, out float y[the most channels])`."""
    cases = "".join(_CASE.format(id=k, channels=width) for k, width in enumerate(widths))
    template = _CHOOSE + _CHOOSE_INT64 * ("int64" in device.features)
    source = template.format(channels=max(widths), count=len(widths), cases=cases)
    networks = {f"texture{k}": function for k, function in enumerate(functions)}
    return cm.KernelFunction("choose", source, networks=networks)


def sample_kernel(function: cm.KernelFunction, channels: int, one_lod: bool) -> cm.Kernel:
    body = _SAMPLE.format(channels=channels, lod="lod" if one_lod else "lod[i]")
    return cm.Kernel(body, {"lookup": function}, name="texture_sample")
