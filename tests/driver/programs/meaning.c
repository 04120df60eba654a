/* Intel's meaning, in C. */
#include <offload.h>
#include <sched.h>
#include <unistd.h>

#include "cases.h"

#pragma offload_attribute(push, target(mic))
extern int counter;
extern double factor, *resident;
int on_device(void);
int count(void);
void scale(double *p, int n);
double first_resident(void);

static double table[8] = {1, 2, 3, 4, 5, 6, 7, 8};
static struct node { double *data; struct node *next; } *list;
static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static double table_at(int i) { return table[i]; }
static int per_thread;
#pragma omp threadprivate(per_thread)
static int locked(void) {
    #pragma omp critical
    per_thread++;
    return per_thread;
}
static int where(void) { return on_device() + 10 * (_Offload_get_device_number() + 1); }
#pragma offload_attribute(pop)

CASE(memory_is_separate) {
    double *p = ramp(4), seen = 0;
    #pragma offload target(mic) in(p : length(4) ALLOC)
    p[1] = 50;
    CHECK(p[1] == 1);
    p[2] = -1;
    #pragma offload target(mic) in(p : length(0) FREE)
    seen = p[1] + p[2];
    CHECK(seen == 52);
}

CASE(scalars_follow_their_clauses) {
    int sent = 1, returned = 2, both = 3;
    register int unnamed = 4;
    #pragma offload target(mic) in(sent) out(returned) inout(both)
    { returned = sent + 10; sent = 99; both *= 2; unnamed += 100; }
    CHECK(sent == 1 && returned == 11 && both == 6 && unnamed == 104);
    #pragma offload target(mic) nocopy(sent) out(returned)
    returned = sent;
    CHECK(returned == 99);
    for (int round = 0; round < 3; round++) {
        both = sent = round;
        #pragma offload target(mic) in(both) out(both, sent) in(sent)
        both += ++sent;
        CHECK(sent == round + 1 && both == 2 * round + 1);
    }
}

CASE(device_code_has_its_own_macro_and_globals) {
    int there = 0, first = 0, second = 0;
    counter = 100;
    #pragma offload target(mic)
    { there = on_device(); first = count(); }
    #pragma offload_transfer target(mic) in(counter)
    #pragma offload target(mic)
    second = count();
    CHECK(there == 1 && !on_device() && first == 8 && second == 101 && counter == 100);
    #pragma offload_transfer target(mic) out(counter)
    CHECK(counter == 101);
}

CASE(a_global_array_starts_from_its_initial_values) {
    double before = 0, after = 0, *alias = table + 2;
    table[2] = -3;
    #pragma offload target(mic)
    before = table_at(2);
    #pragma offload target(mic) in(alias : length(1))
    after = table_at(2);
    CHECK(before == 3 && after == -3);
}

CASE(pointers_keep_their_device_values) {
    double *a = ramp(4), *b = ramp(4), *own, seen = 0;
    b[1] = 20;
    #pragma offload_transfer target(mic) in(a, b : length(4) ALLOC)
    #pragma offload target(mic) nocopy(a, b, own)
    { double *t = a; a = b; b = t; own = malloc(sizeof *own); *own = 5; }
    #pragma offload target(mic) nocopy(a, b, own)
    { seen = 100 * a[1] + 10 * b[1] + *own; free(own); }
    CHECK(seen == 2015 && a[1] == 1);
    #pragma offload_transfer target(mic) nocopy(a, b : length(4) FREE)
}

CASE(an_address_outlasts_a_parallel_loop) {
    int n = 1 << 16;
    double *own = NULL, *p = ramp(n), sum = 0;
    unsigned long handle = 0;
    #pragma offload target(mic) nocopy(own)
    {
        own = malloc(n * sizeof *own);
        #pragma omp parallel for
        for (int i = 0; i < n; i++) own[i] = 3;
    }
    #pragma offload target(mic) in(p : length(n) ALLOC) out(handle)
    {
        #pragma omp parallel for
        for (int i = 0; i < n; i++) p[i] = 2;
        handle = (unsigned long)p;
    }
    #pragma offload target(mic) nocopy(own) in(handle)
    #pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += own[i] * ((double *)handle)[i];
    CHECK(sum == 6.0 * n);
    #pragma offload_transfer target(mic) nocopy(p : length(n) FREE)
}

