#version 460
#extension GL_GOOGLE_include_directive : require
// Writes float32 parameters into all the copies that a network runs on, one for each thread.
#include "core/prelude.glsl"
#include "mlp/copies.glsl"

struct Arguments {
    Copies copies;
    address parameters;
    int first_member, count;
};
#include "core/arguments.glsl"
#include "mlp/places.glsl"

void main() {
    int id = group_index() * THREADS + int(gl_LocalInvocationIndex);
    if (id >= args.count) return;
    int parameter = id % args.copies.parameter_count;
    store_copies(args.first_member + id / args.copies.parameter_count, parameter,
                 locate(parameter), LOAD(f32, args.parameters, id));
}
