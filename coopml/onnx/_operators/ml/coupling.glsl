// The probabilities of one row's classes from those of each pair, by the second method of Wu, Lin
// and Weng (2004). It stops where LIBSVM does, so that the results agree beyond its tolerance.
// `wins` is rows by classes by classes, with zeros on the diagonals. Defines: CLASSES.

float win(int a, int b) { return wins[(i * CLASSES + a) * CLASSES + b]; }

void couple() {
    // It minimises p^T Q p, where Q has this diagonal, and -win(a, b) win(b, a) elsewhere.
    float p[CLASSES], diagonal[CLASSES], gradient[CLASSES];
    for (int a = 0; a < CLASSES; a++) {
        p[a] = 1.0 / CLASSES;
        diagonal[a] = 0;
        for (int b = 0; b < CLASSES; b++) diagonal[a] += win(b, a) * win(b, a);
    }
    for (int iteration = 0; iteration < 100; iteration++) {
        float objective = 0, error = 0;
        for (int a = 0; a < CLASSES; a++) {
            gradient[a] = diagonal[a] * p[a];
            for (int b = 0; b < CLASSES; b++) gradient[a] -= win(a, b) * win(b, a) * p[b];
            objective += p[a] * gradient[a];
        }
        for (int a = 0; a < CLASSES; a++) error = max(error, abs(gradient[a] - objective));
        if (error < 0.005 / CLASSES) break;
        for (int a = 0; a < CLASSES; a++) {
            float change = (objective - gradient[a]) / diagonal[a], total = 1 + change;
            objective += change * (change * diagonal[a] + 2 * gradient[a]);
            objective /= total * total;
            p[a] += change;
            for (int b = 0; b < CLASSES; b++) {
                float q = a == b ? diagonal[a] : -win(a, b) * win(b, a);
                gradient[b] = (gradient[b] + change * q) / total;
                p[b] /= total;
            }
        }
    }
    for (int a = 0; a < CLASSES; a++) chances[i * CLASSES + a] = isnan(diagonal[a]) ? diagonal[a] : p[a];
}
