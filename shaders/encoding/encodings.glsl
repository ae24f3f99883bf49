// The input encodings, one feature at a time, for any thread.
// Defines: ENCODING_INPUTS, ENCODING_WIDTH; ENCODING_PARTS, a list of ENCODING_PART(a Part's
// members). Those are constants once these functions are inlined, so only what is used is compiled.
#include "common/math.glsl"

// A member of a kernel's `Arguments`, which cm_pass_encoding fills.
struct Encoding {
    address constants, table;
};

// As in csrc/ops/encoding.h.
const int IDENTITY_PART = 0, FREQUENCY_PART = 1, TRIANGLE_WAVE_PART = 2, ONE_BLOB_PART = 3;
const int HARMONICS_PART = 4, GRID_PART = 5, TILED_GRID_PART = 6;
const int NEAREST_VERTEX = 0, LINEAR_BLEND = 1, SMOOTH_BLEND = 2;

struct Part {
    int kind, first_input, inputs, first_column, width;
    int features, interpolation;  // of a grid
    int first_constant;           // in units of 16 bytes
};

// To do something for each part, define FOR_PART and expand ENCODING_PARTS.
#define ENCODING_PART(a, b, c, d, e, f, g, h) FOR_PART(Part(a, b, c, d, e, f, g, h))

bool has_column(const Part part, int column) {
    return uint(column - part.first_column) < uint(part.width);
}

uvec4 part_constant(Encoding e, const Part part, int number) {
    return load_bytes(advance(e.constants, part.first_constant + number, 16), 16);
}

float part_input(const Part part, address x, index stride, int axis) {
    return LOAD(f32, x, (part.first_input + axis) * stride);
}

#include "encoding/fixed.glsl"
#include "encoding/grid.glsl"

// The part's own feature `column`, and its derivative by the part's own input `by`, which must be
// one that the feature depends on.
vec2 part_feature(Encoding e, const Part part, address x, index stride, int column, int by) {
    if (part.kind >= GRID_PART) return grid_feature(e, part, x, stride, column, by);

    if (part.kind == HARMONICS_PART || part.kind == IDENTITY_PART) {
        vec2 map = uintBitsToFloat(part_constant(e, part, 0).xy);  // a scale and an offset
        if (part.kind == IDENTITY_PART)
            return vec2(part_input(part, x, stride, column) * map.x + map.y, map.x);
        vec3 direction = vec3(part_input(part, x, stride, 0), part_input(part, x, stride, 1),
                              part_input(part, x, stride, 2));
        vec3 change = vec3(equal(ivec3(by), ivec3(0, 1, 2))) * map.x;
        return spherical_harmonic(direction * map.x + map.y, change, column);
    }

    uint each = part.width / part.inputs;
    float value = part_input(part, x, stride, int(column / each));
    int number = int(column % each);
    if (part.kind == FREQUENCY_PART) return sinusoid(value, number >> 1, number & 1);
    if (part.kind == TRIANGLE_WAVE_PART) return triangle_wave(value, number);
    return one_blob(value, number, int(each));
}

// One feature of the row whose float32 coordinates start at `x`, `stride` elements apart. It is 0
// from ENCODING_WIDTH on.
float encode(Encoding e, address x, index stride, int column) {
#define FOR_PART(part)            \
    if (has_column(part, column)) \
        return part_feature(e, part, x, stride, column - part.first_column, 0).x;
    ENCODING_PARTS
#undef FOR_PART
    return 0;
}
