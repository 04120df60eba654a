// Decides, at a launch, which loops of a nest may be spread over threads.
//
// A loop may be spread if no two iterations that differ in its index touch the same bytes, with at
// least one of them writing. Any other loop gets one thread, which runs it in order. So the answer
// changes only the shape of the launch, and one kernel serves every case.
namespace ofl {

enum Comparison { Below, AtMost, Above, AtLeast, Unequal };

// Counts the iterations of one loop, and says whether there are any.
template <class Bound>
OFL_ONCE bool enter(Nest &nest, int axis, long long first, Comparison test, Bound bound,
                    long long step) {
    bool rises = test == Unequal ? step > 0 : test == Below || test == AtMost;
    long long end = (long long)bound;  // `end` is the first index that fails the test.
    if (test == AtMost || test == AtLeast) end += rises ? 1 : -1;
    if (is_real<Bound> && (Bound)(long long)bound != bound) {
        long long below = (long long)__builtin_floor(bound);
        end = rises ? below + 1 : below;
    }
    long long distance = rises ? end - first : first - end, stride = rises ? step : -step;
    if (distance > 0 && stride <= 0) stop("a loop with step %d would never end", step);
    nest.first[axis] = first;
    nest.step[axis] = step;
    nest.count[axis] = distance > 0 ? (distance + stride - 1) / stride : 0;
    return distance > 0;
}

// Sets an index to the value that it has after its loop, unless an enclosing loop never ran.
template <class Index> void leave(const Nest &nest, int axis, Index &index) {
    for (int outer = 0; outer < axis; outer++)
        if (!nest.count[outer]) return;
    index = nest.first[axis] + nest.count[axis] * nest.step[axis];
}

// Fewer GPU threads than this are slower than the host, unless they have little to do.
constexpr int enough_threads = 256;

inline bool worth_launching(const Nest &nest, bool body_loops) {
    double iterations = (double)nest.count[0] * nest.count[1] * nest.count[2];
    return body_loops ? iterations >= enough_threads : worth_launching(iterations);
}

inline long long magnitude(long long n) { return n < 0 ? -n : n; }

struct Proof {
    // An access covers `size` bytes at `start` in the first iteration, and moves by `stride` with
    // each step of each loop.
    struct Access {
        long long start, size, stride[3];
        bool writes;
    };

    const Nest &nest;
    // A pragma declares the loops from `outermost` up to, but not including, `first_proved`
    // parallel.
    int outermost, first_proved;
    bool parallel[3];
    Access *accesses = nullptr;
    int count = 0;

    Proof(const Nest &nest, int depth, int declared)
        : nest(nest), outermost(3 - depth), first_proved(3 - depth + declared) {
        for (int axis = 0; axis < 3; axis++) parallel[axis] = axis >= outermost;
    }
    ~Proof() { __builtin_free(accesses); }

    bool is_declared() const { return first_proved > outermost; }

    bool allows_launch() const {
        double threads = 1, iterations = 1;
        for (int axis = 0; axis < 3; axis++) {
            iterations *= nest.count[axis];
            threads *= parallel[axis] ? nest.count[axis] : 1;
        }
        return threads == iterations || threads >= enough_threads;
    }

    // Records an access that is linear in the indices. `address` maps the three indices to a
    // pointer.
    template <class Address> void linear(bool writes, Address address) {
        auto call = [](const void *address, const long long *at) {
            return (long long)(*(const Address *)address)(at);
        };
        linear(writes, sizeof *address(nullptr), call, &address);
    }

    OFL_ONCE void linear(bool writes, long long size,
                         long long (*call)(const void *, const long long *), const void *address) {
        long long at[3] = {nest.first[0], nest.first[1], nest.first[2]};
        Access access = {call(address, at), size, {}, writes};
        long long last = access.start;
        for (int axis = outermost; axis < 3; axis++) {
            if (nest.count[axis] == 1) continue;
            at[axis] += nest.step[axis];
            access.stride[axis] = call(address, at) - access.start;
            at[axis] = nest.first[axis];
            last += access.stride[axis] * (nest.count[axis] - 1);
        }
        for (int axis = outermost; axis < 3; axis++)
            at[axis] += nest.step[axis] * (nest.count[axis] - 1);
        Block *block = find((void *)access.start);
        // The proof fails if an index wraps round, or if the access writes to a variable, which the
        // loop may have been given by value.
        if (last != call(address, at) || (writes && block && block->is_variable)) give_up();
        add(access);
    }

