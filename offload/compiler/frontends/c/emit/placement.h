// Decides by cost, in nanoseconds, which side runs a statement. The figures are rough: they only
// have to tell apart ways that differ several times over.
//
// A statement runs on the side that has its data, even if the other side would be quicker. The time
// lost in that way is added up as the data's regret. Once that exceeds the cost of moving the data
// there and back, the statement changes sides. So data never bounces for a small gain, and a long
// run of statements ends up where it is quickest.
namespace ofl {

constexpr double launch_cost = 4000, wait_cost = 100000, byte_cost = 0.12;
// These are for one unit of work in one GPU thread, and in one multiprocessor.
constexpr double thread_cost = 6, processor_cost = 0.04;
constexpr double paged_slowdown = 4;  // Code that goes through `get` and `put` is this much slower.
constexpr double retry_cost = 200;    // This is for each atomic update that threads queue up for.
constexpr double longest_detour = 1e7;

// What became of a statement that may be a kernel.
enum Way { Launched, Dearer, Impossible };

struct Costs {
    double host;  // One unit of work on the host takes this long.
    long long processors;
    bool may_wait;
};
static thread_local Costs costs;

// What it would cost to give all the data of some work to one side or the other.
struct Residence {
    double to_host = 0, to_device = 0;
    double to_native = 0;  // This also counts writing back all that native code may have changed.
    bool is_in_use = false;  // The host has used data that the work writes, since the GPU last did.
    Block *largest = nullptr;

    OFL_ONCE explicit Residence(const Uses &uses) {
        each_block(uses, [&](Block &block, bool writes) {
            Size current = block.bytes_in(block.current), dirty = block.bytes_in(block.dirty);
            if (!block.is_blank) to_host += byte_cost * (block.size - current);
            // A kernel that writes a block also costs the host its copy.
            to_device += byte_cost * (writes ? current : dirty);
            if (writes) to_native += byte_cost * (block.size - dirty);
            is_in_use |= writes && block.current && block.size > sizeof(long long);
            if (!largest || block.size > largest->size) largest = &block;
        });
        to_native += to_host;
        if (to_host) to_host += wait_cost;
    }
};

// Whether some work is so small that nothing about the GPU needs to be worked out.
OFL_ONCE bool stays_on_host(double work, const Uses &uses) {
    bool may_wait = costs.may_wait || memory.has_waited;
    if (!may_wait || work * costs.host >= launch_cost) return false;
    Residence data(uses);
    return !data.to_host || data.is_in_use;
}

OFL_ONCE bool prefers_device(double work, double threads, double retries, const Uses &uses) {
    double spread = work * thread_cost / threads, full = work * processor_cost / costs.processors;
    double device = launch_cost + (spread > full ? spread : full) + retries * retry_cost;
    double host = work * costs.host, loss = host < device ? device - host : host - device;
    if (!costs.may_wait && !memory.has_waited && device < host + longest_detour) return true;
    Residence data(uses);
    bool is_there = data.to_device <= data.to_host, is_quicker = device <= host;
    if (!data.largest) return is_quicker;
    double &regret = data.largest->regret;
    if (is_there != is_quicker) {
        regret += loss;
        if (regret <= 2 * __builtin_fabs(data.to_device - data.to_host)) return is_there;
    }
    regret = 0;
    return is_quicker;
}

// Whether a statement should run as native code. `kernel_work` is that of the largest kernel that
// it holds, or 0 if it holds none. `is_forced` says that the statement itself is no kernel.
OFL_ONCE bool prefers_native(double work, double kernel_work, bool is_forced, const Uses &uses) {
    double host = work * costs.host, gain = host * (paged_slowdown - 1);
    if (host < 20 || kernel_work * costs.host > launch_cost || !are_known(uses)) return false;
    Residence data(uses);
    if (kernel_work && data.to_host) {
        if (!costs.may_wait && !memory.has_waited) return false;
        gain = work / kernel_work * launch_cost - host - data.to_host;
    }
    if (gain < data.to_native) return false;
    if (is_forced) each_block(uses, [](Block &block, bool) { block.regret = 0; });
    return true;
}

inline double trips_or_none(long long count) { return count > 0 ? count : 0; }

// A copy or a fill moves this many bytes in one unit of work.
constexpr double bytes_in_unit = 2;

OFL_ONCE void copy(void *to, const void *from, Size size) {
    if (!size) return;
    Use ends[] = {{to, true, true}, {from, false, true}};
    if (memory.is_native) {
        __builtin_memmove(to, from, size);
    } else if (prefers_device(size / bytes_in_unit, size, 0, {ends, 2})) {
        hand_over({ends, 2});
        tell(Copy, to, from, size);
    } else {
        const char *source = touch(from, size, false, false);
        __builtin_memmove(touch(to, size, true, false), source, size);
    }
}

OFL_ONCE void fill(void *to, int byte, Size size) {
    if (!size) return;
    Use use = {to, true, true};
    if (memory.is_native) {
        __builtin_memset(to, byte, size);
    } else if (prefers_device(size / bytes_in_unit, size, 0, {&use, 1})) {
        hand_over({&use, 1});
        fill_on_device(to, byte, size);
    } else {
        __builtin_memset(touch(to, size, true, false), byte, size);
    }
}

}  // namespace ofl
