// Code for the card, with the kinds of arm that stand beside it for the host's compiler.
#include <stdio.h>
#include <string.h>

#pragma offload_attribute(push, target(mic))
#ifdef __MIC__
#include <micvec.h>
#define WIDTH 16
#else
#define WIDTH 1
#endif

int width(void) { return WIDTH; }

// Its other arm does the same work, in steps of the other width.
void doubled(float *a) {
#ifdef __MIC__
    _mm512_packstorelo_ps(a, _mm512_add_ps(_mm512_load_ps(a), _mm512_load_ps(a)));
#else
    a[0] *= 2;
#endif
}

float sum(const float *a, int n) {
#ifdef __MIC__
    float total = 0;
    for (int i = 0; i < n; i++) total += a[i], _mm_clevict(a + i, 0);
    return total;
#else
    return 0.0f;
#endif
}

#ifdef __MIC__
float first(float *a) { return _mm512_reduce_gmax_ps(_mm512_load_ps(a)); } // first
#else
float first(float *a) { puts("not on the card"); return -1; }
#endif

// The second loop starts where the first has stopped, so it can do all of the work.
void negated(float *a, int n) {
    int i = 0;
#ifdef __MIC__
    __m512 zero = _mm512_setzero_ps();
#endif
    if (n < 1) return;
#ifdef __MIC__
    for (; i + 16 <= n; i += 16) _mm512_store_ps(a + i, _mm512_sub_ps(zero, _mm512_load_ps(a + i)));
#endif
    for (; i < n; i++) a[i] = -a[i];
}

// This one does only the rest.
void cleared(float *a, int n) {
    int bulk = n / 16 * 16;
#ifdef __MIC__
    for (int i = 0; i < bulk; i += 16) _mm512_storenr_ps(a + i, _mm512_setzero_ps()); // bulk
#endif
    a[bulk : n - bulk] = 0;
}

// The code after the arm uses the vector that the arm sets.
float kept(float *a) {
    typedef float __m512_like __attribute__((vector_size(8)));
    __m512_like v = {1, 2};
#ifdef __MIC__
    v = _mm512_swizzle_ps(v, 1); // vector
#endif
    return v[0] + a[0];
}
#pragma offload_attribute(pop)

int main(int count, char **words) {
    float a[64], total = 0;
    int use_first = !strcmp(words[1], "first"), use_loop = !strcmp(words[1], "loop");
    int use_bulk = !strcmp(words[1], "bulk"), use_vector = !strcmp(words[1], "vector");
    for (int i = 0; i < 64; i++) a[i] = i;
#pragma offload target(mic)
    {
        for (int i = 0; i < 64; i += width()) doubled(a + i);
        if (use_bulk) cleared(a, 60);
        if (use_vector) a[0] = kept(a);
        negated(a, 64);
#ifdef __MIC__
        for (int i = 0; i < 64; i++) a[i] += 1;
#endif
        total = use_first ? first(a) : sum(a, 64);
        for (int i = 0; i < 64 * use_loop; i += 16) {
#ifdef __MIC__
            _mm512_packstorehi_ps(a + i, _mm512_setzero_ps()); // loop
#endif
        }
    }
    printf("%g\n", total);
}
