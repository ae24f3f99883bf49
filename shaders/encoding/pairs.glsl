// A grid's features two at a time, shared by two adjacent threads. Each takes one side of the cell
// along the first axis, whose entries mostly lie in one line of memory. So a load asks for half as
// many lines, and those are what limits it.
const int IN_FLOAT32 = 0, ROUNDED_ON_LOAD = 1, IN_FLOAT16 = 2;  // how the table is read

vec2 load_pair(address table, int place, const int reading) {
    if (reading == IN_FLOAT16) return unpackHalf2x16(load_bytes(advance(table, place, 2), 4).x);
    vec2 pair = uintBitsToFloat(load_bytes(advance(table, place, 4), 8).xy);
    return reading == IN_FLOAT32 ? pair : vec2(CONVERT(f16, pair.x), CONVERT(f16, pair.y));
}

// One side's part of the features `column` and the next.
vec2 side_of_cell(Encoding e, const Part part, vec4 point, int column, int side, const int reading) {
    GridCell cell = grid_cell(e, part, point, column);
    vec2 sum = vec2(0);
    UNROLL_TILE for (int pair = 0; pair < corner_count(part); pair += 2)
        sum += corner_weight(cell, pair | side, 0).x *
               load_pair(e.table, corner_place(cell, part, pair | side), reading);
    return sum;
}
