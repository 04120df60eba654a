#define _GNU_SOURCE
#include "engine.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KIB ((size_t)1024)
#define SMALLEST_CHUNK (512 * KIB)
#define SMALLEST_BLOCK (64 * KIB)
#define LARGEST_BLOCK (512 * KIB)
#define SPIN_SECONDS 500e-6 /* an idle thread stays awake this long, to bridge two chunks */
#define POLL_SECONDS 5e-3   /* the watcher spins this long, then naps between looks */
#define OUT_OF_MEMORY 2     /* CUDA_ERROR_OUT_OF_MEMORY */

/* Each on a cache line of its own. They count chunks, and wrap around. */
typedef struct {
    _Alignas(128) _Atomic uint32_t host;
    _Alignas(128) _Atomic uint32_t device;
    _Alignas(128) _Atomic uint32_t gate;
} Counters;

/* A copy whose host side has not all been handed to threads yet. */
typedef struct Job {
    struct Job *next;
    View view;
    size_t nbytes;
    size_t handed, chunk_start, chunk_end;
    int gated, behind;
} Job;

struct Lane {
    Lane *next;
    Engine *engine;
    int upward;
    void *stream;
    Counters *counters;
    char *ring;
    uint32_t slots;
    size_t slot_bytes;
    _Atomic uint32_t queued; /* the last chunk put on the stream */
    /* Guarded by the engine's mutex: */
    Job *head, *tail;
    uint32_t opened;        /* the last chunk that a thread has begun */
    size_t left[MAX_SLOTS]; /* bytes of each slot's chunk that are not copied yet */
};

struct Engine {
    Driver driver;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    _Atomic unsigned news; /* changes when a spinning thread should look for work */
    Lane *lanes;
    int jobs, watched, stopping, threads;
    pthread_t thread[];
};

/* One thread's share of a chunk. */
typedef struct {
    Lane *lane;
    View view;
    size_t first, nbytes;
    uint32_t slot;
    char *packed;
} Block;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static void relax(void) {
    for (int i = 0; i < 8; i++) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    }
}

/* The mutex is held for nanoseconds, and sleeping on it costs tens of microseconds. */
static void lock(Engine *engine) {
    for (int i = 0; i < 200; i++) {
        if (pthread_mutex_trylock(&engine->mutex) == 0) return;
        relax();
    }
    pthread_mutex_lock(&engine->mutex);
}

static void unlock(Engine *engine) { pthread_mutex_unlock(&engine->mutex); }

static size_t clamp(size_t n, size_t low, size_t high) {
    if (n < low) n = low;
    return n < high ? n : high;
}

static int reached(_Atomic uint32_t *counter, uint32_t value) {
    return (int32_t)(atomic_load_explicit(counter, memory_order_acquire) - value) >= 0;
}

static size_t view_bytes(const View *view) {
    return offsetof(View, axes) + view->ndim * sizeof view->axes[0];
}

/* Nothing overlaps the staging of an upload's first chunk, or of a download's last, so chunks are
 * small at that end. Elsewhere they are large, because each costs the caller and the stream some
 * microseconds; but not larger than they need be, so that the ring stays in the cache. An
 * upload `behind` another is staged while that one moves, so it needs no small start. */
static size_t chunk_bytes(const Lane *lane, size_t done, size_t nbytes, int behind) {
    size_t rest = nbytes - done, want = behind ? nbytes : lane->upward ? done : rest / 2;
    size_t least = clamp(nbytes / 16, SMALLEST_CHUNK, SMALLEST_CHUNK * 4);
    size_t most = clamp(nbytes / 64, lane->slot_bytes / 2, lane->slot_bytes);
    want = clamp(want, least, most) & ~(size_t)4095;
    return want < rest ? want : rest;
}

static int open_chunk(Lane *lane, Job *job) {
    uint32_t chunk = lane->opened + 1;
    if (!reached(&lane->counters->device, lane->upward ? chunk - lane->slots : chunk)) return 0;
    if (job->gated && atomic_load(&lane->counters->gate) != chunk) return 0;
    job->gated = 0;
    job->chunk_start = job->handed;
    job->chunk_end += chunk_bytes(lane, job->handed, job->nbytes, job->behind);
    lane->left[chunk % lane->slots] = job->chunk_end - job->chunk_start;
    lane->opened = chunk;
    return 1;
}

