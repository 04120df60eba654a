/* Intel's offload.h. The _Offload_ names are in offload_intel.h, which every source has already. */
#ifndef OFFLOAD_H
#define OFFLOAD_H
#pragma GCC system_header

#include <omp.h>
#include <stddef.h>

typedef enum TARGET_TYPE { TARGET_NONE, TARGET_HOST, TARGET_MIC } TARGET_TYPE;
#define DEFAULT_TARGET_TYPE TARGET_MIC
#define DEFAULT_TARGET_NUMBER 0

/* Each of these calls the OpenMP function of the same name in a region. */
#define __OFFLOAD_SETTER(name)                                                \
    __OFFLOAD_INLINE void name##_target(TARGET_TYPE __type, int __device, int __value) { \
        __offload_query(#name, __device, __value);                                \
    }
#define __OFFLOAD_GETTER(name)                                         \
    __OFFLOAD_INLINE int name##_target(TARGET_TYPE __type, int __device) { \
        return (int)__offload_query(#name, __device, 0);                 \
    }
__OFFLOAD_SETTER(omp_set_num_threads)
__OFFLOAD_SETTER(omp_set_dynamic)
__OFFLOAD_SETTER(omp_set_nested)
__OFFLOAD_GETTER(omp_get_max_threads)
__OFFLOAD_GETTER(omp_get_num_procs)
__OFFLOAD_GETTER(omp_get_dynamic)
__OFFLOAD_GETTER(omp_get_nested)

#ifdef __cplusplus
extern "C++" {
#include <bits/allocator.h>
namespace __offload {
template <class _Tp> using shared_allocator = std::allocator<_Tp>;
}
}
#endif

#endif
