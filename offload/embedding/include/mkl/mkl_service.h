#pragma GCC system_header
#include_next <mkl_service.h>
#include <offload_mkl_mic.h>
