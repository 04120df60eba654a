/* What Intel's compilers declared with no header, and what the rewritten directives call.

   `offload cc` includes this file before every source. It includes no header itself, because the
   source may yet define a feature macro such as _GNU_SOURCE. */
#ifndef OFFLOAD_INTEL_H
#define OFFLOAD_INTEL_H
#pragma GCC system_header

#ifdef __cplusplus
extern "C" {
#endif

#define __OFFLOAD_INLINE static __inline__ __attribute__((__unused__))
#define __OFFLOAD_HIDDEN __attribute__((__visibility__("hidden")))

/* A global variable or a region, which a constructor adds to its module's list. */
struct __offload_symbol {
    const char *name;
    const char *instance;
    const volatile void *address;
    __SIZE_TYPE__ size;
    struct __offload_symbol *next;
};
extern __OFFLOAD_HIDDEN struct __offload_symbol *__offload_symbols;

__OFFLOAD_INLINE int __offload_register(struct __offload_symbol *symbol) {
    symbol->next = __offload_symbols;
    __offload_symbols = symbol;
    return 1;
}

/* Carries out a directive. Returns whether the host has to run its region instead. */
__OFFLOAD_HIDDEN int __offload_issue(const char *description, const char *instance,
                                     const long long *words, __SIZE_TYPE__ size);

#ifdef __INTEL_OFFLOAD
__OFFLOAD_HIDDEN long long __offload_query(const char *name, long long first, long long second);
extern __OFFLOAD_HIDDEN int __offload_device_number, __offload_physical_number;
#else
/* With -qoffload=none there is no device. */
#define __offload_query(name, first, second) 0
enum { __offload_device_number = -1, __offload_physical_number = -1 };
#endif

typedef enum {
    OFFLOAD_SUCCESS,
    OFFLOAD_DISABLED,
    OFFLOAD_UNAVAILABLE,
    OFFLOAD_OUT_OF_MEMORY,
    OFFLOAD_PROCESS_DIED,
    OFFLOAD_ERROR
} _Offload_result;

typedef struct {
    _Offload_result result;
    int device_number;
    __SIZE_TYPE__ data_sent;
    __SIZE_TYPE__ data_received;
} _Offload_status;

typedef unsigned long long _Offload_stream;

#define OFFLOAD_STATUS_INIT(status) ((status).result = OFFLOAD_DISABLED)
#define OFFLOAD_STATUS_INITIALIZER {OFFLOAD_DISABLED, -1, 0, 0}

__OFFLOAD_INLINE int _Offload_number_of_devices(void) {
    return (int)__offload_query("number_of_devices", 0, 0);
}
__OFFLOAD_INLINE int _Offload_get_device_number(void) { return __offload_device_number; }
__OFFLOAD_INLINE int _Offload_get_physical_device_number(void) { return __offload_physical_number; }
__OFFLOAD_INLINE int _Offload_signaled(int device, const volatile void *tag) {
    return (int)__offload_query("signaled", device, (long long)tag);
}
__OFFLOAD_INLINE void _Offload_report(int on) { __offload_query("report", on, 0); }
__OFFLOAD_INLINE _Offload_stream _Offload_stream_create(int device, int cpus) {
    return __offload_query("stream_create", device, cpus);
}
__OFFLOAD_INLINE int _Offload_stream_destroy(int device, _Offload_stream stream) {
    return (int)__offload_query("stream_destroy", device, stream);
}
__OFFLOAD_INLINE int _Offload_stream_delete(_Offload_stream stream) {
    return _Offload_stream_destroy(-1, stream);
}
__OFFLOAD_INLINE int _Offload_stream_completed(int device, _Offload_stream stream) {
    return (int)__offload_query("stream_completed", device, stream);
}
__OFFLOAD_INLINE int _Offload_stream_is_empty(_Offload_stream stream) {
    return _Offload_stream_completed(-1, stream);
}
__OFFLOAD_INLINE int _Offload_device_streams_completed(int device) {
    return _Offload_stream_completed(device, 0);
}

/* GCC's intrinsic headers skip their own _mm_malloc when this guard is defined. */
#define _MM_MALLOC_H_INCLUDED
int __offload_memalign(void **, __SIZE_TYPE__, __SIZE_TYPE__) __asm__("posix_memalign");
__OFFLOAD_INLINE void *_mm_malloc(__SIZE_TYPE__ size, __SIZE_TYPE__ alignment) {
    void *memory;
    if (alignment < sizeof memory) alignment = sizeof memory;
    return __offload_memalign(&memory, alignment, size) ? (void *)0 : memory;
}
__OFFLOAD_INLINE void _mm_free(const volatile void *memory) { __builtin_free((void *)memory); }

/* _Cilk_offload runs on the host, so its shared memory is the host's. */
#define _Offload_shared_malloc __builtin_malloc
#define _Offload_shared_free __builtin_free
#define _Offload_shared_aligned_malloc _mm_malloc
#define _Offload_shared_aligned_free _mm_free

#define _InterlockedIncrement(pointer) __sync_add_and_fetch((volatile int *)(pointer), 1)
#define _InterlockedDecrement(pointer) __sync_sub_and_fetch((volatile int *)(pointer), 1)
#define _InterlockedExchangeAdd(pointer, value) __sync_fetch_and_add((volatile int *)(pointer), value)
/* The card had these two in place of the pause instruction. */
#define _mm_delay_32(cycles) ((void)0)
#define _mm_delay_64(cycles) ((void)0)

#define __assume(condition) ((void)0)
#define __assume_aligned(pointer, alignment) ((void)0)
#define __forceinline __inline__
#define _Cilk_for for
#define _Cilk_spawn
#define _Cilk_sync
#define __pragma(words) _Pragma(#words)

#ifdef __cplusplus
}

namespace __offload {

/* An expression's value if it is a pointer or an array, and the size of what that points to. */
struct Other {
    template <class T> Other(const T &) {}
};
template <class T> struct Size { enum { value = sizeof(T) }; };
template <> struct Size<void> { enum { value = 1 }; };
template <> struct Size<const void> { enum { value = 1 }; };
template <class T> long long pointer(T *value) { return (long long)value; }
inline long long pointer(Other) { return 0; }
template <class T> long long is_pointer(T *) { return 1; }
inline long long is_pointer(Other) { return 0; }
template <class T> long long element(T *) { return Size<T>::value; }
inline long long element(Other) { return 0; }

/* A region works on its own copy of a number or a pointer, which the optimiser can keep in a
   register, and on a reference to anything else. */
template <class T, bool = __is_class(T) || __is_union(T)> struct Local { typedef T type; };
template <class T> struct Local<T, true> { typedef T &type; };
template <class T, __SIZE_TYPE__ N> struct Local<T[N], false> { typedef T (&type)[N]; };

/* Registers one instance of a region when the device code is loaded. A region is a lambda that
   captures at most `this`, so the first word of its argument can stand for the closure. */
template <class Site, class Lambda> struct Registration {
    static void run(void **at) { (*(Lambda *)at)(at); }
    static int add() {
        static __offload_symbol symbol = {Site::name(), Site::instance(), (void *)run, 0, 0};
        return __offload_register(&symbol);
    }
    static int done;
};
template <class Site, class Lambda>
int Registration<Site, Lambda>::done = Registration<Site, Lambda>::add();
template <class Site, class Lambda> void define(const Lambda &) {
    (void)*(volatile int *)&Registration<Site, Lambda>::done;
}

}  // namespace __offload
#endif

#endif
