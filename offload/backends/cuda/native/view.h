/* Copies between a strided host array and packed bytes. */
#ifndef OFFLOAD_VIEW_H
#define OFFLOAD_VIEW_H

#include <stddef.h>
#include <stdint.h>

#define MAX_AXES 64

/* Contiguous runs of `run` bytes, laid out along `ndim` axes, outermost first. */
typedef struct {
    int64_t address;
    int64_t run;
    int64_t swap; /* reverse the bytes of each 2, 4 or 8; 0 for none */
    int64_t ndim;
    struct {
        int64_t count, stride;
    } axes[MAX_AXES];
} View;

/* Copies bytes [first, first + nbytes) of the view to `packed` if `gather`, or else from it.
 * Both numbers are multiples of `swap`. */
void view_copy(const View *view, size_t first, size_t nbytes, char *packed, int gather);

#endif
