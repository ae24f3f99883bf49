// What the encodings' own kernels share. A row has TASKS threads, of which BAND are adjacent.
// Workgroups finish one band of all rows before the next, to keep a few levels in the cache.
// Defines: TASKS, BAND; DIRECTED (each feature stands for its derivative along the row's
// `direction`). The kernel defines OWN_ARGUMENTS.
#include "core/prelude.glsl"
#include "encoding/encodings.glsl"

struct Arguments {
    Encoding encoding;
    address x, direction;
    index rows, row_stride, stride;
    int groups_a_band;
    OWN_ARGUMENTS
};
#include "core/arguments.glsl"

// The point of the part's own feature `column`, in the row that starts at `x`.
vec4 load_point(const Part part, address x, int column) {
    vec4 point = vec4(0);
    [[unroll]] for (int axis = 0; axis < 4; axis++)
        if (axis < point_size(part))
            point[axis] = LOAD(f32, x, (point_start(part, column) + axis) * args.stride);
    return point;
}

// Its component along the point's own `axis`.
float load_direction(const Part part, index row, int column, int axis) {
    return LOAD(f32, args.direction, row * ENCODING_INPUTS + point_start(part, column) + axis);
}

// False if the thread has nothing to do.
bool find_task(out index row, out int task, out address x) {
    int band = TASKS > BAND ? group_index() / args.groups_a_band : 0;
    index number =
        index(group_index() - band * args.groups_a_band) * THREADS + int(gl_LocalInvocationIndex);
    row = number / BAND;
    task = band * BAND + int(number - row * BAND);
    x = advance(args.x, row * args.row_stride, 4);
    return row < args.rows && task < TASKS;
}
