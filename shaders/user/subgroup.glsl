// What the networks of a user's kernel share on cooperative matrices. A workgroup is one subgroup.
// Defines: those of mlp/fragments.glsl; STAGED_PITCH (the largest THREAD_PITCH).
#include "mlp/blocks.glsl"
#include "mlp/fragments.glsl"

// A row for each thread, which is the only one to touch it between products.
shared uvec4 staged[SUBGROUP_SIZE * STAGED_PITCH];

// Whether all threads of the subgroup are here together, and ask for the same member of a family.
// Those that have returned, taken another branch or not yet reconverged are missing from a ballot.
bool whole_subgroup_calls(int member) {
    const uint ALL = ~0u >> 32 - SUBGROUP_SIZE;
    if (subgroupBallot(true).x != ALL) return false;
    return subgroupBallot(member == subgroupShuffle(member, 0)).x == ALL;
}

uint pack_pair(float low, float high) {
#if SAME_LAYOUTS
    return packHalf2x16(vec2(low, high));
#else
    return float16_bits(low) | float16_bits(high) << 16;
#endif
}
