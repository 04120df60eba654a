// The parts of the library that only the host can run. The host build uses this file unchanged. The
// GPU's driver defines OFL_DRIVER, and supplies its own definitions of the functions that are
// declared at the top.

// Keeps one copy of a function. Inlining it at every use would double the time to compile.
#define OFL_ONCE __attribute__((noinline)) inline
#define OFL_EXPORT extern "C" __attribute__((visibility("default")))

extern "C" {
struct OflFile;
extern OflFile *stdout, *stderr;
int fprintf(OflFile *, const char *, ...);
int fflush(OflFile *);
char *getenv(const char *);
int atoi(const char *);
int ofl_clock_gettime(int clock, long *now) __asm__("clock_gettime");
}

namespace lib::user {
void ofl_body(void **at, void *result);
}

namespace ofl {

// Everything that Python does for the C side goes through one function. See calls.py.
enum Request { Blas, Clock, Stop, Allocate, Release, Download, Upload, Copy, Refused };
using Service = int (*)(int request, long long *words, double *reals);
struct Stopped {};
static thread_local Service service;

inline int serve(Request request, long long *words, double *reals);
inline void ask(Request request, long long *words, double *reals = nullptr) {
    if (serve(request, words, reals)) throw Stopped{};
}
template <class... Words> long long tell(Request request, Words... values) {
    long long words[] = {(long long)values...};
    ask(request, words);
    return words[0];
}
inline void stop(const char *why, long long number) { tell(Stop, why, number); }
template <class T> void store(void *to, T value) { *(T *)to = value; }

inline void *allocate(Size size);
inline void release(void *at);
inline void copy(void *to, const void *from, Size size);
inline void fill(void *to, int byte, Size size);
inline void fill_on_device(void *to, int byte, Size size);
inline void hand_over(const void *at, bool writes);
inline const char *readable(const char *text);

inline const char *readable(char *text) { return readable((const char *)text); }
template <class T> T readable(T value) { return value; }

// The memory of a variable-length array.
struct Scratch {
    Size size;
    void *at;
    explicit Scratch(long long bytes) : size(bytes), at(allocate(bytes + !bytes)) {
        if (!at) stop("a variable-length array of %d bytes does not fit", bytes);
    }
    ~Scratch() { release(at); }
};

inline void hand_over_operand(long long) {}
template <class T> void hand_over_operand(T *at) { hand_over(at, true); }
template <class T> void hand_over_operand(const T *at) { hand_over(at, false); }

template <class... Words> double blas(const char *name, double alpha, double beta, Words... rest) {
    long long words[] = {(long long)name, (long long)rest...};
    double reals[] = {alpha, beta};
    (hand_over_operand(rest), ...);
    ask(Blas, words, reals);
    return reals[0];
}

#ifndef OFL_DRIVER
inline void *allocate(Size size) { return __builtin_malloc(size); }
inline void release(void *at) { __builtin_free(at); }
inline void copy(void *to, const void *from, Size size) { __builtin_memmove(to, from, size); }
inline void fill(void *to, int byte, Size size) { __builtin_memset(to, byte, size); }
inline void hand_over(const void *, bool) {}
inline const char *readable(const char *text) { return text; }
#endif

}  // namespace ofl

