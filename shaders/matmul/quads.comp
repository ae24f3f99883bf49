#version 460
#extension GL_GOOGLE_include_directive : require
// A few float16 rows times quantised weights, on fragments whose layout mlp/probe.comp has found to
// be NVIDIA's. A workgroup owns TILE_N outputs, and its subgroups share out K in spans of 256.
//
// The weights are the left factor. A thread has outputs lane / 4 and 8 more of every 16, and a
// quarter of the span, which it unpacks in the fragments' own registers. The order along K is free,
// so the inputs follow it: each subgroup reorders its own on their way through shared memory.
// Defines: FRAGMENTS (TILE_N / 16); WHOLE_ITERATIONS (K has no ragged end).
#include "matmul/product.glsl"
#include "core/matrices.glsl"
#include "core/repeat.glsl"
#include "matmul/operands.glsl"
#include "matmul/epilogue.glsl"

const int SPAN = 256, QUARTER = SPAN / 4, SUBGROUPS = THREADS / SUBGROUP_SIZE;
const int LINES = TILE_N / 8, SETS = CEIL_DIV(TILE_M, 8);
// The inputs for this many of a thread's runs are staged at once. Padding avoids bank conflicts.
const int STAGED_RUNS = TILE_M > 8 ? 2 : 4, VECTORS = STAGED_RUNS * CODES / VECTOR;
const int PITCH = 4 * (VECTORS + 1);
#define LANE_ID int(gl_SubgroupInvocationID)
#define QUAD int(gl_SubgroupInvocationID / 4)
#define MEMBER int(gl_SubgroupInvocationID % 4)

Tile tile;
FRAGMENT_C(f32) acc[FRAGMENTS];
shared uvec4 staged[SUBGROUPS][MAX(TILE_M * PITCH, FRAGMENTS * SETS * SUBGROUP_SIZE)];

// Weights 0 and 2 of a word, and then 1 and 3. As in centred_code, codes are masked into mantissas.
// They are centred exactly and made less than 2, so that the scale and the offset are no larger
// than the weights, and rounding those two to float16 costs no more than rounding a weight.
uvec2 float16_weights(Codes codes, const int word) {
    Scaling own = codes.scaling;
#if HAS_LEVELS
    vec4 four;
    [[unroll]] for (int n = 0; n < 4; n++) four[n] = own.scale * centred_code(codes, 4 * word + n);
    return uvec2(packFloat2x16(f16vec2(four.xz)), packFloat2x16(f16vec2(four.yw)));
#else
    const uint BOTH = 0x10001u, MIDDLE = 1u << CODE_BITS - 1;
#if HAS_OFFSET
    own = Scaling(own.scale, fma(own.scale, MIDDLE, own.offset), MIDDLE);
#endif
    uint exponent = 15 + 10 - codes.place - (CODE_BITS - 1) << 10;
    uint mask = 2 * MIDDLE - 1u << codes.place;
    f16vec2 zero = unpackFloat2x16((own.zero << codes.place | exponent) * BOTH);
    f16vec2 scale = f16vec2(own.scale * MIDDLE);
    uvec2 pairs = uvec2(codes.bytes[word]) >> uvec2(0, 8) & mask * BOTH;
    [[unroll]] for (int i = 0; i < 2; i++) {
        precise f16vec2 centred = unpackFloat2x16(pairs[i] | exponent * BOTH + UNKNOWN_ZERO) - zero;
#if HAS_OFFSET
        pairs[i] = packFloat2x16(fma(centred, scale, f16vec2(own.offset)));
#else
        pairs[i] = packFloat2x16(centred * scale);
#endif
    }
    return pairs;
#endif
}

// Puts four inputs in the same order.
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
        int own_k = k + member * QUARTER + vector * VECTOR;
        uvec4 inputs = fetch(A, tile, tile.row + row, own_k, ragged);
        staged[gl_SubgroupID][row * PITCH + member * (VECTORS + 1) + vector] =
            uvec4(evens_and_odds(inputs.xy), evens_and_odds(inputs.zw));
    }
    subgroup_barrier();
}

// One vector of each row of inputs, with half of a run.
void multiply(Codes codes[LINES], const int vector) {
    uvec4 rows[2] = {uvec4(0), uvec4(0)}, left, right;
    int at = MEMBER * (VECTORS + 1) + vector;
    [[unroll]] for (int set = 0; set < SETS; set++)
        rows[set] = staged[gl_SubgroupID][(8 * set + QUAD) % TILE_M * PITCH + at];
    int word = vector % 2 * 2;
    FRAGMENT_A(f16) weights;
    FRAGMENT_B(f16) inputs;
    REPEAT(2, turn, {
        WRITE_OUT(4, n, right[n] = rows[n / 2][2 * turn + n % 2])
        FROM_WORDS(inputs, right)
        REPEAT(FRAGMENTS, i, {
            left.xy = float16_weights(codes[2 * i], word + turn);
            left.zw = float16_weights(codes[2 * i + 1], word + turn);
            FROM_WORDS(weights, left)
            acc[i] = coopMatMulAdd(weights, inputs, acc[i]);
        })
    })
}

void accumulate(int span, const bool ragged) {
    uint own = uint(span + MEMBER * QUARTER) & ~uint(QUARTER - 1);
    Stored stored[4][LINES];
    WRITE_OUT(4, run, [[unroll]] for (int line = 0; line < LINES; line++) stored[run][line] =
        fetch_codes(tile, tile.column + 8 * line + QUAD, uvec2(own, run * CODES), ragged))
    Codes codes[LINES];
    REPEAT(4, run, {
        if (run % STAGED_RUNS == 0) stage_inputs(span + run * CODES, ragged);
        [[unroll]] for (int line = 0; line < LINES; line++)
            codes[line] = decode(stored[run][line], uvec2(own, run * CODES));
        WRITE_OUT(2, vector, multiply(codes, run % STAGED_RUNS * 2 + vector))
    })
}

void main() {
    tile = locate_tile(group_index());
    [[unroll]] for (int i = 0; i < FRAGMENTS; i++) acc[i] = FRAGMENT_C(f32)(0);
    int k = int(gl_SubgroupID) * SPAN;
    // On a CPU, opencl/stand_in.cl needs all subgroups to iterate equally often.
    int reach = IS_CPU != 0 ? SUBGROUPS * SPAN - k : SPAN;
    [[dont_unroll]] for (; k + reach <= args.k; k += SUBGROUPS * SPAN) accumulate(k, false);
#if !WHOLE_ITERATIONS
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