static int take_from(Lane *lane, Block *block) {
    Job *job = lane->head;
    if (!job || (job->handed == job->chunk_end && !open_chunk(lane, job))) return 0;
    size_t share = (job->chunk_end - job->chunk_start) / 16 & ~(size_t)4095;
    block->lane = lane;
    memcpy(&block->view, &job->view, view_bytes(&job->view));
    block->first = job->handed;
    block->nbytes = clamp(clamp(share, SMALLEST_BLOCK, LARGEST_BLOCK), 0,
                          job->chunk_end - job->handed);
    block->slot = lane->opened % lane->slots;
    block->packed = lane->ring + block->slot * lane->slot_bytes + (job->handed - job->chunk_start);
    job->handed += block->nbytes;
    if (job->handed == job->nbytes) {
        lane->head = job->next;
        lane->engine->jobs--;
        free(job);
    }
    return 1;
}

/* The lane that gave the block goes to the back, so that uploads and downloads take turns. */
static int take(Engine *engine, Block *block) {
    for (Lane **link = &engine->lanes; *link; link = &(*link)->next) {
        Lane *lane = *link;
        if (!take_from(lane, block)) continue;
        for (*link = lane->next; *link;) link = &(*link)->next;
        *link = lane;
        lane->next = NULL;
        return 1;
    }
    return 0;
}

/* Each thread that finds work wakes one more, so nobody pays for waking them all. */
static void announce(Engine *engine) {
    atomic_fetch_add_explicit(&engine->news, 1, memory_order_relaxed);
    pthread_cond_signal(&engine->wake);
}

/* Called with the mutex held; drops it during the copy. */
static void copy_block(Engine *engine, Block *block) {
    Lane *lane = block->lane;
    int more = engine->jobs;
    unlock(engine);
    if (more) announce(engine);
    view_copy(&block->view, block->first, block->nbytes, block->packed, lane->upward);
    lock(engine);
    lane->left[block->slot] -= block->nbytes;
    uint32_t done = atomic_load_explicit(&lane->counters->host, memory_order_relaxed);
    while (done != lane->opened && lane->left[(done + 1) % lane->slots] == 0)
        atomic_store(&lane->counters->host, ++done);
}

/* The device cannot wake a thread, so while jobs wait, one thread watches its counters. */
static void idle(Engine *engine, double *since) {
    if (engine->jobs && !engine->watched) {
        engine->watched = 1;
        unlock(engine);
        if (now() - *since < POLL_SECONDS)
            relax();
        else
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
        lock(engine);
        engine->watched = 0;
    } else if (now() - *since < SPIN_SECONDS) {
        unsigned seen = atomic_load_explicit(&engine->news, memory_order_relaxed);
        unlock(engine);
        while (atomic_load_explicit(&engine->news, memory_order_relaxed) == seen &&
               now() - *since < SPIN_SECONDS)
            relax();
        lock(engine);
    } else {
        pthread_cond_wait(&engine->wake, &engine->mutex);
        *since = now();
    }
}

static void *work(void *argument) {
    Engine *engine = argument;
    Block block;
    double since = 0;
    lock(engine);
    while (!engine->stopping) {
        if (take(engine, &block)) {
            copy_block(engine, &block);
            since = now();
        } else {
            idle(engine, &since);
        }
    }
    unlock(engine);
    return NULL;
}

Engine *engine_new(const Driver *driver, int threads) {
    Engine *engine = calloc(1, sizeof *engine + threads * sizeof(pthread_t));
    if (!engine) return NULL;
    engine->driver = *driver;
    pthread_mutex_init(&engine->mutex, NULL);
    pthread_cond_init(&engine->wake, NULL);
    sigset_t interrupt, before; /* Ctrl-C belongs to the threads that run Python */
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    pthread_sigmask(SIG_BLOCK, &interrupt, &before);
    while (engine->threads < threads &&
           pthread_create(&engine->thread[engine->threads], NULL, work, engine) == 0)
        engine->threads++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (engine->threads) return engine;
    engine_free(engine);
    return NULL;
}

