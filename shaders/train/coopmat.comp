#version 460
#extension GL_GOOGLE_include_directive : require
// A training step on square subgroup-scope matrices. Each subgroup takes TEAM_ROWS rows forward
// and back by itself. For a layer's weight gradient they trade places through shared memory: a
// subgroup then takes all ROWS rows, for one block of inputs and some blocks of outputs.
// Defines: TILES (in shared memory; with one, inputs and gradients take turns); RESIDENT (the sums
// stay in registers, and else go to memory after each tile); CONVERTS (sums become operands
// without passing through shared memory); TURNS; AHEAD (blocks of sums fetched early).
#define TEAM SUBGROUP_SIZE
#define TEAM_BARRIER subgroup_barrier
void subgroup_barrier();
#include "train/step.glsl"
#include "common/matrices.glsl"

layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Halves {
    float16_t values[];
};
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Floats {
    float values[];
};
layout(buffer_reference, std430, buffer_reference_align = 16) subgroupcoherent buffer Partials {
    float values[];
};

const int SIDE = MMA_M, SUBGROUPS = THREADS / SUBGROUP_SIZE, DOWN = TEAM_ROWS / SIDE, ACROSS = WIDTH / SIDE;
// An odd pitch puts the rows of a fragment in different banks.
const int PITCH = WIDTH / 8 | 1;
#define FOR_EACH_ROW UNROLL_TILE for (int i = 0; i < DOWN; i++)
#define FOR_EACH_BLOCK(j, width) UNROLL_TILE for (int j = 0; j < ACROSS; j++) if (j * SIDE < (width))
#define FOR_EACH_ELEMENT(matrix) UNROLL_TILE for (int e = 0; e < matrix.length(); e++)

shared uvec4 tiles[TILES * ROWS * PITCH];
FRAGMENT_C(f16) kept[DEPTH + 1][DOWN][ACROSS];
FRAGMENT_A(f16) operands[DOWN][ACROSS];
FRAGMENT_C(f32) resident[DEPTH][TURNS][ACROSS + 1];  // the last is the bias's

int slot(int tile, int row, int column) {
    return (tile * ROWS + row) * PITCH + column / 8;
}

int own_slot(int tile, int row, int column) {
    return slot(tile, int(gl_SubgroupID) * TEAM_ROWS + row, column);
}

#define STORE_OWN(matrix, tile, i, j) coopMatStore(matrix, tiles, own_slot(tile, i * SIDE, j * SIDE), PITCH, ROW_MAJOR)
#define LOAD_OWN(matrix, tile, i, j) coopMatLoad(matrix, tiles, own_slot(tile, i * SIDE, j * SIDE), PITCH, ROW_MAJOR)

void put_chunk(int row, int chunk, uvec4 bytes) {
    tiles[own_slot(0, row, 0) + chunk] = bytes;
}

uvec4 get_chunk(int row, int chunk) {
    return tiles[own_slot(0, row, 0) + chunk];
}

void put_kept(int layer) {
    FOR_EACH_BLOCK(j, width_of(layer)) FOR_EACH_ROW STORE_OWN(kept[layer][i][j], 0, i, j);
}

void get_kept(int layer) {
    FOR_EACH_BLOCK(j, width_of(layer)) FOR_EACH_ROW LOAD_OWN(kept[layer][i][j], 0, i, j);
}

void load_operands(int tile, int width) {
    subgroup_barrier();
    FOR_EACH_BLOCK(k, width) FOR_EACH_ROW LOAD_OWN(operands[i][k], tile, i, k);
    subgroup_barrier();
}

// One block of columns of operands * weights.T.
void multiply(address weights, int inputs, int block, inout FRAGMENT_C(f32) sums[DOWN]) {
    FOR_EACH_BLOCK(k, inputs) {
        FRAGMENT_B(f16) w;
        coopMatLoad(w, Halves(weights).values, weight_offset(inputs, block * SIDE, k * SIDE), BLOCK, COLUMN_MAJOR);
        FOR_EACH_ROW sums[i] = coopMatMulAdd(operands[i][k], w, sums[i]);
    }
}

FRAGMENT_C(f16) activated(int layer, FRAGMENT_C(f32) sums) {
    FOR_EACH_ELEMENT(sums) sums[e] = activate(layer, sums[e]);
    return FRAGMENT_C(f16)(sums);
}

