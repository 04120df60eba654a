// The entry point of a program's device code, which is loaded once for each device.
#include "interface.h"

struct __offload_symbol *__offload_symbols;
int __offload_device_number, __offload_physical_number;

// Tells this copy of the code which device it is, and returns its globals and regions.
struct __offload_symbol *__offload_attach(int number, int physical_number) {
    __offload_device_number = number;
    __offload_physical_number = physical_number;
    return __offload_symbols;
}

// A coprocessor has no devices, signals or streams of its own.
long long __offload_query(const char *name, long long first, long long second) { return 0; }
