/* What Intel's compilers declared with no header, and what the rewritten directives call.

   `offload cc` includes this file before every source. It includes no header itself, because the
   source may yet define a feature macro such as _GNU_SOURCE. Its own names are reserved ones,
   because the command line may define any other as a macro. */
#ifndef OFFLOAD_INTEL_H
#define OFFLOAD_INTEL_H
#pragma GCC system_header

#ifdef __cplusplus
extern "C" {
#endif

#define __OFFLOAD_INLINE static __inline__ __attribute__((__unused__))
#define __OFFLOAD_HIDDEN __attribute__((__visibility__("hidden")))

enum { __offload_zero };

/* A global variable or a region, which a constructor adds to its module's list. */
struct __offload_symbol {
    const char *__name;
    const char *__instance;
    const volatile void *__address;
    __SIZE_TYPE__ __size;
    struct __offload_symbol *__next;
};
extern __OFFLOAD_HIDDEN struct __offload_symbol *__offload_symbols;

__OFFLOAD_INLINE int __offload_register(struct __offload_symbol *__symbol) {
    __symbol->__next = __offload_symbols;
    __offload_symbols = __symbol;
    return 1;
}

/* Carries out a directive. Returns whether the host has to run its region instead. */
__OFFLOAD_HIDDEN int __offload_issue(const char *__description, const char *__instance,
                                     const long long *__words, __SIZE_TYPE__ __size);

/* Device code calls this where only the card could have gone on. */
__OFFLOAD_HIDDEN void __offload_needs_the_card(const char *__file, int __line);

#ifdef __INTEL_OFFLOAD
__OFFLOAD_HIDDEN long long __offload_query(const char *__name, long long __first, long long __second);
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
__OFFLOAD_INLINE int _Offload_signaled(int __device, const volatile void *__tag) {
    return (int)__offload_query("signaled", __device, (long long)__tag);
}
__OFFLOAD_INLINE void _Offload_report(int __on) { __offload_query("report", __on, 0); }
__OFFLOAD_INLINE _Offload_stream _Offload_stream_create(int __device, int __cpus) {
    return __offload_query("stream_create", __device, __cpus);
}
__OFFLOAD_INLINE int _Offload_stream_destroy(int __device, _Offload_stream __stream) {
    return (int)__offload_query("stream_destroy", __device, __stream);
}
__OFFLOAD_INLINE int _Offload_stream_delete(_Offload_stream __stream) {
    return _Offload_stream_destroy(-1, __stream);
}
__OFFLOAD_INLINE int _Offload_stream_completed(int __device, _Offload_stream __stream) {
    return (int)__offload_query("stream_completed", __device, __stream);
}
__OFFLOAD_INLINE int _Offload_stream_is_empty(_Offload_stream __stream) {
    return _Offload_stream_completed(-1, __stream);
}
__OFFLOAD_INLINE int _Offload_device_streams_completed(int __device) {
    return _Offload_stream_completed(__device, 0);
}

/* GCC's intrinsic headers skip their own _mm_malloc when this guard is defined. */
#define _MM_MALLOC_H_INCLUDED
int __offload_memalign(void **, __SIZE_TYPE__, __SIZE_TYPE__) __asm__("posix_memalign");
__OFFLOAD_INLINE void *_mm_malloc(__SIZE_TYPE__ __size, __SIZE_TYPE__ __alignment) {
    void *__memory;
    if (__alignment < sizeof __memory) __alignment = sizeof __memory;
    return __offload_memalign(&__memory, __alignment, __size) ? (void *)0 : __memory;
}
__OFFLOAD_INLINE void _mm_free(const volatile void *__memory) { __builtin_free((void *)__memory); }

/* Device code on the CPU is in the host's process, so all of the heap is shared. */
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
__OFFLOAD_INLINE void __offload_prefetch(const volatile void *__memory, int __hint) {
    __builtin_prefetch((const void *)__memory);
}
/* These were hints to the card's caches. */
#define _mm_clevict(pointer, level) ((void)(pointer))
#define _mm_vprefetch1(pointer, hint) ((void)(pointer))
#define _mm_vprefetch2(pointer, hint) ((void)(pointer))

#define __memory_barrier() __asm__ __volatile__("" ::: "memory")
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
struct _Other {
    template <class _Tp> _Other(const _Tp &) {}
};
template <class _Tp> struct _Size { enum { __value = sizeof(_Tp) }; };
template <> struct _Size<void> { enum { __value = 1 }; };
template <> struct _Size<const void> { enum { __value = 1 }; };
template <class _Tp> long long __pointer(_Tp *__value) { return (long long)__value; }
inline long long __pointer(_Other) { return 0; }
template <class _Tp> long long __is_pointer(_Tp *) { return 1; }
inline long long __is_pointer(_Other) { return 0; }
template <class _Tp> long long __element(_Tp *) { return _Size<_Tp>::__value; }
inline long long __element(_Other) { return 0; }

/* A region works on its own copy of a number or a pointer, which the optimiser can keep in a
   register, and on a reference to anything else. */
template <class _Tp, bool = __is_class(_Tp) || __is_union(_Tp)> struct _Local { typedef _Tp __type; };
template <class _Tp> struct _Local<_Tp, true> { typedef _Tp &__type; };
template <class _Tp, __SIZE_TYPE__ _Nm> struct _Local<_Tp[_Nm], false> { typedef _Tp (&__type)[_Nm]; };

/* Registers one instance of a region when the device code is loaded. A region is a lambda that
   captures at most `this`, so the first word of its argument can stand for the closure. */
template <class _Site, class _Lambda> struct _Registration {
    static void __run(void **__at) { (*(_Lambda *)__at)(__at); }
    static int __add() {
        static __offload_symbol __symbol = {_Site::__name(), _Site::__instance(), (void *)__run, 0, 0};
        return __offload_register(&__symbol);
    }
    static int __done;
};
template <class _Site, class _Lambda>
int _Registration<_Site, _Lambda>::__done = _Registration<_Site, _Lambda>::__add();
template <class _Site, class _Lambda> void __define(const _Lambda &) {
    (void)*(volatile int *)&_Registration<_Site, _Lambda>::__done;
}

/* This gives the type that `auto` would. */
template <class _Tp> _Tp __value(_Tp);

/* The address of any value, which for a temporary is good until its full expression ends. */
template <class _Tp> struct _Plain { typedef _Tp __type; };
template <class _Tp> struct _Plain<_Tp &> { typedef _Tp __type; };
template <class _Tp> typename _Plain<_Tp>::__type *__address(_Tp &&__value) {
    return __builtin_addressof(__value);
}

/* A call after _Cilk_offload. The device runs its closure, and the host takes its result. */
template <class _Closure, class _Result = decltype((*(_Closure *)0)())> struct _Call {
    struct _Box { _Result __value; };
    _Closure *__closure;
    _Box *__box;
    void __make() { __box = new _Box{(*__closure)()}; }
    _Result __result() { return static_cast<_Result &&>(__box->__value); }
    ~_Call() { delete __box; }
};
template <class _Closure> struct _Call<_Closure, void> {
    _Closure *__closure;
    void *__box;
    void __make() { (*__closure)(); }
    void __result() {}
};
template <class _Tp> void __run(unsigned long __call) { ((_Tp *)__call)->__make(); }

}  // namespace __offload
#endif

#endif
