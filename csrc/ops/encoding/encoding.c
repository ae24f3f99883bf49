// Checking an encoding, so that no kernel can reach outside its table, and laying it out.
#include "ops/encoding/encoding.h"

#include <math.h>
#include <string.h>

#include "gpu/program.h"
#include "ops/expression/elementwise.h"

enum { MAX_WIDTH = 1 << 20, MAX_CELLS = 1 << 24, MAX_TABLE_SIZE = 1 << 30, MAX_OCTAVES = 64 };
enum { BOX_CONSTANTS = 2, LINE_VALUES = 32 };
enum { MOST_ROUNDED = 1 << 25 }; // A larger table misses the cache in float16 too.

// As `Part` in encodings.glsl.
typedef struct {
    int kind, first_input, inputs, first_column, width, features, interpolation, first_constant;
    int bounded, staggered;
} placed_part;

typedef struct {
    uint32_t words[4];
} constant;

struct cm_encoding {
    cm_view constants, table;
    cm_view rounded;         // the table in float16, or no buffer
    uint64_t rounded_writes; // how often the table had been written by then
    int inputs, width, table_size, repeated_grids, constant_count, part_count;
    double cost;
    placed_part parts[CM_MAX_PARTS];
};

static bool is_within(int64_t value, int64_t least, int64_t most) {
    return value >= least && value <= most;
}

// 0 if the part is not valid.
static int64_t width_of(const cm_encoding_part *part) {
    int64_t inputs = part->inputs, count = part->count;
    if (part->kind == CM_ONES) return inputs == 0 ? count : 0;
    if (inputs < 1 || count < 1) return 0;
    switch (part->kind) {
    case CM_IDENTITY: return inputs;
    case CM_FREQUENCY: return count <= MAX_OCTAVES ? 2 * inputs * count : 0;
    case CM_TRIANGLE_WAVE: return count <= MAX_OCTAVES ? inputs * count : 0;
    case CM_ONE_BLOB: return inputs * count;
    case CM_HARMONICS: return inputs == 3 && count <= 8 ? count * count : 0;
    case CM_GRID:
    case CM_TILED_GRID:
        if (inputs > 4 || count > CM_MAX_LEVELS || !is_within(part->features, 1, 8) ||
            !is_within(part->interpolation, CM_NEAREST_VERTEX, CM_SMOOTH_BLEND))
            return 0;
        return count * part->features;
    default: return 0;
    }
}

// `place` is the level's in the table, and moves on to the next level's.
static cm_status lay_out_level(const cm_encoding_part *part, int number, int *place,
                               constant *out_constant) {
    double cells = part->levels[number].cells;
    int entries = part->levels[number].entries;
    int64_t vertices = 1, values = (int64_t)entries * part->features;
    if (!(cells >= (part->staggered ? 0 : 1) && cells <= MAX_CELLS) ||
        !is_within(values, 1, MAX_TABLE_SIZE - *place))
        return cm_fail(CM_BAD_VALUE, "level %d of a grid is empty or too large", number);
    bool tiled = part->kind == CM_TILED_GRID;
    int64_t side = (int64_t)ceil(tiled && !part->staggered ? part->levels[0].cells : cells) + 1;
    for (int axis = 0; axis < part->inputs && vertices <= entries; axis++)
        vertices = part->staggered == CM_TCNN1 ? (uint32_t)(vertices * side) : vertices * side;
    bool hashed = part->staggered ? !tiled && vertices > entries : vertices != entries;
    if (hashed && (tiled || (entries & (entries - 1)) != 0))
        return cm_fail(CM_BAD_VALUE, "level %d of a grid cannot have %d entries", number, entries);
    *out_constant = (constant){{(uint32_t)cells, (uint32_t)*place, hashed ? 0 : (uint32_t)side,
                                hashed || part->staggered ? (uint32_t)entries - 1 : ~0U}};
    if (part->staggered) memcpy(out_constant->words, &(float){(float)cells}, sizeof(float));
    *place += (int)values;
    return CM_OK;
}

static bool is_bounded(const cm_encoding_part *part) {
    for (int axis = 0; axis < part->inputs; axis++)
        if (part->low[axis] != 0 || part->high[axis] != 1) return true;
    return false;
}

