#version 460
#extension GL_GOOGLE_include_directive : require
// The stages of a stable sort of rows. Values keep their bits; only their keys are compared.
//   RANK_ROWS     short rows: a thread counts the elements that go before its own
//   SORT_TILES    a workgroup sorts a tile of ITEMS elements a thread, and stores its first `keep`
//   COUNT_DIGITS  counts each value of one byte of the keys: `counts` is (row, digit, tile)
//   MOVE_DIGITS   moves a tile to its places in that byte's order, given the counts' running sums
// Defines: STAGE; KEY_T; POSITIONS (each value carries where it came from).
#include "core/prelude.glsl"

#define RANK_ROWS 0
#define SORT_TILES 1
#define COUNT_DIGITS 2
#define MOVE_DIGITS 3

// Null positions come in as 0, 1, 2, ...; null values do not go out.
struct Arguments {
    address values, positions, sorted_values, sorted_positions, counts;
    index size;
    int row_length, sorted_length, tiles, keep, byte, descending, wide_positions;
};
#include "core/arguments.glsl"
#include "array/keys.glsl"

// A value's bits, and then its position.
const int WORDS = KEY_WORDS + POSITIONS, ITEMS = 16, TILE = THREADS * ITEMS, DIGITS = 256;
#define Element uvec3
#define FOR_EACH_ITEM UNROLL_TILE for (int item = 0; item < ITEMS; item++)

Element load_element(index row, int column) {
    index at = row * args.row_length + column;
    Element element = Element(load_key_bits(args.values, at), 0);
    if (POSITIONS != 0)
        element[KEY_WORDS] =
            args.positions == address(0) ? uint(column) : LOAD(u32, args.positions, at);
    return element;
}

void store_element(index row, int column, Element element) {
    index at = row * args.sorted_length + column;
    if (POSITIONS == 0 || args.sorted_values != address(0))
        store_bytes(advance(args.sorted_values, at, KEY_SIZE), KEY_SIZE, uvec4(element.xy, 0, 0));
    uvec4 position = uvec4(element[KEY_WORDS], 0, 0, 0);
    if (POSITIONS == 0) return;
    if (args.wide_positions != 0) store_bytes(advance(args.sorted_positions, at, 8), 8, position);
    else store_bytes(advance(args.sorted_positions, at, 4), 4, position);
}

uvec2 order_of(uvec2 bits) {
    return key_of(bits) ^ uint(-args.descending);
}

int digit_of(Element element, int first_bit, const int bits) {
    uvec2 key = order_of(element.xy);
    return int(bitfieldExtract(TOP == 1 && first_bit >= 32 ? key.y : key.x, first_bit & 31, bits));
}

#if STAGE == RANK_ROWS

void main() {
    index number = index(group_index()) * THREADS + int(gl_LocalInvocationIndex);
    if (number >= args.size) return;
    index row = number / args.row_length;
    int column = int(number - row * args.row_length), rank = 0;
    Element element = load_element(row, column);
    uvec2 own = order_of(element.xy);
    for (int other = 0; other < args.row_length; other++) {
        uvec2 key = order_of(load_key_bits(args.values, number - column + other));
        rank += int(other < column ? !key_less(own, key) : key_less(key, own));
    }
    if (rank < args.keep) store_element(row, rank, element);
}

#else
#include "array/sort_tile.glsl"

shared int by_digit[DIGITS];

void main() {
    int thread = int(gl_LocalInvocationIndex), tile = group_index() % args.tiles;
    index row = group_index() / args.tiles;
    int start = tile * TILE, count = min(args.row_length - start, TILE);
    FOR_EACH_ITEM
        elements[item] = load_element(row, start + min(item * THREADS + thread, count - 1));

#if STAGE == SORT_TILES
    sort_tile(count, 0, 8 * KEY_SIZE);
    FOR_EACH_ITEM {
        int slot = item * THREADS + thread;
        if (slot < min(count, args.keep))
            store_element(row, tile * args.keep + slot, elements[item]);
    }
#else
    const int OWN_DIGITS = DIGITS / THREADS;
    address counts = advance(args.counts, row * DIGITS * args.tiles, 4);
    int first_digit = thread * OWN_DIGITS, first_bit = 8 * args.byte;
#if STAGE == COUNT_DIGITS
    for (int k = 0; k < OWN_DIGITS; k++) by_digit[first_digit + k] = 0;
    barrier();
    FOR_EACH_ITEM if (item * THREADS + thread < count)
        atomicAdd(by_digit[digit_of(elements[item], first_bit, 8)], 1);
    barrier();
    for (int k = 0; k < OWN_DIGITS; k++)
        STORE(i32, counts, (first_digit + k) * args.tiles + tile, by_digit[first_digit + k]);
#else
    // How far each digit moves: from its place in the sorted tile to its place in the row.
    int moves[OWN_DIGITS], total = 0, before;
    [[unroll]] for (int k = 0; k < OWN_DIGITS; k++) {
        int at = (first_digit + k) * args.tiles + tile;
        int begin = at > 0 ? LOAD(i32, counts, at - 1) : 0;
        moves[k] = begin - total;
        total += LOAD(i32, counts, at) - begin;
    }
    TEAM_SCAN(i32, op_add, thread, total, before)
    [[unroll]] for (int k = 0; k < OWN_DIGITS; k++) by_digit[first_digit + k] = moves[k] - before;

    sort_tile(count, first_bit, first_bit + 8);
    FOR_EACH_ITEM {
        int slot = item * THREADS + thread;
        int column = slot + by_digit[digit_of(elements[item], first_bit, 8)];
        if (slot < count && column < args.sorted_length) store_element(row, column, elements[item]);
    }
#endif
#endif
}
#endif
