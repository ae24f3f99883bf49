// A user's scalars and arrays of one dtype. Defines, and undefines: T (its tag), BYTES and TYPE
// (what the user's text sees).
#define TAGGED(name) JOIN(name, T)

TYPE TAGGED(cm_scalar_)(const int word) {
    return TYPE(DECODE(T, uvec2(args.words[word], BYTES == 8 ? args.words[word + 1] : 0)));
}

#if BYTES >= 4
// An element is a variable, so every operator and `out` parameter works on it. Drivers take
// `readonly` to mean that nothing changes it, so an array that overlaps another is never Constant.
#define POINTER_LAYOUT layout(buffer_reference, std430, buffer_reference_align = BYTES)
POINTER_LAYOUT buffer TAGGED(cm_Writable_) { TYPE value; };
POINTER_LAYOUT restrict readonly buffer TAGGED(cm_Constant_) { TYPE value; };
#undef POINTER_LAYOUT

// For cooperative vectors, which take a whole array.
layout(buffer_reference, std430) buffer TAGGED(cm_Whole_) { TYPE values[]; };
#else
// An element is widened when it is read and rounded when it is written, on every device.
TYPE TAGGED(cm_load_constant_)(address at) { return TYPE(DECODE(T, load_bytes(at, BYTES).xy)); }
TYPE TAGGED(cm_load_)(address at) { return TYPE(DECODE(T, cm_load_narrow(at, BYTES))); }

TYPE TAGGED(cm_store_)(address at, TYPE x) {
    store_bytes(at, BYTES, uvec4(ENCODE(T, x), 0, 0));
    return TYPE(CONVERT(T, x));
}

// ++ and --
TYPE TAGGED(cm_step_)(address at, const int step, const bool gives_old) {
    TYPE old = TAGGED(cm_load_)(at), new = TAGGED(cm_store_)(at, TYPE(VALUE(T)(old) + step));
    return gives_old ? old : new;
}
#endif

#undef TAGGED
#undef T
#undef TYPE
#undef BYTES