namespace lib {

template <class... A> int fprintf(OflFile *file, const char *format, A... values) {
    int count = ::fprintf(file, ofl::readable(format), ofl::readable(values)...);
    ::fflush(file);
    return count;
}
template <class... A> int printf(const char *format, A... values) {
    return lib::fprintf(stdout, format, values...);
}
inline int fflush(const void *) { return 0; }
inline void ofl_assert(bool holds, int line) {
    if (!holds) ofl::stop("the assertion on line %d of the C source failed", line);
}
inline void exit(int status) { ofl::stop("the C source called exit(%d)", status); }
inline void abort() { ofl::stop("the C source called abort(), which is signal %d", 6); }

inline ofl::Any memmove(ofl::Flat to, ofl::Flat from, ofl::Size size) {
    ofl::copy(to.at, from.at, size);
    return {to.at};
}
inline ofl::Any memcpy(ofl::Flat to, ofl::Flat from, ofl::Size size) {
    return memmove(to, from, size);
}
inline ofl::Any memset(ofl::Flat to, int byte, ofl::Size size) {
    ofl::fill(to.at, byte, size);
    return {to.at};
}

inline ofl::Size strlen(const char *text) { return __builtin_strlen(ofl::readable(text)); }

// The alignment argument is ignored. It matters only to vector instructions, and a source that
// names those is refused.
inline ofl::Any malloc(ofl::Size size) { return {ofl::allocate(size)}; }
inline ofl::Any _mm_malloc(ofl::Size size, ofl::Size) { return malloc(size); }
inline ofl::Any mkl_malloc(ofl::Size size, int) { return malloc(size); }
inline ofl::Any MKL_malloc(ofl::Size size, int) { return malloc(size); }
inline ofl::Any memalign(ofl::Size, ofl::Size size) { return malloc(size); }
inline ofl::Any aligned_alloc(ofl::Size, ofl::Size size) { return malloc(size); }
inline ofl::Any calloc(ofl::Size count, ofl::Size size) {
    void *at = size && count > ~0ull / size ? nullptr : ofl::allocate(count * size);
    return at ? memset(at, 0, count * size) : ofl::Any{at};
}
inline void free(ofl::Flat memory) { ofl::release(memory.at); }
inline void _mm_free(ofl::Flat memory) { free(memory); }
inline void mkl_free(ofl::Flat memory) { free(memory); }
inline void MKL_free(ofl::Flat memory) { free(memory); }

inline void kmp_set_defaults(const char *settings) {
    if (!__builtin_strstr(settings, "NUM_THREADS")) return;
    ofl::stop("kmp_set_defaults cannot set the number of threads, which is %d", ofl::default_threads);
}
inline double omp_get_wtime() {
    double seconds;
    ofl::ask(ofl::Clock, nullptr, &seconds);
    return seconds;
}
inline long __offload_nanoseconds(int clock) {
    long now[2] = {};
    omp_get_wtime();  // This waits for the kernels.
    return ofl_clock_gettime(clock, now) ? -1 : now[0] * 1000000000 + now[1];
}

#define OFL_BLAS(p, T)                                                                             \
    inline void cblas_##p##gemm(int order, int ta, int tb, long m, long n, long k, T alpha,        \
                                const T *a, long lda, const T *b, long ldb, T beta, T *c,          \
                                long ldc) {                                                        \
        ofl::blas(#p "gemm", alpha, beta, order, ta, tb, m, n, k, a, lda, b, ldb, c, ldc);         \
    }                                                                                              \
    inline void cblas_##p##gemv(int order, int ta, long m, long n, T alpha, const T *a, long lda,  \
                                const T *x, long incx, T beta, T *y, long incy) {                  \
        ofl::blas(#p "gemv", alpha, beta, order, ta, m, n, a, lda, x, incx, y, incy);              \
    }                                                                                              \
    inline void cblas_##p##axpy(long n, T alpha, const T *x, long incx, T *y, long incy) {         \
        ofl::blas(#p "axpy", alpha, 1, n, x, incx, y, incy);                                       \
    }                                                                                              \
    inline void cblas_##p##copy(long n, const T *x, long incx, T *y, long incy) {                  \
        ofl::blas(#p "axpy", 1, 0, n, x, incx, y, incy);                                           \
    }                                                                                              \
    inline void cblas_##p##scal(long n, T alpha, T *x, long incx) {                                \
        if (incx > 0) ofl::blas(#p "axpy", 0, alpha, n, x, incx, x, incx);                         \
    }                                                                                              \
    inline T cblas_##p##dot(long n, const T *x, long incx, const T *y, long incy) {                \
        return ofl::blas(#p "dot", 0, 0, n, x, incx, y, incy);                                     \
    }
OFL_BLAS(s, float)
OFL_BLAS(d, double)

}  // namespace lib
