#version 460
#extension GL_GOOGLE_include_directive : require
// A user's kernel: thread `cm_thread` runs `cm_body`, which "source" defines. That text comes from
// coopml/_kernel/_source.py, which has renamed the user's names and rewritten the array accesses.
// Defines: ARRAYS, WORDS, HAS_FLOAT_ATOMICS; and at the start of the source REPEATS_LAST.
#define ON_MATRICES (MATRIX_TIER == 1)
#if ON_MATRICES
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if HAS_FLOAT_ATOMICS
#extension GL_EXT_shader_atomic_float : require
#endif
#include "core/prelude.glsl"
#include "core/checks.glsl"

// The words are each array's length, with its shape and strides if it is not contiguous, and then
// the scalars. The last array is the `Spare` of arrays.glsl.
struct Arguments {
    address arrays[ARRAYS], record;
    uint threads;
    uint words[WORDS];
};
#include "core/arguments.glsl"

int cm_place = group_index() * THREADS + int(gl_LocalInvocationIndex);

// With REPEATS_LAST, threads past the last one follow it through the body, so that its subgroup is
// whole for the matrix units.
#define cm_thread (REPEATS_LAST != 0 ? min(cm_place, int(args.threads) - 1) : cm_place)

// These replace GLSL's own, which start again in each piece of a long launch.
#define cm_GlobalInvocationID uvec3(cm_thread, 0, 0)
#define cm_WorkGroupID uvec3(group_index(), 0, 0)

// What those threads do must have no effect. They always initialise the user's globals.
bool cm_runs = uint(cm_place) < args.threads;

// For users' texts. The next wait raises IndexError unless the id is from -1 up to `count`.
void cm_check_id(int id, int count) {
    if (cm_runs && (id < -1 || id >= count))
        report(args.record, BAD_NETWORK_ID, 1, uvec2(id, id >> 31), uvec2(count, 0));
}

// For users' texts: whether to call a network that this thread may not need. On cooperative
// matrices, it is faster to join a neighbour's call than to leave it to plain arithmetic.
bool cm_should_call(bool needs) {
#if ON_MATRICES
    return subgroupBallot(needs).x != 0;
#else
    return needs;
#endif
}

#include "source"

void main() {
    if (cm_runs || REPEATS_LAST != 0) cm_body();
}
