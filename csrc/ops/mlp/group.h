// Grouping rows by the network of a bank that each asks for, without a read-back.
#pragma once

#include "ops/core/view.h"

enum { CM_MOST_SLOTS = 1 << 16 };

// A slot is a network's place in the bank's own order.
typedef struct {
    const cm_view *values; // (rows,), of any integer dtype
    const cm_view *slots;  // int32, for each id; NULL if they are the ids
    int count;
} cm_ids;

cm_status cm_check_ids(const cm_ids *ids);
// The defines of shaders/mlp/group_ids.glsl, and its `Ids`. An address must follow.
void cm_pass_ids(cm_launch *launch, bool wide, const cm_ids *ids);

// Rows with bad ids are in no group. The order within a group varies from run to run.
typedef struct {
    cm_view order;  // int32: the rows, slot by slot
    cm_view starts; // int32: where each slot's rows start there, and the last one's end
    // The same for tiles, and the tiles themselves, as shaders/mlp/group_rows.comp describes them.
    cm_view first_tiles, tiles;
    cm_view cursors;
    int tile_rows; // 0 for no tiles
} cm_grouping;

// Allocates a grouping ahead of its use, so that other work can run meanwhile. The caller releases
// it in any case.
cm_status cm_grouping_begin(const cm_ids *ids, int tile_rows, cm_grouping *out_grouping);
// `left` and `results` may be NULL. The first has a uint32 for each `tile_rows` rows, and those
// take part only if it is not 0. The second is row-major, and gets NaN in the rows of bad ids.
cm_status cm_grouping_fill(const cm_grouping *grouping, const cm_ids *ids, const cm_view *left,
                           const cm_view *results);
void cm_grouping_release(cm_grouping *grouping);

// An upper bound on the tiles of any `members` slots together.
int64_t cm_most_tiles(int64_t rows, int tile_rows, int members);
