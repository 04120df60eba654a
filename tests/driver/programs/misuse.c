/* The argument chooses one mistake, or one use of the devices. A test finds its line by its name. */
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

#define IS(name) (!strcmp(argv[1], name))

__attribute__((target(mic))) int visits;

static void *visit(void *unused) {
    #pragma offload target(mic)
    visits++;
    return NULL;
}

/* How many threads Python keeps a state for. */
static int python_threads(void) {
    void *(*interpreter)(void) = dlsym(NULL, "PyInterpreterState_Main");
    void *(*first)(void *) = dlsym(NULL, "PyInterpreterState_ThreadHead");
    void *(*following)(void *) = dlsym(NULL, "PyThreadState_Next");
    int count = 0;
    for (void *each = first(interpreter()); each; each = following(each)) count++;
    return count;
}

int main(int argc, char **argv) {
    double *p = ramp(8), *null = NULL, *large = malloc(64 << 20);
    int n = -1, here = -2;
    _Offload_status status = OFFLOAD_STATUS_INITIALIZER;
    puts("started");
    if IS("absent") {
        #pragma offload_transfer target(mic) in(p : length(8) REUSE)
    } else if IS("grown") {
        #pragma offload_transfer target(mic) in(p : length(4) ALLOC)
        #pragma offload_transfer target(mic) in(p : length(8) ALLOC)
    } else if IS("unsignalled") {
        #pragma offload_wait target(mic:0) wait(p)
    } else if IS("negative") {
        #pragma offload_transfer target(mic) in(p : length(n))
    } else if IS("null") {
        #pragma offload_transfer target(mic) in(null : length(8))
    } else if IS("small") {
        #pragma offload_transfer target(mic) in(p[0:4] : into(p[4:2]))
    } else if IS("sent") {
        #pragma offload_transfer target(mic) in(p : length(8) preallocated targetptr)
    } else if IS("unallocated") {
        #pragma offload_transfer target(mic) nocopy(null : length(8) ALLOC preallocated targetptr)
    } else if IS("threads") {
        visit(NULL);
        int before = python_threads();
        for (pthread_t thread; visits < 50; pthread_join(thread, NULL))
            pthread_create(&thread, NULL, visit, NULL);
        here = python_threads() - before;
    } else if IS("mandatory") {
        #pragma offload target(mic)
        here = _Offload_get_device_number();
    } else if IS("optional") {
        #pragma offload target(mic) optional status(status) in(large : length(8 << 20))
        here = _Offload_get_device_number();
    } else if IS("status") {
        #pragma offload target(mic) status(status)
        here = _Offload_get_device_number();
    } else if IS("devices") {
        for (int i = 0; i < 3; i++) {
            #pragma offload target(mic : i) nocopy(visits)
            printf("device %d visit %d\n", _Offload_get_device_number(), ++visits);
        }
    } else if IS("exit") {
        #pragma offload target(mic:0) signal(p)
        #pragma omp parallel num_threads(2)
        if (omp_get_thread_num() == 1) exit(3);
        #pragma offload_wait target(mic:0) wait(p)
    } else if IS("fork") {
        for (int round = 0; round < 2; round++) {
            #pragma offload_transfer target(mic) in(n)
            if (!round && !fflush(stdout) && fork()) return wait(&here) < 0 || WEXITSTATUS(here);
        }
    } else if IS("input") {
        getchar();
        _Offload_number_of_devices();
        here = getchar();
    } else if IS("stale") {
        #pragma offload_transfer target(mic) in(p : length(8) ALLOC)
        p[3] = -1;
        #pragma offload target(mic) nocopy(p)
        here = p[3];
    }
    printf("here %d result %d\n", here, status.result);
    return 0;
}
