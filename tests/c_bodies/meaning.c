// Cases in which a plausible translation would change what C or OpenMP means. test_programs.py
// compares each with gcc's build, as it does those of programs.c. `a` and `b` have n * n elements.
#include <math.h>
#include <limits.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#define ARGUMENTS int n, double *a, double *b, int *k

static double maxf(double x, double y) { return fabs(x) > fabs(y) ? x : y; }
twice(int x) { return 2 * x; }
static int old_style(p, count) int count; double *p; { return p[count] > 0.5; }

void case_types_of_c(ARGUMENTS) {
    float x = 0.9f;
    unsigned three = 3;
    a[0] = exp(x * 200) / 1e78, a[1] = abs(-2.5), a[2] = abs(three - 5);
    k[0] = sizeof 'a' + sizeof(n < 2), k[1] = twice(n) + old_style(b, 3);
#if INT_MAX > 40000 && -7 / 2 == -3 && -1 > 0u
    k[2] = -1;
#endif
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) k[3 + i + j] = i;
}

void case_odd_loop_heads(ARGUMENTS) {
    size_t m = n;
    for (int i = -1; i < m - 1; i++) a[i + 1] = 5;
    for (size_t i = n - 1; i < m; i--) b[i] = i;
    k[0] = 1;
    for (int i = 0; i < k[0]; i++) k[i] = 5;
}

void case_tasks(ARGUMENTS) {
#pragma omp parallel
#pragma omp single
    for (int i = 0; i + 1 < n; i += 2) {
#pragma omp task
        for (int end = i + 2; i < end; i++) a[i] = 1;
    }
}

void case_clauses(ARGUMENTS) {
    double s = 100, value = 0, largest = 0;
    int where = -1, last = -1, halved = 1 << 20, at = 3, overlap = n > 0;
#pragma omp parallel reduction(+ : s)
    {
#pragma omp for
        for (int i = 0; i < n; i++) s += a[i];
        s *= 0.5;
    }
#pragma omp parallel for shared(where, value)
    for (int i = 0; i < n; i++)
        if (i == 2) where = i, value = a[where];
#pragma omp parallel for if (!overlap)
    for (int i = 1; i < n; i++) b[i] += b[i - 1];
#pragma omp parallel for lastprivate(conditional : last)
    for (int i = 0; i < n; i++)
        if (i % 3 == 1) last = i;
#pragma omp parallel for
    for (int i = 0; i < 4; i++) {
#pragma omp atomic
        halved *= 0.5;
    }
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
#pragma omp critical
        largest = maxf(largest, 0.4 - a[i]);
    }
#pragma omp simd linear(at : 2)
    for (int i = 0; i < n; i++) k[at] = i, at += 2;
    a[0] = s, a[1] = where, a[2] = value, a[3] = last, a[4] = halved, a[5] = largest, a[6] = at;
}

void case_critical_sections(ARGUMENTS) {
    int done = 1, best_at = -1;
    double least = 9, best = -1;
#pragma omp parallel for
    for (int i = 0; i < n * n; i++) {
#pragma omp critical
        {
            if (a[i] > 0.9) done = 0;
            least = fmin(least, a[i]);
        }
    }
#pragma omp parallel for
    for (int i = 0; i < n * n; i++) {
#pragma omp critical
        if (b[i] > best) { best = b[i]; best_at = i; }
    }
    k[0] = done, k[1] = best_at, a[0] = least, a[1] = best;
}

void case_thread_numbers(ARGUMENTS) {
    double partial[16] = {0}, sum = 0;
#pragma omp parallel
    {
        int me = omp_get_thread_num(), all = omp_get_num_threads();
        for (int i = n * n * me / all; i < n * n * (me + 1) / all; i++) partial[me] += a[i];
    }
    for (int i = 0; i < 16; i++) sum += partial[i];
    b[0] = sum;
}

void case_teams_with_barriers(ARGUMENTS) {
#pragma omp parallel num_threads(4)
    {
        int me = omp_get_thread_num(), mine = 0, marked = 1;
        k[me] = me * me;
#pragma omp barrier
        k[4 + me] = k[(me + 1) % 4];
        for (int step = 1; step < 3; step++) {
#pragma omp for
            for (int i = 0; i < n * n; i++) a[i] += step;
        }
#pragma omp master
        marked = 5;
#pragma omp for schedule(static, 2)
        for (int i = 0; i < n; i++) b[i] = ++mine + marked;
    }
}

void case_private_variable_arrays(ARGUMENTS) {
    double row[n], grid[2][n];
#pragma omp parallel for private(row)
    for (int i = 0; i < n; i++) {
        double pair[2][n];
        for (int j = 0; j < n; j++) row[j] = a[i * n + j], pair[1][j] = j;
        for (int j = 0; j < n; j++) b[i * n + j] = row[n - 1 - j] + pair[1][n - 1 - j];
    }
    memset(&grid, 0, sizeof grid);
    k[0] = sizeof grid + sizeof grid[0] + grid[1][n - 1];
}

void case_histogram_for_each_thread(ARGUMENTS) {
    int bins = 5;
#pragma omp parallel
    {
        int mine[bins];
        memset(mine, 0, bins * sizeof(int));
#pragma omp for
        for (int i = 5; i < n * n; i++) mine[k[i] % bins]++;
        for (int c = 0; c < bins; c++) {
#pragma omp atomic
            k[c] += mine[c];
        }
    }
#pragma omp parallel sections
    {
#pragma omp parallel for
        for (int i = 1; i < n; i++) b[i] += b[i - 1];
    }
}

static int draw(unsigned *seed) { return (*seed = *seed * 1103515245 + 12345) >> 8; }

void case_state_of_each_thread(ARGUMENTS) {
    int count[1] = {0};
#pragma omp parallel num_threads(4)
    {
        unsigned seeds[1] = {7};
#pragma omp for schedule(static)
        for (int i = 0; i < n; i++) k[i] = draw(seeds);
    }
#pragma omp parallel for firstprivate(count) num_threads(4) schedule(static)
    for (int i = 0; i < n; i++) a[i] = count[0]++;
}

void case_polling(ARGUMENTS) {
    int is_ready = 0;
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num()) {
#pragma omp critical
        is_ready = 5;
    } else {
        for (k[0] = 0; !k[0];) {
#pragma omp critical
            k[0] = is_ready;
        }
    }
}