CASE(a_stored_pointer_follows_the_data) {
    double *p = ramp(1000), seen = 0, global = 0;
    resident = ramp(3) + 2;
    #pragma offload_transfer target(mic) in(resident : length(1) ALLOC)
    #pragma offload target(mic) in(p : length(1000) ALLOC)
    { list = malloc(sizeof *list); list->data = p; }
    #pragma offload target(mic) nocopy(p)
    #pragma omp parallel for
    for (int i = 0; i < 1000; i++) p[i] += 0.5;
    p[3] = 30;
    #pragma offload_transfer target(mic) in(p[3:1] : REUSE)
    #pragma offload target(mic) nocopy(list)
    { seen = list->data[2] + list->data[3]; list->data[4] = -4; global = first_resident(); }
    #pragma offload_transfer target(mic) out(p : length(1000) FREE) nocopy(resident : FREE)
    CHECK(seen == 32.5 && global == 2 && p[4] == -4 && p[999] == 999.5);
}

CASE(sections_copy_only_their_elements) {
    double *p = ramp(12), grid[3][4] = {{0}};
    #pragma offload target(mic) in(p : length(12) ALLOC) in(grid)
    for (int i = 0; i < 12; i++) p[i] = grid[i / 4][i % 4] = 100 + i;
    #pragma offload_transfer target(mic) out(p[1:3:4] : FREE) out(grid[1:2][1:2], grid[0][:])
    CHECK(p[0] == 0 && p[1] == 101 && p[5] == 105 && p[9] == 109 && p[10] == 10);
    CHECK(grid[0][3] == 103 && grid[1][0] == 0 && grid[2][2] == 110 && grid[2][3] == 0);
    double *middle = p + 4;
    #pragma offload target(mic) inout(middle[-2:4])
    middle[-1] += 1;
    CHECK(p[3] == 4);
}

CASE(into_and_alloc_move_a_window) {
    double *p = ramp(100), *window = ramp(100), result[2];
    long offset = 0;
    #pragma offload target(mic) in(p[90:2] : into(window[50:2]) alloc(window[50:4]) align(4096) ALLOC)
    { window[52] = window[50] + window[51]; offset = (long)&window[50] % 4096; }
    #pragma offload_transfer target(mic) out(window[51:2] : into(result[0:2]) FREE)
    CHECK(result[0] == 91 && result[1] == 181 && window[52] == 52 && offset == 0);
}

CASE(targetptr_memory_has_no_host_copy) {
    double *p = ramp(4), *only = NULL, seen = 0;
    #pragma offload_transfer target(mic) in(p[0:4] : into(only[0:4]) targetptr ALLOC)
    #pragma offload target(mic) in(only : length(0) targetptr FREE)
    seen = only[3];
    CHECK(only && seen == 3);
}

CASE(preallocated_memory_is_the_device_codes_own) {
    double *own, *alias, *p = ramp(4), *back = ramp(4), seen = 0;
    #pragma offload target(mic) nocopy(own : length(4) ALLOC preallocated targetptr) nocopy(alias)
    {
        alias = own = malloc(4 * sizeof *own);
        for (int i = 0; i < 4; i++) own[i] = 10 + i;
    }
    #pragma offload_transfer target(mic) in(p[2:2] : into(own[0:2]) REUSE targetptr)
    #pragma offload target(mic) in(own : length(0) REUSE targetptr)
    #pragma omp parallel for
    for (int i = 0; i < 4; i++) own[i] *= 2;
    #pragma offload target(mic) nocopy(alias)
    seen = alias[1] + alias[3];
    #pragma offload_transfer target(mic) out(own[0:4] : into(back[0:4]) FREE targetptr)
    CHECK(seen == 32 && back[0] == 4 && back[2] == 24);
    #pragma offload target(mic:0) out(own[1:2] : into(p[0:2]) preallocated) nocopy(alias) signal(p)
    own = alias;
    #pragma offload_wait target(mic:0) wait(p)
    CHECK(p[0] == 6 && p[1] == 24 && p[2] == 2);
}

CASE(preallocated_memory_outlasts_its_entry) {
    struct { int n; double *p; } s = {0, ramp(4)};
    double *own, *alias, *back = ramp(4), seen = 0;
    #pragma offload target(mic:0) inout(s) nocopy(alias) signal(back) \
        out(s.p[0:4] : into(back[0:4]) preallocated targetptr)
    {
        alias = s.p = calloc(s.n = 4, sizeof *alias);
        alias[1] = 7;
    }
    #pragma offload target(mic:0) nocopy(alias) nocopy(own : length(4) ALLOC preallocated targetptr)
    (own = alias)[1] = 0;
    #pragma offload_wait target(mic:0) wait(back)
    CHECK(s.n == 4 && back[1] == 7);
    #pragma offload target(mic:0) in(own : length(0) FREE targetptr)
    #pragma omp parallel for
    for (int i = 0; i < 4; i++) own[i] = 2;
    #pragma offload target(mic:0) nocopy(alias)
    seen = alias[1], free(alias);
    CHECK(seen == 2);
}