    // Records a variable that the loop reads. If each thread has its own copy (`is_own`), the
    // variable counts as written, so that no other access may touch it.
    template <class T> void object(T &place, bool is_own) {
        add({(long long)&place, sizeof place, {}, is_own}, false);
    }

    template <class T> void anywhere(const T &) {}
    template <class T, int Rank> void anywhere(const Rows<T, Rank> &rows) { anywhere(rows.at); }
    template <class T> void anywhere(T *const &pointer) {
        Block *block = find((const void *)pointer);
        if (block) add({(long long)block->at, (long long)block->size});
        else if (pointer) give_up();
    }

  private:
    void give_up() {
        for (int axis = first_proved; axis < 3; axis++) parallel[axis] = false;
    }

    OFL_ONCE void add(const Access &access, bool may_meet_itself = true) {
        Size bytes = (count + 1) * sizeof access;
        accesses = (Access *)or_stop(__builtin_realloc(accesses, bytes), bytes);
        accesses[count++] = access;
        for (int i = 0; i < count - !may_meet_itself; i++)
            if (access.writes || accesses[i].writes) compare(access, accesses[i]);
    }

    // Whether the bytes that two accesses cover, over the loops from `from` inwards, are disjoint.
    OFL_ONCE bool apart(const Access &a, const Access &b, int from) const {
        long long low[2] = {a.start, b.start}, high[2] = {a.start + a.size, b.start + b.size};
        for (int axis = from; axis < 3; axis++) {
            for (int i = 0; i < 2; i++) {
                long long reach = (i ? b : a).stride[axis] * (nest.count[axis] - 1);
                (reach < 0 ? low : high)[i] += reach;
            }
        }
        return high[0] <= low[1] || high[1] <= low[0];
    }

    void compare(const Access &a, const Access &b) {
        if (apart(a, b, 0)) return;
        for (int axis = 0; axis < first_proved; axis++)
            if (a.stride[axis] != b.stride[axis]) return give_up();
        // From here on, only iterations that agree in the declared loops need comparing.
        if (apart(a, b, first_proved)) return;
        for (int axis = first_proved; axis < 3; axis++)
            if (a.stride[axis] != b.stride[axis]) return give_up();
        int proved = 7 & ~((1 << first_proved) - 1);
        for (int axis = first_proved; axis < 3; axis++)
            if (nest.count[axis] > 1 && meet(a, b.size, b.start - a.start, proved, axis))
                parallel[axis] = false;
    }

    // Whether some steps in the loops of the bit set `axes` can move `a` onto the `size` bytes that
    // lie `gap` beyond it. The loop `moved` must take at least one step. The longest stride leaves
    // the fewest choices, so its loop is tried first.
    OFL_ONCE bool meet(const Access &a, long long size, long long gap, int axes, int moved) const {
        if (!axes) return -size < gap && gap < a.size;
        int axis = -1;
        for (int i = 0; i < 3; i++)
            if (axes >> i & 1 && (axis < 0 || magnitude(a.stride[i]) > magnitude(a.stride[axis])))
                axis = i;
        axes &= ~(1 << axis);
        long long stride = magnitude(a.stride[axis]), reach = a.size + size;
        if (!stride) return meet(a, size, gap, axes, moved);
        for (int i = 0; i < 3; i++)
            if (axes >> i & 1) reach += magnitude(a.stride[i]) * (nest.count[i] - 1);
        long long most = nest.count[axis] - 1;
        long long from = (gap - reach) / stride, to = (gap + reach) / stride;
        from = from < -most ? -most : from;
        to = to > most ? most : to;
        if (to - from > 16) return true;
        for (long long steps = from; steps <= to; steps++)
            if ((steps || axis != moved) && meet(a, size, gap - steps * stride, axes, moved))
                return true;
        return false;
    }
};

}  // namespace ofl
