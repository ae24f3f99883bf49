#version 460
#extension GL_GOOGLE_include_directive : require
// A few float16 rows times quantised weights, on fragments whose layout mlp/probe.comp has found to
// be NVIDIA's. A workgroup owns TILE_N outputs, and its subgroups share out K in spans of 256.
//
// The weights are the left factor. A thread has outputs lane / 4 and 8 more of every 16, and a
// quarter of the span, which it unpacks in the fragments' own registers. The order along K is free,
// so the inputs follow it: each subgroup reorders its own on their way through shared memory.
#include "matmul/product.glsl"
#include "core/matrices.glsl"
#include "core/repeat.glsl"
#include "matmul/operands.glsl"
#include "matmul/epilogue.glsl"

const int SPAN = 256, QUARTER = SPAN / 4, SUBGROUPS = THREADS / SUBGROUP_SIZE;
const int LINES = TILE_N / 8, SETS = CEIL_DIV(TILE_M, 8);
// The inputs of this many runs of each thread are staged at once. The padding avoids bank conflicts.
const int STAGED_RUNS = TILE_M > 8 ? 2 : 4, VECTORS = STAGED_RUNS * CODES / VECTOR;
const int PITCH = 4 * (VECTORS + 1);
#define LANE_ID int(gl_SubgroupInvocationID)
#define QUAD int(gl_SubgroupInvocationID / 4)
#define MEMBER int(gl_SubgroupInvocationID % 4)

Tile tile;
FRAGMENT_C(f32) acc[LINES / 2];
shared uvec4 staged[SUBGROUPS][MAX(TILE_M * PITCH, LINES / 2 * SETS * SUBGROUP_SIZE)];

// Codes 0 and 2 of a word, or 1 and 3. As in centred_code, they are masked into mantissas. They are
// made less than 2, so that the scale is as large as the weights, and as exact in float16.
uint pair_of_weights(Codes codes, const int word, const int odd) {
    uint exponent = 15 + 10 - codes.place - (CODE_BITS - 1) << 10;
    uint mask = (1u << CODE_BITS) - 1u << codes.place;
    uint both = codes.bytes[word] >> 8 * odd & mask * 0x10001u | exponent * 0x10001u + UNKNOWN_ZERO;
    precise f16vec2 centred = unpackFloat2x16(both) -
        unpackFloat2x16((codes.scaling.zero << codes.place | exponent) * 0x10001u);
    f16vec2 scale = f16vec2(codes.scaling.scale * float(1 << CODE_BITS - 1));
#if HAS_OFFSET
    return packFloat2x16(fma(centred, scale, f16vec2(codes.scaling.offset)));
#else
    return packFloat2x16(centred * scale);
#endif
}

uvec2 evens_and_odds(uvec2 four) {
    f16vec2 low = unpackFloat2x16(four.x), high = unpackFloat2x16(four.y);
    return uvec2(packFloat2x16(f16vec2(low.x, high.x)), packFloat2x16(f16vec2(low.y, high.y)));
}

void stage_inputs(int k, const bool ragged) {
    subgroup_barrier();
    [[unroll]] for (int first = 0; first < TILE_M * 4 * VECTORS; first += SUBGROUP_SIZE) {
        uint lane = gl_SubgroupInvocationID;
        int row = first / (4 * VECTORS) + int(lane / (4 * VECTORS));
        int member = int(lane / VECTORS % 4), vector = int(lane % VECTORS);
        uvec4 inputs = fetch(A, tile, tile.row + row, k + member * QUARTER + vector * VECTOR, ragged);
        staged[gl_SubgroupID][row * PITCH + member * (VECTORS + 1) + vector] =
            uvec4(evens_and_odds(inputs.xy), evens_and_odds(inputs.zw));
    }
    subgroup_barrier();
}

