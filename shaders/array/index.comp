#version 460
#extension GL_GOOGLE_include_directive : require
// Copies operand 1 to the result. Operand 0 holds a position along one more axis: of operand 1 if
// GATHERS, and else of the result. A thread's lanes share their position.
// Defines: POSITION_T; FROM_ACCESS; CLIPS (a position out of range reads the nearer end).
#define OWN_ARGUMENTS index count, axis_length, axis_stride;
#include "expression/loop.glsl"
#include "array/positions.glsl"

void main() {
    index number = index(group_index()) * THREADS + int(gl_LocalInvocationIndex);
    if (number >= args.count) return;
    Place place = locate(origin(), number, 0, RANK - 1);
    VALUE(POSITION_T) given = LOAD(POSITION_T, args.operands[0], place.offsets[0]);
    index position;
    bool in_range = find_position(given, args.axis_length, position);
    if (CLIPS != 0) position = given < 0 ? 0 : in_range ? position : args.axis_length - 1;

    if (in_range || CLIPS != 0) {
        place.offsets[GATHERS != 0 ? 1 : OUT] += position * args.axis_stride;
        uvec4 loaded = load_lanes(place, 1, SIZE(OUT_T), FROM_ACCESS), bytes = uvec4(0);
        [[unroll]] for (int lane = 0; lane < LANES; lane++)
            set_lane(bytes, SIZE(OUT_T), lane,
                     get_lane(loaded, SIZE(OUT_T), FROM_ACCESS == REPEATED ? 0 : lane));
        store_lanes(place, bytes);
    } else if (GATHERS != 0) {
        store_lanes(place, uvec4(0));
    }
}
