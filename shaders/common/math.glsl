// Elementary functions and activations, for float and for double. GLSL's own are missing for double
// and, for float, may be inexact or undefined at the edges, so these are built from arithmetic.
// Defines: FAST_MATH (results are rounded to 16 bits, so the hardware's exp and log will do).
#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

// The second argument of power_of_two only picks the type.
float power_of_two(int n, float) { return intBitsToFloat(n + 127 << 23); }
int normal_exponent(float x) { return (floatBitsToInt(x) >> 23 & 255) - 127; }
bool sign_bit(float x) { return floatBitsToInt(x) < 0; }

#define real float
#define EXP_LIMIT 105
#define EXP_TERMS 7
#define LOG_TERMS 4
#define SIN_TERMS 6
#define USE_HARDWARE FAST_MATH
#define ERFC_LIMIT 10.5
#define ERFC_COEFFICIENTS \
    -1.8601551e-4, 2.18344053e-3, 2.19773276e-3, -2.40007334e-2, 6.83717823e-2, -1.19221884e-1, \
    1.29640348e-1, -4.75660059e-2, -1.35620977e-1, 1.2530081
#include "common/math_template.glsl"

#if HAS_FLOAT64
double power_of_two(int n, double) { return packDouble2x32(uvec2(0, n + 1023 << 20)); }
int normal_exponent(double x) { return int(unpackDouble2x32(x).y >> 20 & 2047u) - 1023; }
bool sign_bit(double x) { return int(unpackDouble2x32(x).y) < 0; }

#define real double
#define EXP_LIMIT 746
#define EXP_TERMS 13
#define LOG_TERMS 10
#define SIN_TERMS 11
#define USE_HARDWARE 0
#define ERFC_LIMIT 28
#define ERFC_COEFFICIENTS \
    -1.0672595214976916e-9LF, -6.4678444557829875e-9LF, -5.7565039961475074e-9LF, \
    4.1134756392158014e-8LF, 8.9774806116085042e-8LF, -1.4410354379681689e-7LF, \
    -6.0565863893376592e-7LF, 3.6066863475424125e-7LF, 3.4661596712796174e-6LF, \
    -7.3416316546683907e-7LF, -2.0098253837625928e-5LF, 4.9505523496346666e-6LF, \
    1.250987929274765e-4LF, -1.0516006241299548e-4LF, -7.7983218552592797e-4LF, \
    1.8886903981696801e-3LF, 2.529391807900063e-3LF, -2.3770514921937647e-2LF, \
    6.8308027344406044e-2LF, -1.1927366341516857e-1LF, 1.2964515870275025e-1LF, \
    -4.756229435345306e-2LF, -1.356211061245811e-1LF, 1.2530080582697297LF
#include "common/math_template.glsl"
#endif
