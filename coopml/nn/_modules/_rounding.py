"""Rounding weights to GGUF's Q4_K blocks, on the device.

A block has 256 weights in 8 groups. A weight is `d * scale * code - dmin * minimum`, where `code`
has 4 bits, the group's `scale` and `minimum` have 6, and the block's `d` and `dmin` are float16.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import Array, Device
from ..._functions._creation import asarray, empty
from ..._kernel._kernel import Kernel

_BLOCK_WEIGHTS, _BLOCK_WORDS = 256, 36
# The weights that are on the device as floats at a time.
_PIECE = 2**24

# A `vec2 levels` is the step between a group's levels, and how far its lowest one is below zero.
_FUNCTIONS = """
    vec4 w[8];  // One group's weights.

    void load_group(int group) {
        int blocks_in_row = (inputs + 255) / 256;
        int row = i / blocks_in_row, first = i % blocks_in_row * 256 + group * 32;
        for (int k = 0; k < 32; k++)
            w[k / 4][k % 4] = first + k < inputs ? float(weight[row * inputs + first + k]) : 0.0;
    }

    vec4 nearest_codes(vec4 values, vec2 levels) {
        float inverse = 1.0 / max(levels.x, 1e-20);
        return clamp(roundEven((values + levels.y) * inverse), 0.0, 15.0);
    }

    float total(vec4 v) { return v.x + v.y + v.z + v.w; }

    // Tries levels that end a little inside or outside the group's range, refits each try to its
    // codes by least squares, and returns the best.
    vec2 fit_levels() {
        float low = 0.0, high = w[0].x, sum = 0.0;  // The lowest level cannot be above zero.
        for (int k = 0; k < 32; k++) {
            float value = w[k / 4][k % 4];
            low = min(low, value), high = max(high, value), sum += value;
        }
        float spacing = (high - low) / 15.0, least = 3e38;
        vec2 best = vec2(0.0);
        for (int n = 0; n <= 16; n++) {
            // The last try has 14 steps in the range, so that ternary weights lie on levels.
            vec2 inset = spacing * (n < 16 ? 0.3 * vec2(n % 4, n / 4) - 0.25 : vec2(0.0, -1.07));
            vec2 tried = vec2(spacing - (inset.x + inset.y) / 15.0, -low - inset.x);
            vec4 qs = vec4(0.0), qqs = vec4(0.0), qws = vec4(0.0);
            for (int k = 0; k < 8; k++) {
                vec4 code = nearest_codes(w[k], tried);
                qs += code, qqs += code * code, qws += code * w[k];
            }
            float q = total(qs), qq = total(qqs), qw = total(qws);
            float slope = (32.0 * qw - q * sum) / max(32.0 * qq - q * q, 1.0);
            // Codes that hardly differ can put the line's end far from the weights.
            float depth = clamp((slope * q - sum) / 32.0, 0.0, spacing - low);
            float stride = max(qw + depth * q, 0.0) / max(qq, 1.0);
            // The squared error, less the sum of the squared weights.
            float error = depth * (2.0 * sum + 32.0 * depth) - stride * stride * qq;
            if (error < least) least = error, best = vec2(stride, depth);
        }
        return best;
    }

    // The group's scale and minimum: the best of the nine pairs around the fitted levels.
    uvec2 round_levels(vec2 fitted, vec2 units) {
        vec2 nearest = roundEven(fitted / max(units, 1e-20)), best = vec2(0.0);
        float least = 3e38;
        for (int n = 0; n < 9; n++) {
            vec2 tried = clamp(nearest + vec2(n % 3, n / 3) - 1.0, 0.0, 63.0);
            vec2 levels = tried * units;
            vec4 squares = vec4(0.0);
            for (int k = 0; k < 8; k++) {
                vec4 error = levels.x * nearest_codes(w[k], levels) - levels.y - w[k];
                squares += error * error;
            }
            if (total(squares) < least) least = total(squares), best = tried;
        }
        return uvec2(best);
    }

    // Rounds up to a float16 and returns its bits. packHalf2x16 may flush subnormals, and a
    // model's `d` is often one.
    uint round_up_to_half(inout float value) {
        int exponent = max((floatBitsToInt(value) >> 23) - 112, 1);
        float ulp = intBitsToFloat((exponent + 102) << 23);
        float significand = ceil(value * intBitsToFloat((152 - exponent) << 23));
        value = significand * ulp;
        return uint(((exponent - 1) << 10) + int(significand));
    }
"""

# A thread rounds one block.
_BODY = """
    vec2 fitted[8], units = vec2(0.0);
    for (int group = 0; group < 8; group++) {
        load_group(group);
        fitted[group] = fit_levels();
        units = max(units, fitted[group] / 63.0);
    }
    words[36 * i] = round_up_to_half(units.x) | round_up_to_half(units.y) << 16;

    uvec3 scales = uvec3(0);
    uint codes[8];
    for (int group = 0; group < 8; group++) {
        load_group(group);
        uvec2 pair = round_levels(fitted[group], units);
        // The last four groups' top two bits go above the first four groups' six.
        if (group >= 4) scales.z |= (pair.x & 15u | (pair.y & 15u) << 4) << group % 4 * 8;
        scales.xy |= (group < 4 ? pair : pair >> 4 << 6) << group % 4 * 8;
        // An odd group's codes go above those of the group before it.
        for (int k = 0; k < 8; k++) {
            uvec4 code = uvec4(nearest_codes(w[k], vec2(pair) * units));
            uint word = code.x | code.y << 8 | code.z << 16 | code.w << 24;
            if (group % 2 == 0) codes[k] = word;
            else words[36 * i + 4 + group / 2 * 8 + k] = codes[k] | word << 4;
        }
    }
    for (int k = 0; k < 3; k++) words[36 * i + 1 + k] = scales[k];
"""


@functools.cache
def _kernel() -> Kernel:
    return Kernel(_BODY, header=_FUNCTIONS, name="round_to_q4_k")


def round_to_q4_k(weight: NDArray[Any] | Array, device: Device) -> Array:
    """The Q4_K blocks of an (out, in) weight, as uint8 (out, bytes of a row).

    Rows are padded with zeros to whole blocks. The weights must be finite and within 2**15.
    """
    outputs, inputs = weight.shape
    blocks = -(-inputs // _BLOCK_WEIGHTS)
    words = empty((outputs, blocks * _BLOCK_WORDS), np.uint32, device=device)
    dtype = np.float32 if weight.dtype.itemsize > 4 else None
    at_once = max(_PIECE // inputs, 1)
    for start in range(0, outputs, at_once):
        rows = slice(start, start + at_once)
        piece = asarray(weight[rows], dtype, device=device)
        _kernel()(len(piece) * blocks, weight=piece, words=words[rows], inputs=inputs)
    return words.view(np.uint8)
