#version 460
#extension GL_GOOGLE_include_directive : require
// A float16 network on cooperative vectors, with a row for each thread. In a bank, a subgroup whose
// rows ask for one or two networks runs those of this family. Any other leaves its rows, and marks
// them to be grouped. Defines: those of rows.glsl and thread.glsl; for a bank, those of ids.glsl.
#include "common/prelude.glsl"
#include "common/math.glsl"
#ifdef ID_T
#include "group/ids.glsl"
#endif

struct Arguments {
#ifdef ID_T
    Ids ids;
    address left;
    int first_slot, members;
#endif
    address x, y, memory;
    index rows, row_stride, column_stride;
};
#include "common/arguments.glsl"
#include "mlp/rows.glsl"
#include "mlp/results.glsl"
#define NETWORK network
#include "mlp/thread.glsl"

#if IO == 1
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Raw { uvec4 values[]; };
#endif
#if IO >= 2
const int PITCH = ROUND_UP(MAX(INPUTS, OUTPUTS), 8) / 8 | 1;
shared uvec4 staged[THREADS * PITCH];
#define TEAM SUBGROUP_SIZE
void sync() { controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease); }
#endif

void main() {
    index first_row = index(group_index()) * THREADS + int(gl_SubgroupID) * SUBGROUP_SIZE;
    index row = first_row + int(gl_SubgroupInvocationID);
    if (first_row >= args.rows) return;
    int member = 0;
#ifdef ID_T
    int slot = slot_of(args.ids, row_at(row)), low = subgroupMin(slot), high = subgroupMax(slot);
    bool few = low >= 0 && subgroupAll(slot == low || slot == high);
    if (row == first_row) STORE(u32, args.left, first_row / SUBGROUP_SIZE, uint(!few));
    member = slot - args.first_slot;
    if (!few || member < 0 || member >= args.members) return;
#endif
#if IO >= 2
    int base = int(gl_SubgroupID) * SUBGROUP_SIZE, own = (base + int(gl_SubgroupInvocationID)) * PITCH;
    uint id;
    { uint member = gl_SubgroupInvocationID; const uint C = CEIL_DIV(INPUTS, 8);
    FOR_EACH_OF(SUBGROUP_SIZE * C) staged[(base + id / C) * PITCH + id % C] = load_chunk(first_row + int(id / C), int(id % C) * 8); }
    sync();
#endif
#if IO == 1
    VECTOR(INPUTS) v; coopVecLoadNV(v, Raw(args.x).values, uint(row * INPUTS * 2));
    VECTOR(OUTPUTS) w = network_on_vectors(advance(args.memory, member, MSIZE), v);
    coopVecStoreNV(w, Raw(args.y).values, uint(row * OUTPUTS * 2));
#elif IO == 3
    VECTOR(INPUTS) v; coopVecLoadNV(v, staged, own * 16);
    VECTOR(OUTPUTS) w = network_on_vectors(advance(args.memory, member, MSIZE), v);
    coopVecStoreNV(w, staged, own * 16);
#else
    float x[INPUTS], y[OUTPUTS];
    [[unroll]] for (int column = 0; column < INPUTS; column += CHUNK) {
#if IO == 2
        uvec4 bytes = staged[own + column / 8];
#else
        uvec4 bytes = load_chunk(row, column);
#endif
        [[unroll]] for (int e = 0; e < CHUNK; e++)
            if (column + e < INPUTS) x[column + e] = LANE(f16, bytes, e);
    }
    network(args.memory, member, x, y);
    [[unroll]] for (int column = 0; column < OUTPUTS; column += CHUNK) {
        uvec4 bytes;
        [[unroll]] for (int e = 0; e < CHUNK; e += 2)
            bytes[e / 2] = packFloat2x16(f16vec2(y[min(column + e, OUTPUTS - 1)], y[min(column + e + 1, OUTPUTS - 1)]));
#if IO == 2
        staged[own + column / 8] = bytes;
#else
        store_chunk(row, column, bytes);
#endif
    }
#endif
#if IO >= 2
    sync();
    { uint member = gl_SubgroupInvocationID; const uint C = CEIL_DIV(OUTPUTS, 8);
    FOR_EACH_OF(SUBGROUP_SIZE * C) store_chunk(first_row + int(id / C), int(id % C) * 8, staged[(base + id / C) * PITCH + id % C]); }
#endif
}
