// What the math templates know about float: its bits, and polynomials as long as it needs.
#define BY_TYPE_float(for_float, for_double) for_float

// The top word holds the sign, the exponent and the leading bits of the fraction.
int top_word(float x) { return floatBitsToInt(x); }
uint bottom_word(float x) { return 0u; }
float with_top_word(float x, int word) { return intBitsToFloat(word); }

// Keeps so few bits that the product of two is exact.
float upper_half(float x) { return intBitsToFloat(floatBitsToInt(x) & ~0xFFF); }

// Chebyshev interpolants, highest power first.
// (exp(r) - 1 - r) / r^2 in r, for |r| <= ln(2) / 2
const float EXP_FIT_float[] = {1.3926484e-3, 8.363419e-3, 4.1666552e-2, 1.6666576e-1, 5.0e-1};
// (2 atanh(x) - 2x - 2x^3 / 3) / x^5 in x^2, for |x| <= 3 - sqrt(8)
const float LOG_FIT_float[] = {2.3049964e-1, 2.8562197e-1, 4.0000015e-1};
// (tanh(x) - x) / x^3 in x^2, for |x| <= 0.625
const float TANH_FIT_float[] = {
    -6.096714e-3, 2.099718e-2, -5.3850908e-2, 1.333277e-1, -3.3333328e-1};
// (sinh(x) - x) / x^3 in x^2, for |x| <= 1
const float SINH_FIT_float[] = {2.8062802e-6, 1.9838102e-4, 8.333339e-3, 1.6666667e-1};
// (sin(x) - x) / x^3 in x^2, for |x| <= pi / 4
const float SIN_FIT_float[] = {2.7248366e-6, -1.9840074e-4, 8.333332e-3, -1.6666667e-1};
// (cos(x) - 1) / x^2 in x^2, for |x| <= pi / 4
const float COS_FIT_float[] = {2.4462075e-5, -1.3887576e-3, 4.166665e-2, -5.0e-1};
// (atan(x) - x) / x^3 in x^2, for |x| <= 1
const float ATAN_FIT_float[] = {
    -2.3869972e-3, 1.3507771e-2, -3.587154e-2, 6.250169e-2, -8.65688e-2, 1.10337645e-1,
    -1.4278568e-1, 1.999974e-1, -3.333333e-1};
// (erf(x) - x) / x in x^2, for |x| <= 1
const float ERF_FIT_float[] = {
    7.875875e-5, -8.0168643e-4, 5.1890872e-3, -2.6854211e-2, 1.1283594e-1, -3.7612626e-1,
    1.2837917e-1};
// (1 + 2x) exp(x^2) erfc(x) in (x - 3) / (x + 3), for 0 <= x <= ERFC_LIMIT
const float ERFC_FIT_float[] = {
    -1.8601552e-4, 2.1834406e-3, 2.1977327e-3, -2.4000734e-2, 6.837178e-2, -1.1922188e-1,
    1.2964036e-1, -4.7566004e-2, -1.3562098e-1, 1.2530081};
