// butterfly_R is the discrete Fourier transform of the first R values of `x`, in place.

complex x[16];

complex times_minus_i(complex z) { return complex(z.y, -z.x); }
complex eighth_turn(complex z) { return complex(z.x + z.y, z.y - z.x) * SQRT_HALF; }

void transform_2(inout complex a, inout complex b) {
    complex difference = a - b;
    a += b, b = difference;
}

void transform_4(inout complex a, inout complex b, inout complex c, inout complex d) {
    complex even = a + c, odd = b + d, even_gap = a - c, odd_gap = times_minus_i(b - d);
    a = even + odd, b = even_gap + odd_gap, c = even - odd, d = even_gap - odd_gap;
}

void butterfly_1() {}
void butterfly_2() { transform_2(x[0], x[1]); }
void butterfly_4() { transform_4(x[0], x[1], x[2], x[3]); }

void butterfly_8() {
    complex y[8];
    WRITE_OUT(8, k, y[k] = x[k])
    WRITE_OUT(2, k, transform_4(y[k], y[k + 2], y[k + 4], y[k + 6]))
    y[3] = eighth_turn(y[3]), y[5] = times_minus_i(y[5]), y[7] = times_minus_i(eighth_turn(y[7]));
    WRITE_OUT(4, k, x[k] = y[2 * k] + y[2 * k + 1]; x[k + 4] = y[2 * k] - y[2 * k + 1])
}

void butterfly_16() {
    const real C = real(0.92387953251128675613LF), S = real(0.38268343236508977173LF);
    complex y[16];
    WRITE_OUT(16, k, y[k] = x[k])
    WRITE_OUT(4, k, transform_4(y[k], y[k + 4], y[k + 8], y[k + 12]))
    // y[4a + b] turns by ab sixteenths.
    y[5] = times(y[5], complex(C, -S)), y[15] = times(y[15], complex(-C, S));
    y[7] = times(y[7], complex(S, -C)), y[13] = times(y[13], complex(S, -C));
    y[6] = eighth_turn(y[6]), y[9] = eighth_turn(y[9]), y[10] = times_minus_i(y[10]);
    y[11] = times_minus_i(eighth_turn(y[11])), y[14] = times_minus_i(eighth_turn(y[14]));
    WRITE_OUT(4, k, transform_4(y[4 * k], y[4 * k + 1], y[4 * k + 2], y[4 * k + 3]))
    WRITE_OUT(16, k, x[k] = y[k % 4 * 4 + k / 4])
}

// The cosine and sine of 2 pi k / R, for k from 1 to R / 2.
const complex ROOTS_3[] = {
    complex(-0.5LF, 0.8660254037844386LF)};
const complex ROOTS_5[] = {
    complex(0.30901699437494745LF, 0.9510565162951535LF),
    complex(-0.8090169943749475LF, 0.5877852522924731LF)};
const complex ROOTS_7[] = {
    complex(0.6234898018587335LF, 0.7818314824680298LF),
    complex(-0.2225209339563144LF, 0.9749279121818236LF),
    complex(-0.9009688679024191LF, 0.4338837391175581LF)};
const complex ROOTS_11[] = {
    complex(0.8412535328311812LF, 0.5406408174555976LF),
    complex(0.41541501300188644LF, 0.9096319953545183LF),
    complex(-0.14231483827328514LF, 0.9898214418809327LF),
    complex(-0.6548607339452851LF, 0.7557495743542583LF),
    complex(-0.9594929736144974LF, 0.28173255684142967LF)};
const complex ROOTS_13[] = {
    complex(0.8854560256532099LF, 0.46472317204376856LF),
    complex(0.5680647467311558LF, 0.8229838658936564LF),
    complex(0.12053668025532305LF, 0.992708874098054LF),
    complex(-0.3546048870425356LF, 0.9350162426854148LF),
    complex(-0.7485107481711011LF, 0.6631226582407952LF),
    complex(-0.970941817426052LF, 0.23931566428755777LF)};

// x[j] and x[R - j] share their cosines, and so do the results k and R - k.
#define ODD_BUTTERFLY(R, PAIRS)                                                   \
    void butterfly_##R() {                                                        \
        complex first = x[0], sums[PAIRS], gaps[PAIRS];                           \
        REPEAT(PAIRS, j, sums[j] = x[j + 1] + x[R - 1 - j];                       \
                         gaps[j] = times_minus_i(x[j + 1] - x[R - 1 - j]);        \
                         x[0] += sums[j])                                         \
        REPEAT(PAIRS, k,                                                          \
            complex even = first; complex odd = complex(0);                       \
            REPEAT(PAIRS, j,                                                      \
                int turn = (j + 1) * (k + 1) % R;                                 \
                complex w = ROOTS_##R[min(turn, R - turn) - 1];                   \
                even = add_multiple(even, sums[j], w.x);                          \
                odd = add_multiple(odd, gaps[j], turn > PAIRS ? -w.y : w.y))      \
            x[k + 1] = even + odd; x[R - 1 - k] = even - odd)                     \
    }
ODD_BUTTERFLY(3, 1)
ODD_BUTTERFLY(5, 2)
ODD_BUTTERFLY(7, 3)
ODD_BUTTERFLY(11, 5)
ODD_BUTTERFLY(13, 6)
