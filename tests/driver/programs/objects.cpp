// Intel's meaning and leniencies, in C++.
#include <functional>
#include <vector>

#include "cases.h"

static int constructions;
struct Logger {
    Logger() { puts("constructed"); constructions++; }
};
Logger logger;

namespace physics {
__declspec(target(mic) align(64)) float gravity[2] = {9, 10};
__declspec(target(mic)) int calls;
}

template <class T, int N> T sum_of_multiples(int n) {
    T sum = 0;
    const int twice = 2 * N;
    #pragma offload target(mic)
    #pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += (T)i * twice / 4;
    return sum;
}

CASE(each_instance_of_a_template_has_its_region) {
    CHECK((sum_of_multiples<double, 1>(4) == 3 && sum_of_multiples<int, 1>(4) == 2));
    CHECK((sum_of_multiples<double, 3>(4) == 9));
}

class Base {
protected:
    int size;
};

class Field : Base {
    double *data;
    __attribute__((target(mic))) double last() { return data[size - 1]; }

public:
    double seen;
    Field(int n) : data(ramp(n)) {
        size = n;
        #pragma offload_transfer target(mic) in(data : length(size) ALLOC)
    }
    ~Field() {
        #pragma offload_transfer target(mic) nocopy(data : FREE)
    }
    void step();
    int count_down() {
        int steps = 0;
        #pragma offload target(mic) in(size)
        for (seen = 1; size; size--) steps++;
        #pragma offload target(mic) in(this : length(1))
        seen = -1;
        return steps + size;
    }
    void stay() {
        #pragma offload_transfer target(mic) in(this : length(1) ALLOC)
        #pragma offload target(mic) nocopy(this)
        seen += 10;
        #pragma offload target(mic) in(this : length(0) REUSE)
        seen *= 2;
        #pragma offload_transfer target(mic) out(this : length(1) FREE)
    }
    double on_host() { return last(); }
    static int answer() {
        int size = 0;
        #pragma offload target(mic)
        size = 42;
        return size;
    }
};

void Field::step() {
    #pragma offload target(mic) nocopy(data)
    { data[size - 1] *= 2; seen = last(); }
}

CASE(a_method_uses_its_members) {
    Field a(4), b(6);
    a.step(), b.step(), a.step();
    CHECK(a.seen == 12 && b.seen == 10 && a.on_host() == 3 && Field::answer() == 42);
    CHECK(a.count_down() == 8 && a.seen == 1);
    a.stay();
    CHECK(a.seen == 22);
}

class Tally {
    __attribute__((target(mic))) static int hidden;

public:
    __attribute__((target(mic))) static int open;
    static int bump() {
        hidden += 10;
        #pragma offload target(mic)
        hidden++;
        return hidden;
    }
};
int Tally::hidden = 1, Tally::open = 1;
__attribute__((target(mic))) int shadowed = 1;

CASE(static_members_and_shadowed_globals_move) {
    int shadowed = 5;
    Tally::open = ::shadowed = 2;
    #pragma offload target(mic)
    Tally::open += ::shadowed++ + shadowed;
    CHECK(Tally::open == 9 && ::shadowed == 3 && Tally::bump() == 12);
}

static void add_to(double &total, const std::vector<double> &values) {
    const double *p = &values[0];
    const int n = values.size();
    #pragma offload target(mic) in(p : length(n))
    {
        std::vector<double> copy(p, p + n);
        std::function<double(double)> square = [](double x) { return x * x; };
        for (double x : copy) total += square(x);
    }
}

CASE(a_region_uses_references_and_the_library) {
    double total = 1;
    add_to(total, std::vector<double>(3, 2));
    CHECK(total == 13);
}

CASE(a_region_stands_in_a_lambda_or_a_range_loop) {
    int digits[] = {1, 2, 3}, number = 0;
    auto append = [&](int digit) {
        #pragma offload target(mic)
        number = 10 * number + digit;
    };
    for (int each : digits) {
        append(each);
        #pragma offload target(mic)
        number += each;
    }
    CHECK(number == 246);
}

CASE(variable_arrays_and_namespaces) {
    int n = 2, m = 3;
    double grid[n][m];
    physics::gravity[1] = 11;
    #pragma offload target(mic) in(physics::gravity[0:1]) out(grid)
    grid[1][2] = physics::gravity[1] + sizeof grid + physics::calls++;
    CHECK(grid[1][2] == 58 && physics::calls == 1);
}

static int __attribute__((noinline)) forgets_to_return(int *p) { ++*p; }

CASE(leniencies) {
    int calls = 0;
    char *text = "text";
    float narrow[] = {1.5 * calls};
    forgets_to_return(&calls);
    CHECK(calls == 1 && constructions == 1 && sysconf(_SC_PAGESIZE) > 0 && text && !narrow[0]);
}

void main(int argc, char **argv) {
    RUN(each_instance_of_a_template_has_its_region);
    RUN(a_method_uses_its_members);
    RUN(static_members_and_shadowed_globals_move);
    RUN(a_region_uses_references_and_the_library);
    RUN(a_region_stands_in_a_lambda_or_a_range_loop);
    RUN(variable_arrays_and_namespaces);
    RUN(leniencies);
}
