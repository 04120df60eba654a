// Device memory as the driver's serial code sees it.
//
// Pointers hold device addresses. Each array, allocation and variable with a Home is a Block, which
// gets a mirror on the host when serial code first touches it. Pages are fetched on demand, and are
// written back before the next work on the device. That work makes the mirrors of all arrays stale.
// A variable's mirror becomes stale only if the work was given the variable's address, so reading a
// loop counter never costs a wait.

// Keeps one copy of a function. Inlining at every launch would double the time to compile.
#define OFL_ONCE __attribute__((noinline)) inline

namespace ofl {

constexpr Size page_size = 1 << 16;
enum Page : char { Stale, Clean, Dirty };

struct Block {
    char *at;
    Size size;
    bool is_variable, is_global;
    bool is_free;  // The block was freed, and is kept for the next allocation of its size.
    bool is_blank;  // The block holds nothing on the device that is worth fetching.
    bool has_clean, has_dirty;
    char *mirror;
    Page *pages;

    bool holds(const void *p) const { return Size((const char *)p - at) < size; }
    Size page_count() const { return (size + page_size - 1) / page_size; }
};

// The state of one call.
struct Memory {
    Block *blocks;
    Size count, capacity;
    int small_launches;  // How many small launches came in a row. See worth_launching.
    const Size *globals;

