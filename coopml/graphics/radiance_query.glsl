// A radiance cache as a function. Follows radiance.glsl. Networks: net.

vec3 predict(Point p) {
    float x[INPUTS], y[3];
    network_inputs(p, x);
    net(x, y);
    return vec3(y[0], y[1], y[2]);
}

vec3 query(vec3 position, vec3 normal, vec3 direction, float roughness, vec3 albedo) {
    Point p = Point(position, normal, direction, roughness, albedo);
    return to_radiance(predict(p), p);
}

vec3 query(vec3 position, vec3 normal, vec3 direction) {
    return query(position, normal, direction, 1.0, vec3(1));
}
