// Runs nodes lane by lane: `FOR_EACH_LANE(count) { NODES ... }`, with a `place` in scope.
#include "expression/nodes.glsl"

#define FOR_EACH_LANE(count) \
    uvec4 loaded[OPERANDS];  \
    [[unroll]] for (int lane = 0; lane < count; lane++)

#ifndef INPUT
#define INPUT(T, i, access) load_lanes(place, i, SIZE(T), access)
#endif
#define READ(n, T, i, access)                       \
    if (lane == 0) loaded[i] = INPUT(T, i, access); \
    VALUE(T) node##n = LANE(T, loaded[i], access == REPEATED ? 0 : lane);
#define POSITION(n, T, i, access) VALUE(T) node##n = CONVERT(T, position_at(place, i, lane));
#define CONSTANT(n, T, k) VALUE(T) node##n = DECODE(T, args.operands[OPERANDS + k]);
