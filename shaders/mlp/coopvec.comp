#version 460
#extension GL_GOOGLE_include_directive : require
// A float16 network on cooperative vectors, with a row a thread and a tile a subgroup.
// Defines: those of network.glsl and thread.glsl; DEPTH; STAGED (rows are so long that they should
// pass through shared memory). With those of group_ids.glsl it runs a bank whose rows are not
// grouped:
// it takes the tiles that ask for one or two networks, and marks the others as left.
#include "core/prelude.glsl"
#ifdef ID_T
#include "mlp/group_ids.glsl"
#define OWN_ARGUMENTS Ids ids; address left;
#endif
#include "mlp/network.glsl"
#include "core/matrices.glsl"
#define NETWORK network
#include "mlp/thread.glsl"

#define TEAM SUBGROUP_SIZE
const uint IN_CHUNKS = CEIL_DIV(INPUTS, CHUNK), OUT_CHUNKS = CEIL_DIV(OUTPUTS, CHUNK);
#define FOR_EACH_CHUNK(count) [[unroll]] for (int chunk = 0; chunk < count; chunk++)

bool is_finite(uvec4 bytes, int chunk) {
    if (OUTPUTS % CHUNK != 0) bytes = keep_bytes(bytes, 2 * (OUTPUTS - chunk * CHUNK));
    return !any_inf_or_nan(bytes);
}

// Both versions tell whether the results in the thread's own row are finite.
#if STAGED
const uint PITCH = MAX(IN_CHUNKS, OUT_CHUNKS) | 1;
shared uvec4 staged[THREADS * PITCH];
#define AT(row, chunk) ((gl_SubgroupID * TEAM + row) * PITCH + chunk)

bool run_vectors(Tile tile, index own_row) {
    uint member = gl_SubgroupInvocationID, id;
    FOR_EACH_OF(TEAM * IN_CHUNKS) {
        int row = int(id / IN_CHUNKS), chunk = int(id % IN_CHUNKS);
        staged[AT(row, chunk)] = load_run(row_at(tile.start + row, tile.end), chunk * CHUNK, CHUNK);
    }
    subgroup_barrier();
    VECTOR(INPUTS) x;
    coopVecLoadNV(x, staged, 16 * AT(member, 0));
    coopVecStoreNV(network_on_vectors(tile.weights, x, true), staged, 16 * AT(member, 0));
    subgroup_barrier();

    bool finite = true;
    FOR_EACH_OF(TEAM * OUT_CHUNKS) {
        int row = int(id / OUT_CHUNKS), chunk = int(id % OUT_CHUNKS);
        finite = is_finite(staged[AT(row, chunk)], chunk) && finite;
        store_chunk(tile, row, chunk, staged[AT(row, chunk)]);
    }
    if (subgroupAll(finite)) return true;
    // The row's own thread may now overwrite what others have stored.
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsBuffer,
                   gl_SemanticsAcquireRelease);
    finite = true;
    for (int chunk = unknown_zero(tile.weights); chunk < OUT_CHUNKS; chunk++)
        finite = is_finite(staged[AT(member, chunk)], chunk) && finite;
    return finite;
}
#else
bool run_vectors(Tile tile, index own_row) {
    VECTOR(INPUTS) x;
    FOR_EACH_CHUNK(IN_CHUNKS) {
        uvec4 bytes = load_run(own_row, chunk * CHUNK, CHUNK);
        [[unroll]] for (int e = 0; e < CHUNK; e++)
            if (chunk * CHUNK + e < INPUTS)
                x[chunk * CHUNK + e] = unpackFloat2x16(bytes[e / 2])[e % 2];
    }
    VECTOR(OUTPUTS) y = network_on_vectors(tile.weights, x, true);
    bool finite = true;
    FOR_EACH_CHUNK(OUT_CHUNKS) {
#define Y(e) y[min(chunk * CHUNK + e, OUTPUTS - 1)]
        uvec4 bytes;
        [[unroll]] for (int k = 0; k < 4; k++)
            bytes[k] = packFloat2x16(f16vec2(Y(2 * k), Y(2 * k + 1)));
        finite = is_finite(bytes, chunk) && finite;
        store_chunk(tile, int(gl_SubgroupInvocationID), chunk, bytes);
    }
    return finite;
}
#endif

void run_tile(Tile tile) {
    index place = tile.start + int(gl_SubgroupInvocationID), row = row_at(place, tile.end);
    if (run_vectors(tile, row) || place >= tile.end) return;
    // Again with float32 accumulators, and in so few registers that the usual path loses none.
    for (int k = unknown_zero(tile.weights); k < INPUTS; k++)
        scratch_network_values[k] =
            CONVERT(f16, LOAD(X_T, args.x, row * args.row_stride + k * args.column_stride));
    network_plainly(tile.weights);
    bool overflows = false;
    for (int j = unknown_zero(tile.weights); j < OUTPUTS; j++) {
        float acc = scratch_network_results[j], y = CONVERT(f16, network_activate(DEPTH - 1, acc));
        overflows = overflows || is_inf_or_nan(ends_in_exp() ? 0 : y) || is_inf_or_nan(acc);
        STORE(f16, args.y, row * OUTPUTS + j, y);
    }
    if (CHECKS_OVERFLOW != 0 && overflows && is_finite_row(row)) report(args.record, FLOAT16_OVERFLOW);
}

void main() {
    index number = index(group_index()) * (THREADS / TEAM) + int(gl_SubgroupID);
    if (number >= tile_count()) return;
    Tile tile = find_tile(number);
#ifdef ID_T
    int slot = slot_of(args.ids, row_at(tile.start + int(gl_SubgroupInvocationID), tile.end));
    int low = subgroupMin(slot), high = subgroupMax(slot);
    // The family of its lowest slot decides, or the first family if an id is bad.
    if (uint(max(low, 0) - args.first_slot) >= args.members) return;
    bool takes = subgroupAll(slot == low || slot == high) && low >= 0 &&
        high < args.first_slot + args.members;
    if (gl_SubgroupInvocationID == 0) STORE(u32, args.left, number, uint(!takes));
    if (!takes) return;
    tile.weights = advance(tile.weights, slot - args.first_slot, args.member_size);
#endif
    run_tile(tile);
}
