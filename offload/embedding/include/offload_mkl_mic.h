/* MKL's automatic offload, which divided a call between the host and the cards.

   That never changed a result, and here the host does all the work. The settings are only kept, for
   a program that reads them back. There is one card, since a program may give up if it sees none. */
#if !defined(OFFLOAD_MKL_MIC_H) && !defined(mkl_mic_enable)
#define OFFLOAD_MKL_MIC_H
#pragma GCC system_header

typedef enum MKL_MIC_TARGET_TYPE { MKL_TARGET_NONE, MKL_TARGET_HOST, MKL_TARGET_MIC } MKL_MIC_TARGET_TYPE;
#define MKL_MIC_DEFAULT_TARGET_TYPE MKL_TARGET_MIC
#define MKL_MIC_DEFAULT_TARGET_NUMBER 0
#define MKL_MIC_AUTO_WORKDIVISION (-1.0)
enum { MKL_MIC_DEFAULT_FLAGS, MKL_MIC_DISABLE_HOST_FALLBACK };
enum { MKL_MIC_REGISTRATION_DISABLE, MKL_MIC_REGISTRATION_ENABLE };
enum {
    MKL_MIC_HOST_FALLBACK_DISABLED = -2,
    MKL_MIC_FAILED,
    MKL_MIC_SUCCESS,
    MKL_MIC_NOT_IMPL,
    MKL_MIC_HOST_FALLBACK,
    MKL_MIC_DISABLED
};

/* These are weak, so that all the files of a program have the same ones. */
__attribute__((__weak__)) double __offload_mkl_shares[2] = {-1.0, -1.0}, __offload_mkl_limit = -1.0;
__attribute__((__weak__)) int __offload_mkl_flags = 0;

__OFFLOAD_INLINE int mkl_mic_enable(void) { return 0; }
__OFFLOAD_INLINE int mkl_mic_disable(void) { return 0; }
__OFFLOAD_INLINE int mkl_mic_get_device_count(void) { return 1; }
__OFFLOAD_INLINE int mkl_mic_get_status(void) { return MKL_MIC_HOST_FALLBACK; }
__OFFLOAD_INLINE void mkl_mic_clear_status(void) {}
__OFFLOAD_INLINE void mkl_mic_register_memory(int __on) {}
__OFFLOAD_INLINE int mkl_mic_set_offload_report(int __on) { return 0; }
__OFFLOAD_INLINE int mkl_mic_free_memory(MKL_MIC_TARGET_TYPE __type, int __card) { return 0; }
__OFFLOAD_INLINE int mkl_mic_set_max_memory(MKL_MIC_TARGET_TYPE __type, int __card, __SIZE_TYPE__ __size) {
    return 0;
}
__OFFLOAD_INLINE int mkl_mic_set_device_num_threads(MKL_MIC_TARGET_TYPE __type, int __card, int __count) {
    return 0;
}
__OFFLOAD_INLINE int mkl_mic_set_workdivision(MKL_MIC_TARGET_TYPE __type, int __card, double __share) {
    __offload_mkl_shares[__type == MKL_TARGET_MIC] = __share;
    return 0;
}
__OFFLOAD_INLINE int mkl_mic_get_workdivision(MKL_MIC_TARGET_TYPE __type, int __card, double *__share) {
    *__share = __offload_mkl_shares[__type == MKL_TARGET_MIC];
    return 0;
}
__OFFLOAD_INLINE int mkl_mic_set_resource_limit(double __part) { return __offload_mkl_limit = __part, 0; }
__OFFLOAD_INLINE int mkl_mic_get_resource_limit(double *__part) { return *__part = __offload_mkl_limit, 0; }
__OFFLOAD_INLINE int mkl_mic_get_flags(void) { return __offload_mkl_flags; }
__OFFLOAD_INLINE int mkl_mic_set_flags(int __flags) {
    int __before = __offload_mkl_flags;
    __offload_mkl_flags = __flags;
    return __before;
}

#define MKL_MIC_Enable mkl_mic_enable
#define MKL_MIC_Disable mkl_mic_disable
#define MKL_MIC_Get_Device_Count mkl_mic_get_device_count
#define MKL_MIC_Set_Workdivision mkl_mic_set_workdivision
#define MKL_MIC_Get_Workdivision mkl_mic_get_workdivision
#define MKL_MIC_Set_Offload_Report mkl_mic_set_offload_report

#endif
