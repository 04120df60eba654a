// The entry point of a program's device code, which is loaded once for each device.
#define _GNU_SOURCE
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "interface.h"

struct __offload_symbol *__offload_symbols;
int __offload_device_number, __offload_physical_number;
static int device_count;

// Tells this copy of the code which device it is, and returns its globals and regions.
struct __offload_symbol *__offload_attach(int number, int physical_number, int count) {
    device_count = count;
    __offload_device_number = number;
    __offload_physical_number = physical_number;
    return __offload_symbols;
}

// The card kept one core of four threads for its operating system, and ran a team on the rest.
// Device code relies on that when it works out the size of a team from the number of processors.
long __sysconf(int name);
long sysconf(int name) {
    int counts_processors = name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF;
    return counts_processors ? omp_get_max_threads() + THREADS_PER_CORE : __sysconf(name);
}

// The card's process was apart from the host's. It never ran the host's exit handlers, which might
// wait for the region that is exiting, and its own objects lasted as long as any region did.
void exit(int status) {
    fflush(NULL);
    _exit(status);
}

int __cxa_atexit(void (*destructor)(void *), void *object, void *module) { return 0; }

void __offload_needs_the_card(const char *file, int line) {
    fprintf(stderr,
            "offload error: %s:%d: only the __MIC__ arm does this work, and no compiler here can "
            "build it. Write the other arm with plain loops.\n",
            file, line);
    exit(1);
}

// A coprocessor knows how many there are, and has no signals or streams of its own.
long long __offload_query(const char *name, long long first, long long second) {
    return strcmp(name, "number_of_devices") ? 0 : device_count;
}

// The card had a C library of its own. These functions keep a state, which the host must not see.
// They are weak, since a program may have its own.
#define WEAK __attribute__((weak))
#define LOCKED(statement) (pthread_mutex_lock(&lock), statement, pthread_mutex_unlock(&lock))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct random_data generator;
static struct drand48_data generator48;

__attribute__((constructor(101))) static void seed(void) {
    static char state[128];
    initstate_r(1, state, sizeof state, &generator);
}

static int next_random(void) {
    int32_t value;
    LOCKED(random_r(&generator, &value));
    return value;
}

WEAK int rand(void) { return next_random(); }
WEAK long random(void) { return next_random(); }
WEAK void srand(unsigned value) { LOCKED(srandom_r(value, &generator)); }
WEAK void srandom(unsigned value) { LOCKED(srandom_r(value, &generator)); }
WEAK void srand48(long value) { srand48_r(value, &generator48); }

#define DRAW_48(Type, name)            \
    WEAK Type name(void) {             \
        Type value;                    \
        name##_r(&generator48, &value); \
        return value;                  \
    }
DRAW_48(double, drand48)
DRAW_48(long, lrand48)
DRAW_48(long, mrand48)

WEAK char *strtok(char *text, const char *separators) {
    static char *rest;
    return strtok_r(text, separators, &rest);
}

// With MIC_ENV_PREFIX=MIC, the host's MIC_NAME was the card's NAME.
WEAK char *getenv(const char *name) {
    char full[256], *prefix = secure_getenv("MIC_ENV_PREFIX");
    snprintf(full, sizeof full, "%s_%s", prefix ? prefix : "", name);
    char *value = prefix ? secure_getenv(full) : NULL;
    return value ? value : secure_getenv(name);
}
