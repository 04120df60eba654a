// Plain C with OpenMP. Each `case_` function takes the same arguments, and test_programs.py checks
// that it leaves in them what gcc's own build of this file does. `a` and `b` have n * n elements.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define ARGUMENTS int n, double *restrict a, double *restrict b, int *k
#define AT(p, i, j) p[(i) * n + (j)]

typedef double real;
typedef struct { real x, v[2]; int hits; } Body;
enum { WIDTH = 3, HEIGHT };
static const real weights[WIDTH] = {0.25, 0.5, 0.25};
static const real one = 1, half = one / 2;
static const real quarter = half * half;
real gain = 2;
real table[8];

static inline real square(real x) { return x * x; }

static void smooth(int n, const real *old, real *new) {
    int i, j;
#pragma omp parallel for private(j) schedule(static)
    for (i = 0; i < n - 1; i++) {
        if (i == 0) continue;
#pragma ivdep
        for (j = 1; j < n - 1; j++)
            AT(new, i, j) = 0.25 * (AT(old, i - 1, j) + AT(old, i + 1, j) + AT(old, i, j - 1) +
                                    AT(old, i, j + 1));
    }
}

static void exchange(real **p, real **q) { real *was = *p; *p = *q; *q = was; }

void case_time_loop(ARGUMENTS) {
    real *u = a, *v = b;
    for (int step = 0; step < 5; step++) {
        smooth(n, u, v);
        v[0] = v[n + 1] + step;
        exchange(&u, &v);
    }
}

void case_convergence(ARGUMENTS) {
    real *buffers[2] = {a, b}, change;
    int steps = 0;
    memcpy(b, a, sizeof(real) * n * n);
    do {
        real *u = buffers[steps % 2], *v = buffers[++steps % 2];
        smooth(n, u, v);
        change = 0;
#pragma omp parallel for reduction(max : change)
        for (int i = 0; i < n * n; i++) change = fmax(change, fabs(u[i] - v[i]));
        if (steps == 50) return;
    } while (change > 0.02);
    k[0] = steps;
}

void case_reductions(ARGUMENTS) {
    real sum = 1, less = 2, product = 3, least = 9;
    float most = -9;
    int all = 1, any = 0, bits = -1;
    unsigned char odd = 1;
    long mixed = 0;
#pragma omp parallel for reduction(+ : sum) reduction(- : less) reduction(* : product) \
    reduction(min : least) reduction(max : most) reduction(&& : all) reduction(|| : any) \
    reduction(& : bits) reduction(^ : odd) reduction(| : mixed)
    for (int i = n * n - 1; i >= 0; i -= 2) {
        sum += a[i], less -= b[i], product *= 1 + a[i] / 1000;
        if (a[i] < least) least = a[i];
        most = most > -b[i] ? most : -b[i];
        all = all && a[i] < 2, any = any || b[i] > 0.9;
        bits &= k[i] | 64, odd ^= k[i], mixed |= 1L << k[i] % 40;
    }
    real results[] = {sum, less, product, least, most, all, any, bits, odd, mixed};
    for (int i = 0; i < 10; i++) a[i] = results[i];
}

void case_private(ARGUMENTS) {
    int i = -1, last = -1, untouched = 7;
    real offset = a[3], scratch[WIDTH], start[2] = {1, 2};
#pragma omp parallel for private(untouched, scratch) firstprivate(offset, start) lastprivate(last)
    for (i = 0; i <= n * n - 1; i = i + 1) {
        last = untouched = 2 * i;
        if (i % 3 == 0) continue;
        for (int w = 0; w < WIDTH; w++) scratch[w] = weights[w] * a[i];
        b[i] = scratch[0] + scratch[2] + offset + start[i % 2] + untouched;
    }
    k[0] = i, k[1] = last, k[2] = untouched;
#pragma omp parallel for lastprivate(i)
    for (i = 3; n > i; i += 4) a[i] = i;
    k[3] = i;
}

