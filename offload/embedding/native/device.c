// The entry point of a program's device code, which is loaded once for each device.
#include <omp.h>
#include <unistd.h>

#include "interface.h"

struct __offload_symbol *__offload_symbols;
int __offload_device_number, __offload_physical_number;

// Tells this copy of the code which device it is, and returns its globals and regions.
struct __offload_symbol *__offload_attach(int number, int physical_number) {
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

// A coprocessor has no devices, signals or streams of its own.
long long __offload_query(const char *name, long long first, long long second) { return 0; }
