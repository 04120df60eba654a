// Device memory as the driver's serial code sees it.
//
// Pointers hold device addresses. Each array, allocation and variable with a Home is a Block, which
// gets a mirror on the host when serial code first needs it. There are two ways to use a mirror:
//
// * `get` and `put` translate one address, and fetch its page if need be. They suit a few accesses,
//   and they are right for any code.
// * `hosted` fetches a whole block and translates a pointer once, for a stretch of code that then
//   runs at full speed (see `Native`).
//
// Before work on the device, `hand_over` writes back the blocks that the work reaches, and forgets
// the mirrors of those that it may change.

namespace ofl {

constexpr Size page_size = 1 << 16, margin = OFL_MARGIN;
enum Page : char { Stale, Clean, Dirty };

struct Block {
    char *at;
    Size size;
    char *mirror;
    Page *pages;
    Size current, dirty;  // How many pages are not stale, and how many of those are dirty.
    Size next_page, run;  // The last fetch ended before `next_page`, and took `run` pages.
    double regret;        // See placement.h.
    bool is_free;         // The block was freed, and is kept for the next allocation of its size.
    bool is_blank;        // The block holds nothing on the device that is worth fetching.
    bool owns_mirror;

    bool holds(const void *p) const { return Size((const char *)p - at) < size; }
    Size page_count() const { return (size + page_size - 1) / page_size; }
    Size bytes_in(Size count) const { return count * page_size < size ? count * page_size : size; }
};

// A range of addresses that `get` or `put` may translate with no further check.
struct Window {
    const char *first;
    Size size, shift, epoch;
};
constexpr Size window_count = 512;

// The state of one call.
struct Memory {
    Block *blocks;  // They are in order of address.
    Size count, capacity;
    const Size *globals;
    bool is_native;  // The running code has host addresses in its pointers.
    bool has_waited;
    Size epoch;  // A window from an earlier epoch is void.
    Window windows[2][window_count];

