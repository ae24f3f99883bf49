#version 460
#extension GL_GOOGLE_include_directive : require
// Adds each row's share to the gradient of the table. Two threads have one feature: each takes one
// side of the cell along the first axis, whose entries mostly lie in the same sector of memory.
// Atomics on one line of memory take turns, and all rows meet in the coarse levels. So the first
// `crowded` floats have REPLICAS, the others of which lie before `sums`.
// Defines: REPLICAS; FIXED_POINT (the sums are those of fixed_point.glsl, and not floats).
#if !FIXED_POINT
#extension GL_EXT_shader_atomic_float : require
#endif
#define OWN_ARGUMENTS address dfeatures, sums, largest; int row_bits, crowded;
#include "encoding/rows.glsl"
#include "encoding/fixed_point.glsl"

layout(buffer_reference, std430, buffer_reference_align = 4) buffer FloatSum { float value; };

void spread(const Part part, index row, address x, int column, int side) {
    float gradient = LOAD(f32, args.dfeatures, row * ENCODING_WIDTH + column);
    if (gradient == 0) return;
#if FIXED_POINT
    float largest = LOAD(f32, args.largest, 0);
    if (!is_finite(largest)) return;
    gradient = scale(gradient, fixed_point_shift(largest, args.row_bits));
#endif
    int own = column - part.first_column;
    GridCell cell = grid_cell(args.encoding, part, load_point(part, x, own), own);
    UNROLL_TILE for (int pair = 0; pair < corner_count(part); pair += 2) {
        int corner = pair | side;
        float weight = DIRECTED != 0 ? 0 : corner_weight(cell, corner, 0).x;
        UNROLL_TILE for (int axis = 0; axis < DIRECTED * part.inputs; axis++)
            weight += corner_weight(cell, corner, axis).y * load_direction(part, row, own, axis);
        float term = gradient * weight;
        if (corner >= corner_count(part) || term == 0) continue;
        int place = corner_place(cell, part, corner);
#if FIXED_POINT
        add_fixed_point(advance(args.sums, place, 8), to_fixed_point(term));
#else
        if (place < args.crowded) place -= group_index() % REPLICAS * args.crowded;
        atomicAdd(FloatSum(advance(args.sums, place, 4)).value, term);
#endif
    }
}

void main() {
    index row;
    int task;
    address x;
    if (!find_task(row, task, x)) return;
#define FOR_PART(part)                                         \
    if (part.kind >= GRID_PART && has_column(part, task >> 1)) \
        spread(part, row, x, task >> 1, task & 1);
    ENCODING_PARTS
}
