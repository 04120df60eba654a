/* What every driver needs. Its whole state is in the words S, so it can return and be resumed. */

#include <time.h>

#define OF_AT(T, word) (*(T *)(S + (word)))
#define OF_ADDRESS(word) (S[OF_BASES + S[word]] + S[(word) + 1])

/* Hands a request to the launcher, and goes on from here at the next call. */
#define OF_ASK(point, request, argument) \
    { S[OF_RESUME] = point; S[OF_ARGUMENT] = argument; return request; resume##point:; }

/* Whether it is time to let Python handle signals. The clock is read only now and then. */
static int of_is_due(i8 *S) {
    struct timespec now;
    if (++S[OF_TICKS] & 15) return 0;
    clock_gettime(CLOCK_MONOTONIC, &now);
    i8 tick = now.tv_sec * 20 + now.tv_nsec / 50000000, before = S[OF_CLOCK];
    S[OF_CLOCK] = tick;
    return before && tick != before;
}

/* Gives the tensor at `word` a block that no tensor uses. If none fits, it gives 0, and the
   launcher is to fill the chosen block with OF_WANTED bytes. */
static int of_take(i8 *S, int word, i8 bytes) {
    char used[OF_BLOCKS + 1] = {0};
    int best = -1, empty = -1, spare = -1;
    const i8 *capacity = S + OF_CAPACITIES;
    S[word] = S[word + 1] = 0;
    for (int i = 0; of_holders[i]; i++) used[S[of_holders[i]]] = 1;
    for (int block = OF_FIRST_TEMPORARY; block < OF_BLOCKS; block++) {
        if (used[block]) continue;
        if (!capacity[block]) empty = block;
        else if (capacity[block] < bytes) spare = block;
        else if (best < 0 || capacity[block] < capacity[best]) best = block;
    }
    if (best >= 0 && (empty < 0 || capacity[best] <= 2 * bytes + 4096)) {
        S[word] = best;
        return 1;
    }
    /* A block that is replaced was too small, so the next request is likely to be larger still. */
    S[word] = empty >= 0 ? empty : spare;
    S[OF_WANTED] = (empty >= 0 ? bytes : bytes + bytes / 2) + (bytes == 0);
    return 0;
}

/* An input is its address, its shape and its strides in bytes. This copies it to a tensor's words,
   if it is aligned, and if its last stride is one element where the code takes that for granted. */
static int of_bind(i8 *S, int word, int block, const i8 *given, int axes, int size, int unit) {
    int aligned = size > 8 ? 8 : size;
    S[OF_BASES + block] = given[0];
    S[word] = block;
    if (given[0] % aligned) return 0;
    for (int axis = 0; axis < axes; axis++) {
        i8 extent = given[1 + axis], stride = given[1 + axes + axis];
        if (extent > 1 && (stride % size || (unit && axis == axes - 1 && stride != size))) return 0;
        S[word + 2 + axis] = unit && axis == axes - 1 ? 1 : stride / size;
        S[word + 2 + axes + axis] = extent;
    }
    return 1;
}

static void of_span(const i8 *given, int axes, int size, i8 *low, i8 *high) {
    *low = given[0], *high = given[0] + size;
    for (int axis = 0; axis < axes; axis++) {
        i8 extent = given[1 + axis], reach = (extent - 1) * given[1 + axes + axis];
        if (extent == 0) { *low = *high = 0; return; }
        *(reach < 0 ? low : high) += reach;
    }
}

static int of_apart(const i8 *a, int a_axes, int a_size, const i8 *b, int b_axes, int b_size) {
    i8 a_low, a_high, b_low, b_high;
    of_span(a, a_axes, a_size, &a_low, &a_high);
    of_span(b, b_axes, b_size, &b_low, &b_high);
    return a_high <= b_low || b_high <= a_low;
}

/* Whether an input's elements are distinct: each stride passes all that the smaller ones reach. */
static int of_distinct(const i8 *given, int axes, int size) {
    const i8 *shape = given + 1, *strides = shape + axes;
    for (int axis = 0; axis < axes; axis++)
        if (shape[axis] == 0) return 1;
    for (int axis = 0; axis < axes; axis++) {
        i8 own = __builtin_llabs(strides[axis]), reach = size;
        for (int other = 0; other < axes; other++) {
            i8 its = __builtin_llabs(strides[other]);
            if (other != axis && its <= own) reach += (shape[other] - 1) * its;
        }
        if (shape[axis] > 1 && own < reach) return 0;
    }
    return 1;
}

typedef struct { i8 blocks, threads, team; } Geometry;

/* For a parallel loop. Teams are as large as it takes to fill the GPU, and to read rows whole. */
static Geometry of_spread(i8 *S, f8 iterations, f8 inner, int columns, int reduces, i8 private_bytes) {
    Geometry made = {1, 256, 1};
    f8 enough = S[OF_PROCESSORS] * (columns ? 256.0 : 1024.0), room = 1 << 29;
    while (made.team < 512 && 2 * made.team <= inner
           && ((!columns && made.team < 32) || made.team * iterations < enough))
        made.team *= 2;
    while (made.team < 512 && inner > 1 && 256.0 / made.team * private_bytes > room) made.team *= 2;
    f8 threads = iterations * made.team;
    while (!reduces && made.threads > 32 && threads < 2.0 * made.threads * S[OF_PROCESSORS])
        made.threads /= 2;
    if (made.team > 32) made.threads = made.team;
    f8 blocks = ceil(threads / made.threads / (reduces && made.team == 1 ? 4 : 1));
    blocks = fmin(blocks, reduces ? fmin(S[OF_PROCESSORS] * 8, OF_MOST_PARTIALS) : S[OF_PROCESSORS] * 128);
    if (private_bytes) blocks = fmin(blocks, room / private_bytes * made.team / made.threads);
    made.blocks = blocks > 1 ? (i8)blocks : 1;
    return made;
}

/* For a loop that the whole grid runs in order. */
static Geometry of_together(f8 blocks, f8 width) {
    Geometry made = {(i8)blocks, width > 1 ? 32 : 1, 1};
    while (made.threads < 1024 && (made.threads < width || made.blocks > 1)) made.threads *= 2;
    return made;
}

/* These have the signatures of cuLaunchKernel, cuLaunchCooperativeKernel and cuMemsetD8Async. */
typedef int Launcher(void *, u4, u4, u4, u4, u4, u4, u4, void *, void **, void **);
typedef int CooperativeLauncher(void *, u4, u4, u4, u4, u4, u4, u4, void *, void **);
typedef int Filler(i8, u1, u8, void *);

static int of_launch(i8 *S, int number, Geometry at, int cooperative, void **arguments) {
    void *kernel = ((void **)S[OF_KERNEL_TABLE])[number], *stream = (void *)S[OF_STREAM];
    S[OF_STALE] = 1;
    if (cooperative && at.blocks > 1)
        return S[OF_ARGUMENT] = ((CooperativeLauncher *)S[OF_LAUNCH_TOGETHER])(
            kernel, at.blocks, 1, 1, at.threads, 1, 1, 0, stream, arguments);
    return S[OF_ARGUMENT] = ((Launcher *)S[OF_LAUNCH])(
        kernel, at.blocks, 1, 1, at.threads, 1, 1, 0, stream, arguments, 0);
}

static int of_clear(i8 *S, i8 address, u8 bytes) {
    return S[OF_ARGUMENT] = ((Filler *)S[OF_FILL])(address, 0, bytes, (void *)S[OF_STREAM]);
}

/* A test defines OF_CHOOSE itself, so as to try every way of running a loop. */
#ifndef OF_CHOOSE
#define OF_CHOOSE(count, ...) of_cheapest(count, (const f8[]){__VA_ARGS__})
#endif

static int of_cheapest(int count, const f8 *estimates) {
    int best = 0;
    for (int option = 1; option < count; option++)
        if (estimates[option] < estimates[best]) best = option;
    return best;
}
