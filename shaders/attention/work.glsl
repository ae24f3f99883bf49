// What the attention kernels share: their arguments, a workgroup's part of the work, and an online
// softmax, which meets its keys a block at a time.
// A matrix is one head of keys and values. Its rows are the queries of all heads that share it,
// with the heads of one query side by side.
// Defines: IN_T, IN_FLOAT64; KEY_SIZE, VALUE_SIZE; TILE_ROWS, TILE_KEYS; BATCH_RANK; CAUSAL;
// ALIGNED (a vector of q, k or v is one load); GROUPED (a matrix has several heads of queries);
// MASK_T, if there is a mask, and MASK_BY_KEY (all rows have the same); LENGTH_T, if there are
// lengths; FILL_BITS, of the float at or below which a mask replaces a score; SPLIT (several
// workgroups share out a row's keys).
#include "core/prelude.glsl"

#if IN_FLOAT64
#define ACC_T f64
#else
#define ACC_T f32
#endif
#define acc_t VALUE(ACC_T)
const int Q = 0, K = 1, V = 2, OUT = 3, MASK = 4, LENGTH = 5, OPERANDS = 6;
const int HEAD = 0, LINE = 1, COLUMN = 2;

struct Arguments {
    address starts[OPERANDS];
    address partial;  // for each matrix, row and split: its accumulators, maximum and total
    uvec2 scale;
    index strides[MASK + 1][3];
    index batch_shape[BATCH_RANK];
    index batch_strides[OPERANDS][BATCH_RANK];
    int matrices, heads, queries, keys;  // heads is of one matrix
    int tiles, splits;
#ifdef OWN_ARGUMENTS
    OWN_ARGUMENTS
#endif
};
#include "core/arguments.glsl"

const int VECTOR = 16 / SIZE(IN_T);
#define HEADS (GROUPED != 0 ? args.heads : 1)
#define ROWS (HEADS * args.queries)
#define EACH(i, count) UNROLL_TILE for (int i = 0; i < count; i++)
#define HIDDEN acc_t(uintBitsToFloat(0xFF800000u))

// ---- A workgroup's part ----

struct {
    int matrix, split, first_row, first_key, end_key;
    int key_count;  // -1 if the given length is out of range
    index offsets[OPERANDS];
} work;

void locate_matrix(int matrix) {
    work.matrix = matrix;
    [[unroll]] for (int i = 0; i < OPERANDS; i++) work.offsets[i] = 0;
    [[unroll]] for (int d = BATCH_RANK - 1; d >= 0; d--) {
        int outer = d == 0 ? 0 : matrix / int(args.batch_shape[d]);
        index place = matrix - outer * args.batch_shape[d];
        [[unroll]] for (int i = 0; i < OPERANDS; i++)
            work.offsets[i] += place * args.batch_strides[i][d];
        matrix = outer;
    }
#ifdef LENGTH_T
    VALUE(LENGTH_T) given = LOAD(LENGTH_T, args.starts[LENGTH], work.offsets[LENGTH]);
    work.key_count = given >= 0 && given <= args.keys ? int(given) : -1;
#else
    work.key_count = args.keys;
#endif
}

// A row sees the keys before this one.
int key_limit(int row) {
    if (CAUSAL == 0) return work.key_count;
    return work.key_count - args.queries + min(row, ROWS - 1) / HEADS + 1;
}

int end_of_tile(int first_row) {
    return max(key_limit(first_row + TILE_ROWS - 1), 0);
}

// The keys of each split. They follow the length, so a cache that is mostly empty has idle splits.
int share_of(int end, int splits) {
    return ROUND_UP(CEIL_DIV(end, splits), TILE_KEYS);
}

// False for an idle split, whose results are never read.
// Matrices run in bands, whose keys stay in cache. A band's last rows, which see the most keys
// under a causal mask, start first.
bool locate_work() {
    const int BAND = 16;
    int splits = SPLIT != 0 ? args.splits : 1, id = group_index() / splits;
    work.split = group_index() - id * splits;
    int band_start = id / args.tiles / BAND * BAND, height = min(BAND, args.matrices - band_start);
    id -= band_start * args.tiles;
    locate_matrix(band_start + id % height);
    work.first_row = (args.tiles - 1 - id / height) * TILE_ROWS;
    int end = end_of_tile(work.first_row), share = share_of(end, splits);
    work.first_key = work.split * share;
    work.end_key = min(work.first_key + share, end);
    return SPLIT == 0 || work.first_key < end;
}

// ---- Reading ----

// Where a row of q, the mask or the result starts. Rows past the end repeat the last.
index row_offset(const int operand, int row) {
    row = min(row, ROWS - 1);
    int query = row / HEADS;
    return work.offsets[operand] + query * args.strides[operand][LINE] +
           (row - query * HEADS) * args.strides[operand][HEAD];
}

