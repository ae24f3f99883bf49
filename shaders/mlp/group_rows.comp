#version 460
#extension GL_GOOGLE_include_directive : require
// The two passes of a counting sort of rows by network. The first counts. The second, after
// group_starts.comp has turned the counts into cursors, gives each row its place in the order.
// Defines: PLACES (the second pass); ITEMS (rows a thread); LOCAL_SLOTS (if not 0, there are no
// more networks than this, and a workgroup adds up its own rows first); STRETCH (if not 0, only
// stretches of this many rows that are marked as left take part); NAN_T (the results' dtype, if the
// rows of bad ids are to be filled).
#include "core/prelude.glsl"
#include "mlp/group_ids.glsl"

struct Arguments {
    Ids ids;
    address counts, left, order, results;
    address starts, first_tiles, tiles;
    int rows, outputs, tile_rows, tile_groups;
};
#include "core/arguments.glsl"

#define FOR_EACH_ITEM UNROLL_TILE for (int item = 0; item < ITEMS; item++)
#define FOR_EACH_SLOT for (int slot = thread; slot < args.ids.count; slot += THREADS)
#define COUNT_OF(slot) Bytes4(advance(args.counts, slot, 4)).value
const int NO_ROW = -2;

shared uint local_counts[MAX(LOCAL_SLOTS, 1)];
#if PLACES && LOCAL_SLOTS
// The workgroup's rows are sorted here first, since writing them in runs is three times as fast.
shared uint sorted[THREADS * ITEMS], shifts[LOCAL_SLOTS], sorted_count;
#endif

// A tile is up to `tile_rows` rows of one network: where they start in the order, and in one word
// their slot and how many they are.
void describe_tile(int tile) {
    int slot = 0, end = args.ids.count;
    if (tile >= LOAD(i32, args.first_tiles, end)) return;
    while (end - slot > 1) {
        int middle = (slot + end) / 2;
        if (LOAD(i32, args.first_tiles, middle) <= tile) slot = middle;
        else end = middle;
    }
    int start = LOAD(i32, args.starts, slot) +
        (tile - LOAD(i32, args.first_tiles, slot)) * args.tile_rows;
    int rows = min(LOAD(i32, args.starts, slot + 1) - start, args.tile_rows);
    store_bytes(advance(args.tiles, tile, 8), 8, uvec4(start, slot | rows << 16, 0, 0));
}

#if STRETCH
shared bool any_left;

bool has_rows_left(int group) {
    const int STRETCHES = THREADS * ITEMS / STRETCH;
    if (gl_LocalInvocationIndex == 0) any_left = false;
    barrier();
    for (int own = int(gl_LocalInvocationIndex); own < STRETCHES; own += THREADS)
        if (LOAD(u32, args.left, min(group * STRETCHES + own, (args.rows - 1) / STRETCH)) != 0)
            any_left = true;
    barrier();
    return any_left;
}
#endif

void main() {
    int thread = int(gl_LocalInvocationIndex), group = group_index() - args.tile_groups;
    if (PLACES != 0 && group < 0) {
        describe_tile(group_index() * THREADS + thread);
        return;
    }
#if STRETCH
    if (!has_rows_left(group)) return;
#endif
#define OWN_ITEM (item * THREADS + thread)
#define ROW (first_row + OWN_ITEM)
    uint first_row = group * ITEMS * THREADS;
    int slots[ITEMS];
    FOR_EACH_ITEM {
        uint row = min(ROW, args.rows - 1);
        int slot = slot_of(args.ids, int(row));
        bool left = true;
#if STRETCH
        left = LOAD(u32, args.left, int(row / STRETCH)) != 0;
#endif
        slots[item] = left && ROW < args.rows ? slot : NO_ROW;
    }

#if LOCAL_SLOTS
    uint ranks[ITEMS];
    FOR_EACH_SLOT local_counts[slot] = 0;
#if PLACES
    if (thread == 0) sorted_count = 0;
#endif
    barrier();
    FOR_EACH_ITEM if (slots[item] >= 0) ranks[item] = atomicAdd(local_counts[slots[item]], 1);
    barrier();
    FOR_EACH_SLOT {
        uint count = local_counts[slot];
        if (count == 0) continue;
        uint place = atomicAdd(COUNT_OF(slot), count);
#if PLACES
        local_counts[slot] = atomicAdd(sorted_count, count);
        shifts[slot] = place - local_counts[slot];
#endif
    }
#if PLACES
    barrier();
    FOR_EACH_ITEM if (slots[item] >= 0)
        sorted[local_counts[slots[item]] + ranks[item]] = OWN_ITEM | slots[item] << 16;
    barrier();
    FOR_EACH_ITEM {
        uint at = OWN_ITEM, word = sorted[at];
        if (at < sorted_count)
            STORE(u32, args.order, int(at + shifts[word >> 16]), first_row + (word & 0xFFFF));
    }
#endif
#else
    uint places[ITEMS];
    FOR_EACH_ITEM if (slots[item] >= 0) places[item] = atomicAdd(COUNT_OF(slots[item]), 1);
    FOR_EACH_ITEM if (PLACES != 0 && slots[item] >= 0)
        STORE(u32, args.order, int(places[item]), ROW);
#endif
#ifdef NAN_T
    uint bad = 0;
    FOR_EACH_ITEM bad |= uint(slots[item] == -1) << item;
    for (; bad != 0; bad &= bad - 1) {
        int item = findLSB(bad);
        address row = advance(args.results, int(ROW), args.outputs * SIZE(NAN_T));
        for (int j = 0; j < args.outputs; j++) STORE(NAN_T, row, j, uintBitsToFloat(0x7FC00000u));
    }
#endif
}
