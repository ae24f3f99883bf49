// From directions to a material's inputs, and from its outputs to reflectance.
// Directions have any length, in a frame whose normal is +z.
// `to_hlsl` translates this too, so it keeps to the GLSL that `nn.export_shader` takes.

// v over its length, which may be too large or too small to square.
vec3 direction_of(vec3 v) {
    int exponent;
    frexp(max(max(abs(v.x), abs(v.y)), abs(v.z)), exponent);
    v = ldexp(v, ivec3(clamp(-exponent, -126, 126)));
    // Fused into a sum, this product would keep mirror directions from cancelling.
    precise vec3 unit = v * inversesqrt(dot(v, v));
    return unit;
}

bool is_hidden(vec3 wi, vec3 wo) { return wi.z <= 0 || wo.z <= 0; }

// Rusinkiewicz's half vector, turned to an azimuth of 0, and the difference vector.
void half_and_difference(vec3 wi, vec3 wo, out float x[6]) {
    if (is_hidden(wi, wo)) wi = wo = vec3(0, 0, 1);
    wi = direction_of(wi);
    precise vec3 sum = wi + direction_of(wo);
    vec3 h = direction_of(sum);
    vec2 azimuth = all(equal(h.xy, vec2(0))) ? vec2(1, 0) : direction_of(vec3(h.xy, 0)).xy;
    // A sine taken from h.z would have no digits left at the specular peak.
    float sine = dot(h.xy, azimuth);
    float along = dot(wi.xy, azimuth), across = wi.y * azimuth.x - wi.x * azimuth.y;
    x = float[](sine, 0, h.z, along * h.z - wi.z * sine, across, along * sine + wi.z * h.z);
}

// The same as high parts, which float16 holds exactly, and low ones. See _brdf_split.py.
void split_inputs(vec3 wi, vec3 wo, out float parts[16]) {
    float x[6];
    half_and_difference(wi, wo, x);
    for (int k = 0; k < 5; k++) {
        float whole = x[k == 0 ? 0 : k + 1], high = roundEven(whole * 2048) / 2048;
        parts[k] = parts[k + 10] = high;
        parts[k + 5] = whole - high;
    }
    parts[15] = 1;
}

// max(exp(z) - 1, 0), or 0 below the horizon. A NaN, as from an id out of range, always stays.
float reflectance(float z, bool hidden) {
    if (isnan(z)) return z;
    if (hidden || z <= 0) return 0;
    // Dark materials lie where the subtraction would cancel.
    float series = z * (1 + z * (1. / 2 + z * (1. / 6 + z * (1. / 24 + z * (1. / 120)))));
    return z < 0.125 ? series : exp(z) - 1;
}

// Any pair of directions above the horizon, up to a turn about the normal, from a point of the
// unit cube. Half of the cube has half vectors within 22.5 degrees of the normal.
void spread_directions(vec3 u, out vec3 wi, out vec3 wo) {
    float tilt = 0.9999 * radians(90) * u.x * u.x, turn = radians(360) * u.y;
    vec3 h = vec3(sin(tilt), 0, cos(tilt));
    vec3 side = normalize(cos(turn) * vec3(h.z, 0, -h.x) + vec3(0, sin(turn), 0));
    float apart = 0.999 * u.z * atan(h.z, abs(side.z));
    wi = normalize(cos(apart) * h + sin(apart) * side);
    wo = normalize(cos(apart) * h - sin(apart) * side);
}
