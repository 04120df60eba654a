// Names whose meaning depends on C++'s classes, namespaces and overloads.
#include <algorithm>
#include <cmath>

#include "cases.h"

static double values[20000];
#define FILL(value) \
    _Pragma("offload target(mic) out(a : length(20000))") _Pragma("omp parallel for") \
    for (int i = 0; i < 20000; i++) a[i] = value
#define GIVES(call, value) CHECK((call(values), values[19999] == value))

#pragma offload_attribute(push, target(mic))
typedef double real;
double factor = 5;
double *weights;
double rule(double x) { return -x; }
double late(double) { return 1; }
int max(int a, int b) { return a > b ? a : b; }
double halved() { return (real)0.5; }
namespace fast {
double sqrt(double) { return 40; }
const float half = static_cast<float>(1) / 2;
double twice(double x) { return 2 * x; }
}

struct Base {
    typedef int real;
    double factor, *weights;
    static double rule(double x) { return 100 * x; }
    void own(double *a) { FILL(factor); }
    void own_pointer(double *a) { FILL(weights[1]); } // In doubt.
    struct Inner { void outer_type(double *a); };
};
#pragma offload_attribute(pop)

void Base::Inner::outer_type(double *a) { FILL((real)2.5); } // In doubt.

struct Derived : Base {
    void inherited(double *a) { FILL(factor + 1); } // In doubt.
    void method(double *a) { FILL(rule(1.0)); } // In doubt.
    int count;
    void spelled(double *a) { FILL(this->count + count); }
    void hidden(double *a) { int count = 1; FILL(this->count + count); } // In doubt.
    void kept() {
        #pragma offload target(mic) in(this->count) // In doubt.
        count++;
    }
    void local(double *a) { double factor = 3; FILL(factor); }
};

namespace other { struct Cell { double width; void half(double *a); }; }
struct Cell { int width; };
void other::Cell::half(double *a) { FILL(width / 2); } // In doubt.

const int depth = 5;
struct Box {
    int depth;
    void both(double *a) { FILL(::depth * 100 + depth); } // In doubt.
    friend void outer(Box, double *a) { FILL(::depth); }
};

CASE(two_classes_or_scopes_may_share_a_name) {
    GIVES(other::Cell{5}.half, 2.5);
    GIVES(Box{7}.both, 507);
    outer(Box{7}, values);
    CHECK(values[9] == 5);
}

CASE(a_member_hides_a_global) {
    Derived object;
    object.factor = 17, object.weights = ramp(2);
    GIVES(object.own, 17);
    object.factor = 18;
    GIVES(object.own, 18);
    GIVES(object.own_pointer, 1);
    GIVES(object.inherited, 19);
    GIVES(object.method, 100);
    object.count = 4, object.kept();
    GIVES(object.spelled, 8);
    GIVES(object.hidden, 5);
    GIVES(object.local, 3);
    GIVES(Base::Inner().outer_type, 2);
}

using namespace std;
static void both_roots(double *a) { FILL(sqrt(4.0) + fast::sqrt(4.0)); } // In doubt.
static void qualified(double *a) { FILL(fast::twice(max(i, 3)) + fast::half); }
static void standard(double *a) { FILL(max(1.5, 2.5)); } // In doubt.
static void early(double *a) { FILL(late(1)); } // In doubt.
__attribute__((target(mic))) double late(int) { return 2; }
static void after(double *a) { FILL(late(1)); }
template <class real> void whole(double *a) { FILL((real)1.75 + halved()); } // In doubt.
static void by_default(double *a) { double late(double = 0); FILL(late()); } // In doubt.
static void shortened(double *a) { FILL(i ?: 7); } // In doubt.

CASE(namespaces_and_overloads) {
    GIVES(both_roots, 42);
    GIVES(qualified, 39998.5);
    GIVES(standard, 2.5);
    GIVES(early, 1);
    GIVES(after, 2);
    GIVES(whole<int>, 1.5);
    GIVES(by_default, 1);
    GIVES(shortened, 19999);
}

int main(int argc, char **argv) {
    RUN(two_classes_or_scopes_may_share_a_name);
    RUN(a_member_hides_a_global);
    RUN(namespaces_and_overloads);
}