    Block *begin() { return blocks; }
    Block *end() { return blocks + count; }
};
static thread_local Memory memory;

// An address that some work is given. With `is_object` it is that of a variable.
struct Use {
    const void *at;
    bool writes, is_object;
};

// Everything that some work can reach.
struct Uses {
    const Use *first;
    Size count;
    bool is_all;  // The work may also follow pointers that it finds in memory.
};

inline void *or_stop(void *at, Size size) {
    if (!at) stop("the host has no room for %d bytes", size);
    return at;
}

// The first block that starts after `p`.
inline Block *after(const void *p) {
    Block *low = memory.blocks;
    for (Size count = memory.count; count;) {
        Size half = count / 2;
        if (low[half].at <= p) low += half + 1, count -= half + 1;
        else count = half;
    }
    return low;
}

OFL_ONCE Block *find(const void *p) {
    Block *next = after(p);
    return next != memory.blocks && next[-1].holds(p) ? next - 1 : nullptr;
}

OFL_ONCE Block &add_block(void *at, Size size) {
    if (memory.count == memory.capacity) {
        Size bytes = (2 * memory.count + 16) * sizeof(Block);
        memory.blocks = (Block *)or_stop(__builtin_realloc(memory.blocks, bytes), bytes);
        memory.capacity = bytes / sizeof(Block);
    }
    Block *place = after(at);
    __builtin_memmove(place + 1, place, (memory.end() - place) * sizeof(Block));
    memory.count++;
    return *place = Block{(char *)at, size};
}

// Calls `visit` for each block that a use may mean, and says whether there is one. A pointer that
// is just past the end of one block may at the same time be the start of the next.
template <class Visit> bool each_block(const Use &use, Visit visit) {
    Block *inside = find(use.at), *before = use.is_object ? nullptr : find((const char *)use.at - 1);
    if (inside) visit(*inside, use.writes);
    if (before && before != inside) visit(*before, use.writes);
    return inside || before || !use.at;
}

OFL_ONCE bool are_known(const Uses &uses) {
    bool known = !uses.is_all;
    for (Size i = 0; i < uses.count; i++) known &= each_block(uses.first[i], [](Block &, bool) {});
    return known;
}

template <class Visit> void each_block(const Uses &uses, Visit visit) {
    if (are_known(uses)) {
        for (Size i = 0; i < uses.count; i++) each_block(uses.first[i], visit);
    } else {
        for (Block &block : memory)
            if (!block.is_free) visit(block, true);
    }
}

inline void forget(Block &block) {
    if (block.current) __builtin_memset(block.pages, Stale, block.page_count());
    block.current = block.dirty = block.run = block.is_blank = 0;
    memory.epoch++;
}

inline void poke(const Poke &bytes);

OFL_ONCE void write_back(Block &block) {
    for (Size page = 0; block.dirty; page++) {
        Size start = block.bytes_in(page);
        for (; page < block.page_count() && block.pages[page] == Dirty; page++)
            block.pages[page] = Clean, block.dirty--;
        Poke few = {block.at + start, block.bytes_in(page) - start};
        if (few.size > sizeof few.bytes) {
            tell(Upload, few.to, block.mirror + start, few.size);
        } else if (few.size) {
            // A few bytes go as a kernel's argument, which never waits and which a graph can hold.
            __builtin_memcpy(few.bytes, block.mirror + start, few.size);
            poke(few);
        }
        memory.epoch++;
    }
}

OFL_ONCE void hand_over(const Uses &uses) {
    each_block(uses, [](Block &block, bool writes) {
        write_back(block);
        if (writes) forget(block);
    });
}

inline void hand_over(const void *at, bool writes) {
    Use use = {at, writes};
    hand_over({&use, 1});
}

// Blocks that touch share one allocation, so a pointer between them has one translation.
OFL_ONCE void make_mirror(Block &block) {
    Block *first = &block, *last = &block;
    while (first != memory.begin() && first[-1].at + first[-1].size == first->at) first--;
    while (last + 1 != memory.end() && last->at + last->size == last[1].at) last++;
    Size bytes = last->at + last->size - first->at, pages = 0;
    for (Block *each = first; each <= last; each++) pages += each->page_count();
    char *mirror = (char *)or_stop(__builtin_calloc(bytes + pages, 1), bytes + pages);
    first->owns_mirror = true;
    for (Block *each = first; each <= last; bytes += each++->page_count())
        each->mirror = mirror + (each->at - first->at), each->pages = (Page *)mirror + bytes;
}

// Makes the pages from `first` up to `end` current.
OFL_ONCE void fetch(Block &block, Size first, Size end, bool writes) {
    if (!block.mirror) make_mirror(block);
    for (Size page = first; page < end; page++) {
        Size start = block.bytes_in(page);
        for (; page < end && block.pages[page] == Stale; page++)
            block.pages[page] = Clean, block.current++;
        Size bytes = block.bytes_in(page) - start;
        if (bytes && !block.is_blank) {
            tell(Download, block.mirror + start, block.at + start, bytes);
            memory.has_waited = true;
        }
    }
    for (Size page = first; writes && page < end; page++)
        block.dirty += block.pages[page] != Dirty, block.pages[page] = Dirty;
}

// Returns the host address at which serial code may use the `size` bytes at device address `p`.
// A named variable may be a copy on the host's stack, and then it is in no block.
OFL_ONCE char *touch(const void *p, Size size, bool writes, bool is_named) {
    Block *block = find(p);
    if (!block && is_named) return (char *)p;
    Size offset = block ? (const char *)p - block->at : 0;
    if (!block || block->is_free || size > block->size - offset)
        stop("serial code in the C source used address %#x, which is in none of its arrays", (Size)p);
    Size page = offset / page_size, end = (offset + size + page_size - 1) / page_size;
    if (!block->mirror || block->pages[page] == Stale) {
        // Each further miss fetches twice as much, so a pass over an array takes few copies.
        Size run = block->run = block->run ? 2 * block->run : 1, count = block->page_count();
        Size first = page == block->next_page ? page : page - page % run;
        block->next_page = first + run < count ? first + run : count;
        fetch(*block, first, block->next_page, false);
        if (block->run > count) block->run = count;
    }
    fetch(*block, page, end, writes);
    Size start = block->bytes_in(page);
    memory.windows[writes][(Size)p >> 9 & (window_count - 1)] = {
        block->at + start, block->bytes_in(end) - start, Size(block->mirror - block->at), memory.epoch};
    return block->mirror + offset;
}

template <bool Writes, class T> inline T &translated(T &place, bool is_named) {
    const char *p = (const char *)&place;
    const Window &window = memory.windows[Writes][(Size)p >> 9 & (window_count - 1)];
    Size offset = p - window.first;
    if (__builtin_expect(window.epoch == memory.epoch && offset < window.size &&
                             sizeof place <= window.size - offset, 1))
        return *(T *)(p + window.shift);
    return *(T *)touch(p, sizeof place, Writes, is_named);
}
template <class T> inline const T &get(const T &place, bool is_named = true) {
    return translated<false>(place, is_named);
}
template <class T> inline T &put(T &place, bool is_named = true) {
    return translated<true>(place, is_named);
}

// Fetches all that a use may mean, and returns how far its mirror is from it.
OFL_ONCE Size host_shift(Use use) {
    Size shift = 0;
    each_block(use, [&](Block &block, bool writes) {
        if ((writes ? block.dirty : block.current) < block.page_count())
            fetch(block, 0, block.page_count(), writes);
        shift = block.mirror - block.at;
    });
    return shift;
}

template <class T> T &hosted_object(T &place, bool writes) {
    return *(T *)((Size)&place + host_shift({(const void *)&place, writes, true}));
}
template <class Pointer> Pointer hosted(Pointer pointer, bool writes) {
    Size at = (Size)address(pointer);
    return rebased(pointer, (void *)(at + host_shift({(void *)at, writes})));
}

// A pointer that native code changes. It is given back as a device address.
template <class Pointer> struct Moved {
    Pointer &original, value;
    Moved(Pointer &original, bool is_followed, bool writes)
        : original(original), value(is_followed ? hosted(original, writes) : original) {}
    ~Moved() {
        const char *at = (const char *)address(original = value);
        for (Block &block : memory)
            if (block.mirror && Size(at - block.mirror) <= block.size)
                original = rebased(value, block.at + (at - block.mirror));
    }
};

// While this lives, pointers hold host addresses.
struct Native {
    Native() { memory.is_native = true; }
    ~Native() { memory.is_native = false; }
};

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
    if (memory.is_native) return __builtin_malloc(size);
    if (size >> 48) return nullptr;
    size += !size;
    Block *found = nullptr;
    for (Block &block : memory)
        if (block.is_free && block.size == size) found = &block;
    // The spare bytes on each side keep the block from touching another.
    if (!found) found = &add_block((char *)tell(Allocate, size + 2 * margin) + margin, size);
    forget(*found);
    found->is_free = false, found->is_blank = true, found->regret = 0;
    return found->at;
}

