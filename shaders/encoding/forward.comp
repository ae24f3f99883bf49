#version 460
#extension GL_GOOGLE_include_directive : require
// Encodes rows. A thread has one feature, so that neighbours read one entry of a table together.
// Defines: OUT_T.
#define OWN_ARGUMENTS address features;
#include "encoding/rows.glsl"

void main() {
    index row;
    int column;
    address x;
    if (!find_task(row, column, x)) return;
    float value = encode(args.encoding, x, args.stride, column);
    STORE(OUT_T, args.features, row * ENCODING_WIDTH + column, value);
}
