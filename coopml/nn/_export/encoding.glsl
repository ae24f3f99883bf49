// The pieces that _encoding.py puts around the formulas of shaders/encoding/.
//// support
// Where a grid's constants and the table start in the buffer, in words.
struct Encoding {
    uint constants, table;
};

uvec4 part_constant(Encoding e, const Part part, int number) {
    uint at = e.constants + 4u * uint(number);
    return uvec4(WEIGHTS[at], WEIGHTS[at + 1u], WEIGHTS[at + 2u], WEIGHTS[at + 3u]);
}

float power_of_two(int n, float like) { return intBitsToFloat((n + 127) << 23); }

float upper_half(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0xFFFFF000u); }

// The rounded product and its error, after Dekker. A driver's fma need not be fused.
vec2 exact_product(float a, float b) {
    float a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1;
    precise float product = a * b;
    precise float error = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
    return vec2(product, error);
}

float sine_in_quadrant(float angle, int quadrant) {
    float value = (quadrant & 1) == 0 ? sin(angle) : cos(angle);
    return (quadrant & 2) == 0 ? value : -value;
}
//// entry
void entry(float x[$inputs], out float y[$width]) {
$parts}
//// identity
    for (int k = 0; k < $width; k++) y[$column + k] = x[$input + k] * $scale + $offset;
//// ones
    for (int k = 0; k < $width; k++) y[$column + k] = 1.0;
//// frequency
    for (int k = 0; k < $width; k++)
        y[$column + k] = sinusoid(x[$input + k / 2 / $number], k / 2 % $number, k % 2).x;
//// triangle_wave
    for (int k = 0; k < $width; k++)
        y[$column + k] = triangle_wave(x[$input + k / $number], k % $number).x;
//// one_blob
    for (int k = 0; k < $width; k++)
        y[$column + k] = one_blob(x[$input + k / $number], k % $number, $number).x;
//// harmonics
    for (int k = 0; k < $width; k++) {
        vec3 direction = vec3(x[$input], x[$input + 1], x[$input + 2]) * $scale + $offset;
        y[$column + k] = spherical_harmonic(direction, vec3(0), k).x;
    }
//// grid
    for (int first = 0; first < $width; first += $features) {
        Encoding e = Encoding(BASE / 4u + ${constants}u, BASE / 4u + ${table}u);
        Part part = Part($kind, $input, $inputs, $column, $width, $features, $interpolation, 0, 1, $staggered);
        vec4 point = vec4(0);
        for (int axis = 0; axis < $inputs; axis++) point[axis] = x[$input + axis];
        GridCell cell = grid_cell(e, part, point, first);
        for (int k = 0; k < $features; k++) y[$column + first + k] = 0.0;
        for (int corner = 0; corner < corner_count(part); corner++) {
            float weight = corner_weight(cell, corner, 0).x;
            uint at = e.table + uint(corner_place(cell, part, corner));
            for (int k = 0; k < $features; k++)
                y[$column + first + k] += weight * uintBitsToFloat(WEIGHTS[at + uint(k)]);
        }
    }