static cm_status add_grid(cm_encoding *encoding, const cm_encoding_part *part,
                          constant *constants) {
    int place = part->first_value;
    if (!is_within(place, 0, encoding->table_size))
        return cm_fail(CM_BAD_VALUE, "a grid starts outside its encoding's table");
    encoding->repeated_grids += place < encoding->table_size;
    for (int level = 0; level < part->count; level++)
        CM_TRY(lay_out_level(part, level, &place, &constants[encoding->constant_count++]));
    encoding->table_size = CM_MAX(encoding->table_size, place);

    // A float times its rounded reciprocal is never above 1, so `high` itself is inside the box.
    float box[BOX_CONSTANTS][4] = {{0}};
    for (int axis = 0; axis < part->inputs; axis++) {
        box[0][axis] = part->low[axis];
        box[1][axis] = 1 / (part->high[axis] - part->low[axis]);
    }
    memcpy(&constants[encoding->constant_count], box, sizeof box);
    encoding->constant_count += BOX_CONSTANTS;
    return CM_OK;
}

static cm_status add_part(cm_encoding *encoding, const cm_encoding_part *part,
                          constant *constants) {
    int64_t width = width_of(part);
    if (!is_within(width, 1, MAX_WIDTH - encoding->width))
        return cm_fail(CM_BAD_VALUE, "part %d of an encoding has sizes out of range",
                       encoding->part_count);
    bool is_grid = part->kind >= CM_GRID;
    encoding->parts[encoding->part_count++] =
        (placed_part){.kind = part->kind,
                      .first_input = encoding->inputs,
                      .inputs = part->inputs,
                      .first_column = encoding->width,
                      .width = (int)width,
                      .features = is_grid ? part->features : 1,
                      .interpolation = is_grid ? part->interpolation : 0,
                      .first_constant = encoding->constant_count,
                      .bounded = is_grid && is_bounded(part),
                      .staggered = is_grid ? part->staggered : 0};
    encoding->inputs += part->inputs;
    encoding->width += (int)width;
    // Each corner of a cell costs a whole sector of memory.
    encoding->cost += (double)width * CM_COST_OF_BYTE *
                      (is_grid ? (32.0 / part->features) * (1 << part->inputs) : 16);

    if (!is_grid)
        memcpy(&constants[encoding->constant_count++], (float[4]){part->scale, part->offset},
               sizeof(constant));
    return is_grid ? add_grid(encoding, part, constants) : CM_OK;
}

static cm_status take_table(cm_encoding *encoding, cm_device *device, const cm_view *table) {
    if (!table && encoding->table_size == 0) return CM_OK;
    if (!table || encoding->table_size == 0 || table->device != device ||
        table->dtype != CM_FLOAT32 || !cm_view_is_contiguous(table) ||
        cm_shape_size(&table->shape) != encoding->table_size)
        return cm_fail(CM_BAD_VALUE, "this encoding needs %d adjacent float32 values on its device",
                       encoding->table_size);
    encoding->table = *table;
    cm_buffer_retain(table->buffer);
    return CM_OK;
}

cm_status cm_encoding_create(cm_device *device, const cm_encoding_part *parts, int count,
                             const cm_view *table, cm_encoding **out_encoding) {
    if (!is_within(count, 1, CM_MAX_PARTS))
        return cm_fail(CM_BAD_VALUE, "an encoding has 1 to %d parts, not %d", CM_MAX_PARTS, count);
    cm_encoding *encoding = cm_calloc(1, sizeof *encoding);
    constant *constants =
        cm_calloc((size_t)count * (CM_MAX_LEVELS + BOX_CONSTANTS), sizeof *constants);
    cm_status status = encoding && constants ? CM_OK : cm_no_host_memory();
    for (int i = 0; i < count && status == CM_OK; i++)
        status = add_part(encoding, &parts[i], constants);
    if (status == CM_OK && encoding->inputs == 0)
        status = cm_fail(CM_BAD_VALUE,
                         "Ones takes no input, so it needs other parts beside it in a Composite");
    if (status == CM_OK) status = take_table(encoding, device, table);
    if (status == CM_OK)
        status = cm_upload(device, CM_UINT32, &(cm_shape){2, {encoding->constant_count, 4}},
                           constants, &encoding->constants);
    cm_free(constants);
    if (status == CM_OK)
        *out_encoding = encoding;
    else
        cm_encoding_destroy(encoding);
    return status;
}

