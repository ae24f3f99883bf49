// For quads.comp: a subgroup encodes its tile's rows with a grid, into shared memory. The lookups
// wait for memory while other subgroups multiply, and no features are written out.
// Two threads share two rows, as in encoding/pairs.glsl.
// The table counts as rounded to float16, whether `args.rounded` has it so or is null.
// Defines: those of encodings.glsl, for one part. ROWS is the subgroup's size.
#include "encoding/pairs.glsl"

const int ROW_WORDS = ROUND_UP(INPUTS, BLOCK) / 2 + 1;  // odd, for the banks
shared uint encoded[THREADS * ROW_WORDS];
#define ENCODED_WORD(row, column) \
    encoded[(gl_SubgroupID * ROWS + uint(row) % ROWS) * ROW_WORDS + (column) / 2]

void encode_rows(Encoding e, const Part part, index start, index end, const int reading) {
    int lane = int(gl_SubgroupInvocationID), side = lane & 1;
    vec4 points[2] = {vec4(0), vec4(0)};
    [[unroll]] for (int k = 0; k < 2; k++)
        [[unroll]] for (int axis = 0; axis < 4; axis++) {
            index at = row_at(start + lane - side + k, end) * args.row_stride;
            if (axis < part.inputs) points[k][axis] = LOAD(f32, args.x, at + axis * args.column_stride);
        }
    [[dont_unroll]] for (int turn = 0; turn < INPUTS / 2; turn++) {
        // Coarse levels need arithmetic and fine ones memory, so they take turns.
        int column = 2 * (turn / 2 + turn % 2 * CEIL_DIV(INPUTS, 4));
        vec2 even = side_of_cell(e, part, points[0], column, side, reading);
        vec2 odd = side_of_cell(e, part, points[1], column, side, reading);
        vec2 own = side == 0 ? even : odd, other = side == 0 ? odd : even;
        own += vec2(subgroupShuffleXor(other.x, 1), subgroupShuffleXor(other.y, 1));
        ENCODED_WORD(lane, column) = packHalf2x16(own);
    }
}

void encode_tile(index start, index end) {
    Encoding copy = Encoding(args.encoding.constants, args.rounded);
#define FOR_PART(part)                                                             \
    if (copy.table != address(0)) encode_rows(copy, part, start, end, IN_FLOAT16); \
    else encode_rows(args.encoding, part, start, end, ROUNDED_ON_LOAD);
    ENCODING_PARTS
    subgroup_barrier();
}

// In place of those in rows.glsl and overflow.glsl.
uvec4 load_run(index row, int column, const int length) {
    uvec4 bytes = uvec4(0);
    [[unroll]] for (int k = 0; k < 4; k++)
        if (2 * k < length && (INPUTS % BLOCK == 0 || column + 2 * k < INPUTS))
            bytes[k] = ENCODED_WORD(row, column + 2 * k);
    return bytes;
}

bool is_finite_row(index row) {
    [[dont_unroll]] for (int column = 0; column < INPUTS; column += 2)
        if (any_inf_or_nan(uvec4(ENCODED_WORD(row, column)))) return false;
    return true;
}
