// Memory that both sides share, in C++.
#include <offload.h>
#include <new>
#include <string>
#include <vector>
#include "cases.h"

#ifdef __MIC__
#define SIDE 100
#else
#define SIDE 1
#endif

class _Cilk_shared Counter {
public:
    static int made;
    int value;
    explicit Counter(int start = 0) : value(start) { made++; }
    virtual int add(int amount) { return value += amount * SIDE; }
    virtual int kind() { return 7; }
    int twice() { return 2 * value * SIDE; }
    int ask() { return _Cilk_offload twice(); }
};
int Counter::made = 0;

namespace space {
_Cilk_shared Counter first(5);
static _Cilk_shared Counter second = Counter(6);
}
_Cilk_shared std::vector<int, __offload::shared_allocator<int> > numbers;

#pragma offload_attribute(push, _Cilk_shared)
int make() { Counter local; return Counter::made; }
int kind_of(Counter *counter) { return counter->kind() * SIDE; }
int pick(int, const char *text) { return text ? -1 : SIDE; }
int pick(double &x) { return x = SIDE + 1; }
template <class T> T scaled(T x) { return x * SIDE; }
std::string append(int x) { numbers.push_back(x * SIDE); return std::string(40, 'x'); }
int length(const char *text) { return strlen(text); }
#pragma offload_attribute(pop)

template <class T> T through_a_template(T x) { return _Cilk_offload scaled<T>(x); }

CASE(objects_are_constructed_once) {
    int made = _Cilk_offload make();
    CHECK(made == 3 && Counter::made == 3);
}

CASE(methods_run_on_the_device) {
    int sum = _Cilk_offload space::first.add(2);
    CHECK(sum == 205 && space::first.value == 205 && space::second.add(2) == 8);
    Counter *counter = new (_Offload_shared_malloc(sizeof(Counter))) _Cilk_shared Counter(3);
    int doubled = _Cilk_offload counter->twice(), kind = _Cilk_offload kind_of(counter);
    CHECK(doubled == 600 && counter->ask() == 600 && kind == 700);
}

CASE(overloads_references_and_templates) {
    double *x = (double *)_Offload_shared_malloc(sizeof *x);
    int null = _Cilk_offload pick(1, NULL), reference = _Cilk_offload pick(*x);
    CHECK(null == 100 && reference == 101 && *x == 101);
    CHECK(through_a_template(2) == 200 && through_a_template(0.125) == 12.5);
}

CASE(containers_are_shared) {
    numbers.push_back(1);
    std::string text = _Cilk_offload append(numbers[0] + 1);
    CHECK(numbers.size() == 2 && numbers[1] == 200 && text == std::string(40, 'x'));
}

CASE(temporaries_last_through_a_call) {
    std::string folder(40, 'a');
    int size = _Cilk_offload length((folder + "/f").c_str());
    CHECK(size == 42);
}

CASE(a_loop_writes_shared_memory_that_a_clause_has_also_sent) {
    int *marks = (int *)_Offload_shared_malloc(400 * sizeof *marks), own[400];
    marks[399] = 0;
    #pragma offload_transfer target(mic) in(marks : length(400) ALLOC)
    _Cilk_offload _Cilk_for (int i = 0; i < 400; i++) marks[i] = own[i] = i;
    CHECK(marks[399] == 399 && own[399] == 399);
}

int main(int argc, char **argv) {
    RUN(objects_are_constructed_once);
    RUN(methods_run_on_the_device);
    RUN(overloads_references_and_templates);
    RUN(containers_are_shared);
    RUN(temporaries_last_through_a_call);
    RUN(a_loop_writes_shared_memory_that_a_clause_has_also_sent);
}