void cm_encoding_destroy(cm_encoding *encoding) {
    if (!encoding) return;
    cm_buffer_release(encoding->constants.buffer);
    cm_buffer_release(encoding->table.buffer);
    cm_buffer_release(encoding->rounded.buffer);
    cm_free(encoding);
}

cm_device *cm_encoding_device(const cm_encoding *encoding) {
    return encoding->constants.device;
}

int cm_encoding_inputs(const cm_encoding *encoding) {
    return encoding->inputs;
}

int cm_encoding_width(const cm_encoding *encoding) {
    return encoding->width;
}

bool cm_encoding_has_table(const cm_encoding *encoding) {
    return encoding->table_size > 0;
}

bool cm_encoding_is_paired(const cm_encoding *encoding) {
    const placed_part *part = encoding->parts;
    return encoding->part_count == 1 && part->interpolation != CM_NEAREST_VERTEX &&
           part->features % 2 == 0 && encoding->table.offset % 2 == 0;
}

int cm_encoding_lead(const cm_encoding *encoding) {
    return (int)(encoding->table.offset % LINE_VALUES);
}

cm_status cm_encoding_rounded_table(cm_encoding *encoding, int64_t rows, cm_view *out_view) {
    uint64_t writes = cm_buffer_writes(encoding->table.buffer);
    bool keeps = !cm_current_capture(); // A replay may come after any write.
    out_view->buffer = NULL;
    if (keeps && encoding->rounded.buffer && encoding->rounded_writes == writes) {
        *out_view = encoding->rounded;
        cm_buffer_retain(out_view->buffer);
        return CM_OK;
    }
    if (encoding->table_size > MOST_ROUNDED || rows * encoding->width < encoding->table_size / 4)
        return CM_OK;
    int lead = cm_encoding_lead(encoding);
    cm_view lines = encoding->table;
    cm_view_reshape(&lines, &(cm_shape){1, {encoding->table_size}});
    lines.offset -= lead, lines.shape.dims[0] += lead;
    CM_TRY(cm_copy(&lines, CM_FLOAT16, out_view));
    out_view->offset += lead, out_view->shape.dims[0] -= lead;
    if (!keeps) return CM_OK;
    cm_buffer_release(encoding->rounded.buffer);
    cm_buffer_retain(out_view->buffer);
    encoding->rounded = *out_view;
    encoding->rounded_writes = writes;
    return CM_OK;
}

int cm_encoding_table_size(const cm_encoding *encoding) {
    return encoding->table_size;
}

int cm_encoding_table_uses(const cm_encoding *encoding) {
    return 1 + encoding->repeated_grids;
}

double cm_encoding_cost(const cm_encoding *encoding) {
    return encoding->cost;
}

int cm_encoding_part_count(const cm_encoding *encoding) {
    return encoding->part_count;
}

void cm_encoding_describe_part(const cm_encoding *encoding, int part,
                               int out_members[CM_PART_MEMBERS]) {
    _Static_assert(sizeof(placed_part) == CM_PART_MEMBERS * sizeof(int), "");
    memcpy(out_members, &encoding->parts[part], sizeof(placed_part));
}

void cm_encoding_memory(const cm_encoding *encoding, const cm_view *out_views[2]) {
    out_views[0] = &encoding->constants;
    out_views[1] = cm_encoding_has_table(encoding) ? &encoding->table : &encoding->constants;
}

void cm_define_encoding(cm_launch *launch, const cm_encoding *encoding) {
    cm_define(launch, "ENCODING_INPUTS", encoding->inputs);
    cm_define(launch, "ENCODING_WIDTH", encoding->width);
    cm_define_text(launch, "ENCODING_PARTS", "");
    for (int i = 0; i < encoding->part_count; i++) {
        const placed_part *part = &encoding->parts[i];
        cm_define_entry(launch, "ENCODING_PART", "iiiiiiiiii", part->kind, part->first_input,
                        part->inputs, part->first_column, part->width, part->features,
                        part->interpolation, part->first_constant, part->bounded, part->staggered);
    }
}

void cm_pass_encoding(cm_launch *launch, const cm_encoding *encoding) {
    cm_pass_input(launch, encoding->constants.buffer, 0);
    cm_pass_input(launch, encoding->table.buffer, cm_view_byte_offset(&encoding->table));
}
