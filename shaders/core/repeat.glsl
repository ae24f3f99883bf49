// Loops that the preprocessor writes out. `count` is a literal, and the statement has no bare
// comma. NVIDIA's driver unrolls only so much code in time to keep its arrays in registers.
#define WRITE_OUT(count, i, statement) { JOIN(REPEAT_, count)(i, statement) }

// A CPU driver compiles real loops far sooner. So does NVIDIA's for OpenCL, which unrolls them all.
#if IS_CPU
#define REPEAT(count, i, statement) [[dont_unroll]] for (int i = 0; i < count; i++) { statement; }
#elif ARCHITECTURE
#define REPEAT(count, i, statement) [[unroll]] for (int i = 0; i < count; i++) { statement; }
#else
#define REPEAT(count, i, statement) WRITE_OUT(count, i, statement)
#endif

#define REPEAT_1(i, s) { const int i = 0; s; }
#define REPEAT_2(i, s) REPEAT_1(i, s) { const int i = 1; s; }
#define REPEAT_3(i, s) REPEAT_2(i, s) { const int i = 2; s; }
#define REPEAT_4(i, s) REPEAT_3(i, s) { const int i = 3; s; }
#define REPEAT_5(i, s) REPEAT_4(i, s) { const int i = 4; s; }
#define REPEAT_6(i, s) REPEAT_5(i, s) { const int i = 5; s; }
#define REPEAT_7(i, s) REPEAT_6(i, s) { const int i = 6; s; }
#define REPEAT_8(i, s) REPEAT_7(i, s) { const int i = 7; s; }
#define REPEAT_9(i, s) REPEAT_8(i, s) { const int i = 8; s; }
#define REPEAT_10(i, s) REPEAT_9(i, s) { const int i = 9; s; }
#define REPEAT_11(i, s) REPEAT_10(i, s) { const int i = 10; s; }
#define REPEAT_12(i, s) REPEAT_11(i, s) { const int i = 11; s; }
#define REPEAT_13(i, s) REPEAT_12(i, s) { const int i = 12; s; }
#define REPEAT_14(i, s) REPEAT_13(i, s) { const int i = 13; s; }
#define REPEAT_15(i, s) REPEAT_14(i, s) { const int i = 14; s; }
#define REPEAT_16(i, s) REPEAT_15(i, s) { const int i = 15; s; }
