#version 460
#extension GL_GOOGLE_include_directive : require
// The gradient with respect to the coordinates. A thread has one, and sums over the features that
// depend on it.
#define OWN_ARGUMENTS address dfeatures, dx;
#include "encoding/rows.glsl"

float pull_back(const Part part, index row, address x, int by) {
    bool apart = part.kind < HARMONICS_PART;  // each input has features of its own
    int count = apart ? part.width / part.inputs : part.width, first = apart ? by * count : 0;
    float sum = 0;
    [[dont_unroll]] for (int column = first; column < first + count; column++) {
        float derivative =
            part_feature(args.encoding, part, load_point(part, x, column), column, by).y;
        sum += derivative *
            LOAD(f32, args.dfeatures, row * ENCODING_WIDTH + part.first_column + column);
    }
    return sum;
}

void main() {
    index row;
    int by;
    address x;
    if (!find_task(row, by, x)) return;
    float sum = 0;
#define FOR_PART(part)                                   \
    if (uint(by - part.first_input) < uint(part.inputs)) \
        sum = pull_back(part, row, x, by - part.first_input);
    ENCODING_PARTS
    STORE(f32, args.dx, row * ENCODING_INPUTS + by, sum);
}
