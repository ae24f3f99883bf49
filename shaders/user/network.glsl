// A network or a bank as a function. Defines, and undefines: FUNCTION, INPUTS, OUTPUTS; WIDTH and
// ENCODER (the first layer's inputs, and the function that gives them, if any); FAMILIES, a list of
// FAMILY(its function from mlp/thread.glsl, its array, its first slot, its members); and for a bank
// MEMBERS and SLOTS (the array that gives each id's slot, if they differ).
void JOIN(cm_run_, FUNCTION)(int slot, float x[INPUTS], out float y[OUTPUTS]) {
#ifdef ENCODER
    float features[WIDTH];
    ENCODER(x, features);
#else
    float features[WIDTH] = x;
#endif
#define FAMILY(function, array, first, members) \
    if (uint(slot - first) < members) function(args.arrays[array], slot - first, features, y); else
    FAMILIES
#undef FAMILY
    UNROLL_TILE for (int k = 0; k < OUTPUTS; k++) y[k] = NAN;
}

#ifdef MEMBERS
void FUNCTION(uint id, float x[INPUTS], out float y[OUTPUTS]) {
#ifdef SLOTS
    int slot = id < MEMBERS ? LOAD(i32, args.arrays[SLOTS], int(id)) : -1;
#else
    int slot = int(id);
#endif
    JOIN(cm_run_, FUNCTION)(slot, x, y);
}

void FUNCTION(int id, float x[INPUTS], out float y[OUTPUTS]) { FUNCTION(uint(id), x, y); }

#if HAS_INT64
void FUNCTION(uint64_t id, float x[INPUTS], out float y[OUTPUTS]) {
    FUNCTION(id < MEMBERS ? uint(id) : ~0u, x, y);
}

void FUNCTION(int64_t id, float x[INPUTS], out float y[OUTPUTS]) { FUNCTION(uint64_t(id), x, y); }
#endif
#else
void FUNCTION(float x[INPUTS], out float y[OUTPUTS]) { JOIN(cm_run_, FUNCTION)(0, x, y); }
#endif

#undef FUNCTION
#undef INPUTS
#undef OUTPUTS
#undef WIDTH
#undef ENCODER
#undef FAMILIES
#undef MEMBERS
#undef SLOTS
