#version 460
#extension GL_GOOGLE_include_directive : require
// Encodes rows. A thread has one feature, so that neighbours read one entry of a table together.
// Defines: OUT_T.
#define OWN_ARGUMENTS address features;
#include "encoding/rows.glsl"

float feature(const Part part, index row, address x, int column) {
    vec4 point = load_point(part, x, column);
    if (DIRECTED == 0) return part_feature(args.encoding, part, point, column, 0).x;
    float sum = 0;
    UNROLL_TILE for (int axis = 0; axis < point_size(part); axis++)
        sum += part_feature(args.encoding, part, point, column, axis).y *
               load_direction(part, row, column, axis);
    return sum;
}

float encode(index row, address x, int column) {
#define FOR_PART(part) \
    if (has_column(part, column)) return feature(part, row, x, column - part.first_column);
    ENCODING_PARTS
    return 0;
}

void main() {
    index row;
    int column;
    address x;
    if (!find_task(row, column, x)) return;
    STORE(OUT_T, args.features, row * ENCODING_WIDTH + column, encode(row, x, column));
}