    Block *begin() { return blocks; }
    Block *end() { return blocks + count; }
};
static thread_local Memory memory;
constexpr int patience = 16;

inline void *or_stop(void *at, Size size) {
    if (!at) stop("the host has no room for %d bytes", size);
    return at;
}

OFL_ONCE Block &add_block(void *at, Size size) {
    if (memory.count == memory.capacity) {
        Size bytes = (2 * memory.count + 16) * sizeof(Block);
        memory.blocks = (Block *)or_stop(__builtin_realloc(memory.blocks, bytes), bytes);
        memory.capacity = bytes / sizeof(Block);
    }
    return memory.blocks[memory.count++] = Block{(char *)at, size};
}

inline Block *find(const void *p) {
    for (Block &block : memory)
        if (block.holds(p)) return &block;
    return nullptr;
}

inline void forget(Block &block) {
    if (block.has_clean) __builtin_memset(block.pages, Stale, block.page_count());
    block.has_clean = block.has_dirty = block.is_blank = false;
}

OFL_ONCE void write_back(Block &block) {
    for (Size page = 0; block.has_dirty && page < block.page_count(); page++) {
        Size start = page * page_size;
        for (; page < block.page_count() && block.pages[page] == Dirty; page++)
            block.pages[page] = Clean;
        Size end = page * page_size < block.size ? page * page_size : block.size;
        if (end <= start) continue;
        Poke poke = {block.at + start, end - start};
        if (poke.size > sizeof poke.bytes) {
            tell(Upload, poke.to, block.mirror + start, poke.size);
        } else {
            // A few bytes go as a kernel's argument, which never waits and which a graph can hold.
            __builtin_memcpy(poke.bytes, block.mirror + start, poke.size);
            tell(Launch, -1, &poke, sizeof poke, 1, 1, 1, 1, 1, 1);
        }
    }
    block.has_dirty = false;
}

// Writes back and invalidates the mirrors of the blocks that the next device work can reach.
// `bytes` holds the work's arguments, and is searched for the addresses of variables.
OFL_ONCE void hand_over(const void *bytes, Size size, bool reaches_all) {
    for (Block &block : memory) {
        bool reached = reaches_all || !block.is_variable;
        for (Size i = 0; !reached && i < size / sizeof(void *); i++)
            reached = block.holds(((void *const *)bytes)[i]);
        if (block.is_free) continue;
        if (reached || block.is_global) write_back(block);
        if (reached) forget(block);
    }
}

OFL_ONCE void load(Block &block, Size offset, Size size, bool writes) {
    if (!block.mirror) {
        Size bytes = block.size + block.page_count();
        block.mirror = (char *)or_stop(__builtin_calloc(bytes, 1), bytes);
        block.pages = (Page *)block.mirror + block.size;
    }
    for (Size page = offset / page_size; page * page_size < offset + size; page++) {
        Size start = page * page_size, left = block.size - start;
        if (block.pages[page] == Stale) {
            if (!block.is_blank) {
                tell(Download, block.mirror + start, block.at + start,
                     left < page_size ? left : page_size);
                if (!block.is_variable) memory.small_launches = patience;
            }
            block.pages[page] = Clean;
            block.has_clean = true;
        }
        if (writes) block.pages[page] = Dirty, block.has_dirty = true;
    }
}

// Returns the host address at which serial code may use the `size` bytes at device address `p`.
template <bool ThroughPointer> OFL_ONCE char *touch(const void *p, Size size, bool writes) {
    Block *block = find(p);
    if (!block && !ThroughPointer) return (char *)p;
    Size offset = block ? (const char *)p - block->at : 0, page = offset / page_size;
    if (!block || block->is_free || size > block->size - offset)
        stop("serial code in the C source used address %#x, which is in none of its arrays", (Size)p);
    if (!block->mirror || block->pages[page] < (writes ? Dirty : Clean) ||
        (offset + size - 1) / page_size != page)
        load(*block, offset, size, writes);
    return block->mirror + offset;
}

template <bool ThroughPointer = false, class T> const T &get(const T &place) {
    return *(const T *)touch<ThroughPointer>((const void *)&place, sizeof place, false);
}
template <bool ThroughPointer = false, class T> T &put(T &place) {
    return *(T *)touch<ThroughPointer>((const void *)&place, sizeof place, true);
}

OFL_ONCE bool is_stale(const void *p) {
    Block *block = find(p);
    if (!block || block->is_blank) return false;
    return !block->mirror || block->pages[((const char *)p - block->at) / page_size] == Stale;
}

// A variable's value for a kernel. If only the device has the value, the kernel gets its address,
// so the host does not wait.
template <class T> Latest<T> latest(const T &place) {
    if (is_stale(&place)) return {&place};
    return {nullptr, get(place)};
}
template <class T, Size N> Whole<T[N]> latest(const T (&place)[N]) { return {&place}; }
template <class T> T *latest(T *const &place) { return get(place); }

OFL_ONCE void *allocate(Size size) {
    size += !size;
    Block *found = nullptr;
    for (Block &block : memory)
        if (block.is_free && block.size == size) found = &block;
    if (!found) found = &add_block((void *)tell(Allocate, size), size);
    forget(*found);
    found->is_free = found->is_variable = false;
    found->is_blank = true;
    return found->at;
}

// Returns a block's memory to Python. Destructors call this function, so it must not throw.
inline void give_back(Block &block) {
    long long at = (long long)block.at;
    service(Release, &at, nullptr);
}

OFL_ONCE void release(void *at) {
    Block *block = find(at);
    if (!block) return;
    block->is_free = true;
    if (block->size <= page_size) return;
    give_back(*block);
    __builtin_free(block->mirror);
    *block = memory.blocks[--memory.count];
}

// A variable's place in device memory.
template <class T> struct Home {
    T *at;
    explicit Home(T &start) : at((T *)allocate(sizeof start)) {
        find((const void *)at)->is_variable = !is_array<Plain<T>>;
        __builtin_memcpy(touch<true>((const void *)at, sizeof start, true), (const void *)&start,
                         sizeof start);
    }
    ~Home() { release((void *)at); }
    T &place() { return *at; }
};

// A reference parameter of the entry function. When the call ends, the parameter's slot holds the
// address of the final value. That value stays on the device if the host has no current copy.
template <class T> struct Result {
    void *&slot, *given;
    Home<T> home;
    explicit Result(void *&slot) : slot(slot), given(slot), home(*(T *)slot) {
        slot = (void *)home.at;
    }
    ~Result() {
        if (is_stale(slot)) {
            home.at = nullptr;
        } else {
            __builtin_memcpy(given, find(slot)->mirror, sizeof(T));
            slot = given;
        }
    }
};

template <class T> T &global(T &, int number) { return *(T *)memory.globals[2 * number]; }

// A launch costs far more than a few stores, and pays only if it saves a wait. So a small piece of
// serial code goes to the device just after real work there, but stays on the host once the host
// has fetched array data or `patience` small launches have come in a row.
inline bool worth_launching(double iterations) {
    return iterations >= 1 << 16 || (memory.small_launches < patience && ++memory.small_launches);
}

OFL_ONCE void copy(void *to, const void *from, Size size) {
    const void *ends[] = {to, from};
    if (!size) return;
    if (!worth_launching(size)) {
        const char *source = touch<true>(from, size, false);
        __builtin_memmove(touch<true>(to, size, true), source, size);
        return;
    }
    hand_over(ends, sizeof ends, false);
    tell(Copy, to, from, size);
}

OFL_ONCE void fill(void *to, int byte, Size size) {
    if (!size) return;
    if (!worth_launching(size)) {
        __builtin_memset(touch<true>(to, size, true), byte, size);
        return;
    }
    hand_over(&to, sizeof to, false);
    tell(Fill, to, byte & 255, size);
}

inline const char *readable(const char *text) {
    if (!find(text)) return text;
    Size length = 0;
    while (get<true>(text[length])) length++;
    return &get(*text);
}

// `arrays` holds an address and a size for each array. `globals` holds the same for each global,
// followed by a flag for each global that is true if the global is not an array.
extern "C" __attribute__((visibility("default"))) void ofl_call(
    Service python, void **at, void *result, const Size *arrays, int array_count,
    const Size *globals, int global_count) {
    service = python;
    memory = Memory{};
    memory.globals = globals;
    try {
        for (int i = 0; i < array_count; i++) add_block((void *)arrays[2 * i], arrays[2 * i + 1]);
        for (int i = 0; i < global_count; i++) {
            Block &block = add_block((void *)globals[2 * i], globals[2 * i + 1]);
            block.is_global = true;
            block.is_variable = globals[2 * global_count + i];
        }
        lib::user::ofl_body(at, result);
        hand_over(nullptr, 0, false);
    } catch (Stopped) {
    }
    for (Block &block : memory) {
        if (block.is_free) give_back(block);
        __builtin_free(block.mirror);
    }
    __builtin_free(memory.blocks);
}

}  // namespace ofl