CASE(a_local_may_point_to_rows_of_variable_length) {
    int n = 100;
    double (*rows)[n] = malloc(n * sizeof *rows);
    #pragma offload target(mic) out(rows : length(n * n))
    #pragma omp parallel for
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) rows[i][j] = i - j;
    CHECK(rows[99][2] == 97 && strlen("; int (*p)[2]") == 13);
    int fixed[3][4] = {{0}}, (*two)[4] = calloc(3, sizeof *two), devices = 0;
    #pragma offload target(mic) inout(fixed : length(2 * 4)) inout(two : length(2))
    fixed[1][3] = fixed[2][0] = two[1][3] = devices = _Offload_number_of_devices();
    CHECK(devices == _Offload_number_of_devices() && two[1][3] == devices);
    CHECK(fixed[1][3] == devices && fixed[2][0] == 0);
}

CASE(members_can_be_named) {
    struct field { int n; double *u; } whole = {3, ramp(3)}, other = {2, ramp(2)}, *s = &other;
    double *host = whole.u, *rows[2] = {ramp(2), ramp(3)};
    #pragma offload target(mic) inout(whole.u : length(whole.n)) inout(s->u[0:s->n]) \
        in(rows[1] : length(3))
    { whole.u[2] += s->n; whole.n++; s->u[1] += whole.n + rows[1][2]; rows[1][2] = -1; }
    CHECK(whole.u == host && host[2] == 4 && whole.n == 4 && s->u[1] == 7 && rows[1][2] == 2);
}

CASE(members_stay_on_the_device) {
    struct { int n; float a[3]; } q = {1, {0, 1, 2}}, *p = calloc(1, sizeof q);
    #pragma offload_transfer target(mic) in(q : ALLOC) in(p->a : ALLOC)
    q.n = 50;
    #pragma offload target(mic) nocopy(q.a, q.n) in(p->a : length(0) REUSE)
    { q.a[1] += q.n; p->a[2] += 7; }
    CHECK(q.a[1] == 1 && p->a[2] == 0);
    #pragma offload_transfer target(mic) out(q.a[1:2], p->a : FREE)
    CHECK(q.a[1] == 2 && p->a[2] == 7 && q.n == 50);
}

static double corner(int n, int m, double a[n][m]) {
    double last = 0;
    #pragma offload target(mic) in(a : length(n))
    last = a[n - 1][m - 1];
    return last;
}

CASE(local_types_and_arrays_reach_the_region) {
    typedef struct { short x, y; } point;
    enum { ROWS = 2 };
    const int columns = ROWS + 1;
    int m = 3, primes[] = {2, 3, 5}, scratch[4], size = 0, total = 0;
    static int calls = 40;
    double fixed[ROWS][columns], varying[ROWS][m];
    point at = {1, 2};
    char *text = "seven";
    m = 1;
    #pragma offload target(mic) in(text)
    {
        size = sizeof primes + sizeof varying + strlen(text);
        fixed[1][2] = at.y; varying[1][2] = primes[2]; at.x = 9; calls++;
        #pragma omp parallel for private(scratch) reduction(+ : total) default(none) shared(primes)
        for (int i = 0; i < columns; i++) { scratch[0] = primes[i]; total += scratch[0]; }
    }
    CHECK(size == 12 + 48 + 5 && fixed[1][2] == 2 && at.x == 9 && calls == 41 && total == 10);
    CHECK(corner(2, 3, varying) == 5);
}

CASE(a_false_condition_runs_on_the_host) {
    int there[2], *absent = NULL;
    for (int use = 0; use < 2; use++) {
        int answer;
        #pragma offload target(mic) if(use) out(answer)
        answer = on_device();
        there[use] = answer;
    }
    #pragma offload_transfer target(mic) if(absent) in(absent : length(*absent))
    CHECK(there[0] == 0 && there[1] == 1);
}

CASE(the_status_counts_bytes) {
    _Offload_status status = OFFLOAD_STATUS_INITIALIZER;
    double *p = ramp(10);
    int n = 10;
    #pragma offload target(mic:0) status(status) in(n) in(p : length(n)) out(p[0:2])
    p[0] = n;
    CHECK(status.result == OFFLOAD_SUCCESS && status.device_number == 0);
    CHECK(status.data_sent == 84 && status.data_received == 16 && p[0] == 10);
}

