# Written by `offload port` (checksum c29ba2b25c35). Once edited, only --force replaces it.
"""The offload directives of window.c, as functions.

The host program is yours to write. It makes these calls, listed in source order:

    main_15(window, width)
    main_19(samples, window, width, start)
    main_25(window, width)
    main_31(result, window, width, start)
    main_38(window)
"""

from offload import ALLOC, FREE, REUSE, Var, c_function, offload, offload_transfer


def main_15(window, width):
    """window.c:15: offload_transfer target(mic:0) nocopy(window : length(width) alloc_if(1)
        free_if(0))

    Takes float *window; int width.
    """
    offload_transfer(nocopy=Var(window, ALLOC, length=width), target=0)


def main_19(samples, window, width, start):
    """window.c:19: offload_transfer target(mic:0) in(samples[start:width] : into(window[0:width])
        alloc_if(0) free_if(0))

    Takes float *samples; float *window; int width; int start.
    """
    offload_transfer(in_=Var(samples[start : start + width], REUSE, into=window[0:width]), target=0)


_main_25_kernel = c_function("""
void region(float *window, int width)
{
    #pragma omp parallel for
    for (int i = 0; i < width; i++)
        window[i] *= i < width / 2 ? i : width - i;
}
""")


@offload(nocopy="window : length(0) REUSE", target=0)
def main_25(window, width):
    """window.c:25: offload target(mic:0) nocopy(window)

    Takes float *window; int width.
    """
    _main_25_kernel(window, width)


def main_31(result, window, width, start):
    """window.c:31: offload_transfer target(mic:0) out(window[0:width] : into(result[start:width])
        alloc_if(0) free_if(0))

    Takes float *result; float *window; int width; int start.
    """
    offload_transfer(out=Var(window[0:width], REUSE, into=result[start : start + width]), target=0)


def main_38(window):
    """window.c:38: offload_transfer target(mic:0) nocopy(window : alloc_if(0) free_if(1))

    Takes float *window.
    """
    offload_transfer(nocopy=Var(window, FREE, length=0), target=0)
