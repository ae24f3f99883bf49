// A network or a bank as a function. Defines, and undefines: FUNCTION, INPUTS, OUTPUTS;
// CHECKS_OVERFLOW; WIDTH and ENCODER (the first layer's inputs, and the function that gives them,
// if any); FAMILIES, a list of FAMILY(its function from mlp/thread.glsl, its array, its first slot,
// its members); and for a bank MEMBERS and SLOTS (the array that gives each id's slot, if they
// differ).

// One instruction a value. Scaled like this, the sum of 1,024 finite ones cannot overflow.
#define DEFINE_FINITE(name, count)                                                     \
    bool JOIN(name, FUNCTION)(float x[count]) {                                        \
        precise float sum = 0;                                                         \
        UNROLL_TILE for (int k = 0; k < count; k++) sum = fma(x[k], 1.0 / 2048, sum);  \
        return !is_inf_or_nan(sum);                                                    \
    }
DEFINE_FINITE(cm_finite_, WIDTH)
DEFINE_FINITE(cm_finite_outputs_, OUTPUTS)
#undef DEFINE_FINITE

void JOIN(cm_run_, FUNCTION)(int slot, float x[INPUTS], out float y[OUTPUTS]) {
#ifdef ENCODER
    float features[WIDTH];
    ENCODER(x, features);
#else
    float features[WIDTH] = x;
#endif
#if ON_MATRICES && CHECKS_OVERFLOW
    // Asked before the call, so that the features need no registers during it. Without the ballot,
    // compilers move the test to its use.
    uint finite_lanes = subgroupBallot(JOIN(cm_finite_, FUNCTION)(features)).x;
#endif
#define FAMILY(function, array, first, members) \
    if (uint(slot - first) < members) function(args.arrays[array], slot - first, features, y); else
    FAMILIES
#undef FAMILY
    UNROLL_TILE for (int k = 0; k < OUTPUTS; k++) y[k] = NAN;
#if CHECKS_OVERFLOW
    if (JOIN(cm_finite_outputs_, FUNCTION)(y) || slot < 0 || !cm_runs) return;
#if ON_MATRICES
    bool finite = (finite_lanes >> gl_SubgroupInvocationID & 1) != 0;
#else
    bool finite = JOIN(cm_finite_, FUNCTION)(features);
#endif
    if (finite) report(args.record, FLOAT16_OVERFLOW);
#endif
}

#ifdef MEMBERS
// The id has 64 bits. -1 marks a thread that needs no network.
void JOIN(cm_pick_, FUNCTION)(uvec2 id, const bool is_signed, float x[INPUTS], out float y[OUTPUTS]) {
    bool known = id.y == 0 && id.x < MEMBERS;
    if (!known && cm_runs && !(is_signed && id == uvec2(~0u)))
        report(args.record, BAD_NETWORK_ID, uint(is_signed), id, uvec2(MEMBERS, 0));
#ifdef SLOTS
    int slot = known ? LOAD(i32, args.arrays[SLOTS], int(id.x)) : -1;
#else
    int slot = known ? int(id.x) : -1;
#endif
    JOIN(cm_run_, FUNCTION)(slot, x, y);
}

#define TAKING(type, bits, is_signed)                                \
    void FUNCTION(type id, float x[INPUTS], out float y[OUTPUTS]) { \
        JOIN(cm_pick_, FUNCTION)(bits, is_signed, x, y);             \
    }
TAKING(uint, uvec2(id, 0), false)
TAKING(int, uvec2(id, id >> 31), true)
#if HAS_INT64
TAKING(uint64_t, encode_u64(id), false)
TAKING(int64_t, encode_i64(id), true)
#endif
#undef TAKING
#else
void FUNCTION(float x[INPUTS], out float y[OUTPUTS]) { JOIN(cm_run_, FUNCTION)(0, x, y); }
#endif

#undef FUNCTION
#undef INPUTS
#undef OUTPUTS
#undef WIDTH
#undef CHECKS_OVERFLOW
#undef ENCODER
#undef FAMILIES
#undef MEMBERS
#undef SLOTS
