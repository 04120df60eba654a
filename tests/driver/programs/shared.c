/* Memory that both sides share, in C. shared_callees.c is the program's other file. */
#include <omp.h>
#include "cases.h"

#ifdef __MIC__
#define SIDE 100
#else
#define SIDE 1
#endif

typedef struct { double x; int *p; } Pair;
typedef _Cilk_shared long SharedLong;

extern _Cilk_shared int total;
_Cilk_shared void add_elsewhere(int amount);
static _Cilk_shared int hidden = 5, primes[] = {2, 3, 5, 7};
_Cilk_shared char word[] = "four";
_Cilk_shared float y1[3]; /* The C library has a function of this name. */
_Cilk_shared const int width = 4;
_Cilk_shared double *_Cilk_shared heap;
SharedLong by_its_type;
__attribute__((target(mic))) int separate = 10;

#pragma offload_attribute(push, _Cilk_shared)
int pushed;
int side(void) { return SIDE; }
void change(void) {
    hidden += SIDE * sizeof primes / sizeof *primes;
    word[0] = '0' + sizeof word;
    y1[2] = primes[3] * width;
    by_its_type = ++pushed;
}
int step(int by) { return separate += by; }
Pair paired(char x, int *p) { Pair pair = {x + SIDE, p + 1}; return pair; }
int same(int x) { return x + 1; }
int apply(int (*function)(int), int x) { return function(x) * SIDE; }
void resize_team(int size) { omp_set_num_threads(size); }
#pragma offload_attribute(pop)

CASE(the_call_runs_the_devices_version) {
    int on_device = _Cilk_offload side(), numbered = _Cilk_offload_to(on_device - 100) side();
    CHECK(side() == 1 && on_device == 100 && numbered == 100);
    on_device = _Cilk_spawn _Cilk_offload side() + side();
    _Cilk_sync;
    CHECK(on_device == 101);
}

CASE(shared_variables_are_one) {
    primes[3] = 11, pushed = 6, total = 1;
    if (pushed) _Cilk_offload change(); else CHECK(0);
    _Cilk_offload add_elsewhere(2);
    CHECK(hidden == 405 && !strcmp(word, "5our") && y1[2] == 44 && by_its_type == 7);
    CHECK(total == 1 + 2 + 30);
}

CASE(other_globals_are_separate_and_arguments_are_the_hosts) {
    separate = 3;
    int first = _Cilk_offload step(separate++);
    int second = _Cilk_offload step(separate);
    CHECK(first == 13 && second == 17 && separate == 4);
}

CASE(structures_and_pointers_cross) {
    int *block = _Offload_shared_malloc(8);
    Pair pair = _Cilk_offload paired(2.5,
                                     block);
    CHECK(pair.x == 102 && pair.p == block + 1);
    int (*function)(int) = same;
    int applied = _Cilk_offload apply(function, 2);
    CHECK(applied == 300);
}

CASE(a_loop_is_offloaded) {
    int n = 5000, offset = 2;
    heap = _Offload_shared_aligned_malloc(n * sizeof *heap, 64);
    _Cilk_offload _Cilk_for (int i = 0; i < n; i++) heap[i] = i * SIDE + offset;
    CHECK(heap[0] == 2 && heap[4999] == 499902);
}

CASE(a_region_of_a_directive_shares_them_too) {
    #pragma offload target(mic)
    #pragma omp parallel for
    for (int i = 0; i < 3; i++) y1[i] = i + SIDE;
    CHECK(y1[0] == 100 && y1[2] == 102);
}

CASE(the_device_has_its_own_team) {
    int before = omp_get_max_threads();
    _Cilk_offload resize_team(before + 1);
    CHECK(omp_get_max_threads() == before);
}

int main(int argc, char **argv) {
    RUN(the_call_runs_the_devices_version);
    RUN(shared_variables_are_one);
    RUN(other_globals_are_separate_and_arguments_are_the_hosts);
    RUN(structures_and_pointers_cross);
    RUN(a_loop_is_offloaded);
    RUN(a_region_of_a_directive_shares_them_too);
    RUN(the_device_has_its_own_team);
}