void case_region(ARGUMENTS) {
    real total = 0, peak = 0;
    int counts[HEIGHT] = {0};
#pragma omp parallel
    {
        real mine = 0, row[2];
        int local[HEIGHT] = {0};
#pragma omp for nowait
        for (int i = 0; i < n * n; i++) {
            row[0] = a[i], row[1] = b[i];
            mine += row[0] * row[1];
            local[k[i] % HEIGHT]++;
        }
#pragma omp critical
        {
            total += mine;
            for (int c = 0; c < HEIGHT; c++) counts[c] += local[c];
        }
#pragma omp barrier
#pragma omp single
        peak = sqrt(total);
#pragma omp for
        for (int i = 0; i < n * n; i++) b[i] = a[i] / peak + counts[i % HEIGHT];
    }
}

void case_atomic(ARGUMENTS) {
    int found = 0, next = 0, histogram[5] = {0}, reduced[5] = {0};
    short small[2] = {0, 1};
    real best = 0;
    int *slots = calloc(n * n, sizeof *slots);
#pragma omp parallel for reduction(+ : reduced[:5])
    for (int i = 0; i < n * n; i++) {
        int slot;
#pragma omp atomic
        histogram[k[i] % 5]++;
#pragma omp atomic
        small[i % 2] ^= k[i];
#pragma omp atomic update
        b[k[i] % 7] -= a[i];
#pragma omp atomic capture
        slot = next++;
        slots[slot] += 1;
        reduced[k[i] % 5] += 2;
#pragma omp critical
        if (a[i] > best) best = a[i];
        if (k[i] == k[9]) found = 1;
    }
    for (int i = 0; i < n * n; i++) k[i] = slots[i] + histogram[i % 5] + 3 * reduced[i % 5];
    a[0] = best, a[1] = found, a[2] = next, a[3] = small[0], a[4] = small[1];
    free(slots);
}

void case_dependent_inner_loops(ARGUMENTS) {
#pragma omp parallel for
    for (int i = 0; i < n; i++)
        for (int j = 1; j < n; j++) AT(a, i, j) += AT(a, i, j - 1);
#pragma omp parallel for
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) AT(b, i, k[j] % n) = j;
    real carried;
#pragma omp parallel for private(carried)
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            carried = j ? carried + 1 : i;
            AT(k, i, j) = carried;
        }
#pragma omp parallel for
    for (int i = 0; i < n; i++)
        for (int j = 0; j <= i; j++) AT(a, i, j) -= 1;
}

void case_serial(ARGUMENTS) {
    int i, kept = 0;
    for (i = 1; i < n * n; i++) a[i] += half * a[i - 1];
    for (i = 0; i < n * n; i++)
        if (k[i] % 2) b[kept++] = a[i];
    for (i = 0; i < n * n; i += 3) k[i] = kept + i;
    k[1] = i;
    for (i = 0; i < n * n; i++)
        if (a[i] > 1.2) goto done;
done:
    switch (k[2] = i) {
    case 0: b[0] = -1; break;
    default: memmove(b + 1, b, 40 * sizeof(real));
    }
}

static void pull(Body *body, const Body *all, int count, real *energy) {
    for (int j = 0; j < count; j++) body->v[j % 2] += all[j].x - body->x;
    *energy = square(body->v[0]);
}

void case_structs(ARGUMENTS) {
    Body *bodies = malloc(n * sizeof(Body)), shift = {1, {2, 3}, 0};
    for (int i = 0; i < n; i++) bodies[i] = (Body){a[i], {b[i], 0}, k[i]};
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
        real energy;
        pull(&bodies[i], bodies, n, &energy);
        b[i] = energy + shift.v[1];
    }
    Body *third = bodies + 2;
    third->hits++;
    a[0] = third->v[1], k[0] = (*third).hits;
    free(bodies);
}

static void product(int n, real c[n][n], real (*x)[n], const real y[][n]) {
#pragma omp parallel for
    for (int i = 0; i < n; i++)
        for (int l = 0; l < n; l++)
            for (int j = 0; j < n; j++) c[i][j] += x[i][l] * y[l][j];
}

void case_variable_arrays(ARGUMENTS) {
    real c[n][n], diagonal[n];
    real (*x)[n] = (real (*)[n])a;
    memset(c, 0, n * n * sizeof(real));
    product(n, c, x, (const real (*)[n])b);
    for (int i = 0; i < n; i++) diagonal[i] = c[i][i];
#pragma omp parallel for collapse(2)
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) x[i][j] = c[j][i] / diagonal[i];
}

