#include "view.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

/* Streaming stores spare the read that an ordinary store makes of each line of a large array.
 * The ring is better off with ordinary ones: it stays in the cache, where the DMA finds it. */
static void stream_bytes(char *to, const char *from, size_t n) {
    if (n >= 4096) {
        size_t head = -(uintptr_t)to & 63;
        memcpy(to, from, head);
        to += head, from += head, n -= head;
        for (; n >= 64; to += 64, from += 64, n -= 64) {
            _mm_prefetch((const char *)((uintptr_t)from + 2048), _MM_HINT_T1);
            for (int i = 0; i < 4; i++)
                _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
        }
        _mm_sfence();
    }
    memcpy(to, from, n);
}
#else
#define stream_bytes memcpy
#endif

#define SWAP_EACH(bits)                                                                            \
    for (size_t i = 0; i < n; i += bits / 8) {                                                     \
        uint##bits##_t word;                                                                       \
        memcpy(&word, from + i, bits / 8);                                                         \
        word = __builtin_bswap##bits(word);                                                        \
        memcpy(to + i, &word, bits / 8);                                                           \
    }

static inline void copy_run(char *to, const char *from, size_t n, int64_t swap, int gather) {
    if (swap == 8) {
        SWAP_EACH(64)
    } else if (swap == 4) {
        SWAP_EACH(32)
    } else if (swap == 2) {
        SWAP_EACH(16)
    } else if (n == 8) { /* a constant size becomes one move */
        memcpy(to, from, 8);
    } else if (n == 4) {
        memcpy(to, from, 4);
    } else if (gather) {
        memcpy(to, from, n);
    } else {
        stream_bytes(to, from, n);
    }
}

static char *run_address(const View *view, size_t index) {
    int64_t address = view->address;
    for (int64_t axis = view->ndim - 1; axis >= 0; axis--) {
        address += (int64_t)(index % view->axes[axis].count) * view->axes[axis].stride;
        index /= view->axes[axis].count;
    }
    return (char *)(uintptr_t)address;
}

void view_copy(const View *view, size_t first, size_t nbytes, char *packed, int gather) {
    const size_t run = view->run;
    const size_t row = view->ndim ? view->axes[view->ndim - 1].count : 1;
    const int64_t step = view->ndim ? view->axes[view->ndim - 1].stride : 0;
    const int64_t swap = view->swap;
    size_t index = first / run, skip = first % run;
    while (nbytes) {
        /* Either part of one run, or whole runs to the end of the innermost axis. */
        size_t n = run - skip < nbytes ? run - skip : nbytes, runs = 1;
        if (n == run) {
            runs = row - index % row;
            if (runs > nbytes / run) runs = nbytes / run;
        }
        char *host = run_address(view, index) + skip;
        if (gather)
            for (size_t i = 0; i < runs; i++)
                copy_run(packed + i * n, host + (int64_t)i * step, n, swap, 1);
        else
            for (size_t i = 0; i < runs; i++)
                copy_run(host + (int64_t)i * step, packed + i * n, n, swap, 0);
        packed += runs * n, nbytes -= runs * n, index += runs, skip = 0;
    }
}
