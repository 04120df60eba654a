// The functions that a program's directives call. The first call connects to the package.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "interface.h"

struct __offload_symbol *__offload_symbols;
int __offload_device_number = -1, __offload_physical_number = -1;

static struct Interface interface;
int __offload_is_forked;

static void note_fork(void) { __offload_is_forked = 1; }

void __offload_fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fflush(stdout);
    fputs("offload error: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    exit(1);
}

// A region that calls exit() cannot wait for the work in flight, because it is part of that work.
// A Python program that has loaded this code has ended its own runtime by now.
static void finish(void) {
    if (!__offload_is_forked && !__offload_is_pipeline_thread() && __offload_has_python())
        interface.query("finish", 0, 0);
}

static void connect_to_package(void) {
    char statement[128];
    interface.image = __offload_image;
    interface.image_size = __offload_image_end - __offload_image;
    interface.kernels = __offload_kernels;
    interface.globals = __offload_symbols;
    interface.run = __offload_run;
    snprintf(statement, sizeof statement,
             "__import__('offload.embedding').embedding.connect(%d, %zu)", INTERFACE_VERSION,
             (size_t)&interface);
    __offload_call_python(statement);
    if (!interface.issue) exit(1);
    // CUDA has registered its own handler by now, so this one runs while CUDA still works.
    atexit(finish);
    pthread_atfork(NULL, NULL, note_fork);
}

static void enter(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static __thread int has_entered;
    if (__offload_is_forked)
        __offload_fail("a child made by fork cannot offload once its parent has");
    if (has_entered) return;
    pthread_once(&once, connect_to_package);
    __offload_keep_thread_state();
    has_entered = 1;
}

__attribute__((constructor)) static void start_early(void) {
    const char *when = getenv("OFFLOAD_INIT");
    if (when && !strcmp(when, "on_start")) enter();
}

int __offload_issue(const char *description, const char *instance, const long long *words,
                    size_t size) {
    enter();
    int answer = interface.issue(description, instance, words, size);
    if (answer == FATAL) exit(1);
    return answer;
}

long long __offload_query(const char *name, long long first, long long second) {
    enter();
    long long answer = interface.query(name, first, second);
    if (answer == FATAL) exit(1);
    return answer;
}