void forward(int layer) {
    int inputs = width_of(layer), outputs = width_of(layer + 1);
    if (CONVERTS == 0 || layer == 0) load_operands(0, inputs);
    FRAGMENT_C(f16) results[DOWN][ACROSS];
    FOR_EACH_BLOCK(j, outputs) {
        FRAGMENT_C(f32) bias = FRAGMENT_C(f32)(0), sums[DOWN];
        if (has_bias(layer)) coopMatLoad(bias, Floats(biases_of(layer)).values, j * SIDE, 0, ROW_MAJOR);
        FOR_EACH_ROW sums[i] = bias;
        multiply(weights_of(layer, false), inputs, j, sums);
        FOR_EACH_ROW {
            results[i][j] = activated(layer, sums[i]);
            kept[layer + 1][i][j] = keeps_output(layer) ? results[i][j] : FRAGMENT_C(f16)(sums[i]);
            if (CONVERTS == 0 && layer + 1 < DEPTH) STORE_OWN(results[i][j], 0, i, j);
        }
    }
#if CONVERTS
    FOR_EACH_BLOCK(j, outputs) FOR_EACH_ROW operands[i][j] = FRAGMENT_A(f16)(results[i][j]);
#endif
}

// From the gradient after the layer to the one before it.
void pass_back(int layer) {
    int inputs = width_of(layer), outputs = width_of(layer + 1);
#if CONVERTS
    FOR_EACH_BLOCK(k, outputs) FOR_EACH_ROW operands[i][k] = FRAGMENT_A(f16)(kept[layer + 1][i][k]);
#else
    load_operands(TILES - 1, outputs);
#endif
    FOR_EACH_BLOCK(j, inputs) {
        FRAGMENT_C(f32) sums[DOWN];
        FOR_EACH_ROW sums[i] = FRAGMENT_C(f32)(0);
        multiply(weights_of(layer, true), outputs, j, sums);
        FOR_EACH_ROW {
            FRAGMENT_C(f32) before = FRAGMENT_C(f32)(kept[layer][i][j]);
            FOR_EACH_ELEMENT(before) sums[i][e] *= slope(layer - 1, before[e]);
            kept[layer][i][j] = FRAGMENT_C(f16)(sums[i]);
        }
    }
}

// For the weights' gradient the subgroups form a grid, with a column for each block of inputs. If
// there are too few, each takes TURNS places in it. Places beyond the layer's edge repeat the work
// of another, and do not store it.
struct Share {
    int column, line, lines, jobs;  // a job is a block of outputs
    int first_input;
};

Share share_of(int layer, int turn) {
    int inputs = CEIL_DIV(width_of(layer), SIDE), columns = 1 << findMSB(2 * inputs - 1);
    int lines = TURNS * SUBGROUPS / columns;
    uint place = gl_SubgroupID + turn * SUBGROUPS;
    return Share(int(place % columns), int(place / columns), lines, CEIL_DIV(CEIL_DIV(width_of(layer + 1), SIDE), lines),
                 min(int(place % columns), inputs - 1) * SIDE);
}

// Each column starts on another block, so that its first job can sum that block's bias too.
int first_output(Share share, int job) {
    return (share.line + int(uint(job + share.column) % share.jobs) * share.lines) * SIDE;
}

int inside(int layer, int first_output) {
    return min(first_output, (width_of(layer + 1) - 1) / SIDE * SIDE);
}

#define BIAS_JOB ACROSS
int sums_offset(int layer, Share share, int job) {
    int padded = PADDED(width_of(layer));
    return weight_offset(padded + BLOCK, inside(layer, first_output(share, job % BIAS_JOB)),
                         job == BIAS_JOB ? padded : share.first_input);
}

// The sums of one block over the tiles so far.
FRAGMENT_C(f32) begin_sums(int layer, int turn, int job) {
    FRAGMENT_C(f32) sums = FRAGMENT_C(f32)(0);
    if (RESIDENT != 0) return resident[layer][turn][job];
    int at = sums_offset(layer, share_of(layer, turn), job);
    if (!first_tile) coopMatLoad(sums, Partials(partials_of(layer)).values, at, BLOCK, ROW_MAJOR);
    return sums;
}

