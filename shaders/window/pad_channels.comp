#version 460
#extension GL_GOOGLE_include_directive : require
// Copies images so that their channels are adjacent, and fills up each group's with zeros.
// A thread writes one run of four.
// Defines: ELEMENT_SIZE.
#include "core/prelude.glsl"

struct Arguments {
    address source, result;
    index runs;  // in all
    index height, width, groups, group_size, group_runs;
    index result_image_stride;
    index image_stride, line_stride, pixel_stride, channel_stride;
};
#include "core/arguments.glsl"

const int RUN = 4, PER_STORE = MIN(RUN, 16 / ELEMENT_SIZE);

// Takes the fastest-moving coordinate off a number.
index take(inout index number, index length) {
    index whole = number;
    number /= length;
    return whole - number * length;
}

void main() {
    index id = index(group_index()) * THREADS + int(gl_LocalInvocationIndex), image = id;
    if (id >= args.runs) return;
    index channel = take(image, args.group_runs) * RUN, group = take(image, args.groups);
    index x = take(image, args.width), y = take(image, args.height);
    index from = image * args.image_stride + y * args.line_stride + x * args.pixel_stride +
                 group * args.group_size * args.channel_stride;
    index image_runs = args.height * args.width * args.groups * args.group_runs;
    index to = image * args.result_image_stride + (id - image * image_runs) * RUN;
    [[unroll]] for (int first = 0; first < RUN; first += PER_STORE, channel += PER_STORE)
        store_bytes(advance(args.result, to + first, ELEMENT_SIZE), PER_STORE * ELEMENT_SIZE,
                    gather(advance(args.source, from + channel * args.channel_stride, ELEMENT_SIZE),
                           ELEMENT_SIZE, PER_STORE, args.channel_stride,
                           int(min(args.group_size - channel, index(PER_STORE)))));
}
