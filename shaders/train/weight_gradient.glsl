// For coopmat.comp: adds a tile's gradients.T * inputs to the workgroup's accumulators.
// The subgroups form a grid, with a column for each block of inputs. If there are too few, each
// takes TURNS places in it. Places beyond the layer's edge repeat the work of another, and do not
// store it. JOBS is the most blocks of outputs of one place. With RESIDENT the accumulators stay in
// registers, and else they go to memory after each tile, with ATOMIC by atomic additions.
#include "train/partials.glsl"
#if ATOMIC
#include "train/atomic_sums.glsl"
#endif

struct Share {
    int column, line, lines, jobs;  // a job is a block of outputs
    int first_input;
};

Share share_of(int layer, int turn) {
    int columns = 1 << findMSB(2 * blocks_of(layer) - 1);
    int lines = TURNS * THREADS / SUBGROUP_SIZE / columns;
    uint place = gl_SubgroupID + turn * (THREADS / SUBGROUP_SIZE);
    int column = int(place % columns);
    return Share(column, int(place / columns), lines, CEIL_DIV(blocks_of(layer + 1), lines),
                 min(column, blocks_of(layer) - 1) * SIDE);
}

// Each column starts on another block, so that its first job can sum that block's bias too.
int block_of(Share share, int job) {
    return share.line + int(uint(job + share.column) % share.jobs) * share.lines;
}

int first_output(int layer, Share share, int job) {
    return min(block_of(share, job), blocks_of(layer + 1) - 1) * SIDE;
}

// In vectors of four floats.
int acc_offset(int layer, Share share, int job, const bool bias) {
    uint row = first_output(layer, share, job),
        column = bias ? PADDED(width_of(layer)) : share.first_input;
    uint block = row / BLOCK * (PADDED(width_of(layer)) / BLOCK + 1) + column / BLOCK;
    return int(((block * BLOCK + row % BLOCK) * BLOCK + column % BLOCK) / 4);
}

void store_acc(int layer, Share share, int job, const bool bias, FRAGMENT_C(f32) acc) {
    if (block_of(share, job) >= blocks_of(layer + 1) ||
        share.column >= (bias ? share.jobs : blocks_of(layer)))
        return;
    int at = acc_offset(layer, share, job, bias);
#if ATOMIC
    if (has_several_tiles()) {
        add_to_sums(advance(partials_of(layer), at, 16), acc);
        return;
    }
#endif
    coopMatStore(acc, Partials(partials_of(layer)).values, at, BLOCK / 4, ROW_MAJOR);
    if (last_tile) FOR_EACH_ELEMENT(acc, check(acc[e]))
}

FRAGMENT_B(f16) columns[TURNS][ALL_DOWN];

void load_columns(int layer) {
    REPEAT(TURNS, turn,
        int at = slot(0, 0, share_of(layer, turn).first_input);
        REPEAT(ALL_DOWN, k,
               coopMatLoad(columns[turn][k], tiles, at + k * SIDE * PITCH, PITCH, ROW_MAJOR)))
}

FRAGMENT_A(f16) load_gradients(int first_output, int k) {
    FRAGMENT_A(f16) gradients;
    coopMatLoad(gradients, tiles, slot(TILES - 1, 0, first_output) + k * SIDE * PITCH, PITCH,
                COLUMN_MAJOR);
    return gradients;
}

#define ADD(acc, gradients, inputs) acc = coopMatMulAdd(gradients, inputs, acc)
FRAGMENT_B(f16) ones() { return FRAGMENT_B(f16)(1); }

// The accumulator of each job, and last the bias's.
#if RESIDENT
FRAGMENT_C(f32) all_acc[DEPTH][TURNS][JOBS + 1];
#define ACC(job) all_acc[layer][turn][job]
#define FOR_ALL_ACC(change) \
    REPEAT(DEPTH, layer,    \
           REPEAT(TURNS, turn, ACC(JOBS) change; REPEAT(JOBS, job, ACC(job) change)))

void clear_acc() { FOR_ALL_ACC(= zeros()) }
void begin_tile_acc() { if (rescale != 1) FOR_ALL_ACC(*= rescale) }
void fetch_acc(int layer, int turn, int job, const bool bias) {}
#else
FRAGMENT_C(f32) all_acc[TURNS][JOBS + 1];
#define ACC(job) all_acc[turn][job]

void clear_acc() {}

#if ATOMIC
void begin_tile_acc() { if (first_tile && !last_tile) clear_sums(); }
#else
void begin_tile_acc() { await_partials(); }
#endif

void fetch_acc(int layer, int turn, int job, const bool bias) {
    FRAGMENT_C(f32) acc = zeros();
    int at = acc_offset(layer, share_of(layer, turn), job, bias);
    if (ATOMIC == 0 && !first_tile)
        coopMatLoad(acc, Partials(partials_of(layer)).values, at, BLOCK / 4, ROW_MAJOR);
    ACC(bias ? JOBS : job) = acc;
}
#endif

// Memory is slow to answer, so AHEAD jobs' accumulators are on their way at any time.
void prefetch_acc(int layer, int turn) {
    if (has_bias(layer)) fetch_acc(layer, turn, 0, true);
    REPEAT(JOBS, job,
           if (job < min(AHEAD, share_of(layer, turn).jobs)) fetch_acc(layer, turn, job, false))
}

void run_job(int layer, int turn, int job) {
    Share share = share_of(layer, turn);
    if (job + AHEAD < share.jobs) fetch_acc(layer, turn, (job + AHEAD) % JOBS, false);
    int first = first_output(layer, share, job);
    bool with_bias = job == 0 && has_bias(layer);
    if (RESIDENT + ATOMIC == 0) ACC(job) *= rescale;
    if (RESIDENT + ATOMIC == 0 && with_bias) ACC(JOBS) *= rescale;
    FRAGMENT_A(f16) gradients;
    REPEAT(ALL_DOWN, k,
        gradients = load_gradients(first, k);
        ADD(ACC(job), gradients, columns[turn][k]);
        if (with_bias) ADD(ACC(JOBS), gradients, ones()))
    if (RESIDENT != 0) return;
    store_acc(layer, share, job, false, ACC(job));
    if (with_bias) store_acc(layer, share, 0, true, ACC(JOBS));
}

void add_weight_gradient(int layer, int turn) {
    Share share = share_of(layer, turn);
    REPEAT(JOBS, job, if (job < share.jobs) run_job(layer, turn, job))
    if (RESIDENT == 0 || !last_tile) return;
    REPEAT(JOBS, job, if (job < share.jobs) store_acc(layer, share, job, false, ACC(job)))
    if (has_bias(layer)) store_acc(layer, share, 0, true, ACC(JOBS));
}
