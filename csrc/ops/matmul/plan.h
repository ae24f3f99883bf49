// What the matmul planner's files share: a product in the kernels' terms, and a way to run it.
#pragma once

#include "ops/core/layout.h"
#include "ops/matmul/calibrate.h"
#include "ops/matmul/matmul.h"

typedef struct {
    cm_buffer *buffer; // NULL if there is none
    cm_dtype dtype;
    int64_t offset, row_stride, column_stride; // a side of length 1 has stride 0
    bool written;                              // by a kernel, besides C
} cm_matrix;

// A is m x k, and B is held transposed, as n x k. They have one dtype. The epilogue's views
// follow C, and are m x n like it.
enum { CM_A, CM_B, CM_C, CM_EXTRAS, CM_PRODUCT_OPERANDS = CM_EXTRAS + CM_MAX_EPILOGUE_VIEWS };

// C = epilogue(A * B), for each item of the batch. C is not empty.
typedef struct {
    cm_device *device;
    int64_t m, n, k;
    cm_matrix matrices[CM_PRODUCT_OPERANDS]; // as many as the batch has operands
    const cm_expression *epilogue;           // NULL for a cast alone
    cm_dtype acc_dtype;
    cm_precision precision;
    cm_quantization quantized; // of B
    cm_tile_times *tune;
    unsigned tiers;
    cm_speeds speeds;    // see cm_consult_speeds
    int spare_registers; // of the device's budget, which tiles leave unused
    int *out_spills; // If given, launching only compiles the tile's kernel, and counts its spills.
    cm_layout batch;
    // If given, each row of A is a window of these images, and A's row stride is that of a pixel.
    const cm_windows *windows;
} cm_product;

// One for each kernel of shaders/matmul that computes a product.
typedef enum {
    CM_KERNEL_DIRECT,
    CM_KERNEL_PORTABLE,
    CM_KERNEL_COOPMAT,
    CM_KERNEL_PACKED,
    CM_KERNEL_COOPMAT2,
    CM_KERNEL_WARPGROUP,
} cm_matmul_kernel;
enum { CM_KERNEL_COUNT = CM_KERNEL_WARPGROUP + 1 };

typedef struct {
    const char *name;
    cm_matmul_kernel kernel;
    int m, n, k;
    int part_m, part_n; // the accumulators of one thread, or of one subgroup on the matrix tiers
    int stages;         // slices in shared memory; on coopmat2, slices a loop body
    int team;           // direct kernel: the threads that share one tile
    int planes;         // the parts of each value, if the operands are packed
    bool for_cpu;       // a CPU driver gets only these, because it compiles slowly

    // For the estimate: operations a nanosecond on a busy compute unit, nanoseconds for one k tile
    // on an idle one, and the workgroups that a unit holds.
    double rate, k_tile_time;
    int resident;
} cm_matmul_tile;

typedef struct {
    cm_matmul_tile tile;
    const cm_matrix_shape *shape;
    int threads, vector_bytes;
    int registers;   // the budget that it was fitted to
    bool scaled;     // float32 operands are scaled, and packed as float16
    bool along_k[2]; // which way the vectors of A and B lie
    int64_t tiles_m, tiles_n;
    int64_t splits, split_depth;
} cm_matmul_plan;

// ---- matmul/run.c ----

// Fills in all of a product but the sizes, the matrices and the batch's dimensions.
void cm_begin_product(const cm_factors *factors, const cm_expression *epilogue,
                      cm_product *out_product);

// Chooses a plan and launches it.
cm_status cm_run_product(cm_product *product);

int64_t cm_batch_count(const cm_product *product);

// Whether the epilogue takes more than a few instructions.
bool cm_has_long_epilogue(const cm_product *product);

bool cm_lies_along_k(const cm_matrix *matrix);

// Whether the operand's vectors of `bytes`, lying as `along_k` says, are single loads.
bool cm_is_aligned(const cm_product *product, int operand, bool along_k, int bytes);

// Whether coopmat2 can address the operand: its start is aligned to 16 bytes and its lines to
// `bytes`, they go forwards without overlapping, and its offsets fit 32 bits.
bool cm_fits_tensor(const cm_product *product, int operand, bool along_k, int bytes);

// The same for the warpgroup kernel's tensor maps, which take bytes only along K.
bool cm_fits_map(const cm_product *product, int operand);

// ---- matmul/tiles.c ----

cm_tier cm_kernel_tier(cm_matmul_kernel kernel);

// The widest vector on which every fragment of this shape starts.
int cm_fragment_vector_bytes(const cm_matrix_shape *shape);

extern const cm_matmul_tile cm_matmul_tiles[], cm_window_tiles[];
extern const int cm_matmul_tile_count, cm_window_tile_count;

