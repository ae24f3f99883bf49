// Between a renderer's values and those of a radiance cache's network.
// Radiance is the cache's scale, times the surface's tint, times exp(output) - FLOOR.
// Arguments: vec3 lower and upper (the bounds), and float state[].

const int INPUTS = 16;
const int SCALE = 0, STREAK = 1, NEAREST = 2;  // places in `state`
// The terms of a training row: its gradient's size and whether it counts, once for each half of the
// batch, and its share of the mean brightness.
const int PULL = 0, USED = 2, BRIGHTNESS = 4;
const float DARKEST_TINT = 0.01;
const float FLOOR = 0.03125;  // It gives black a finite output.
const float LOWEST = -6, HIGHEST = 16;  // outputs

struct Point {
    vec3 position, normal, direction;
    float roughness;
    vec3 albedo;
};

// A batch's halves are made of runs of rows, since those of one path share their noise.
int half_of(int row) { return row >> 5 & 1; }

// Tested on the bits, because a device may assume that there is no NaN.
bool is_finite(vec3 v) {
    return all(lessThan(floatBitsToUint(v) & 0x7FFFFFFFu, uvec3(0x7F800000u)));
}

bool is_finite(Point p) {
    return is_finite(p.position) && is_finite(p.normal) && is_finite(p.direction) &&
           is_finite(vec3(p.roughness)) && is_finite(p.albedo);
}

float largest(vec3 v) { return max(v.x, max(v.y, v.z)); }

vec3 unit(vec3 v) {
    float size = largest(abs(v));
    return size > 1e-30 ? normalize(v / min(size, 1e30)) : vec3(0);
}

vec3 tint(Point p) { return clamp(p.albedo, DARKEST_TINT, 1.0); }

void network_inputs(Point p, out float x[INPUTS]) {
    if (!is_finite(p)) p = Point(lower, vec3(0), vec3(0), 1.0, vec3(1));
    // One divisor for all axes keeps the grid's cells cubes.
    vec3 place = (clamp(p.position, lower, upper) - lower) / largest(upper - lower);
    vec3 direction = unit(p.direction), normal = unit(p.normal), albedo = tint(p);
    for (int k = 0; k < 3; k++) {
        x[k] = place[k];
        x[3 + k] = direction[k];
        x[6 + k] = normal[k];
        x[9 + k] = albedo[k];
        x[12 + k] = 2 * place[k] - 1;
    }
    x[15] = clamp(p.roughness, 0.0, 1.0);
}

// Only answers are kept from going negative. In training that would bias the dark.
vec3 to_radiance(vec3 y, Point p) {
    vec3 value = max(exp(min(y, HIGHEST)) - FLOOR, 0.0) * tint(p) * state[SCALE];
    return is_finite(p) ? value : vec3(uintBitsToFloat(0x7FC00000u));
}

// Which way the output y should move, for a sample in units of the scale and the tint. It is the
// relative error, which is linear in the sample, and so averages to 0 just at the samples' mean.
vec3 pull_on(vec3 y, vec3 value) {
    vec3 pull = (clamp(value, -1e9, 1e9) + FLOOR) * exp(-clamp(y, LOWEST, HIGHEST)) - 1;
    // Samples whose mean is negative would pull it down for ever.
    return mix(pull, max(pull, 0.0), lessThan(y, vec3(LOWEST)));
}
