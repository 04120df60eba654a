// Just enough of CUDA to run the generated kernels on the host, one thread at a time.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <math.h>
#include <string.h>
extern "C" int printf(const char *, ...);
#define __CUDACC__
#define __device__
#define __global__ __attribute__((visibility("default")))
#define __shared__ static

struct Three { unsigned x, y, z; };
static Three gridDim, blockDim, blockIdx, threadIdx;

// Threads run to their end in falling order, so each finds done what a barrier would wait for.
inline void __syncthreads() {}
inline void __threadfence() {}
inline void __trap() { __builtin_trap(); }
inline bool __isGlobal(const void *) { return true; }
inline float __int_as_float(int bits) { return *(float *)&bits; }
template <class T> T atomicAdd(T *at, T value) { T was = *at; *at += value; return was; }
template <class T> T atomicCAS(T *at, T expected, T value) {
    T was = *at;
    if (was == expected) *at = value;
    return was;
}

// Falling order also gives a wrong answer for any loop that was wrongly taken for parallel.
#define EACH(index, size)                  \
    for (index.z = size.z; index.z--;)     \
        for (index.y = size.y; index.y--;) \
            for (index.x = size.x; index.x--;)

template <class T> void run_grid(void (*kernel)(T), const Three *shape, const void *argument) {
    gridDim = shape[0], blockDim = shape[1];
    EACH(blockIdx, gridDim) EACH(threadIdx, blockDim) kernel(*(const T *)argument);
}