// A product of windows takes its tiles from their table, and so does an `index` below.
int cm_tile_count(const cm_product *product);

// That a thread of a tile may use. No tile on the matrix units fits fewer than the least.
enum { CM_LEAST_REGISTERS = 96 };
int cm_register_budget(const cm_product *product);

// Whether float32 operands are to be scaled and packed for the matrix units.
bool cm_wants_scaling(const cm_product *product);

// False if the tile cannot run the product. Else the plan is complete but for its splits.
bool cm_fit_tile(const cm_product *product, int index, cm_matmul_plan *out_plan);
// The same, but also false if it makes no sense to.
bool cm_is_candidate(const cm_product *product, int index, cm_matmul_plan *out_plan);

// ---- matmul/choose.c ----

// All that the choice of a plan depends on, besides the device and its tiers. It has no padding.
typedef struct {
    int64_t sizes[4]; // m, n, k and the batch
    int32_t arithmetic, layout;
} cm_product_class;

cm_product_class cm_classify(const cm_product *product);

// Sets the splits. False if they are too short, or their partial sums larger than the operands.
bool cm_split_plan(const cm_product *product, int64_t splits, cm_matmul_plan *plan);
// In nanoseconds.
double cm_estimate_time(const cm_product *product, const cm_matmul_plan *plan);
// Sets the splits that seem best, and returns that estimate.
double cm_choose_splits(const cm_product *product, cm_matmul_plan *plan);

// Sets the product's speeds, which estimates need, and takes slow matrix units out of its tiers.
// Blocks on first use.
cm_status cm_consult_speeds(cm_product *product);

// The registers that the driver says the plan's kernel spills, or 0 if they are few. Otherwise the
// product's budget is lowered. Blocks.
cm_status cm_heed_spills(cm_product *product, const cm_matmul_plan *plan, int *out_spills);

cm_status cm_choose_plan(const cm_product *product, cm_matmul_plan *out_plan);
void cm_forget_plans(void);

// Whether writing out a quantised B, and running the `unpacked` product, takes less time.
cm_status cm_unpacking_pays(const cm_product *product, const cm_product *unpacked, bool *out_pays);

// For tests: the calling thread's products use this tile, or fail if it cannot run them. An index
// of -1 ends that, and 0 splits leaves their number to the estimate.
void cm_force_tile(int index, int splits);

// ---- matmul/tune.c ----

typedef struct {
    cm_product_class class;
    float correction[CM_MAX_MATMUL_TILES]; // each tile's measured time over its estimate
    int32_t splits[CM_MAX_MATMUL_TILES];   // 0 where it was not measured
} cm_tuning;

// NULL if no product like this one has been tuned. Valid until the next tuning.
const cm_tuning *cm_nearest_tuning(const cm_device *device, const cm_product_class *class);

// Runs the product with every candidate, and stores their times.
cm_status cm_tune_product(const cm_product *product, cm_tile_times *out_times);

// ---- matmul/pack.c ----

// A copy whose rows run along K has a multiple of this many.
enum { CM_PACKED_ROWS = 64 };

// The scratch of the packed kernel, for A and B.
typedef struct {
    cm_buffer *panels[2], *largest[2], *tiny_counts[2];
    int64_t strides[2][CM_MAX_DIMS]; // along the batch, in matrices
} cm_packed;

// The caller releases the buffers, after a failure too.
cm_status cm_pack_operand(const cm_product *product, const cm_matmul_plan *plan, int operand,
                          cm_packed *packed);
void cm_define_packing(cm_launch *launch, const cm_matmul_plan *plan);

// Replaces the operand by an aligned copy that lies along K, in a buffer for the caller to release.
cm_status cm_realign_operand(cm_product *product, const cm_matrix_shape *shape, int operand,
                             cm_buffer **out_buffer);

// ---- matmul/quads.c ----

// Where this kernel can take a product it is the fastest, so it has no tiles to choose among.
// Blocks on first use.
cm_status cm_suits_quads(const cm_product *product, bool *out_suits);
cm_status cm_launch_quads(const cm_product *product);

// ---- matmul/launch.c ----

// The defines of operands.glsl.
void cm_define_operands(cm_launch *launch, const cm_product *product, const bool along_k[2],
                        int vector_bytes);
// Adds what product.glsl and epilogue.glsl ask for, and runs the kernel. `packed` may be NULL.
cm_status cm_finish_launch(cm_launch *launch, const cm_product *product, const cm_matmul_plan *plan,
                           const cm_packed *packed, int tiles_a_group, double cost);

cm_status cm_launch_product(const cm_product *product, const cm_matmul_plan *plan);
