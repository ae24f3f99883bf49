// What the networks of a user's kernel share on cooperative matrices. A workgroup is one subgroup.
// Defines: those of mlp/fragments.glsl; STAGED_PITCH (the largest THREAD_PITCH).
#include "mlp/blocks.glsl"
#include "mlp/fragments.glsl"

// lavapipe's subgroup is one vector of the CPU, and real barriers triple its time to compile.
#if IS_CPU && SUBGROUP_SIZE < 32
#define subgroup_barrier subgroupMemoryBarrierShared
#endif

// A row for each thread, which is the only one to touch it between products.
shared uvec4 staged[SUBGROUP_SIZE * STAGED_PITCH];

const uint ALL_LANES = ~0u >> 32 - SUBGROUP_SIZE;

// The member of a family that the first waiting thread asks for. All who ask for it stop waiting.
int next_member(int member, inout uint waiting) {
    int chosen = subgroupShuffle(member, findLSB(waiting));
    waiting &= ~subgroupBallot(member == chosen).x;
    return chosen;
}

// Whether all threads of the subgroup are here together, and ask for at most so many members.
// Those that have returned, taken another branch or not yet reconverged are missing from a ballot.
bool whole_subgroup_calls(int member, const int most_members) {
    uint waiting = subgroupBallot(true).x;
    if (waiting != ALL_LANES) return false;
    for (int turn = 0; turn < most_members && waiting != 0; turn++) next_member(member, waiting);
    return waiting == 0;
}

uint pack_pair(float low, float high) {
#if SAME_LAYOUTS
    return packHalf2x16(vec2(low, high));
#else
    return float16_bits(low) | float16_bits(high) << 16;
#endif
}
