// The input encodings, one feature at a time, for any thread.
// Defines: ENCODING_INPUTS, ENCODING_WIDTH; ENCODING_PARTS, a list of ENCODING_PART(a Part's
// members). Those are constants once these functions are inlined, so only what is used is compiled.
// CONSTANT_COLUMNS says that the features' numbers are constants too.
#include "core/math.glsl"

// A member of a kernel's `Arguments`, which cm_pass_encoding fills.
struct Encoding {
    address constants, table;
};

// As in csrc/ops/encoding/encoding.h.
const int IDENTITY_PART = 0, FREQUENCY_PART = 1, TRIANGLE_WAVE_PART = 2, ONE_BLOB_PART = 3;
const int HARMONICS_PART = 4, ONES_PART = 5, GRID_PART = 6, TILED_GRID_PART = 7;
const int NEAREST_VERTEX = 0, LINEAR_BLEND = 1, SMOOTH_BLEND = 2;

struct Part {
    int kind, first_input, inputs, first_column, width;
    int features, interpolation;  // of a grid
    int first_constant;           // in units of 16 bytes
    int bounded, staggered;       // whether a grid's box is not [0, 1]; see encoding.h
};

// To do something for each part, define FOR_PART and expand ENCODING_PARTS.
#define ENCODING_PART(a, b, c, d, e, f, g, h, i, j) FOR_PART(Part(a, b, c, d, e, f, g, h, i, j))

bool has_column(const Part part, int column) {
    return uint(column - part.first_column) < uint(part.width);
}

uvec4 part_constant(Encoding e, const Part part, int number) {
    return load_bytes(advance(e.constants, part.first_constant + number, 16), 16);
}

// A feature depends on a point of up to four consecutive coordinates. `column` is the part's own.
int point_size(const Part part) { return part.kind < HARMONICS_PART ? 1 : part.inputs; }

int point_start(const Part part, int column) {
    if (part.kind >= HARMONICS_PART) return part.first_input;
    return part.first_input + int(column / uint(part.width / part.inputs));
}

#include "encoding/fixed.glsl"
#include "encoding/grid.glsl"

// The part's own feature `column`, and its derivative with respect to the part's own input `by`,
// which must be one that the feature depends on.
vec2 part_feature(Encoding e, const Part part, vec4 point, int column, int by) {
    if (part.kind >= GRID_PART) return grid_feature(e, part, point, column, by);
    if (part.kind == ONES_PART) return vec2(1, 0);

    if (part.kind == HARMONICS_PART || part.kind == IDENTITY_PART) {
        vec2 map = uintBitsToFloat(part_constant(e, part, 0).xy);  // a scale and an offset
        if (part.kind == IDENTITY_PART) return vec2(point.x * map.x + map.y, map.x);
        vec3 change = vec3(equal(ivec3(by), ivec3(0, 1, 2))) * map.x;
        return spherical_harmonic(point.xyz * map.x + map.y, change, column);
    }

    uint each = part.width / part.inputs;
    int number = int(column % each);
    if (part.kind == FREQUENCY_PART) return sinusoid(point.x, number >> 1, number & 1);
    if (part.kind == TRIANGLE_WAVE_PART) return triangle_wave(point.x, number);
    return one_blob(point.x, number, int(each));
}
