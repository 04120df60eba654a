"""Parts of the C library, in the forms that a C body can have."""

import re

from offload.compiler.frontends.c.reading.lines import STRING

# The front end reads no system header. This stands in for those that have clocks.
CLOCKS = """# 1 "<clocks>"
struct timeval { long tv_sec, tv_usec; };
struct timespec { long tv_sec, tv_nsec; };
struct timezone { int tz_minuteswest, tz_dsttime; };
static int gettimeofday(struct timeval *now, struct timezone *zone) {
    long time = __offload_nanoseconds(0);
    now->tv_sec = time / 1000000000, now->tv_usec = time % 1000000000 / 1000;
    if (zone) zone->tz_minuteswest = zone->tz_dsttime = 0;
    return 0;
}
static int clock_gettime(int clock, struct timespec *now) {
    long time = __offload_nanoseconds(clock);
    now->tv_sec = time / 1000000000, now->tv_nsec = time % 1000000000;
    return -(time < 0);
}
"""

_ASSERTION = re.compile(r"^.*\b__assert_fail \(.*", re.MULTILINE)
_FAILURE = re.compile(rf'\b__assert_fail \((?:{STRING}|[^()"]|\(\))*\)')
_STATEMENT = re.compile(r"__extension__ \(\{ if (\(.*?\)) ; else assert\(0\) *; \}\)")
_REMARK = re.compile(rf'&&\s*(?=")(?:{STRING})(?=\s*\))')


def with_plain_assertions(text: str) -> str:
    """Takes the strings out of what the macro `assert` has become. Every offset is kept."""

    def plain(line: re.Match[str]) -> str:
        code = _FAILURE.sub(lambda found: "assert(0)".ljust(len(found[0])), line[0])
        code = _STATEMENT.sub(lambda m: f"({m[1]} ? (void)0 : assert(0))".ljust(len(m[0])), code)
        return _REMARK.sub(lambda found: "&&1".ljust(len(found[0])), code)

    return _ASSERTION.sub(plain, text) if "__assert_fail" in text else text
