// Cooperative matrices of the device's shape, MMA_M x MMA_N x MMA_K, shared by one subgroup.
// Defines: MMA_*; UNIT_BYTES (8 or, by default, 16).
#define element_f16 float16_t
#define element_bf16 bfloat16_t
#define element_f32 float
#define element_i8 int8_t
#define element_i32 int
#define ELEMENT(T) JOIN(element_, T)

#define FRAGMENT_A(T) coopmat<ELEMENT(T), gl_ScopeSubgroup, MMA_M, MMA_K, gl_MatrixUseA>
#define FRAGMENT_B(T) coopmat<ELEMENT(T), gl_ScopeSubgroup, MMA_K, MMA_N, gl_MatrixUseB>
#define FRAGMENT_C(T) coopmat<ELEMENT(T), gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor

// Fills a float16 fragment, of which a thread holds eight elements. It needs repeat.glsl.
#define FROM_WORDS(matrix, words) WRITE_OUT(8, e, matrix[e] = unpackFloat2x16(words[e / 2])[e % 2])

// What shared memory is an array of. Every fragment starts on one, so tiny fragments need it small.
#if UNIT_BYTES == 8
#define vector_t uvec2
const int VECTOR_WORDS = 2;
#else
#define vector_t uvec4
const int VECTOR_WORDS = 4;
#endif

// Any thread of the subgroup may move any element, so matrix loads and stores need this too.
void subgroup_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}
