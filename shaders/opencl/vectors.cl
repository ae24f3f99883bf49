// The instructions whose components depend on one another: reductions, matrices, packing, and those
// with two results. They take a scalar as a vector of one.
#define COUNT(T, x) ((int)(sizeof(x) / sizeof(T)))
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)
#define ITEM(T, x, i) ((T *)&(x))[i]
#define GET(T, x, i) widen(ITEM(T, x, i))
// Sets each component i of r.
#define SET(T, r, value) EACH(i, COUNT(T, r)) put(&ITEM(T, r, i), value)
// What T is computed in.
#define REAL(T) __typeof__(widen((T){0}))
// Sums `term` over k.
#define SUM(T, count, term) ({ REAL(T) sum = 0; EACH(k, count) sum += term; sum; })
#define DOT(T, a, b) SUM(T, COUNT(T, a), GET(T, a, k) * GET(T, b, k))

#define Whole_OpAny(T, r, x) r = false; EACH(i, COUNT(T, x)) r |= x.e[i]
#define Whole_OpAll(T, r, x) r = true; EACH(i, COUNT(T, x)) r &= x.e[i]
#define Whole_OpVectorExtractDynamic(T, r, x, k) \
    r = x.e[0]; EACH(i, COUNT(T, x)) if (i == k) r = x.e[i]

// ---- Two results ----

#define TWO_RESULTS(T, r, a, b, first, second)  \
    EACH(i, COUNT(T, a)) {                      \
        T x = ITEM(T, a, i), y = ITEM(T, b, i); \
        ITEM(T, r.m0, i) = first;               \
        ITEM(T, r.m1, i) = second;              \
    }
#define Whole_OpIAddCarry(T, r, a, b) TWO_RESULTS(T, r, a, b, x + y, x + y < x)
#define Whole_OpISubBorrow(T, r, a, b) TWO_RESULTS(T, r, a, b, x - y, x < y)
#define Whole_OpUMulExtended(T, r, a, b) TWO_RESULTS(T, r, a, b, x * y, mul_hi(x, y))
#define Whole_OpSMulExtended(T, r, a, b) TWO_RESULTS(T, r, a, b, x * y, mul_hi(S(x), S(y)))
#define Whole_ModfStruct(T, r, x)                                   \
    SET(T, r.m0, ({ REAL(T) whole; modf(GET(T, x, i), &whole); })); \
    SET(T, r.m1, trunc(GET(T, x, i)))
#define Whole_FrexpStruct(T, r, x) SET(T, r.m0, frexp(GET(T, x, i), &ITEM(int, r.m1, i)))

// ---- Geometry ----

#define Whole_OpDot(T, r, a, b) put(&r, DOT(T, a, b))
#define Whole_Length(T, r, x) put(&r, sqrt(DOT(T, x, x)))
#define GAP(T, a, b) (GET(T, a, k) - GET(T, b, k))
#define Whole_Distance(T, r, a, b) put(&r, sqrt(SUM(T, COUNT(T, a), GAP(T, a, b) * GAP(T, a, b))))
#define Whole_Normalize(T, r, x) SET(T, r, GET(T, x, i) * rsqrt(DOT(T, x, x)))
#define Whole_Cross(T, r, a, b)                                 \
    SET(T, r, GET(T, a, (i + 1) % 3) * GET(T, b, (i + 2) % 3) - \
              GET(T, a, (i + 2) % 3) * GET(T, b, (i + 1) % 3))
#define Whole_FaceForward(T, r, n, x, towards) \
    SET(T, r, DOT(T, towards, x) < 0 ? GET(T, n, i) : -GET(T, n, i))
#define Whole_Reflect(T, r, x, n) SET(T, r, GET(T, x, i) - 2 * DOT(T, n, x) * GET(T, n, i))
#define Whole_Refract(T, r, x, n, ratio)                                                           \
    {                                                                                              \
        REAL(T) eta = widen(ratio), cosine = DOT(T, n, x);                                         \
        REAL(T) square = 1 - eta * eta * (1 - cosine * cosine);                                    \
        SET(T, r, square < 0 ? 0                                                                   \
                             : eta * GET(T, x, i) - (eta * cosine + sqrt(square)) * GET(T, n, i)); \
    }

