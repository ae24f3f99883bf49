#version 460
#extension GL_GOOGLE_include_directive : require
// A float16 network on cooperative vectors, with a row for each thread. A subgroup takes TURNS
// stretches of rows. In a bank it takes only those that ask for one or two networks, and marks the
// others as left to be grouped, with those whose sums are not all finite.
// Defines: those of rows.glsl and thread.glsl; TURNS; for a bank, those of ids.glsl.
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
#include "common/matrices.glsl"
#include "mlp/rows.glsl"
#include "mlp/results.glsl"
#define NETWORK network
#include "mlp/thread.glsl"

#define TEAM SUBGROUP_SIZE
const uint IN_CHUNKS = CEIL_DIV(INPUTS, CHUNK), OUT_CHUNKS = CEIL_DIV(OUTPUTS, CHUNK);
const uint PITCH = MAX(IN_CHUNKS, OUT_CHUNKS) | 1;
#if STAGED
shared uvec4 staged[THREADS * PITCH];
#endif
#define STAGED_AT(row, chunk) staged[(gl_SubgroupID * TEAM + row) * PITCH + chunk]

// False if its sums are not finite.
bool run_stretch(index start, int chosen) {
    uint member = gl_SubgroupInvocationID, id;
    index row = start + int(member);
#if STAGED
    FOR_EACH_OF(TEAM * IN_CHUNKS)
        STAGED_AT(id / IN_CHUNKS, id % IN_CHUNKS) = load_run(row_at(start + int(id / IN_CHUNKS), args.rows), int(id % IN_CHUNKS) * CHUNK, CHUNK);
    subgroup_barrier();
#endif
    float x[INPUTS], y[OUTPUTS];
    [[unroll]] for (int column = 0; column < INPUTS; column += CHUNK) {
#if STAGED
        uvec4 bytes = STAGED_AT(member, column / CHUNK);
#else
        uvec4 bytes = load_run(row_at(row, args.rows), column, CHUNK);
#endif
        [[unroll]] for (int e = 0; e < CHUNK; e++)
            if (column + e < INPUTS) x[column + e] = LANE(f16, bytes, e);
    }
#ifdef ID_T
    bool finite = network_on_vectors(args.memory, chosen, x, y);
    network_finish(y);
#else
    bool finite = true;
    network(args.memory, chosen, x, y);
#endif
    [[unroll]] for (int column = 0; column < OUTPUTS; column += CHUNK) {
        uvec4 bytes;
        [[unroll]] for (int e = 0; e < CHUNK; e += 2)
            bytes[e / 2] = packFloat2x16(f16vec2(y[min(column + e, OUTPUTS - 1)], y[min(column + e + 1, OUTPUTS - 1)]));
#if STAGED
        STAGED_AT(member, column / CHUNK) = bytes;
#else
        if (row < args.rows) store_run(row, column, CHUNK, bytes);
#endif
    }
#if STAGED
    subgroup_barrier();
    FOR_EACH_OF(TEAM * OUT_CHUNKS)
        if (start + int(id / OUT_CHUNKS) < args.rows)
            store_run(start + int(id / OUT_CHUNKS), int(id % OUT_CHUNKS) * CHUNK, CHUNK, STAGED_AT(id / OUT_CHUNKS, id % OUT_CHUNKS));
    subgroup_barrier();
#endif
    return subgroupAll(finite);
}

void main() {
    index first = (index(group_index()) * (THREADS / TEAM) + int(gl_SubgroupID)) * TURNS;
#ifdef ID_T
    int slot = slot_of(args.ids, row_at(first * TEAM + int(gl_SubgroupInvocationID), args.rows));
#endif
    [[dont_unroll]] for (index stretch = first; stretch < first + TURNS && stretch * TEAM < args.rows; stretch++) {
#ifdef ID_T
        int own = slot, low = subgroupMin(own), high = subgroupMax(own);
        if (TURNS > 1) slot = slot_of(args.ids, row_at((stretch + 1) * TEAM + int(gl_SubgroupInvocationID), args.rows));
        // The family of its lowest slot decides, or the first family if an id is bad.
        if (uint(max(low, 0) - args.first_slot) >= args.members) continue;
        bool done = subgroupAll(own == low || own == high) && low >= 0 && high < args.first_slot + args.members;
        if (done) done = run_stretch(stretch * TEAM, own - args.first_slot);
        if (subgroupElect()) STORE(u32, args.left, stretch, uint(!done));
#else
        run_stretch(stretch * TEAM, 0);
#endif
    }
}
