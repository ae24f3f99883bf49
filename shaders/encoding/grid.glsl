// Grids of learnt features. Vectors have a component for each axis, and those that a grid lacks
// change nothing. A level's constant is (its cells an axis, its first place in the table, its
// vertices an axis or 0 if it is hashed, the mask of an entry's number). A staggered level has its
// cells as a float, and its last entry as the mask. After the levels come the box's low corner and
// the reciprocals of its sides.

// The cell around a point, as one feature sees it.
struct GridCell {
    uvec4 near, far;  // what the vertices on either side add to an entry's number
    vec4 blend;       // the far side's weight
    vec4 blend_derivative;       // its derivative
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
    start = clamp(start, 0, float(cells) - 1);
    fraction = position.x - start + position.y;
    return uint(start);
}

// The same for a staggered level, whose cells go on in both directions.
precise uint place_in_staggered_level(float x, float cells, out float fraction) {
    vec2 position = exact_product(x, cells);
    float start = floor(position.x), rest = position.x - start + position.y + 0.5;
    fraction = rest - floor(rest);
    return abs(start) < 2e9 ? uint(int(start) + int(floor(rest))) : 0;
}

// The point as a share of the box along each axis, and the derivative of that.
precise vec4 point_in_box(Encoding e, const Part part, vec4 point, out vec4 derivative) {
    derivative = vec4(1);
    if (part.bounded == 0) return point;
    int levels = part.width / part.features;
    derivative = uintBitsToFloat(part_constant(e, part, levels + 1));
    return (point - uintBitsToFloat(part_constant(e, part, levels))) * derivative;
}

GridCell grid_cell(Encoding e, const Part part, vec4 point, int column) {
    const uvec4 primes = uvec4(1u, 2654435761u, 805459861u, 3674653429u);
    uvec4 level = part_constant(e, part, int(uint(column) / part.features));
    uint side = level.z, pitch = 1;
    GridCell cell = GridCell(uvec4(0), uvec4(0), vec4(0), vec4(0), side == 0, level.w,
                             level.y + uint(column) % part.features);
    bool staggered = part.staggered != 0;
    float cells = staggered ? uintBitsToFloat(level.x) : float(level.x);
    vec4 stretch, inside = point_in_box(e, part, point, stretch);
    [[unroll]] for (int axis = 0; axis < 4; axis++) {
        if (axis >= part.inputs) continue;
        float t;
        bool clamped = false;
        uint near = staggered ? place_in_staggered_level(inside[axis], cells, t)
                              : place_in_level(inside[axis], level.x, t, clamped);
        if (part.interpolation == NEAREST_VERTEX) {
            near += uint(!staggered && t >= 0.5);
        } else {
            bool smooths = part.interpolation == SMOOTH_BLEND;
            cell.blend[axis] = smooths ? t * t * (3 - 2 * t) : t;
            cell.blend_derivative[axis] =
                clamped ? 0 : cells * stretch[axis] * (smooths ? 6 * t * (1 - t) : 1);
        }
        uint far = near + 1;
        if (part.kind == TILED_GRID_PART && !staggered) {
            near %= side;
            far = near + 1 == side ? 0 : near + 1;
        }
        uint factor = cell.hashed ? primes[axis] : pitch;
        cell.near[axis] = near * factor;
        cell.far[axis] = far * factor;
        pitch *= side;
        // tiny-cuda-nn 1 leaves out the axes whose stride exceeds a tile.
        if (part.kind == TILED_GRID_PART && part.staggered == 2 && pitch > level.w + 1) pitch = 0;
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
    if (part.staggered == 0 || cell.hashed) entry &= cell.mask;
    else if (entry > cell.mask) entry %= cell.mask + 1;
    return int(cell.first + entry * part.features);
}

// The corner's weight, and its derivative along the axis `by`.
vec2 corner_weight(GridCell cell, int corner, int by) {
    bvec4 far = far_sides(corner);
    vec4 w = mix(1 - cell.blend, cell.blend, far);
    vec4 d = mix(w, mix(-cell.blend_derivative, cell.blend_derivative, far),
                 equal(ivec4(by), ivec4(0, 1, 2, 3)));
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
