/* glibc 2.32 removed this header, which many programs include and do not use. */
#if __has_include_next(<sys/sysctl.h>)
#include_next <sys/sysctl.h>
#endif
