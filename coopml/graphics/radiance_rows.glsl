// Thread i's row of a radiance cache's arguments. Follows radiance.glsl.
// An optional argument that was left out is an empty array.

#define TRIPLE(rows) vec3(rows[3 * i], rows[3 * i + 1], rows[3 * i + 2])

bool is_used() { return mask.length() == 0 || mask[i]; }

Point read_point() {
    return Point(TRIPLE(position), TRIPLE(normal), TRIPLE(direction),
                 roughness.length() > 0 ? roughness[i] : 1.0,
                 albedo.length() > 0 ? TRIPLE(albedo) : vec3(1));
}
