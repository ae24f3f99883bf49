#version 460
#extension GL_GOOGLE_include_directive : require
// Encodes rows. A thread has one feature, so that neighbours read one entry of a table together.
// Defines: OUT_T.
#define OWN_ARGUMENTS address features;
#include "encoding/rows.glsl"

float encode(address x, int column) {
#define FOR_PART(part)                                                                \
    if (has_column(part, column)) {                                                   \
        int own = column - part.first_column;                                         \
        return part_feature(args.encoding, part, load_point(part, x, own), own, 0).x; \
    }
    ENCODING_PARTS
    return 0;
}

void main() {
    index row;
    int column;
    address x;
    if (!find_task(row, column, x)) return;
    STORE(OUT_T, args.features, row * ENCODING_WIDTH + column, encode(x, column));
}
