// Teams of threads. A team's size is a power of two up to a warp, or a block, or the whole grid.

// A test that runs kernels on the host has its own meanings for these two.
#ifndef OF_SHARED
#define OF_SHARED(T, name, count) __shared__ T name[count]
#define OF_SPIN
#endif

// The words at the start of the frame. The driver clears them, and kernels leave the counters clear.
enum { OF_FAULT, OF_DETAIL, OF_OTHER_DETAIL, OF_ARRIVED, OF_FINISHED };

struct Team {
    int lane, size;
};

// What a team that spans several blocks needs in order to meet.
struct Meeting {
    u8 *frame;
    c16 *partials;
    u8 expected;
    int round;
};

OF_FUNCTION void of_fault(u8 *frame, int fault, i8 detail, i8 other) {
    if (*(volatile u8 *)&frame[OF_FAULT] == 0 && atomicCAS(&frame[OF_FAULT], 0ull, (u8)fault) == 0) {
        frame[OF_DETAIL] = detail;
        frame[OF_OTHER_DETAIL] = other;
    }
}

// Splits the last axis off a flat position. Division in 32 bits is several times quicker.
OF_FUNCTION i8 of_split(i8 &position, i8 extent, bool narrow) {
    i8 rest = narrow ? (i8)((u4)position / (u4)extent) : position / extent;
    i8 index = position - rest * extent;
    position = rest;
    return index;
}

OF_FUNCTION u4 of_mask(Team team) {
    if (team.size >= 32) return 0xffffffffu;
    return ((1u << team.size) - 1) << ((threadIdx.x & 31) - team.lane);
}

OF_FUNCTION void of_sync(Team team) {
    if (team.size > 32) __syncthreads();
    else if (team.size > 1) __syncwarp(of_mask(team));
}

// The launch is cooperative whenever there are several blocks, so all of them are running.
OF_FUNCTION void of_sync(Team team, Meeting &meeting) {
    of_sync(team);
    if (gridDim.x == 1) return;
    meeting.expected += gridDim.x;
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(&meeting.frame[OF_ARRIVED], 1ull);
        while (*(volatile u8 *)&meeting.frame[OF_ARRIVED] < meeting.expected) OF_SPIN;
        __threadfence();
    }
    __syncthreads();
}

// Whether every other block has got here already. What those wrote is then visible.
OF_FUNCTION bool of_is_last_block(u8 *frame) {
    OF_SHARED(bool, last, 1);
    __syncthreads();
    if (gridDim.x == 1) return true;
    if (threadIdx.x == 0) {
        __threadfence();
        *last = atomicAdd(&frame[OF_FINISHED], 1ull) == gridDim.x - 1;
        if (*last) frame[OF_FINISHED] = frame[OF_ARRIVED] = 0;
        __threadfence();
    }
    __syncthreads();
    return *last;
}

template <class T> OF_FUNCTION T of_from_lane(T value, u4 mask, int lane) {
    union { T value; int words[(sizeof(T) + 3) / 4]; } both;
    both.words[0] = 0;
    both.value = value;
    for (int i = 0; i < (int)(sizeof(T) + 3) / 4; i++)
        both.words[i] = __shfl_sync(mask, both.words[i], lane);
    return both.value;
}

// Every lane gets the first lane's result, so that the team goes on to take the same branches.
template <class T, class Op> OF_FUNCTION T of_reduce_lanes(T value, Op op, u4 mask, int size) {
    int lane = threadIdx.x & 31;
    for (int distance = size / 2; distance; distance /= 2)
        value = op(value, of_from_lane(value, mask, lane ^ distance));
    return of_from_lane(value, mask, lane & -size);
}

// Combines the values of a team that lies within one block.
template <class T, class Op> OF_FUNCTION T of_reduce(Team team, T value, T neutral, Op op) {
    if (team.size == 1) return value;
    value = of_reduce_lanes(value, op, of_mask(team), team.size < 32 ? team.size : 32);
    if (team.size <= 32) return value;
    OF_SHARED(T, of_warps, 32);
    int lane = threadIdx.x & 31;
    if (lane == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = lane < (int)(blockDim.x / 32) ? of_warps[lane] : neutral;
    __syncthreads();
    return of_reduce_lanes(value, op, 0xffffffffu, 32);
}

OF_FUNCTION Team of_block() { return Team{(int)threadIdx.x, (int)blockDim.x}; }

// Leaves this block's share of a reduction where other blocks can gather it.
template <class T, class Op> OF_FUNCTION void of_post(c16 *partials, T value, T neutral, Op op) {
    value = of_reduce(of_block(), value, neutral, op);
    if (threadIdx.x == 0) *(T *)&partials[blockIdx.x] = value;
}

template <class T, class Op> OF_FUNCTION T of_gather(c16 *partials, T neutral, Op op) {
    T value = neutral;
    for (u4 block = threadIdx.x; block < gridDim.x; block += blockDim.x)
        value = op(value, *(T *)&partials[block]);
    return of_reduce(of_block(), value, neutral, op);
}

// Rounds use two sets of partial results in turn, since a quick block may begin the next round.
template <class T, class Op>
OF_FUNCTION T of_reduce(Team team, Meeting &meeting, T value, T neutral, Op op) {
    if (gridDim.x == 1) return of_reduce(team, value, neutral, op);
    c16 *partials = meeting.partials + (meeting.round ^= 1) * gridDim.x;
    of_post(partials, value, neutral, op);
    of_sync(team, meeting);
    return of_gather(partials, neutral, op);
}

// The size of the teams into which a grid divides, for a loop whose iterations have loops inside.
OF_FUNCTION int of_subteam(Team team, i8 iterations) {
    int size = 1;
    while (size < 32 && 2 * size * iterations <= team.size && 2 * size <= team.size) size *= 2;
    return size;
}

OF_FUNCTION void of_accumulate(f4 *at, f4 value) { atomicAdd(at, value); }
OF_FUNCTION void of_accumulate(f8 *at, f8 value) { atomicAdd(at, value); }
OF_FUNCTION void of_accumulate(i4 *at, i4 value) { atomicAdd((u4 *)at, (u4)value); }
OF_FUNCTION void of_accumulate(u4 *at, u4 value) { atomicAdd(at, value); }
OF_FUNCTION void of_accumulate(i8 *at, i8 value) { atomicAdd((u8 *)at, (u8)value); }
OF_FUNCTION void of_accumulate(u8 *at, u8 value) { atomicAdd(at, value); }

template <class C> OF_FUNCTION void of_accumulate(C *at, C value) {
    atomicAdd(&at->re, value.re);
    atomicAdd(&at->im, value.im);
}
