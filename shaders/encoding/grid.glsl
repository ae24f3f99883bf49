// Grids of learnt features. Vectors have a component for each axis, and those that a grid lacks
// change nothing. A level's constant is (its cells an axis, its first place in the table, its
// vertices an axis or 0 if it is hashed, the mask of an entry's number).

// The cell around a point, as one feature sees it.
struct GridCell {
    uvec4 near, far;  // what the vertices on either side add to an entry's number
    vec4 blend;       // the far side's weight
    vec4 slope;       // its derivative
    bool hashed;
    uint mask, first;
};

// Gives the number of the cell along one axis, and the exact position in it.
precise uint place_in_level(float x, uint cells, out float fraction, out bool clamped) {
    // Tested on the bits, because a device may assume that there is no NaN.
    uint bits = floatBitsToUint(x);
    clamped = bits > 0x3F800000u && bits != 0x80000000u;
    vec2 position = exact_product(clamped ? float(bits <= 0x7F800000u) : x, float(cells));
    float start = floor(position.x);
    if (start == position.x && position.y < 0) start -= 1;
    uint cell = min(uint(max(start, 0)), cells - 1);
    fraction = position.x - float(cell) + position.y;
    return cell;
}

GridCell grid_cell(Encoding e, const Part part, vec4 point, int column) {
    const uvec4 primes = uvec4(1u, 2654435761u, 805459861u, 3674653429u);
    uvec4 level = part_constant(e, part, int(uint(column) / part.features));
    uint side = level.z, pitch = 1;
    GridCell cell = GridCell(uvec4(0), uvec4(0), vec4(0), vec4(0), side == 0, level.w,
                             level.y + uint(column) % part.features);
    [[unroll]] for (int axis = 0; axis < 4; axis++) {
        if (axis >= part.inputs) continue;
        float t;
        bool clamped;
        uint near = place_in_level(point[axis], level.x, t, clamped);
        if (part.interpolation == NEAREST_VERTEX) {
            near += uint(t >= 0.5);
        } else {
            bool smooths = part.interpolation == SMOOTH_BLEND;
            cell.blend[axis] = smooths ? t * t * (3 - 2 * t) : t;
            cell.slope[axis] = clamped ? 0 : float(level.x) * (smooths ? 6 * t * (1 - t) : 1);
        }
        uint far = near + 1;
        if (part.kind == TILED_GRID_PART) {
            near %= side;
            far = near + 1 == side ? 0 : near + 1;
        }
        uint factor = cell.hashed ? primes[axis] : pitch;
        cell.near[axis] = near * factor;
        cell.far[axis] = far * factor;
        pitch *= side;
    }
    return cell;
}

int corner_count(const Part part) {
    return part.interpolation == NEAREST_VERTEX ? 1 : 1 << part.inputs;
}

bvec4 far_sides(int corner) { return notEqual(corner & ivec4(1, 2, 4, 8), ivec4(0)); }

// The feature's place in the table at one corner of the cell.
int corner_place(GridCell cell, const Part part, int corner) {
    uvec4 terms = mix(cell.near, cell.far, far_sides(corner));
    uint entry = cell.hashed ? terms.x ^ terms.y ^ terms.z ^ terms.w
                             : terms.x + terms.y + terms.z + terms.w;
    return int(cell.first + (entry & cell.mask) * part.features);
}

// The corner's weight, and its derivative along the axis `by`.
vec2 corner_weight(GridCell cell, int corner, int by) {
    bvec4 far = far_sides(corner);
    vec4 w = mix(1 - cell.blend, cell.blend, far);
    vec4 d = mix(w, mix(-cell.slope, cell.slope, far), equal(ivec4(by), ivec4(0, 1, 2, 3)));
    return vec2(w.x * w.y * w.z * w.w, d.x * d.y * d.z * d.w);
}

vec2 grid_feature(Encoding e, const Part part, vec4 point, int column, int by) {
    GridCell cell = grid_cell(e, part, point, column);
    vec2 sum = vec2(0);
    UNROLL_TILE for (int corner = 0; corner < corner_count(part); corner++)
        sum += corner_weight(cell, corner, by) *
               LOAD(f32, e.table, corner_place(cell, part, corner));
    return sum;
}
