// What generated code needs on the host and on the GPU alike. This file includes no header, because
// NVRTC has none, and the host's headers would take longer to compile than the source does.
#ifdef __CUDACC__
#define OFL_INLINE __device__ inline
#define OFL_INFINITY __int_as_float(0x7f800000)
#else
#define OFL_INLINE inline
#define OFL_INFINITY __builtin_inff()
#endif

namespace ofl {

using Size = decltype(sizeof 0);

template <class T> struct Strip { using Type = T; };
template <class T> struct Strip<T &> : Strip<T> {};
template <class T> struct Strip<const T> { using Type = T; };
template <class T> struct Strip<volatile T> { using Type = T; };
template <class T> using Plain = typename Strip<T>::Type;
template <class T> constexpr bool is_array = false;
template <class T, Size N> constexpr bool is_array<T[N]> = true;
template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_real = T(0.5) != T(0) && T(0.5) != T(1);

// An address that converts to any pointer type, as void * does in C.
struct Any {
    void *at;
    template <class T> OFL_INLINE operator T *() const { return (T *)at; }
};

template <class T> OFL_INLINE void assign(T &to, const T &from) { to = from; }
template <class T, Size N> OFL_INLINE void assign(T (&to)[N], const T (&from)[N]) {
    for (Size i = 0; i < N; i++) assign(to[i], from[i]);
}

// A private copy of a variable, which may be an array.
template <class T> struct Box {
    Plain<T> value;
    OFL_INLINE Box() {}
    OFL_INLINE explicit Box(const Plain<T> &from) { assign(value, from); }
};

template <class T, int Rank> struct Rows;

// A parameter that points to rows of variable length, before their length is known.
struct Flat {
    void *at;
    OFL_INLINE Flat(const void *at) : at((void *)at) {}
    OFL_INLINE Flat(Any any) : at(any.at) {}
    template <class T, int Rank> OFL_INLINE Flat(Rows<T, Rank> rows) : at((void *)rows.at) {}
};

// C's `T (*)[n]...`, with Rank extents.
template <class T, int Rank> struct Rows {
    T *at;
    long long extent[Rank];
    Rows() = default;
    template <class... N> OFL_INLINE Rows(Flat flat, N... n) : at((T *)flat.at), extent{n...} {}
    OFL_INLINE Rows operator+(long long i) const {
        Rows moved = *this;
        for (int d = 0; d < Rank; d++) i *= extent[d];
        moved.at += i;
        return moved;
    }
    OFL_INLINE auto operator[](long long i) const {
        if constexpr (Rank == 1) {
            return at + i * extent[0];
        } else {
            Rows<T, Rank - 1> row;
            row.at = (*this + i).at;
            for (int d = 1; d < Rank; d++) row.extent[d - 1] = extent[d];
            return row;
        }
    }
    OFL_INLINE auto operator*() const { return (*this)[0]; }
    template <class U> OFL_INLINE explicit operator U *() const { return (U *)at; }
};

// These treat pointers and `Rows` alike.
template <class T> OFL_INLINE const void *address(T *at) { return (const void *)at; }
template <class T> OFL_INLINE T *rebased(T *, void *at) { return (T *)at; }
template <class T> OFL_INLINE Size row_size(T *) { return sizeof(T); }
template <class T, int Rank> OFL_INLINE const void *address(const Rows<T, Rank> &rows) {
    return rows.at;
}
template <class T, int Rank> OFL_INLINE Rows<T, Rank> rebased(Rows<T, Rank> rows, void *at) {
    return rows.at = (T *)at, rows;
}
template <class T, int Rank> OFL_INLINE Size row_size(const Rows<T, Rank> &rows) {
    return ((rows + 1).at - rows.at) * sizeof(T);
}

template <class T> OFL_INLINE T greatest() {
    if constexpr (is_real<T>) return OFL_INFINITY;
    else return T(-1) > 0 ? T(-1) : T((1ull << (8 * sizeof(T) - 1)) - 1);
}
template <class T> OFL_INLINE T least() {
    if constexpr (is_real<T>) return -greatest<T>();
    else return T(-1) > 0 ? T(0) : T(-greatest<T>() - 1);
}

#define OFL_OPERATION(name, result, start)                                                  \
    struct name {                                                                           \
        template <class A, class B> OFL_INLINE auto operator()(A a, B b) const {            \
            return result;                                                                  \
        }                                                                                   \
        template <class T> static OFL_INLINE T identity(const T &) { return start; }        \
    };
OFL_OPERATION(Add, a + b, 0)
OFL_OPERATION(Subtract, a - b, 0)
OFL_OPERATION(Multiply, a * b, 1)
OFL_OPERATION(Min, b < a ? b : a, greatest<T>())
OFL_OPERATION(Max, a < b ? b : a, least<T>())
// As `fmin` and `fmax` do, these two pass over a NaN.
OFL_OPERATION(Least, b < a || a != a ? b : a, OFL_INFINITY * 0)
OFL_OPERATION(Greatest, a < b || a != a ? b : a, OFL_INFINITY * 0)
OFL_OPERATION(Store, b, 0)
OFL_OPERATION(Divide, a / b, 1)
OFL_OPERATION(Remainder, a % b, 0)
OFL_OPERATION(ShiftLeft, a << b, 0)
OFL_OPERATION(ShiftRight, a >> b, 0)
OFL_OPERATION(BitAnd, a & b, T(-1))
OFL_OPERATION(BitOr, a | b, 0)
OFL_OPERATION(BitXor, a ^ b, 0)
OFL_OPERATION(And, a && b, 1)
OFL_OPERATION(Or, a || b, 0)

template <class Operation> struct Reversed {
    template <class A, class B> OFL_INLINE auto operator()(A a, B b) const { return Operation()(b, a); }
};

// Passes a variable that lives on the device to a kernel. The value is in `known` if the host has
// it, and otherwise the kernel reads it from `at`.
template <class T> struct Latest {
    const T *at;
    T known;
};
template <class T> struct Whole {
    const T *at;
};
template <class T> OFL_INLINE const T &value(const T &given) { return given; }
template <class T> OFL_INLINE T value(const Latest<T> &given) {
    return given.at ? *given.at : given.known;
}
template <class T> OFL_INLINE const T &value(const Whole<T> &given) { return *given.at; }

// The iterations of up to three nested loops, outermost first.
struct Nest {
    long long first[3], step[3], count[3];
    // One thread runs `chunk` neighbouring iterations of the loop `chunked`.
    long long chunk, chunked;
};

constexpr int default_threads = OFL_THREADS;

enum Comparison { Below, AtMost, Above, AtLeast, Unequal };

template <class T> OFL_INLINE bool passes(T index, Comparison test, T bound) {
    if (test == Unequal) return index != bound;
    return (index == bound && (test == AtMost || test == AtLeast)) ||
           (test == Below || test == AtMost ? index < bound : index > bound);
}

// How often a counted loop runs, by C's rules for its types, or -1 if its index would wrap round.
// The step is changed to the signed amount by which the index really moves.
template <class Index, class Bound>
OFL_INLINE long long trips(Index first, Comparison test, Bound limit, long long &step) {
    using Both = decltype(first + limit);
    using Word = unsigned long long;
    constexpr int unused_bits = 64 - 8 * sizeof(Index);
    step = (long long)((Word)step << unused_bits) >> unused_bits;
    Both start = first, bound = limit;
    if (!passes(start, test, bound)) return 0;
    bool rises = test == Unequal ? start < bound : test == Below || test == AtMost;
    if (!step || rises != (step > 0)) return -1;
    Word last, stride = rises ? step : 0 - (Word)step;  // `last` is the furthest value that passes.
    if constexpr (is_real<Both>) {
        Both exact = sizeof(Both) == 4 ? 1 << 23 : 1ll << 52;
        if (!(-exact < start && start < exact && -exact < bound && bound < exact)) return -1;
        long long edge = (long long)bound;
        last = passes(Both(edge), test, bound) ? edge : rises ? edge - 1 : edge + 1;
    } else {
        last = (Word)bound + (test == AtMost || test == AtLeast ? 0 : rises ? -1 : 1);
    }
    Word from = is_real<Both> ? (Word)first : (Word)start;
    Word count = (rises ? last - from : from - last) / stride + 1;
    Word room = rises ? (Word)greatest<Index>() - (Word)first : (Word)first - (Word)least<Index>();
    if (!count || count > room / stride || count >> 62) return -1;
    return passes(Both(Index((Word)first + count * step)), test, bound) ? -1 : count;
}

// The iterations of a loop that one thread of a team runs. With no chunk size it has one stretch,
// and the first threads have one iteration more than the rest.
struct Share {
    long long count, chunk, width, at, end;
    OFL_INLINE Share(long long count, long long chunk, int thread, int width)
        : count(count), chunk(chunk), width(width) {
        long long each = count / width, extra = count % width;
        at = chunk > 0 ? thread * chunk : thread * each + (thread < extra ? thread : extra);
        end = at + (chunk > 0 ? chunk : each + (thread < extra));
    }
    OFL_INLINE bool has_more() const { return at < end && at < count; }
    OFL_INLINE void advance() {
        if (++at == end && chunk > 0) at += (width - 1) * chunk, end = at + chunk;
    }
};

// Memory of which each thread of a kernel has `size` bytes.
struct Slab {
    char *at;
    Size size;
};

// The argument of the kernel that stores a few bytes.
struct Poke {
    char *to;
    Size size;
    char bytes[240];
};

}  // namespace ofl
