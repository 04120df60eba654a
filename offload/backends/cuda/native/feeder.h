/* A feeder: a thread that queues one large upload on a lane, so that its caller need not.
 *
 * Queueing a copy costs three driver calls for each chunk, or most of a millisecond for a gigabyte.
 * A feeder makes those calls, and then records an event. Until it has finished, that event is not
 * valid and nothing else may be queued on the lane, so both uses call `feeder_wait` first. No stream
 * ever waits for work that has yet to be queued, and the copy threads still never call CUDA.
 */
#ifndef OFFLOAD_FEEDER_H
#define OFFLOAD_FEEDER_H

#include "engine.h"

#define FEEDER_BUSY (-1)

/* cuCtxGetCurrent, cuCtxSetCurrent and cuEventRecord. Each returns 0 or an error. */
typedef struct {
    int (*get_context)(void **context);
    int (*set_context)(void *context);
    int (*record)(void *event, void *stream);
} FeederCalls;

typedef struct Feeder Feeder;

/* The thread uses the caller's current context. Gives NULL if it could not be started. */
Feeder *feeder_new(const FeederCalls *calls, Lane *lane, void *stream);

/* Lets the thread finish its copy, ends it, and frees it. */
void feeder_free(Feeder *feeder);

/* Has the thread call `lane_copy` and then record `event`. The previous copy must have been queued.
 * Copies are numbered from 1, in the order of these calls. */
void feeder_start(Feeder *feeder, const View *host, size_t nbytes, uint64_t device, int gated,
                  void *event);

/* Gives 0 once copy `number` has been queued, or the driver's error if any copy could not be. Until
 * then it blocks, or without `block` gives FEEDER_BUSY. */
int feeder_wait(Feeder *feeder, uint64_t number, int block);

/* The number of the last copy that was started. */
uint64_t feeder_started(Feeder *feeder);

#endif
