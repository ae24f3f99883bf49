// Blocks in shared memory, and their products with the fragments that a subgroup keeps. There is
// room for a tile of Q, or for STAGES blocks of K and V. Any `source` of that size may take a place.
// Defines: MMA_*; those of quads.glsl; STAGES. NVIDIA's driver keeps arrays in registers only if
// their loops are written out, so the counts are literals:
//   ROW_, SCORE_, VALUE_FRAGMENTS   in a subgroup's rows, a block's scores and a value
//   KEY_, BLOCK_ITERATIONS          of MMA_K, in a key and in a block
//   Q_, K_, V_LOADS                 a thread's vectors of the tile's queries, and of a block
#include "attention/work.glsl"
#include "attention/softmax.glsl"

// An odd pitch, in vectors, puts the lines of a fragment in different banks.
#define VECTORS(operand) \
    ((operand == V ? VALUE_FRAGMENTS * MMA_N : KEY_ITERATIONS * MMA_K) / VECTOR)
#define PITCH(operand) (VECTORS(operand) | 1)
#define LINES(operand) (operand == Q ? TILE_ROWS : TILE_KEYS)
const int STAGE_SIZE = TILE_KEYS * (PITCH(K) + PITCH(V));
shared uvec4 storage[MAX(STAGES * STAGE_SIZE, REGISTERS > 128 ? TILE_ROWS * PITCH(Q) : 0)];

int slot(const int operand, int stage, int line, int column) {
    return stage * STAGE_SIZE + (operand == V ? TILE_KEYS * PITCH(K) : 0) + line * PITCH(operand) +
           column / VECTOR;
}

uvec4 Q_in_flight[Q_LOADS], K_in_flight[K_LOADS], V_in_flight[V_LOADS];

#define NUMBER (load * THREADS + gl_LocalInvocationIndex)
#define LINE_OF(operand) int(NUMBER / VECTORS(operand))
#define COLUMN_OF(operand) (int(NUMBER % VECTORS(operand)) * VECTOR)
#define IN_FLIGHT(operand) operand##_in_flight[load]
#define EACH_LOAD(operand, statement)                                                  \
    REPEAT(operand##_LOADS, load,                                                      \
           if (operand##_LOADS * THREADS == LINES(operand) * VECTORS(operand) ||       \
               LINE_OF(operand) < LINES(operand)) statement)
#define PREFETCH(operand, source, first)     \
    EACH_LOAD(operand, IN_FLIGHT(operand) =  \
              fetch(source, first + LINE_OF(operand), COLUMN_OF(operand)))
#define STASH(operand, stage) \
    EACH_LOAD(operand, storage[slot(operand, stage, LINE_OF(operand), COLUMN_OF(operand))] = \
              IN_FLIGHT(operand))

// A workgroup's own tile stays in its subgroups' fragments, or with few registers in shared memory.
#if REGISTERS > 128
#define DECLARE_TILE(tile) FRAGMENT_A(IN_T) tile[ROW_FRAGMENTS][KEY_ITERATIONS];
#define LOAD_TILE(tile, source)                                    \
    PREFETCH(Q, source, work.first_row)                            \
    STASH(Q, 0)                                                    \
    barrier();                                                     \
    EACH_FRAGMENT(REPEAT(KEY_ITERATIONS, d, {                      \
        int at = slot(Q, 0, FIRST_ROW(i), d * MMA_K);              \
        coopMatLoad(tile[i][d], storage, at, PITCH(Q), ROW_MAJOR); \
    }))                                                            \
    barrier();
#define MULTIPLY_TILE(tile, lines) products[i] = coopMatMulAdd(tile[i][d], lines, products[i])
#else
#define DECLARE_TILE(tile) shared uvec4 tile[TILE_ROWS * PITCH(Q)];
#define LOAD_TILE(tile, source)         \
    PREFETCH(Q, source, work.first_row) \
    EACH_LOAD(Q, tile[slot(Q, 0, LINE_OF(Q), COLUMN_OF(Q))] = IN_FLIGHT(Q))
#define MULTIPLY_TILE(tile, lines)                                                   \
    coopMatLoad(own, tile, slot(Q, 0, FIRST_ROW(i), d * MMA_K), PITCH(Q), ROW_MAJOR); \
    products[i] = coopMatMulAdd(own, lines, products[i]);                            \
    subgroup_barrier()
#endif

// The dot products of such a tile with MMA_N lines of a block, in the layout of `scores`.
#define MULTIPLY_LINES(results, tile, operand, stage, j)                                 \
    FRAGMENT_C(f32) products[ROW_FRAGMENTS];                                             \
    FRAGMENT_A(IN_T) own;                                                                \
    FRAGMENT_B(IN_T) lines;                                                              \
    EACH_FRAGMENT(products[i] = ZERO_ACC)                                                \
    REPEAT(KEY_ITERATIONS, d, {                                                          \
        int at = slot(operand, stage, j * MMA_N, d * MMA_K);                             \
        coopMatLoad(lines, storage, at, PITCH(operand), COLUMN_MAJOR);                   \
        EACH_FRAGMENT(MULTIPLY_TILE(tile, lines))                                        \
    })                                                                                   \
    EACH_FRAGMENT(hold(products[i]);                                                     \
                  EACH_HELD(HELD_ACC, results[i][h][j * HELD_ACC + e] = held[h][e]))

// Adds MMA_K lines of a block to the accumulators. `hold_factors` puts their factors in `held`.
#define ADD_LINES(accumulators, hold_factors, operand, stage, iteration)                       \
    FRAGMENT_A(IN_T) factors[ROW_FRAGMENTS];                                                   \
    FRAGMENT_B(IN_T) lines;                                                                    \
    EACH_FRAGMENT(hold_factors; factors[i] = as_operand())                                     \
    REPEAT(VALUE_FRAGMENTS, j, {                                                               \
        int at = slot(operand, stage, iteration * MMA_K, j * MMA_N);                           \
        coopMatLoad(lines, storage, at, PITCH(operand), ROW_MAJOR);                            \
        EACH_FRAGMENT(accumulators[i][j] = coopMatMulAdd(factors[i], lines, accumulators[i][j])) \
        if (REGISTERS <= 128) subgroup_barrier();                                              \
    })
