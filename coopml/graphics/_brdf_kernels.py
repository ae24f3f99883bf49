"""The functions of brdf.glsl, applied to arrays or offered to a user's kernel."""

import functools

from numpy.typing import DTypeLike

import coopml as cm

from ._common import read_glsl

_FUNCTIONS = read_glsl("brdf.glsl")
_EVALUATE = """
vec3 evaluate(int id, vec3 wi, vec3 wo) {
    float x[16], z[3];
    split_inputs(wi, wo, x);
    bank(id, x, z);
    bool hidden = is_hidden(wi, wo);
    return vec3(reflectance(z[0], hidden), reflectance(z[1], hidden), reflectance(z[2], hidden));
}
vec3 evaluate(uint id, vec3 wi, vec3 wo) { return evaluate(int(id), wi, wo); }
"""
_EVALUATE_INT64 = """
vec3 evaluate(uint64_t id, vec3 wi, vec3 wo) {
    return evaluate(int(id) == int64_t(id) ? int(id) : 0x7fffffff, wi, wo);
}
vec3 evaluate(int64_t id, vec3 wi, vec3 wo) { return evaluate(uint64_t(id), wi, wo); }
"""
_INPUTS = """
    vec3 wi = vec3(light[3 * i], light[3 * i + 1], light[3 * i + 2]);
    vec3 wo = vec3(view[3 * i], view[3 * i + 1], view[3 * i + 2]);
    float x[{width}];
    {function}(wi, wo, x);
    for (int k = 0; k < {width}; k++) inputs[{width} * i + k] = x[k];
    hidden[i] = is_hidden(wi, wo);
"""
_BODIES = {
    "brdf_inputs_6": _INPUTS.format(width=6, function="half_and_difference"),
    "brdf_inputs_16": _INPUTS.format(width=16, function="split_inputs"),
    "brdf_values": "values[i] = reflectance(outputs[i], hidden[i / 3]);",
    "brdf_directions": """
        vec3 wi, wo;
        spread_directions(vec3(points[3 * i], points[3 * i + 1], points[3 * i + 2]), wi, wo);
        for (int k = 0; k < 3; k++) {
            light[3 * i + k] = wi[k];
            view[3 * i + k] = wo[k];
        }
    """,
}


def network_inputs(
    wi: cm.Array, wo: cm.Array, width: int, dtype: DTypeLike
) -> tuple[cm.Array, cm.Array]:
    """6 plain or 16 split inputs for each pair of directions, and whether it is hidden."""
    inputs = cm.empty((*wi.shape[:-1], width), dtype, device=wi.device)
    hidden = cm.empty(wi.shape[:-1], cm.bool, device=wi.device)
    _kernel(f"brdf_inputs_{width}")(hidden.size, light=wi, view=wo, inputs=inputs, hidden=hidden)
    return inputs, hidden


def reflectance(outputs: cm.Array, hidden: cm.Array) -> cm.Array:
    values = cm.empty(outputs.shape, cm.float32, device=outputs.device)
    _kernel("brdf_values")(values.size, outputs=outputs, hidden=hidden, values=values)
    return values


def spread_directions(points: cm.Array) -> tuple[cm.Array, cm.Array]:
    wi, wo = cm.empty_like(points), cm.empty_like(points)
    _kernel("brdf_directions")(len(points), points=points, light=wi, view=wo)
    return wi, wo


def kernel_function(bank: cm.nn.MLPBank) -> cm.KernelFunction:
    # The kernel's device is not known yet.
    has_int64 = all("int64" in device.features for device in cm.devices())
    source = _FUNCTIONS + _EVALUATE + _EVALUATE_INT64 * has_int64
    return cm.KernelFunction("evaluate", source, networks={"bank": bank})


def exported_function(bank: cm.nn.MLPBank, constants: dict[str, int]) -> cm.KernelFunction:
    source = _FUNCTIONS + _EVALUATE
    return cm.KernelFunction("evaluate", source, networks={"bank": bank}, arguments=constants)


@functools.cache
def _kernel(name: str) -> cm.Kernel:
    return cm.Kernel(_BODIES[name], header=_FUNCTIONS, name=name)