void engine_stop(Engine *engine) {
    lock(engine);
    int threads = engine->stopping ? 0 : engine->threads;
    engine->stopping = 1;
    pthread_cond_broadcast(&engine->wake);
    unlock(engine);
    for (int i = 0; i < threads; i++) pthread_join(engine->thread[i], NULL);
}

void engine_free(Engine *engine) {
    engine_stop(engine);
    for (Lane *lane; (lane = engine->lanes); free(lane)) {
        engine->lanes = lane->next;
        for (Job *job; (job = lane->head); free(job)) lane->head = job->next;
    }
    pthread_cond_destroy(&engine->wake);
    pthread_mutex_destroy(&engine->mutex);
    free(engine);
}

Lane *lane_new(Engine *engine, int upward, void *stream, void *counters, char *ring, int slots,
               size_t slot_bytes) {
    Lane *lane = malloc(sizeof *lane);
    if (!lane) return NULL;
    memset(counters, 0, COUNTER_BYTES);
    lock(engine);
    *lane = (Lane){.next = engine->lanes,
                   .engine = engine,
                   .upward = upward,
                   .stream = stream,
                   .counters = counters,
                   .ring = ring,
                   .slots = slots,
                   .slot_bytes = slot_bytes};
    engine->lanes = lane;
    unlock(engine);
    return lane;
}

uint32_t lane_queued(Lane *lane) { return lane->queued; }

int lane_join(Lane *lane, uint32_t chunk, void *stream) {
    if (reached(&lane->counters->host, chunk)) return 0;
    return lane->engine->driver.wait(stream, (uintptr_t)&lane->counters->host, chunk, 0);
}

static int queue_chunk(Lane *lane, uint64_t device, size_t nbytes) {
    const Driver *driver = &lane->engine->driver;
    uint32_t chunk = ++lane->queued;
    uint64_t slot = (uintptr_t)lane->ring + chunk % lane->slots * lane->slot_bytes;
    int error = lane_join(lane, lane->upward ? chunk : chunk - lane->slots, lane->stream);
    if (error) return error;
    error = lane->upward ? driver->copy(device, slot, nbytes, lane->stream)
                         : driver->copy(slot, device, nbytes, lane->stream);
    if (error) return error;
    return driver->write(lane->stream, (uintptr_t)&lane->counters->device, chunk, 0);
}

int lane_copy(Lane *lane, const View *host, size_t nbytes, uint64_t device, int gated) {
    Engine *engine = lane->engine;
    if (!nbytes) return 0;
    Job *job = malloc(sizeof *job);
    if (!job) return OUT_OF_MEMORY;
    int behind = lane->upward && !gated && !reached(&lane->counters->device, lane->queued);
    *job = (Job){.nbytes = nbytes, .gated = gated, .behind = behind};
    memcpy(&job->view, host, view_bytes(host));
    lock(engine);
    *(lane->head ? &lane->tail->next : &lane->head) = job;
    lane->tail = job;
    engine->jobs++;
    unlock(engine);
    announce(engine);

    int error = 0;
    if (gated)
        error = engine->driver.write(lane->stream, (uintptr_t)&lane->counters->gate,
                                     lane->queued + 1, 0);
    for (size_t done = 0, n; !error && done < nbytes; done += n) {
        n = chunk_bytes(lane, done, nbytes, behind);
        error = queue_chunk(lane, device + done, n);
    }
    return error;
}

int lane_help(Lane *lane, uint32_t chunk, double seconds) {
    Engine *engine = lane->engine;
    Block block;
    int stopping = 0;
    for (double end = now() + seconds;
         !stopping && !reached(&lane->counters->host, chunk) && now() < end; relax()) {
        lock(engine);
        stopping = engine->stopping;
        if (!stopping && take_from(lane, &block)) copy_block(engine, &block);
        unlock(engine);
    }
    return reached(&lane->counters->host, chunk);
}