// ---- Matrices, which are stored by columns ----

#define ROWS(T, m) COUNT(T, m.e[0])
#define COLUMNS(m) COUNT(m.e[0], m)
#define PRODUCT(T, r, a, b, rows)        \
    SET(T, r, SUM(T, COUNT(T, a) / rows, \
                  GET(T, a, k * rows + i % rows) * GET(T, b, i / rows * (COUNT(T, a) / rows) + k)))
#define Whole_OpMatrixTimesMatrix(T, r, a, b) PRODUCT(T, r, a, b, ROWS(T, a))
#define Whole_OpMatrixTimesVector(T, r, a, b) PRODUCT(T, r, a, b, ROWS(T, a))
#define Whole_OpVectorTimesMatrix(T, r, a, b) PRODUCT(T, r, a, b, 1)
#define Whole_OpOuterProduct(T, r, a, b) PRODUCT(T, r, a, b, COUNT(T, a))
#define Whole_OpTranspose(T, r, m) SET(T, r, widen(m.e[i % ROWS(T, r)].e[i / ROWS(T, r)]))

// A smaller matrix is taken as a corner of the 4 x 4 identity.
#define PADDED(T, m, column, row) \
    ((column) < COLUMNS(m) && (row) < COLUMNS(m) ? widen(m.e[column].e[row]) : (column) == (row))
// An element of the 3 x 3 matrix without that column and row. Its indices wrap around.
#define SKIPPING(skipped, k) ((k) % 3 + ((k) % 3 >= (skipped)))
#define MINOR(T, m, column, row, i, j) PADDED(T, m, SKIPPING(column, i), SKIPPING(row, j))
#define COFACTOR(T, m, column, row)                                                          \
    (((column) + (row)) % 2 ? -1 : 1) *                                                      \
        SUM(T, 3, MINOR(T, m, column, row, k, 0) *                                           \
                  (MINOR(T, m, column, row, k + 1, 1) * MINOR(T, m, column, row, k + 2, 2) - \
                   MINOR(T, m, column, row, k + 2, 1) * MINOR(T, m, column, row, k + 1, 2)))
#define DETERMINANT(T, m)                                                       \
    ({                                                                          \
        REAL(T) total = 0;                                                      \
        EACH(j, COLUMNS(m)) total += widen(m.e[j].e[0]) * COFACTOR(T, m, j, 0); \
        total;                                                                  \
    })
#define Whole_Determinant(T, r, m) put(&r, DETERMINANT(T, m))
#define Whole_MatrixInverse(T, r, m) \
    SET(T, r, COFACTOR(T, m, i % COLUMNS(m), i / COLUMNS(m)) / DETERMINANT(T, m))

// ---- Packing ----

INLINE uint pack_halves(float low, float high) {
    return narrow(low).bits | (uint)narrow(high).bits << 16;
}

#define Whole_PackHalf2x16(T, r, x) r = pack_halves(x.e[0], x.e[1])
#define Whole_UnpackHalf2x16(T, r, x) SET(f32, r, widen((f16){x >> 16 * i}))
#define PACK(r, x, Part, least, most) \
    EACH(i, COUNT(f32, x)) ITEM(Part, r, i) = (int)rint(clamp(x.e[i], least, 1.0f) * most)
#define Whole_PackUnorm4x8(T, r, x) PACK(r, x, u8, 0.0f, 255)
#define Whole_PackSnorm4x8(T, r, x) PACK(r, x, u8, -1.0f, 127)
#define Whole_PackUnorm2x16(T, r, x) PACK(r, x, u16, 0.0f, 65535)
#define Whole_PackSnorm2x16(T, r, x) PACK(r, x, u16, -1.0f, 32767)
#define Whole_UnpackUnorm4x8(T, r, x) SET(f32, r, ITEM(u8, x, i) / 255.0f)
#define Whole_UnpackSnorm4x8(T, r, x) SET(f32, r, fmax(S(ITEM(u8, x, i)) / 127.0f, -1.0f))
#define Whole_UnpackUnorm2x16(T, r, x) SET(f32, r, ITEM(u16, x, i) / 65535.0f)
#define Whole_UnpackSnorm2x16(T, r, x) SET(f32, r, fmax(S(ITEM(u16, x, i)) / 32767.0f, -1.0f))
