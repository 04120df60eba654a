// Runs generated CUDA on the host. Each thread is a fiber that runs until it has to wait, so a
// missing barrier gives a wrong answer, and not only now and then.

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define OF_SPIN sim_yield()
#define OF_SHARED(T, name, count) T *name = (T *)sim_shared(#name)

struct Dim { unsigned x; };
static Dim threadIdx, blockIdx, blockDim, gridDim;

struct Barrier { unsigned arrived, round; };
struct Block { Barrier all, lanes[32][32][6]; int words[1024]; char shared[2][512]; };
struct Fiber { jmp_buf place; char *stack; bool begun, done; };
static Block *sim_blocks;
static Fiber *sim_fiber;
static jmp_buf sim_scheduler;
static void (*sim_kernel)(void **);
static void **sim_arguments;
static unsigned long sim_progress;

static void sim_yield() {
    if (!_setjmp(sim_fiber->place)) _longjmp(sim_scheduler, 1);
}

static void sim_wait(Barrier &barrier, unsigned count) {
    unsigned round = barrier.round;
    sim_progress++;
    if (++barrier.arrived == count) barrier.arrived = 0, barrier.round++;
    else while (barrier.round == round) sim_yield();
}

static void *sim_shared(const char *name) { return sim_blocks[blockIdx.x].shared[name[0] == 'l']; }
static void __syncthreads() { sim_wait(sim_blocks[blockIdx.x].all, blockDim.x); }
static void __threadfence() {}
static int __ffs(int bits) { return __builtin_ffs(bits); }

static void __syncwarp(unsigned mask) {
    if (!(mask >> (threadIdx.x & 31) & 1)) abort();
    unsigned count = __builtin_popcount(mask), first = __builtin_ctz(mask);
    sim_wait(sim_blocks[blockIdx.x].lanes[threadIdx.x / 32][first][__builtin_ctz(count)], count);
}

static int __shfl_sync(unsigned mask, int word, int lane) {
    if (!(mask >> lane & 1)) abort();
    int *words = sim_blocks[blockIdx.x].words;
    words[threadIdx.x] = word;
    __syncwarp(mask);
    word = words[(threadIdx.x & ~31u) + lane];
    __syncwarp(mask);
    return word;
}

template <class T> static T atomicAdd(T *at, T value) { T old = *at; *at += value; return old; }
template <class T> static T atomicCAS(T *at, T expected, T value) {
    T old = *at;
    if (old == expected) *at = value;
    return old;
}

static void sim_begin() {
    sim_kernel(sim_arguments);
    sim_fiber->done = true;
    sim_progress++;
    _longjmp(sim_scheduler, 1);
}

static __attribute__((noinline)) void sim_resume(Fiber *fiber) {
    sim_fiber = fiber;
    if (_setjmp(sim_scheduler)) return;
    if (fiber->begun) _longjmp(fiber->place, 1);
    static ucontext_t context;
    fiber->begun = true;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber->stack, context.uc_stack.ss_size = 1 << 15;
    makecontext(&context, sim_begin, 0);
    setcontext(&context);
}

// Runs some blocks together, taking the threads forwards in one launch and backwards in the next.
static int sim_run(unsigned first, unsigned blocks, bool backwards) {
    unsigned count = blocks * blockDim.x, left = count, idle = 0;
    Fiber *fibers = (Fiber *)calloc(count, sizeof(Fiber));
    static char *stacks = (char *)malloc(4096ul << 15);
    while (left) {
        unsigned long before = sim_progress;
        for (unsigned turn = 0; turn < count; turn++) {
            unsigned at = backwards ? count - 1 - turn : turn;
            if (fibers[at].done) continue;
            fibers[at].stack = stacks + ((unsigned long)at << 15);
            blockIdx.x = first + at / blockDim.x, threadIdx.x = at % blockDim.x;
            sim_resume(&fibers[at]);
            left -= fibers[at].done;
        }
        idle = sim_progress == before ? idle + 1 : 0;
        if (idle > 3) return 702;  // a deadlock
    }
    free(fibers);
    return 0;
}

static int sim_launch(void *kernel, unsigned blocks, unsigned threads, void **arguments, bool together) {
    static bool backwards;
    if (!blocks || !threads || threads > 1024 || (together && blocks * threads > 4096)) return 1;
    backwards = !backwards;
    sim_kernel = (void (*)(void **))kernel, sim_arguments = arguments;
    gridDim.x = blocks, blockDim.x = threads;
    sim_blocks = (Block *)calloc(blocks, sizeof(Block));
    int status = together ? sim_run(0, blocks, backwards) : 0;
    for (unsigned block = 0; block < blocks && !together && !status; block++)
        status = sim_run(backwards ? blocks - 1 - block : block, 1, backwards);
    free(sim_blocks);
    return status;
}

extern "C" int launch(void *kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                      unsigned, unsigned, void *, void **arguments, void **) {
    return sim_launch(kernel, blocks, threads, arguments, false);
}

extern "C" int launch_together(void *kernel, unsigned blocks, unsigned, unsigned, unsigned threads,
                               unsigned, unsigned, unsigned, void *, void **arguments) {
    return sim_launch(kernel, blocks, threads, arguments, true);
}

extern "C" int fill(void *address, unsigned char byte, unsigned long count, void *) {
    memset(address, byte, count);
    return 0;
}

template <int... at> struct Positions {};
template <int count, int... at> struct Counted : Counted<count - 1, count - 1, at...> {};
template <int... at> struct Counted<0, at...> : Positions<at...> {};

template <class... Parameters, int... at>
static void sim_unpack(void (*kernel)(Parameters...), void **arguments, Positions<at...>) {
    kernel(*(Parameters *)arguments[at]...);
}

template <class... Parameters> static void sim_enter(void (*kernel)(Parameters...), void **arguments) {
    sim_unpack(kernel, arguments, Counted<sizeof...(Parameters)>());
}