CASE(recursion_and_function_pointers_run_as_device_code) {
    int (*function)(void) = where, answer = 0, place = 0;
    #pragma offload target(mic:0)
    { answer = fibonacci(10); place = function(); }
    CHECK(answer == 55 && place == 11 && function() == 0);
}

/* The region cannot end until the host, which goes on after the directive, opens the latch. */
CASE(a_signalled_region_runs_in_the_background) {
    int latch[2], step = 1, by_value[2] = {5, 6}, result = 0;
    double *p = ramp(2), *q = ramp(2);
    CHECK(!pipe(latch));
    int end = latch[0];
    #pragma offload target(mic:0) inout(p : length(2)) in(by_value) signal(p)
    { char byte; result = read(end, &byte, 1) + step + by_value[1]; p[1] = 8; }
    step = by_value[1] = 100;
    #pragma offload_transfer target(mic:0) in(q : length(2) ALLOC) signal(q)
    #pragma offload_wait target(mic:0) wait(q)
    CHECK(!_Offload_signaled(0, p));
    CHECK(write(latch[1], "", 1) == 1);
    #pragma offload target(mic:0) nocopy(q : FREE) wait(p)
    result += q[1];
    CHECK(result == 9 && step == 100 && p[1] == 8);
}

CASE(a_stream_keeps_its_order) {
    _Offload_stream stream = _Offload_stream_create(0, 4);
    double *p = ramp(2);
    #pragma offload_transfer target(mic) stream(stream) in(p : length(2) ALLOC)
    for (int digit = 2; digit < 5; digit++) {
        #pragma offload target(mic) stream(stream) nocopy(p)
        p[1] = 10 * p[1] + digit;
    }
    #pragma offload_transfer target(mic) stream(stream) out(p : length(2) FREE)
    #pragma offload_wait target(mic) stream(stream)
    CHECK(p[1] == 1234 && _Offload_stream_completed(0, stream));
    CHECK(_Offload_stream_destroy(0, stream));
}

CASE(host_threads_each_get_a_whole_team) {
    int teams[3], before = omp_get_max_threads();
    double *p = ramp(3000);
    #pragma omp parallel num_threads(3)
    for (int round = 0; round < 20; round++) {
        int team = 0, me = omp_get_thread_num();
        double *mine = p + 1000 * me;
        #pragma offload target(mic) inout(mine : length(1000))
        {
            omp_set_num_threads(2 + me);
            #pragma omp parallel reduction(+ : team)
            team++;
            mine[999] += 1;
        }
        teams[me] = team;
    }
    CHECK(teams[0] == 2 && teams[1] == 3 && teams[2] == 4 && p[1999] == 2019);
    omp_set_num_threads_target(TARGET_MIC, 0, 5);
    CHECK(omp_get_max_threads_target(TARGET_MIC, 0) == 5 && omp_get_max_threads() == before);
}

CASE(kernels_reduce_swap_and_call_other_files) {
    int n = 100000, i;
    double *u = ramp(n), *v = ramp(n), sum = 0, *first = u;
    struct weights { double a, b; } w = {1, 2};
    factor = 2;
    #pragma offload target(mic) in(u, v : length(n) ALLOC) in(factor)
    for (int step = 0; step < 3; step++) {
        #pragma omp parallel for
        for (i = 0; i < n; i++) v[i] = u[i] + w.a;
        double *t = u; u = v; v = t;
        w.b++;
    }
    #pragma offload target(mic) nocopy(u)
    scale(u, n);
    #pragma offload target(mic) nocopy(u)
    #pragma omp parallel for reduction(+ : sum)
    for (i = 0; i < n; i++) sum += u[i] + table[7];
    #pragma offload_transfer target(mic) out(u, v : length(n) FREE)
    CHECK(u == first && u[1] == 3 && v[1] == 8 && w.b == 5 && sum == n * (n - 1.0) + 14.0 * n);
}

CASE(array_notation_works_on_both_sides) {
    double a[6], b[6], sum = 0;
    a[:] = 2;
    a[0:3:2] = 5;
    #pragma offload target(mic)
    { b[:] = a[:] * a[:]; sum = __sec_reduce_add(b[0:6]); }
    CHECK(sum == 87 && b[1] == 4);
}

CASE(the_device_has_its_own_c_library) {
    int there = 0, second;
    char name[8];
    double _Complex z = 2;
    __typeof__(there) same = 0;
    srand(5), rand(), second = rand(), srand(5);
    int first = rand();
    #pragma omp critical
    #pragma offload target(mic)
    { srand(5); there = rand(); z *= z; same = locked(); strncpy(name, __func__, 7); }
    CHECK(there == first && rand() == second && z == 4 && same && !memcmp(name, "the_dev", 7));
}

