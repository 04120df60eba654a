// Launches kernels through the backend's launcher, and is the driver's entry from Python.
namespace ofl {

struct Instance {
    const char *signature;  // The signature of `ofl_number_of`, which spells out the kernel's type.
    Instance *earlier;
    int number;
};
static Instance *instances;

}  // namespace ofl

// This function is outside any namespace, so that the compiler spells the kernel's type with all of
// its namespaces.
template <class Kernel> int ofl_number_of() {
    using ofl::instances;
    static ofl::Instance instance;
    instance = {__PRETTY_FUNCTION__, instances, instances ? instances->number + 1 : 0};
    return (instances = &instance)->number;
}

namespace ofl {

// Each kernel's number is set when the library loads.
template <class Kernel> const int number = ofl_number_of<Kernel>();

OFL_EXPORT const char *ofl_instance(int number) {
    for (Instance *each = instances; each; each = each->earlier)
        if (each->number == number) return each->signature;
    return nullptr;
}

// This is the header of a driver's state, as compiler/emit/state.py lays it out.
static thread_local i8 *state;
// The table of kernels starts with these, and goes on with the instances.
enum { PokeKernel, GlobalsKernel, FirstInstance };

inline void check(int status) {
    if (status) tell(Refused, status);
}

// Counts the iterations of one loop of a nest, and says whether a kernel has any to run.
template <class Index, class Bound>
bool enter(Nest &nest, int axis, Index first, Comparison test, Bound bound, long long step) {
    long long count = trips(first, test, bound, step);
    nest.first[axis] = first, nest.step[axis] = step, nest.count[axis] = count > 0 ? count : 0;
    return count > 0;
}

// The threads that run a nest. A loop that is not parallel runs in order in each thread.
struct Grid {
    Nest &nest;
    bool parallel[3] = {};
    long long most_threads = 1ll << 40;
    long long blocks[3] = {1, 1, 1}, block[3] = {1, 1, 1};  // Axis 2 is CUDA's x.

    long long wanted(int axis) const {
        long long chunk = axis == nest.chunked ? nest.chunk : 1;
        return parallel[axis] ? (nest.count[axis] + chunk - 1) / chunk : 1;
    }
    double threads() const { return (double)wanted(0) * wanted(1) * wanted(2); }
    double iterations() const { return (double)nest.count[0] * nest.count[1] * nest.count[2]; }
    long long size() const { return blocks[0] * blocks[1] * blocks[2] * block[0] * block[1] * block[2]; }

    // Lets each thread run `chunk` neighbouring iterations in order, as a schedule promises.
    void spread_chunks(int axis, long long chunk) {
        if (!parallel[axis]) parallel[axis] = true, nest.chunked = axis, nest.chunk = chunk;
    }

    void keep_scratch_within_bounds(long long bytes) {
        long long room = (1 << 28) / (bytes > 0 ? bytes : 1);
        most_threads = lowest(most_threads, highest(room, 1));
    }

    OFL_ONCE void shape(bool reduces) {
        // Small blocks spread a short loop over more of the GPU. In a long loop, each thread takes
        // four iterations, and so spends less of its time starting up.
        long long room = threads() < 1 << 15 ? 64 : 256;
        while (room > most_threads) room /= 2;
        // Each block of a reduction ends with an atomic update, so threads take several iterations.
        long long left = lowest(reduces ? 2048 : (1ll << 31) - 1, most_threads / room);
        for (int axis = 2; axis >= 0; axis--) {
            // Rows in the same block find their neighbours in that block's cache.
            long long most = axis == 0 || (axis == 2 && wanted(1) >= 4) ? 64 : 256;
            for (; block[axis] < wanted(axis) && block[axis] < most && room > 1; room /= 2)
                block[axis] *= 2;
            long long span = block[axis] * (axis == 2 && threads() >= 1 << 22 ? 4 : 1);
            blocks[axis] = lowest((wanted(axis) + span - 1) / span, left, axis == 2 ? left : 65535);
            left /= blocks[axis];
        }
    }

    // Gives a team exactly its number of threads. They go their own ways, so blocks are small.
    void shape_team() {
        while (block[2] < 32 && team.size % (2 * block[2]) == 0 &&
               team.size / block[2] > 8 * costs.processors)
            block[2] *= 2;
        blocks[2] = team.size / block[2];
    }

    OFL_ONCE void launch(int number, const void *argument) const {
        void *kernel = ((void **)state[OF_KERNEL_TABLE])[number], *arguments[] = {(void *)argument};
        check(((Launcher *)state[OF_LAUNCH])(kernel, blocks[2], blocks[1], blocks[0], block[2],
                                             block[1], block[0], 0, (void *)state[OF_STREAM],
                                             arguments, nullptr));
    }

    template <class Kernel> void launch(const Kernel &kernel, const Uses &uses) const {
        hand_over(uses);
        launch(FirstInstance + number<Kernel>, &kernel);
    }
};

// The memory that the threads of one launch divide among themselves.
struct Slabs {
    Size each;
    Scratch all;
    Slabs(const Grid &grid, long long bytes)
        : each((highest(bytes, 0) + 15) / 16 * 16), all(grid.size() * each) {}
    operator Slab() const { return {(char *)all.at, each}; }
};

inline void poke(const Poke &bytes) {
    Nest nest;
    Grid{nest}.launch(PokeKernel, &bytes);
}

inline void fill_on_device(void *to, int byte, Size size) {
    check(((Filler *)state[OF_FILL])((i8)to, byte, size, (void *)state[OF_STREAM]));
}

// Has the device write the address and the size of each global to `table`.
OFL_EXPORT void ofl_find_globals(Service python, i8 *header, void *table) {
    service = python, state = header;
    try {
        Nest nest;
        Grid{nest}.launch(GlobalsKernel, &table);
    } catch (Stopped) {
    }
}

// `spans` holds an address and a size for each block, and `globals` the address of each global.
OFL_EXPORT void ofl_call(Service python, void **at, void *result, i8 *header, double host_cost,
                         const Size *spans, int span_count, const Size *globals) {
    service = python, state = header;
    costs = {host_cost, state[OF_PROCESSORS], state[OF_MAY_WAIT] != 0};
    memory.count = memory.has_waited = memory.is_native = 0;
    memory.globals = globals;
    memory.epoch++;
    start_teams();
    try {
        for (int i = 0; i < span_count; i++) add_block((void *)spans[2 * i], spans[2 * i + 1]);
        lib::user::ofl_body(at, result);
        for (Block &block : memory)
            if (!block.is_free) write_back(block);
    } catch (Stopped) {
    }
    for (Block &block : memory) {
        if (block.is_free) give_back(block);
        if (block.owns_mirror) __builtin_free(block.mirror);
    }
    __builtin_free(memory.blocks);
    memory.blocks = nullptr, memory.capacity = 0;
}

}  // namespace ofl
