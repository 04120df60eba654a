/* The system's omp.h, with those of Intel's extensions that only tune its OpenMP library. */
#ifndef OFFLOAD_OMP_H
#define OFFLOAD_OMP_H
#pragma GCC system_header

#include_next <omp.h>
#include <stdlib.h> /* Intel's omp.h included it. */

__OFFLOAD_INLINE void kmp_set_defaults(const char *__settings) {}
__OFFLOAD_INLINE void kmp_set_blocktime(int __milliseconds) {}
__OFFLOAD_INLINE void kmp_set_library_throughput(void) {}
__OFFLOAD_INLINE void kmp_set_library_turnaround(void) {}
__OFFLOAD_INLINE void kmp_set_warnings_off(void) {}
__OFFLOAD_INLINE void *kmp_malloc(__SIZE_TYPE__ __size) { return __builtin_malloc(__size); }
__OFFLOAD_INLINE void kmp_free(void *__memory) { __builtin_free(__memory); }
__OFFLOAD_INLINE void *kmp_calloc(__SIZE_TYPE__ __count, __SIZE_TYPE__ __size) {
    return __builtin_calloc(__count, __size);
}
__OFFLOAD_INLINE void *kmp_realloc(void *__memory, __SIZE_TYPE__ __size) {
    return __builtin_realloc(__memory, __size);
}

/* A mask has a byte for each processor. The card's processors are not here, so none is bound. */
typedef void *kmp_affinity_mask_t;
#define __OFFLOAD_PROCESSORS 4096
int __offload_processor(void) __asm__("sched_getcpu");

__OFFLOAD_INLINE int kmp_get_affinity_max_proc(void) { return omp_get_num_procs(); }
__OFFLOAD_INLINE void kmp_create_affinity_mask(kmp_affinity_mask_t *__mask) {
    *__mask = __builtin_calloc(__OFFLOAD_PROCESSORS, 1);
}
__OFFLOAD_INLINE void kmp_destroy_affinity_mask(kmp_affinity_mask_t *__mask) { __builtin_free(*__mask); }
__OFFLOAD_INLINE int kmp_get_affinity_mask_proc(unsigned __at, kmp_affinity_mask_t *__mask) {
    return __at < __OFFLOAD_PROCESSORS ? ((char *)*__mask)[__at] : -1;
}
__OFFLOAD_INLINE int kmp_set_affinity_mask_proc(unsigned __at, kmp_affinity_mask_t *__mask) {
    return __at < __OFFLOAD_PROCESSORS ? (((char *)*__mask)[__at] = 1, 0) : -1;
}
__OFFLOAD_INLINE int kmp_unset_affinity_mask_proc(unsigned __at, kmp_affinity_mask_t *__mask) {
    return __at < __OFFLOAD_PROCESSORS ? (((char *)*__mask)[__at] = 0, 0) : -1;
}
__OFFLOAD_INLINE int kmp_set_affinity(kmp_affinity_mask_t *__mask) { return 0; }
__OFFLOAD_INLINE int kmp_get_affinity(kmp_affinity_mask_t *__mask) {
    __builtin_memset(*__mask, 0, __OFFLOAD_PROCESSORS);
    return kmp_set_affinity_mask_proc(__offload_processor(), __mask);
}

#endif