static real scaled(int i) { return gain * table[i % 8]; }

void case_globals(ARGUMENTS) {
    const int count = 8;
    gain = a[0] + weights[1];
#pragma omp parallel for
    for (size_t i = 0; i < count; i++) {
        real copies[count];
        copies[i] = b[i];
        table[i] = copies[i] + pow(i, 2);
    }
    table[2] += 1;
#pragma omp parallel for
    for (long i = 0; i < n * n / 2; i++) a[i] = (real) - scaled(i) + (i) * (half);
#pragma omp parallel for reduction(+ : gain)
    for (int i = 0; i < n; i++) gain += b[i];
    for (int i = 0; i < 0.5 * n; i++) b[i] = gain;
}

Body tally;
int cursor;
static real under_cursor(const real *p) { return p[cursor]; }

void case_hidden_dependences(ARGUMENTS) {
    real t, *alias = &t, sum = 100;
    tally.hits = 0;
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
#pragma omp atomic
        tally.hits += k[i];
    }
    k[0] = 0, k[1] = tally.hits;
    for (cursor = 0; cursor < n * n; cursor++) b[cursor] += under_cursor(a);
    for (int i = 0; i < n * n; i++) {
        t = b[i];
        a[i] = *alias;
    }
    real last = 0;
    for (int i = 0; i < n; i++) {
        real before = last;
        for (int j = 0; j < n; j++) {
            last = AT(b, i, j);
            AT(a, i, j) += before;
        }
    }
    int j = 0;
    for (int i = 0; i < n; i++) {
        if (i % 2 == n % 2 || i == n - 1) continue;
        for (j = 0; j < n; j++) AT(b, i, j) = last = i + j;
    }
    k[2] = j + last;
#pragma omp parallel reduction(+ : sum)
    {
        sum = 0;
#pragma omp for
        for (int i = 0; i < n; i++) sum += b[i];
    }
    b[0] = sum;
}

static void double_all(int n, real *p) {
#pragma omp for
    for (int i = 0; i < n * n; i++) p[i] *= 2;
}
static Body at_rest(real x) { Body body = {.x = x, .hits = 1}; return body; }
static void put(void *to, int i, real x) { real *p = to; p[i] = x; }

void case_spellings(ARGUMENTS) {
    real t[4];
    int m = sizeof(t) / sizeof(t[0]) + sizeof (a[0]);
    Body o = at_rest(3);
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
        int j = i % 3;
        a[i] = (b[i]) - (m) * (sqrt(b[i])) + (b[i]) * (quarter) + (unsigned)(i);
        if (i < n && j > (1)) put(b, i, at_rest(i).x);
        k[i] = o.hits < j || i > (4);
    }
}

void case_rows_of_pointers(ARGUMENTS) {
    real **rows = (real **)malloc(n * sizeof(real *));
    for (int i = 0; i < n; i++) rows[i] = a + i * n;
#pragma omp parallel
    double_all(n, b);
#pragma omp parallel for
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) rows[i][j] += AT(b, j, i);
    free(rows);
}

void case_empty_loops(ARGUMENTS) {
    int j = 5, none = 0;
    real sum = 4;
#pragma omp parallel for reduction(+ : sum) private(j)
    for (int i = n; i < 0; i++)
        for (j = 0; j < n / none; j++) sum += AT(a, i, j);
    for (int i = 0; i < n; i++)
        for (j = 3; j < none; j++) AT(b, i, j) = 0;
    a[0] = sum, k[0] = j;
}

void case_left_on_the_host(ARGUMENTS) {
    int filled = 0;
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
#pragma omp critical
        k[filled++] = 1;
    }
#pragma omp parallel
    {
        real *row = malloc(n * sizeof(real));
#pragma omp for
        for (int i = 0; i < n; i++) {
            for (int j = 0; j < n; j++) row[j] = AT(a, i, j);
            for (int j = 0; j < n; j++) AT(b, i, j) = row[n - 1 - j];
        }
        free(row);
    }
}