// VECTOR columns of a row, or of a key or value. Past the last column or key they are zeros,
// since the rest of a cache may hold anything.
uvec4 fetch(const int operand, int line, int column) {
    const int size = SIZE(IN_T), width = operand >= V ? VALUE_SIZE : KEY_SIZE;
    const bool is_row = operand == Q || operand == OUT;
    if (column >= width || (!is_row && line >= work.end_key)) return uvec4(0);
    index offset = is_row ? row_offset(operand, line)
                          : work.offsets[operand] + line * args.strides[operand][LINE];
    if (ALIGNED != 0) return load_bytes(advance(args.starts[operand], offset + column, size), 16);
    index stride = args.strides[operand][COLUMN];
    return gather(advance(args.starts[operand], offset + column * stride, size), size, VECTOR,
                  stride, width - column);
}

// ---- The softmax ----

#ifdef MASK_T
#define ADDS_MASK (JOIN(id_, MASK_T) != id_b8)
#else
#define ADDS_MASK false
#endif

// Scores are exponents of 2, which saves a multiplication. That would overflow the usual additive
// masks, and cost float64 digits, so there they are exponents of e.
#if IN_FLOAT64
#include "expression/operations.glsl"
const double SCORE_UNIT = 1;
double power(double x) { return math_exp(x); }
#else
const float BASE_2 = 1.4426950408889634, SCORE_UNIT = ADDS_MASK ? 1.0 : BASE_2;
float power(float x) {
    float result = exp2(ADDS_MASK ? x * BASE_2 : x);
#ifdef IN_QUADS
    return result;  // NVIDIA's keeps NaN
#else
    return isnan(x) ? x : result;
#endif
}
#endif

index mask_offset(int row) {
#if MASK_BY_KEY
    return work.offsets[MASK];
#else
    return row_offset(MASK, row);
#endif
}

acc_t score_of(acc_t product, index mask_row, int key) {
    // Fused with the subtraction of the row's maximum, this could come out far above it.
    precise acc_t score = product * (DECODE(ACC_T, args.scale) * SCORE_UNIT);
#ifdef MASK_T
    VALUE(MASK_T) mask = LOAD(MASK_T, args.starts[MASK],
                              mask_row + min(key, args.keys - 1) * args.strides[MASK][COLUMN]);
#ifdef FILL_BITS
    score = float(mask) <= intBitsToFloat(FILL_BITS) ? acc_t(0) : score;
#endif
    return ADDS_MASK ? score + acc_t(mask) : mask != 0 ? score : HIDDEN;
#else
    return score;
#endif
}

// What to subtract from a row's scores. A row that has seen no key yet must not get inf - inf.
acc_t shift_for(acc_t row_max) {
    return row_max == HIDDEN ? acc_t(0) : row_max;
}

// Raises `row_max` to `new_max`, and returns the factor that rescales the accumulators.
acc_t update_max(inout acc_t row_max, acc_t new_max) {
    acc_t before = row_max;
    row_max = max(row_max, new_max);
    return power(before - shift_for(row_max));
}

// ---- Writing ----

const int PARTIAL_SIZE = VALUE_SIZE + 2;

index partial_offset(int row, int split) {
    return ((index(work.matrix) * ROWS + row) * args.splits + split) * PARTIAL_SIZE;
}

// Where a row goes, and the factor for its accumulators.
struct Result {
    address start;
    acc_t factor;
};

// One thread of the row `leads`.
Result begin_result(int row, acc_t row_max, acc_t total, bool leads) {
#if SPLIT
    address start = advance(args.partial, partial_offset(row, work.split), SIZE(ACC_T));
    if (leads && row < ROWS) {
        STORE(ACC_T, start, VALUE_SIZE, row_max);
        STORE(ACC_T, start, VALUE_SIZE + 1, total);
    }
    return Result(start, acc_t(1));
#define RESULT_T ACC_T
#else
    acc_t factor = total == 0 ? acc_t(0) : 1 / total;
    return Result(advance(args.starts[OUT], row_offset(OUT, row), SIZE(IN_T)),
                  work.key_count < 0 ? acc_t(uintBitsToFloat(0x7FC00000u)) : factor);
#define RESULT_T IN_T
#endif
}

void store_one(Result result, int column, acc_t sum) {
    if (column < VALUE_SIZE) STORE(RESULT_T, result.start, column, sum * result.factor);
}

// `column` is even.
void store_pair(Result result, int column, acc_t first, acc_t second) {
    const int size = SIZE(RESULT_T);
    if (VALUE_SIZE % 2 != 0) {
        store_one(result, column, first);
        store_one(result, column + 1, second);
    } else if (column < VALUE_SIZE) {
        uvec4 bytes = uvec4(0);
        set_lane(bytes, size, 0, ENCODE(RESULT_T, first * result.factor));
        set_lane(bytes, size, 1, ENCODE(RESULT_T, second * result.factor));
        store_bytes(advance(result.start, column, size), 2 * size, bytes);
    }
}
