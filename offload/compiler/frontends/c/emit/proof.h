// The last step of a proof of independence, which needs the real pointers and strides.
// planning/independence.py explains the views. The tests are those of the compiler's driver.h.
namespace ofl {

struct Axis {
    long long stride, low, high;  // The stride counts elements.
};

template <class... Rest> long long lowest(long long one, Rest... rest) {
    ((one = rest < one ? rest : one), ...);
    return one;
}
template <class... Rest> long long highest(long long one, Rest... rest) {
    return -lowest(-one, -rest...);
}

// The innermost elements of what a pointer leads to.
template <class T> struct Element { static constexpr int size = sizeof(T); };
template <class T, Size N> struct Element<T[N]> : Element<T> {};
template <class T> constexpr int element_size(T *) { return Element<T>::size; }
template <class T, int Rank> constexpr int element_size(const Rows<T, Rank> &) { return sizeof(T); }
template <class T> T *first_element(T *at) { return at; }
template <class T, Size N> auto first_element(T (*at)[N]) { return first_element(&**at); }
template <class T, int Rank> T *first_element(const Rows<T, Rank> &rows) { return rows.at; }

// The elements that a nest touches in one array.
struct View {
    static constexpr int most_axes = 8;
    const char *base;
    int size, axes;
    i8 given[1 + 2 * most_axes];  // These are the address, the shape and the strides in bytes.
    i8 low, high;

    // With a negative `axes`, any part of the array's block may be touched.
    OFL_ONCE View(const void *at, int size, int axes, const Axis *axis)
        : base((const char *)at), size(size), axes(axes) {
        given[0] = (i8)at;
        for (int i = 0; i < axes; i++) {
            given[0] += axis[i].low * axis[i].stride * size;
            given[1 + i] = axis[i].high < axis[i].low ? 0 : axis[i].high - axis[i].low + 1;
            given[1 + axes + i] = axis[i].stride * size;
        }
        low = 0, high = at ? ~0ull >> 1 : 0;
        if (axes >= 0) of_span(given, axes, size, &low, &high);
        // A range may overrun its array, where the code guards against that.
        Block *block = OFL_POINTS_BACKWARDS ? nullptr : find(at);
        if (!block || (block->at == base && find(base - 1) && high <= (i8)at)) return;
        if (low < (i8)block->at) low = (i8)block->at;
        if (high > (i8)(block->at + block->size)) high = (i8)(block->at + block->size);
    }

    OFL_ONCE bool is_distinct() const { return of_distinct(given, axes, size); }

    // With `may_coincide`, both are indexed alike, so they may also be the very same elements.
    OFL_ONCE bool avoids(const View &other, bool may_coincide) const {
        if (may_coincide && base == other.base && size == other.size) return true;
        return high <= other.low || other.high <= low;
    }
};

}  // namespace ofl