CASE(a_text_is_measured_each_time) {
    char *text = calloc(16, 1);
    for (int length = 0; length < 4; text[length++] = 'x') {
        int seen;
        #pragma offload target(mic) in(text) out(seen)
        seen = strlen(text) + (text[length] != 0);
        CHECK(seen == length);
    }
}

CASE(threads_take_turns_with_a_global_pointer) {
    int wrong = 0;
    resident = ramp(64);
    #pragma omp parallel for num_threads(3) reduction(+ : wrong)
    for (int i = 0; i < 60; i++) {
        double seen;
        #pragma offload target(mic) in(resident : length(64)) out(seen)
        { sched_yield(); seen = resident[i]; }
        wrong += seen != i;
    }
    CHECK(!wrong);
}

CASE(a_pointer_forgets_memory_that_is_freed_under_it) {
    double *a = ramp(4), *p = ramp(4), seen = 0;
    int ends[2], end;
    CHECK(!pipe(ends));
    end = ends[0];
    p[1] = 7;
    #pragma offload_transfer target(mic:0) in(a : length(4) ALLOC)
    #pragma offload target(mic:0) in(a : length(0) REUSE) nocopy(p) in(end) signal(a)
    { char byte; if (read(end, &byte, 1) == 1) p = a; }
    #pragma offload target(mic:0) nocopy(p) out(seen) signal(p)
    seen = p[1];
    #pragma offload_transfer target(mic:0) nocopy(a : length(4) FREE) signal(ends)
    CHECK(write(ends[1], "", 1) == 1);
    #pragma offload_wait target(mic:0) wait(a, p, ends)
    CHECK(seen == 7);
}

static void __attribute__((noinline)) launch(double *p, int end) {
    int i = 0;
    #pragma offload target(mic:0) inout(p : length(2)) signal(p)
    for (p[0] = read(end, p + 1, 1); i < 1000; i++) p[1] = i;
}

static int __attribute__((noinline)) finish(double *p, int end) {
    volatile int stack[256] = {0}, changed = write(end, "", 1) != 1;
    #pragma offload_wait target(mic:0) wait(p)
    for (int i = 0; i < 256; i++) changed += stack[i];
    return changed;
}

CASE(a_region_may_outlast_its_function) {
    int latch[2];
    double *p = ramp(2);
    CHECK(!pipe(latch));
    launch(p, latch[0]);
    CHECK(finish(p, latch[1]) == 0 && p[1] == 999);
}

static void __attribute__((noinline)) use_stack(int n) {
    int a[n], last = 0;
    a[n - 1] = n;
    #pragma offload target(mic)
    last = a[n - 1];
    CHECK(last == n);
}

CASE(arrays_may_share_stack_memory_in_turn) {
    for (int n = 1; n < 5000; n *= 3) use_stack(n);
}

int main(int argc, char **argv) {
    RUN(memory_is_separate);
    RUN(scalars_follow_their_clauses);
    RUN(device_code_has_its_own_macro_and_globals);
    RUN(a_global_array_starts_from_its_initial_values);
    RUN(pointers_keep_their_device_values);
    RUN(an_address_outlasts_a_parallel_loop);
    RUN(a_stored_pointer_follows_the_data);
    RUN(sections_copy_only_their_elements);
    RUN(into_and_alloc_move_a_window);
    RUN(targetptr_memory_has_no_host_copy);
    RUN(preallocated_memory_is_the_device_codes_own);
    RUN(preallocated_memory_outlasts_its_entry);
    RUN(a_local_may_point_to_rows_of_variable_length);
    RUN(members_can_be_named);
    RUN(members_stay_on_the_device);
    RUN(local_types_and_arrays_reach_the_region);
    RUN(a_false_condition_runs_on_the_host);
    RUN(the_status_counts_bytes);
    RUN(recursion_and_function_pointers_run_as_device_code);
    RUN(a_signalled_region_runs_in_the_background);
    RUN(a_stream_keeps_its_order);
    RUN(host_threads_each_get_a_whole_team);
    RUN(kernels_reduce_swap_and_call_other_files);
    RUN(array_notation_works_on_both_sides);
    RUN(the_device_has_its_own_c_library);
    RUN(a_text_is_measured_each_time);
    RUN(threads_take_turns_with_a_global_pointer);
    RUN(a_pointer_forgets_memory_that_is_freed_under_it);
    RUN(a_region_may_outlast_its_function);
    RUN(arrays_may_share_stack_memory_in_turn);
    return 0;
}