// Returns a block's memory to Python. Destructors call this function, so it must not throw.
inline void give_back(Block &block) {
    long long at = (long long)block.at - margin;
    serve(Release, &at, nullptr);
}

OFL_ONCE void release(void *at) {
    if (memory.is_native) return __builtin_free(at);
    Block *block = find(at);
    if (!block) return;
    block->is_free = true;
    memory.epoch++;
    if (block->size <= page_size) return;
    give_back(*block);
    if (block->owns_mirror) __builtin_free(block->mirror);
    __builtin_memmove(block, block + 1, (memory.end() - block - 1) * sizeof(Block));
    memory.count--;
}

// A variable's place in device memory.
template <class T> struct Home {
    T *at;
    Home(T &start, bool has_value) : at((T *)allocate(sizeof start)) {
        if (!has_value) return;
        char *mirror = touch((const void *)at, sizeof start, true, false);
        __builtin_memcpy(mirror, (const void *)&start, sizeof start);
    }
    ~Home() { release((void *)at); }
    T &place() { return *at; }
};

// A reference parameter of the entry function. When the call ends, the parameter's slot holds the
// address of the final value. That value stays on the device if the host has no current copy.
template <class T> struct Result {
    void *&slot, *given;
    Home<T> home;
    explicit Result(void *&slot) : slot(slot), given(slot), home(*(T *)slot, true) {
        slot = (void *)home.at;
    }
    ~Result() {
        Block &block = *find(slot);
        if (block.current < block.page_count()) {
            home.at = nullptr;
        } else {
            __builtin_memcpy(given, block.mirror, sizeof(T));
            slot = given;
        }
    }
};

template <class T> T &global(T &, int number) { return *(T *)memory.globals[number]; }

inline const char *readable(const char *text) {
    if (!find(text)) return text;
    Size length = 0;
    while (get(text[length], false)) length++;
    return &get(*text);
}

}  // namespace ofl