void end_sums(int layer, int turn, int job, FRAGMENT_C(f32) sums) {
    if (RESIDENT != 0) resident[layer][turn][job] = sums;
    Share share = share_of(layer, turn);
    bool owns = first_output(share, job % BIAS_JOB) < width_of(layer + 1) &&
                (job == BIAS_JOB ? share.column < share.jobs : share.column * SIDE < width_of(layer));
    if (!owns || (RESIDENT != 0 && !last_tile)) return;
    coopMatStore(sums, Partials(partials_of(layer)).values, sums_offset(layer, share, job), BLOCK, ROW_MAJOR);
    if (last_tile) FOR_EACH_ELEMENT(sums) check(sums[e]);
}

#define FOR_EACH_TURN UNROLL_TILE for (int turn = 0; turn < TURNS; turn++)
#define FOR_EACH_STEP UNROLL_TILE for (int k = 0; k < ROWS / SIDE; k++)
FRAGMENT_B(f16) columns[TURNS][ROWS / SIDE];

void load_columns(int layer) {
    FOR_EACH_TURN FOR_EACH_STEP
        coopMatLoad(columns[turn][k], tiles, slot(0, k * SIDE, share_of(layer, turn).first_input), PITCH, ROW_MAJOR);
}

void add_products(int layer, int turn) {
    Share share = share_of(layer, turn);
#define FOR_EACH_JOB UNROLL_TILE for (int job = 0; job < ACROSS; job++) if (job < share.jobs)
    // Sums in memory are fetched early, and added once the tile's own are done.
    FRAGMENT_C(f32) earlier[ACROSS], earlier_bias;
    if (has_bias(layer)) earlier_bias = begin_sums(layer, turn, BIAS_JOB);
    FOR_EACH_JOB if (job < AHEAD) earlier[job] = begin_sums(layer, turn, job);
    FOR_EACH_JOB {
        if (job + AHEAD < share.jobs) earlier[(job + AHEAD) % ACROSS] = begin_sums(layer, turn, job + AHEAD);
        bool with_bias = job == 0 && has_bias(layer);
        FRAGMENT_C(f32) sums = FRAGMENT_C(f32)(0), bias = sums;
        FOR_EACH_STEP {
            FRAGMENT_A(f16) gradient;
            int at = slot(TILES - 1, k * SIDE, inside(layer, first_output(share, job)));
            coopMatLoad(gradient, tiles, at, PITCH, COLUMN_MAJOR);
            sums = coopMatMulAdd(gradient, columns[turn][k], sums);
            if (with_bias) bias = coopMatMulAdd(gradient, FRAGMENT_B(f16)(1), bias);
        }
        end_sums(layer, turn, job, earlier[job] * rescale + sums);
        if (with_bias) end_sums(layer, turn, BIAS_JOB, earlier_bias * rescale + bias);
    }
}

void backward(int layer) {
    FOR_EACH_BLOCK(j, width_of(layer)) FOR_EACH_ROW {
        FRAGMENT_C(f16) x = kept[layer][i][j];
        if (!keeps_output(layer - 1)) x = activated(layer - 1, FRAGMENT_C(f32)(x));
        STORE_OWN(x, 0, i, j);
    }
    if (TILES == 1) {
        barrier();
        load_columns(layer);
        barrier();
    }
    FOR_EACH_BLOCK(j, width_of(layer + 1)) FOR_EACH_ROW STORE_OWN(kept[layer + 1][i][j], TILES - 1, i, j);
    if (layer > 0 || INPUT_GRADIENT != 0) pass_back(layer);
    barrier();
    if (TILES == 2) load_columns(layer);
    FOR_EACH_TURN add_products(layer, turn);
    if (RESIDENT == 0 && layer == 0)
        controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    barrier();
}

void main() {
#if RESIDENT
    UNROLL_TILE for (int layer = 0; layer < DEPTH; layer++) FOR_EACH_TURN
        UNROLL_TILE for (int job = 0; job <= BIAS_JOB; job++) resident[layer][turn][job] = FRAGMENT_C(f32)(0);
#endif
    train(int(gl_SubgroupID), gl_SubgroupInvocationID);
}
