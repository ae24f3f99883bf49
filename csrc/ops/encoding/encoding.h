// Input encodings: parts over consecutive coordinates, whose features lie side by side.
// shaders/encoding/encodings.glsl computes them.
#pragma once

#include "ops/core/view.h"

typedef enum {
    CM_IDENTITY,
    CM_FREQUENCY,
    CM_TRIANGLE_WAVE,
    CM_ONE_BLOB,
    CM_HARMONICS,
    CM_ONES, // takes no input
    CM_GRID,
    CM_TILED_GRID,
} cm_encoding_kind;
typedef enum { CM_NEAREST_VERTEX, CM_LINEAR_BLEND, CM_SMOOTH_BLEND } cm_interpolation;
enum { CM_MAX_PARTS = 64, CM_MAX_LEVELS = 128 };

// A level of CM_GRID is dense if it has an entry for each vertex, and else hashed. Every level of
// CM_TILED_GRID has an entry for each vertex of the first.
// A staggered grid is tiny-cuda-nn's. Its cells are shifted by half, need not be a whole number,
// and go on outside the box. Unless a level is hashed, a vertex's number wraps at its entries.
// With CM_TCNN1 as `staggered`, the strides are those of `tcnn1_strides` in _encodings/_parts.py.
enum { CM_TCNN1 = 2 };
typedef struct {
    double cells;
    int entries;
} cm_grid_level;

typedef struct {
    int kind, inputs;
    int count;           // of frequencies, bins, bands of harmonics, ones or levels
    float scale, offset; // applied to the inputs of CM_IDENTITY and CM_HARMONICS
    int features, interpolation, staggered;
    int first_value;       // of a grid in the table; two grids may have the same values
    float low[4], high[4]; // the corners of a grid's box
    cm_grid_level levels[CM_MAX_LEVELS];
} cm_encoding_part;

typedef struct cm_encoding cm_encoding;

// `table` holds the float32 entries of each grid's levels in order, and is NULL if there are
// none. The encoding keeps a reference to it, and sees later writes. Blocks.
cm_status cm_encoding_create(cm_device *device, const cm_encoding_part *parts, int count,
                             const cm_view *table, cm_encoding **out_encoding);
// Accepts NULL.
void cm_encoding_destroy(cm_encoding *encoding);

cm_device *cm_encoding_device(const cm_encoding *encoding);
int cm_encoding_inputs(const cm_encoding *encoding);
int cm_encoding_width(const cm_encoding *encoding);
bool cm_encoding_has_table(const cm_encoding *encoding);
// Whether it is one grid, which shaders/encoding/pairs.glsl can read.
bool cm_encoding_is_paired(const cm_encoding *encoding);
// The values between the start of a line of memory and the table. Its levels are fastest where they
// start on a line, so its copy and its gradient have the same lead.
int cm_encoding_lead(const cm_encoding *encoding);
// A view of the table in float16, which the encoding keeps until the table is written. It has no
// buffer if a new copy would cost more than it saves these rows.
cm_status cm_encoding_rounded_table(cm_encoding *encoding, int64_t rows, cm_view *out_view);
// The number of values in the table.
int cm_encoding_table_size(const cm_encoding *encoding);
// A bound on the number of grids that read any one value of the table.
int cm_encoding_table_uses(const cm_encoding *encoding);
// The cost of encoding one row, for cm_launch_run.
double cm_encoding_cost(const cm_encoding *encoding);

// For kernels whose text is made elsewhere: the members of a `Part` of encodings.glsl, and the two
// arrays of an `Encoding`. Without a table, the second is the first again.
enum { CM_PART_MEMBERS = 10 };
int cm_encoding_part_count(const cm_encoding *encoding);
void cm_encoding_describe_part(const cm_encoding *encoding, int part,
                               int out_members[CM_PART_MEMBERS]);
void cm_encoding_memory(const cm_encoding *encoding, const cm_view *out_views[2]);

// The defines of encodings.glsl, and the two addresses of an `Encoding` among the arguments.
void cm_define_encoding(cm_launch *launch, const cm_encoding *encoding);
void cm_pass_encoding(cm_launch *launch, const cm_encoding *encoding);

// ---- encoding/run.c ----

// `x` is float32 of shape (rows, inputs), with any strides. `dfeatures` is float32 of shape (rows,
// width), row-major. Each result is a new view. With a `direction` for each row, every feature
// stands for its derivative along that, and no weight of a vertex may then exceed 1.

// Fails unless they are so. `dfeatures` may be NULL.
cm_status cm_check_encoding_rows(const cm_encoding *encoding, const cm_view *x,
                                 const cm_view *dfeatures);
// Gives (rows, width) of float16 or float32.
cm_status cm_encode(const cm_encoding *encoding, const cm_view *x, const cm_view *direction,
                    cm_dtype dtype, cm_view *out_view);
cm_status cm_encoding_input_gradient(const cm_encoding *encoding, const cm_view *x,
                                     const cm_view *dfeatures, cm_view *out_view);
// The table's gradient, flat like the table. If it is deterministic, the order of the rows does not
// matter either.
cm_status cm_encoding_table_gradient(const cm_encoding *encoding, const cm_view *x,
                                     const cm_view *direction, const cm_view *dfeatures,
                                     bool deterministic, cm_view *out_view);