// One vector of each row of inputs, with half of a run.
void multiply(Codes codes[LINES], const int vector) {
    uvec4 rows[2] = {uvec4(0), uvec4(0)}, left, right;
    [[unroll]] for (int set = 0; set < SETS; set++)
        rows[set] = staged[gl_SubgroupID][(8 * set + QUAD) % TILE_M * PITCH + MEMBER * (VECTORS + 1) + vector];
    FRAGMENT_A(f16) weights;
    FRAGMENT_B(f16) inputs;
    REPEAT(2, turn, {
        WRITE_OUT(4, n, right[n] = rows[n / 2][2 * turn + n % 2])
        FROM_WORDS(inputs, right)
        REPEAT(FRAGMENTS, i, {
            WRITE_OUT(4, n, left[n] = pair_of_weights(codes[2 * i + n / 2], vector % 2 * 2 + turn, n % 2))
            FROM_WORDS(weights, left)
            acc[i] = coopMatMulAdd(weights, inputs, acc[i]);
        })
    })
}

Stored stored[4][LINES];
void load_span(int span, const bool ragged) {
    uint own = uint(span + MEMBER * QUARTER) & ~uint(QUARTER - 1);
    WRITE_OUT(4, run, [[unroll]] for (int line = 0; line < LINES; line++)
        stored[run][line] = fetch_codes(tile, tile.column + 8 * line + QUAD, uvec2(own, run * CODES), ragged))
}

void accumulate(int span, const bool ragged) {
    uint own = uint(span + MEMBER * QUARTER) & ~uint(QUARTER - 1);
    if (PREFETCH == 0 || ragged) load_span(span, ragged);
    Stored current[4][LINES] = stored;
    if (PREFETCH != 0 && !ragged) load_span(span + (SUBGROUPS + 1) * SPAN <= args.k ? span + SUBGROUPS * SPAN : span, false);
    Codes codes[LINES];
    REPEAT(4, run, {
        if (run % STAGED_RUNS == 0) stage_inputs(span + run * CODES, ragged);
        [[unroll]] for (int line = 0; line < LINES; line++)
            codes[line] = decode(current[run][line], uvec2(own, run * CODES));
        WRITE_OUT(2, vector, multiply(codes, run % STAGED_RUNS * 2 + vector))
    })
}

void main() {
    tile = locate_tile(group_index());
    [[unroll]] for (int i = 0; i < FRAGMENTS; i++) acc[i] = FRAGMENT_C(f32)(0);
    int k = int(gl_SubgroupID) * SPAN;
    // On a CPU, opencl/stand_in.cl needs all subgroups to iterate equally often.
    int reach = IS_CPU != 0 ? SUBGROUPS * SPAN - k : SPAN;
    if (PREFETCH != 0 && k + reach <= args.k) load_span(k, false);
    [[dont_unroll]] for (; k + reach <= args.k; k += SUBGROUPS * SPAN) accumulate(k, false);
#if !WHOLE_SPANS
    if (IS_CPU != 0 || k < args.k) accumulate(k, true);
#endif

    subgroup_barrier();
    WRITE_OUT(FRAGMENTS, i, WRITE_OUT(2, set, if (set < SETS)
        staged[gl_SubgroupID][(i * SETS + set) * SUBGROUP_SIZE + LANE_ID] = floatBitsToUint(vec4(
            acc[i][2 * set], acc[i][2 * set + 1], acc[i][2 * set + 4], acc[i][2 * set + 5]))))
    barrier();
    [[dont_unroll]] for (uint id = gl_LocalInvocationIndex; id < TILE_M * TILE_N; id += THREADS) {
        uint row = id / TILE_N, column = id % TILE_N;
        uint at = (column / 16 * SETS + row / 8) * SUBGROUP_SIZE + column % 8 * 4 + row % 8 / 2;
        float sum = 0;
        [[unroll]] for (int i = 0; i < SUBGROUPS; i++)
            sum += uintBitsToFloat(staged[i][at][column / 8 % 2 * 2 + row % 2]);
        store_one(tile, tile.row + int(row), tile.column + int(column), sum);
    }
}
