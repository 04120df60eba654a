/* Each CASE prints its name and "ok", or the line of its first failed CHECK. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failed_line;
#define CHECK(holds) do { if (!(holds) && !failed_line) failed_line = __LINE__; } while (0)
#define CASE(name) static void name(void)
#define RUN(name) do { \
    if (argc > 1 && strcmp(argv[1], #name)) break; \
    failed_line = 0; \
    name(); \
    if (failed_line) printf(#name " failed at line %d\n", failed_line); else puts(#name " ok"); \
} while (0)

#define ALLOC alloc_if(1) free_if(0)
#define REUSE alloc_if(0) free_if(0)
#define FREE alloc_if(0) free_if(1)

static double *ramp(int n) {
    double *p = (double *)_mm_malloc(n * sizeof *p, 64);
    for (int i = 0; i < n; i++) p[i] = i;
    return p;
}
