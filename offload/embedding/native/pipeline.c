// Threads that run device code, one for each host thread or stream, as the card had.
//
// A region must not run on the thread that issues it. That thread may be in an OpenMP team, where
// the region's own teams would have one thread, and omp_set_num_threads would change the host's.
#include <omp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "interface.h"

#define STACK_BYTES (256 << 20)  // Only the pages that a region touches take memory.
#define SPIN_NANOSECONDS 100000

struct Pipeline {
    sem_t started, finished;
    Region region;
    void **at;
};

static __thread int is_pipeline_thread;

int __offload_is_pipeline_thread(void) { return is_pipeline_thread; }

static long long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}

// Waking a thread costs more than a small region does, so a wait spins before it sleeps.
static void await(sem_t *semaphore) {
    for (long long end = nanoseconds() + SPIN_NANOSECONDS; nanoseconds() < end;)
        if (!sem_trywait(semaphore)) return;
    while (sem_wait(semaphore)) {
    }
}

// Device code may assume that a team fills whole cores of the card.
static int team_size(void) {
    char name[256];
    const char *prefix = getenv("MIC_ENV_PREFIX");
    snprintf(name, sizeof name, "%s%sOMP_NUM_THREADS", prefix ? prefix : "", prefix ? "_" : "");
    const char *given = getenv(name);
    if (given && atoi(given) > 0) return atoi(given);
    return (omp_get_max_threads() + THREADS_PER_CORE - 1) / THREADS_PER_CORE * THREADS_PER_CORE;
}

static void *serve(void *argument) {
    struct Pipeline *pipeline = argument;
    is_pipeline_thread = 1;
    omp_set_num_threads(team_size());
    for (;;) {
        await(&pipeline->started);
        pipeline->region(pipeline->at);
        sem_post(&pipeline->finished);
    }
    return NULL;
}

static struct Pipeline *new_pipeline(void) {
    struct Pipeline *pipeline = malloc(sizeof *pipeline);
    if (!pipeline) __offload_fail("there is no memory for a thread to run device code");
    sem_init(&pipeline->started, 0, 0);
    sem_init(&pipeline->finished, 0, 0);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int error = pthread_create(&thread, &attributes, serve, pipeline);
    if (error) __offload_fail("cannot start a thread to run device code: %s", strerror(error));
    pthread_attr_destroy(&attributes);
    return pipeline;
}

// Runs a region, and waits for it. The package runs one region at a time on each pipeline.
void __offload_run(struct Pipeline **pipeline, Region region, void **at) {
    if (!*pipeline) *pipeline = new_pipeline();
    (*pipeline)->region = region;
    (*pipeline)->at = at;
    sem_post(&(*pipeline)->started);
    await(&(*pipeline)->finished);
}
