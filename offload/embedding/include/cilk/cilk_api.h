/* Cilk Plus on one worker, which is a valid schedule of any Cilk program. */
#ifndef OFFLOAD_CILK_API_H
#define OFFLOAD_CILK_API_H
#pragma GCC system_header

__OFFLOAD_INLINE int __cilkrts_get_nworkers(void) { return 1; }
__OFFLOAD_INLINE int __cilkrts_get_total_workers(void) { return 1; }
__OFFLOAD_INLINE int __cilkrts_get_worker_number(void) { return 0; }
__OFFLOAD_INLINE int __cilkrts_set_param(const char *__name, const char *__value) { return 0; }

#endif
