// A member of a kernel's `Arguments`, which cm_pass_encoding fills.
#ifndef ENCODING_ARGUMENTS_INCLUDED
#define ENCODING_ARGUMENTS_INCLUDED
struct Encoding {
    address constants, table;
};
#endif
