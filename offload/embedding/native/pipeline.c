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
#define TEAM_STACK_BYTES (12 << 20)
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

// A variable of the card's environment, which MIC_ENV_PREFIX sets apart from the host's.
static const char *device_variable(const char *name) {
    char full[256];
    const char *prefix = getenv("MIC_ENV_PREFIX");
    snprintf(full, sizeof full, "%s%s%s", prefix ? prefix : "", prefix ? "_" : "", name);
    const char *value = getenv(full);
    return value ? value : "";
}

// Device code may assume that a team fills whole cores of the card.
static int team_size(void) {
    int given = atoi(device_variable("OMP_NUM_THREADS"));
    int cores = (omp_get_max_threads() + THREADS_PER_CORE - 1) / THREADS_PER_CORE;
    return given > 0 ? given : cores * THREADS_PER_CORE;
}

// A size such as 64M. A bare number counts KiB.
static size_t size_in(const char *text) {
    char *unit;
    size_t number = strtoul(text, &unit, 10);
    const char *units = "bkmg", *found = *unit ? strchr(units, *unit | 0x20) : NULL;
    return number << 10 * (found ? found - units : 1);
}

// The threads of a team take the default size of stack, which `ulimit -s unlimited` makes small.
static void widen_team_stacks(void) {
    size_t size, wanted[] = {TEAM_STACK_BYTES, size_in(device_variable("OMP_STACKSIZE")),
                             size_in(device_variable("KMP_STACKSIZE"))};
    pthread_attr_t attributes;
    if (pthread_getattr_default_np(&attributes)) return;
    pthread_attr_getstacksize(&attributes, &size);
    for (int i = 0; i < 3; i++) size = wanted[i] > size ? wanted[i] : size;
    pthread_attr_setstacksize(&attributes, size);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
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
    widen_team_stacks();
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
