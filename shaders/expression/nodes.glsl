// The nodes of a cm_expression, which arrive as a list of macros. Each declares `node##n`:
//   UNARY, BINARY, TERNARY(n, dtype, function, earlier nodes...)
// The kernel defines the nodes that depend on where its values come from:
//   READ, POSITION(n, dtype, operand, access)   CONSTANT(n, dtype, number)   GIVEN(n, dtype)
//   REDUCE(n, dtype, function, term)            FIND(n, dtype, comparison, term, position)
#include "expression/operations.glsl"

#define UNARY(n, T, function, a) APPLY(n, T, a, a, a, function(NODE(a)))
#define BINARY(n, T, function, a, b) APPLY(n, T, a, b, b, function(NODE(a), NODE(b)))
#define TERNARY(n, T, function, a, b, c) APPLY(n, T, a, b, c, function(NODE(a), NODE(b), NODE(c)))

// A kernel whose nodes are arrays has its own NODE and DECLARE.
#ifndef NODE
#define NODE(n) JOIN(node, n)
#define DECLARE(n, T, a, b, c) VALUE(T) node##n;
#endif
// The store rounds a 16-bit result anyway, and does it faster.
#define APPLY(n, T, a, b, c, value)                                             \
    DECLARE(n, T, a, b, c) {                                                    \
        const int dtype = JOIN(id_, T);                                         \
        const bool unrounded = n == RESULT_NODE && dtype == JOIN(id_, OUT_T) && \
                               (dtype == id_f16 || dtype == id_bf16);           \
        NODE(n) = unrounded ? VALUE(T)(value) : CONVERT(T, value);              \
    }
