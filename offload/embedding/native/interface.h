// Version 1 of the interface between a program and the package. interface.py is its other half.
#pragma once
#define __INTEL_OFFLOAD 1
#include "../include/offload_intel.h"

#define INTERFACE_VERSION 1

// What an answer from the package is when the program has to end. The message has been printed.
#define FATAL (-1)

#define THREADS_PER_CORE 4

typedef void (*Region)(void **at);
struct Pipeline;

struct Interface {
    // The program fills in these.
    const char *image;  // This is a shared object with the device code.
    __SIZE_TYPE__ image_size;
    const char *kernels;  // This is JSON, with the C source of each region that has kernels.
    struct __offload_symbol *globals;
    void (*run)(struct Pipeline **pipeline, Region region, void **at);

    // The package fills in these.
    int (*issue)(const char *description, const char *instance, const long long *words,
                 __SIZE_TYPE__ size);
    long long (*query)(const char *name, long long first, long long second);
};

// `offload cc` defines these when it links.
extern __OFFLOAD_HIDDEN const char __offload_image[], __offload_image_end[], __offload_kernels[];
extern __OFFLOAD_HIDDEN const char __offload_python[], __offload_package_parent[];

extern __OFFLOAD_HIDDEN int __offload_is_forked;  // It is set in a child made by fork.

// python.c starts the interpreter, and pipeline.c has the threads that run device code.
__OFFLOAD_HIDDEN void __offload_call_python(const char *statement);
__OFFLOAD_HIDDEN int __offload_has_python(void);
__OFFLOAD_HIDDEN void __offload_keep_thread_state(void);
__OFFLOAD_HIDDEN void __offload_run(struct Pipeline **pipeline, Region region, void **at);
__OFFLOAD_HIDDEN int __offload_is_pipeline_thread(void);
__OFFLOAD_HIDDEN __attribute__((noreturn, format(printf, 1, 2))) void __offload_fail(
    const char *format, ...);
