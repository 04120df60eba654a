// Starts Python inside the program, unless it is running there already.
//
// Python is found and loaded at run time, and only through functions that every version exports.
// So a program needs neither Python's headers nor the version that it was built with.
#include "python.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALL(Result, name, Parameters) ((Result(*) Parameters)dlsym(RTLD_DEFAULT, #name))
#define GIL_WAS_UNLOCKED 1  // This is PyGILState_UNLOCKED.

static const char PRINT_LIBRARY[] =
    "import os, sys, sysconfig\n"
    "name = 'libpython%s.so.1.0' % sysconfig.get_config_var('LDVERSION')\n"
    "paths = [os.path.join(sysconfig.get_config_var('LIBDIR'), name),\n"
    "         os.path.join(sys.base_prefix, 'lib', name)]\n"
    "print(next(filter(os.path.exists, paths), paths[0]), end='')";

// This is all that Python's main thread does. The last argument is the address of `park`.
static const char MAIN[] = FIND_PACKAGE
    "import ctypes\n"
    "ctypes.CFUNCTYPE(None)(int(sys.argv[2]))()";

static sem_t is_running;

static void load_library(void) {
    char path[4096];
    char *arguments[] = {(char *)chosen_python(), "-IS", "-c", (char *)PRINT_LIBRARY, NULL};
    int ends[2];
    pid_t child;
    posix_spawn_file_actions_t actions;
    if (pipe2(ends, O_CLOEXEC)) __offload_fail("cannot make a pipe: %m");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int error = posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ);
    if (error) __offload_fail(NO_PYTHON, arguments[0], strerror(error));
    posix_spawn_file_actions_destroy(&actions);
    syscall(SYS_close, ends[1]);  // The program may well have a `close` of its own.
    FILE *output = fdopen(ends[0], "r");
    if (!fgets(path, sizeof path, output)) __offload_fail(NO_PYTHON, arguments[0], "no answer");
    fclose(output);
    waitpid(child, NULL, 0);
    if (!dlopen(path, RTLD_NOW | RTLD_GLOBAL))
        __offload_fail("%s has no shared library (%s). Link the program with that Python's "
                       "`offload cc`, which then needs none.", arguments[0], dlerror());
}

static void park(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    sem_post(&is_running);
    for (;;) sigsuspend(&all);
}

static void *run_main(void *unused) {
    char address[32];
    snprintf(address, sizeof address, "%zu", (size_t)park);
    char *arguments[] = {(char *)chosen_python(), PYTHON_OPTIONS, "-c", (char *)MAIN,
                         (char *)package_parent(), address};
    CALL(int, Py_BytesMain, (int, char **))(sizeof arguments / sizeof *arguments, arguments);
    __offload_fail(NO_PYTHON, arguments[0], "it did not start");
}

// Python sets the locale and takes over some signals as it starts. They are the program's. With
// PYTHONUNBUFFERED it would also discard what the program has buffered of its input.
static void start(void) {
    static const int signals[] = {SIGINT, SIGPIPE, SIGXFSZ};
    struct sigaction handlers[3];
    char *locale = strdup(setlocale(LC_ALL, NULL));
    for (int i = 0; i < 3; i++) sigaction(signals[i], NULL, &handlers[i]);
    char *unbuffered = getenv("PYTHONUNBUFFERED");
    unsetenv("PYTHONUNBUFFERED");
    pthread_t thread;
    sem_init(&is_running, 0, 0);
    int error = pthread_create(&thread, NULL, run_main, NULL);
    if (error) __offload_fail("cannot start a thread for Python: %s", strerror(error));
    while (sem_wait(&is_running)) {
    }
    for (int i = 0; i < 3; i++) sigaction(signals[i], &handlers[i], NULL);
    setlocale(LC_ALL, locale);
    free(locale);
    if (unbuffered) setenv("PYTHONUNBUFFERED", unbuffered, 1);
}

int __offload_has_python(void) { return CALL(int, Py_IsInitialized, (void))(); }

void __offload_call_python(const char *statement) {
    if (!dlsym(RTLD_DEFAULT, "Py_IsInitialized")) load_library();
    if (!__offload_has_python()) start();
    int state = CALL(int, PyGILState_Ensure, (void))();
    int failed = CALL(int, PyRun_SimpleStringFlags, (const char *, void *))(statement, NULL);
    CALL(void, PyGILState_Release, (int))(state);
    if (failed) __offload_fail(NO_PYTHON, chosen_python(), "the package did not load");
}

static void drop_thread_state(void *state) {
    if (__offload_is_forked || !__offload_has_python()) return;
    CALL(void, PyEval_RestoreThread, (void *))(state);
    CALL(void, PyGILState_Release, (int))(GIL_WAS_UNLOCKED);
}

// This registers the destructors of C++'s thread_local objects. They run before those of pthread's
// keys, by when Python would no longer know the thread.
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *module);
extern __OFFLOAD_HIDDEN void *__dso_handle;

// Python would otherwise make and destroy a thread state in every call from this thread.
void __offload_keep_thread_state(void) {
    if (CALL(void *, PyGILState_GetThisThreadState, (void))()) return;
    CALL(int, PyGILState_Ensure, (void))();
    void *options = CALL(void *, PySys_GetXOptions, (void))();
    void *is_ours = CALL(void *, PyDict_GetItemString, (void *, const char *))(options, "offload_program");
    void *state = CALL(void *, PyEval_SaveThread, (void))();
    // Dropping it takes the interpreter's lock, which a Python program may hold as it joins the thread.
    if (is_ours && syscall(SYS_gettid) != getpid())
        __cxa_thread_atexit_impl(drop_thread_state, state, &__dso_handle);
}
