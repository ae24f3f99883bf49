"""The functions of radiance*.glsl, applied to arrays or offered to a user's kernel."""

from typing import Any

import coopml as cm
from coopml import nn

from ._common import read_glsl

INPUTS = 16
_TERMS = 5
_POINTS, _QUERY, _ROWS, _UPDATE = (
    read_glsl(f"radiance{part}.glsl") for part in ("", "_query", "_rows", "_update")
)
_FUSED = """
    Point p = read_point();
    bool used = is_used();
    vec3 value = vec3(0);
    if (cm_should_call(used)) value = predict(p);
    value = used ? to_radiance(value, p) : vec3(0);
    for (int c = 0; c < 3; c++) radiance[3 * i + c] = value[c];
"""
_INPUTS = """
    float x[INPUTS];
    network_inputs(read_point(), x);
    for (int k = 0; k < INPUTS; k++) inputs[INPUTS * i + k] = x[k];
"""
_OUTPUTS = """
    vec3 value = is_used() ? to_radiance(TRIPLE(outputs), read_point()) : vec3(0);
    for (int c = 0; c < 3; c++) radiance[3 * i + c] = value[c];
"""
_TARGETS = """
    int rows = targets.length() / 3;
    Point p = read_point();
    vec3 value = TRIPLE(radiance), y = TRIPLE(outputs);
    bool finite = is_finite(p) && is_finite(value), used = is_used() && finite;
    if (is_used() && !finite && atomicAdd(dropped[0], 1u) == ~0u) atomicAdd(dropped[1], 1u);
    value = used ? clamp(value, -1e33, 1e33) / tint(p) : vec3(0);
    vec3 pull = state[SCALE] > 0 ? pull_on(y, value / state[SCALE]) : vec3(0);
    for (int c = 0; c < 3; c++) targets[3 * i + c] = y[c] + pull[c];
    for (int k = 0; k < 2; k++) {
        bool counts = used && half_of(i) == k;
        terms[(PULL + k) * rows + i] = counts ? dot(abs(pull), vec3(1.0 / 3)) : 0;
        terms[(USED + k) * rows + i] = float(counts);
    }
    terms[BRIGHTNESS * rows + i] = dot(abs(value), vec3(1.0 / 3 / rows));
"""
_WEIGHTS = """
    weights[i] = row_weight(i, weights.length());
    if (i == 0) follow_brightness(weights.length());
"""

_inputs = cm.Kernel(_INPUTS, header=_POINTS + _ROWS, name="radiance_inputs")
_outputs = cm.Kernel(_OUTPUTS, header=_POINTS + _ROWS, name="radiance_outputs")
_targets = cm.Kernel(_TARGETS, header=_POINTS + _ROWS, name="radiance_targets")
_weights = cm.Kernel(_WEIGHTS, header=_POINTS + _UPDATE, name="radiance_weights")


class Kernels:
    """One cache's kernels. `scene` has the arguments of radiance.glsl, and `rows` the others."""

    def __init__(self, net: nn.MLP, **scene: Any) -> None:
        self._net, self._scene = net, scene
        self._device: cm.Device = scene["state"].device
        self._fused = cm.Kernel(
            _FUSED, {"net": net}, header=_POINTS + _QUERY + _ROWS, name="radiance_query"
        )

    def function(self) -> cm.KernelFunction:
        return cm.KernelFunction(
            "query", _POINTS + _QUERY, networks={"net": self._net}, arguments=self._scene
        )

    def query(self, rows: dict[str, cm.Array]) -> cm.Array:
        radiance = self._empty(*rows["position"].shape)
        count = radiance.size // 3
        # Without matrix cores, a call on arrays is faster: its threads share the weights' loads.
        if "coopmat" in self._device.tiers:
            self._fused(count, radiance=radiance, **rows, **self._scene)
        else:
            outputs = self._net(self._network_inputs(rows))
            _outputs(count, outputs=outputs, radiance=radiance, **rows, **self._scene)
        return radiance

    def batch(
        self, rows: dict[str, cm.Array], radiance: cm.Array, dropped: cm.Array
    ) -> tuple[cm.Array, cm.Array, cm.Array]:
        """A step's inputs, targets and weights. It also moves the scale and `dropped`."""
        inputs = self._network_inputs(rows)
        count = len(inputs)
        targets, weights = self._empty(count, 3), self._empty(count)
        terms = self._empty(_TERMS, count)
        samples = {"radiance": radiance, "outputs": self._net(inputs), **rows, **self._scene}
        _targets(count, targets=targets, terms=terms, dropped=dropped, **samples)
        _weights(count, weights=weights, terms=terms, sums=terms.sum(axis=1), **self._scene)
        return inputs, targets, weights

    def _network_inputs(self, rows: dict[str, cm.Array]) -> cm.Array:
        inputs = self._empty(rows["position"].size // 3, INPUTS)
        _inputs(len(inputs), inputs=inputs, **rows, **self._scene)
        return inputs

    def _empty(self, *shape: int) -> cm.Array:
        return cm.empty(shape, cm.float32, device=self._device)
