/* Cilk's simple reducers. With one worker, a reducer has one view. */
#ifndef OFFLOAD_CILK_REDUCER_H
#define OFFLOAD_CILK_REDUCER_H
#pragma GCC system_header

#ifdef __cplusplus
extern "C++" {
namespace cilk {

/* The view of an operator such as +, whose identity is `_Identity`. */
template <class _Tp, int _Identity> class __op_view {
    _Tp __value;

public:
    typedef _Tp value_type;
    __op_view() : __value(_Identity) {}
    explicit __op_view(const _Tp &__first) : __value(__first) {}
    const _Tp &get_value() const { return __value; }
    void set_value(const _Tp &__new) { __value = __new; }
    operator const _Tp &() const { return __value; }
    void operator=(const _Tp &__new) { __value = __new; }
    void operator+=(const _Tp &__other) { __value += __other; }
    void operator-=(const _Tp &__other) { __value -= __other; }
    void operator*=(const _Tp &__other) { __value *= __other; }
    void operator&=(const _Tp &__other) { __value &= __other; }
    void operator|=(const _Tp &__other) { __value |= __other; }
    void operator^=(const _Tp &__other) { __value ^= __other; }
    void operator++() { ++__value; }
    void operator--() { --__value; }
    void operator++(int) { ++__value; }
    void operator--(int) { --__value; }
};

/* The view of a least or a greatest value, which has none until it is given one. */
template <class _Tp> class __extreme_view {
    _Tp __value;
    bool __is_set;

public:
    typedef _Tp value_type;
    __extreme_view() : __value(), __is_set(false) {}
    explicit __extreme_view(const _Tp &__first) : __value(__first), __is_set(true) {}
    const _Tp &get_value() const { return __value; }
    bool is_set() const { return __is_set; }
    void set_value(const _Tp &__new) { __value = __new, __is_set = true; }
    void calc_max(const _Tp &__new) { if (!__is_set || __value < __new) set_value(__new); }
    void calc_min(const _Tp &__new) { if (!__is_set || __new < __value) set_value(__new); }
};

template <class _View> struct reducer : _View {
    reducer() {}
    explicit reducer(const typename _View::value_type &__first) : _View(__first) {}
    using _View::operator=;
    _View &view() { return *this; }
    _View &operator*() { return *this; }
    _View *operator->() { return this; }
};

template <class _Tp> using op_add = __op_view<_Tp, 0>;
template <class _Tp> using op_mul = __op_view<_Tp, 1>;
template <class _Tp> using op_and = __op_view<_Tp, -1>;
template <class _Tp> using op_or = __op_view<_Tp, 0>;
template <class _Tp> using op_xor = __op_view<_Tp, 0>;
template <class _Tp> using op_max = __extreme_view<_Tp>;
template <class _Tp> using op_min = __extreme_view<_Tp>;

template <class _Tp> using reducer_opadd = reducer<op_add<_Tp> >;
template <class _Tp> using reducer_opand = reducer<op_and<_Tp> >;
template <class _Tp> using reducer_opor = reducer<op_or<_Tp> >;
template <class _Tp> using reducer_opxor = reducer<op_xor<_Tp> >;
template <class _Tp> using reducer_max = reducer<op_max<_Tp> >;
template <class _Tp> using reducer_min = reducer<op_min<_Tp> >;

}  // namespace cilk
}
#endif

#define CILK_C_REDUCER_OPADD(name, type_name, first) struct { __OFFLOAD_CILK_##type_name value; } name = {first}
#define CILK_C_REGISTER_REDUCER(name) ((void)0)
#define CILK_C_UNREGISTER_REDUCER(name) ((void)0)
#define REDUCER_VIEW(name) ((name).value)
#define __OFFLOAD_CILK_int int
#define __OFFLOAD_CILK_uint unsigned
#define __OFFLOAD_CILK_unsigned unsigned
#define __OFFLOAD_CILK_long long
#define __OFFLOAD_CILK_ulong unsigned long
#define __OFFLOAD_CILK_longlong long long
#define __OFFLOAD_CILK_ulonglong unsigned long long
#define __OFFLOAD_CILK_float float
#define __OFFLOAD_CILK_double double

#endif
