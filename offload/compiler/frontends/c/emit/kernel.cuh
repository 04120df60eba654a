// What kernels need on the GPU: loops over the grid, teams, atomic updates and reductions.

// Each thread runs the iteration with its own index, and then steps by the size of the grid. A
// thread runs few iterations, and unrolling the loop would cost a division.
#define OFL_SPREAD(t, axis, count)                                                    \
    _Pragma("unroll 1") for (long long t = (long long)blockIdx.axis * blockDim.axis + \
                                           threadIdx.axis;                            \
                             t < count; t += (long long)gridDim.axis * blockDim.axis)

// The same, but each thread runs a chunk of neighbouring iterations in order.
#define OFL_SPREAD_CHUNKS(t, axis, count)                                                  \
    OFL_SPREAD(ofl_chunk, axis, (count + ofl_nest.chunk - 1) / ofl_nest.chunk)             \
    for (long long t = ofl_chunk * ofl_nest.chunk; t < count && t / ofl_nest.chunk == ofl_chunk; t++)

namespace ofl {

// A kernel that runs a team has one thread for each of the team's.
__device__ inline int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int width() { return gridDim.x * blockDim.x; }
__device__ inline void yield() {}
__device__ inline void stop(const char *, long long) { __trap(); }

__device__ inline unsigned rank_in_block() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// The calling thread's part of a slab.
__device__ inline Slab part_of(Slab slab) {
    Size block = blockIdx.x + (Size)gridDim.x * (blockIdx.y + (Size)gridDim.y * blockIdx.z);
    Size thread = block * (blockDim.x * blockDim.y * blockDim.z) + rank_in_block();
    return {slab.at + thread * slab.size, slab.size};
}

template <bool Wide> struct WordOf { using Type = unsigned; };
template <> struct WordOf<true> { using Type = unsigned long long; };

template <class T> struct Change {
    T before, after;
};

template <class T, class Operation, class V>
__device__ Change<T> atomic(T &target, Operation operation, V operand) {
    using Word = typename WordOf<sizeof(T) == 8>::Type;
    constexpr bool adds = is_same<Operation, Add>, subtracts = is_same<Operation, Subtract>;
    T before;
    if (!__isGlobal(&target)) {
        // The target is local to the thread, and atomic instructions are not allowed there.
        before = target;
        target = operation(before, operand);
    } else if constexpr ((adds || subtracts) && is_real<T>) {
        before = atomicAdd(&target, adds ? T(operand) : -T(operand));
    } else if constexpr ((adds || subtracts) && sizeof(T) >= 4 && !is_real<V>) {
        before = atomicAdd((Word *)&target, adds ? Word(operand) : 0 - Word(operand));
    } else {
        // Swap the whole word that holds the target, and retry if another thread changed the word.
        Size offset = (Size)&target % sizeof(Word);
        Word *word = (Word *)((char *)&target - offset), seen = *(volatile Word *)word, expected;
        do {
            Word wanted = expected = seen;
            memcpy(&before, (char *)&expected + offset, sizeof before);
            T after = operation(before, operand);
            memcpy((char *)&wanted + offset, &after, sizeof after);
            if (wanted != expected) seen = atomicCAS(word, expected, wanted);
        } while (seen != expected);
    }
    return {before, T(operation(before, operand))};
}

template <class T> __device__ Plain<T> load(T &source) { return *(volatile T *)&source; }
template <class T, class V> __device__ void store(T &target, V value) { *(volatile T *)&target = value; }

__device__ int lock;

// Runs a critical section, for as long as it is still `wanted` while the thread waits for its turn.
template <class Test, class Section> __device__ void locked(Test wanted, Section section) {
    for (bool is_done = false; !is_done && wanted(); __threadfence()) {
        if (load(lock) || atomicCAS(&lock, 0, 1)) continue;
        __threadfence();
        section();
        __threadfence();
        store(lock, 0);
        is_done = true;
    }
}

// Stores a thread's copy of a variable, if the thread has changed it.
template <class T> __device__ void store_changed(T &original, const T &before, const T &after) {
    bool differs = false;
    for (Size i = 0; i < sizeof(T); i++) differs |= ((char *)&before)[i] != ((char *)&after)[i];
    if (differs) original = after;
}

// Combines each thread's value into `total`. Every thread of the block must call this function. The
// number of threads in a block is a power of two, and at most 256.
template <int Variable, class T, class Operation>
__device__ void reduce(T &total, Operation operation, T mine) {
    __shared__ T parts[256];
    unsigned rank = rank_in_block();
    parts[rank] = mine;
    for (unsigned half = blockDim.x * blockDim.y * blockDim.z / 2; half; half /= 2) {
        __syncthreads();
        if (rank < half) parts[rank] = operation(parts[rank], parts[rank + half]);
    }
    if (rank == 0) atomic(total, operation, parts[0]);
}

}  // namespace ofl

extern "C" __global__ void ofl_poke(ofl::Poke poke) {
    for (ofl::Size i = 0; i < poke.size; i++) poke.to[i] = poke.bytes[i];
}

namespace lib {

constexpr const void *stdout = nullptr, *stderr = nullptr;
__device__ inline int omp_get_thread_num() { return ofl::thread(); }
__device__ inline int omp_get_num_threads() { return ofl::width(); }
__device__ inline int omp_in_parallel() { return 1; }
__device__ inline int fflush(const void *) { return 0; }
__device__ inline void ofl_assert(bool holds, int line) {
    if (holds) return;
    printf("the assertion on line %d of the C source failed\n", line);
    __trap();
}

}  // namespace lib
