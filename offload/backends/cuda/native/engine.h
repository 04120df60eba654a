/* The copy engine: moves ordinary host memory to and from a GPU through a fixed pinned ring.
 *
 * A lane is one direction: a CUDA stream and a ring of pinned slots. Two counters in pinned
 * memory say how many chunks each side has finished. The caller queues the whole of a copy on the
 * stream at once, chunk by chunk: wait for the host's counter, DMA, advance the device's counter.
 * The engine's threads do the other half: watch the device's counter, copy between the array and
 * the slot, advance the host's.
 *
 * So the threads call neither CUDA nor Python. They need no lock that a blocked driver call or a
 * busy interpreter could hold, and an event recorded after a copy is valid at once.
 */
#ifndef OFFLOAD_ENGINE_H
#define OFFLOAD_ENGINE_H

#include <stddef.h>
#include <stdint.h>

#include "view.h"

#define COUNTER_BYTES 512
#define MAX_SLOTS 16

/* cuStreamWaitValue32, cuStreamWriteValue32 and cuMemcpyAsync. Each returns 0 or an error. */
typedef struct {
    int (*wait)(void *stream, uint64_t address, uint32_t at_least, unsigned flags);
    int (*write)(void *stream, uint64_t address, uint32_t value, unsigned flags);
    int (*copy)(uint64_t to, uint64_t from, size_t nbytes, void *stream);
} Driver;

typedef struct Engine Engine;
typedef struct Lane Lane;

/* NULL if no thread could be started. */
Engine *engine_new(const Driver *driver, int threads);

/* Ends the threads, dropping unfinished copies. Afterwards no host memory is touched. */
void engine_stop(Engine *engine);

/* Stops the engine, and frees it and its lanes. */
void engine_free(Engine *engine);

/* `counters` is COUNTER_BYTES of pinned memory that the device sees at the same address. `ring` is
 * pinned too. `slots` is a power of two, and `slot_bytes` a multiple of 8192. NULL on failure. */
Lane *lane_new(Engine *engine, int upward, void *stream, void *counters, char *ring, int slots,
               size_t slot_bytes);

/* Queues a copy between the `nbytes` of `host` and contiguous memory at `device`. An upload that is
 * `gated` reads the host only once the stream has got this far; otherwise staging runs ahead.
 * One caller at a time for each lane. */
int lane_copy(Lane *lane, const View *host, size_t nbytes, uint64_t device, int gated);

/* The number of the last chunk queued. */
uint32_t lane_queued(Lane *lane);

/* Makes `stream` wait until the threads have finished `chunk`. */
int lane_join(Lane *lane, uint32_t chunk, void *stream);

/* Whether the threads have finished `chunk`. Until they have, the caller joins in, for `seconds`. */
int lane_help(Lane *lane, uint32_t chunk, double seconds);

#endif
