/* Drives the copy engine against streams made of threads, so that it runs, and can be sanitized,
 * with no GPU. Exits with 0 if every byte arrived where it should. */
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "feeder.h"

enum { WAIT, WRITE, COPY, END, MOST_COMMANDS = 1 << 14, SLOTS = 4, SLOT_BYTES = 64 << 10 };

typedef struct {
    int kind;
    uint64_t a, b, c;
} Command;

typedef struct {
    Command commands[MOST_COMMANDS];
    _Atomic int queued, done;
    pthread_t thread;
    Lane *lane;
    Feeder *feeder;
    void *counters;
    char *ring;
} Stream;

static int put(void *stream, Command command) {
    Stream *s = stream;
    assert(s->queued < MOST_COMMANDS);
    s->commands[s->queued] = command;
    s->queued++;
    return 0;
}

static int put_wait(void *s, uint64_t at, uint32_t value, unsigned flags) {
    return put(s, (Command){WAIT, at, value, flags});
}

static int put_write(void *s, uint64_t at, uint32_t value, unsigned flags) {
    return put(s, (Command){WRITE, at, value, flags});
}

static int put_copy(uint64_t to, uint64_t from, size_t n, void *s) {
    return put(s, (Command){COPY, to, from, n});
}

static int get_context(void **context) { return *context = &get_context, 0; }

static int set_context(void *context) { return context != &get_context; }

static int put_record(void *event, void *s) { return put_write(s, (uint64_t)event, 1, 0); }

static void *play(void *stream) {
    for (Stream *s = stream;; s->done++) {
        while (s->done == s->queued) sched_yield();
        Command c = s->commands[s->done];
        _Atomic uint32_t *word = (_Atomic uint32_t *)c.a;
        if (c.kind == END) return NULL;
        if (c.kind == COPY) memcpy((void *)c.a, (void *)c.b, c.c);
        if (c.kind == WRITE) *word = c.b;
        while (c.kind == WAIT && (int32_t)(*word - (uint32_t)c.b) < 0) sched_yield();
    }
}

static Stream *open_stream(Engine *engine, int upward) {
    Stream *s = calloc(1, sizeof *s);
    s->counters = aligned_alloc(128, COUNTER_BYTES);
    s->ring = malloc(SLOTS * SLOT_BYTES);
    s->lane = lane_new(engine, upward, s, s->counters, s->ring, SLOTS, SLOT_BYTES);
    pthread_create(&s->thread, NULL, play, s);
    return s;
}

static void finish(Stream *s) {
    while (!lane_help(s->lane, lane_queued(s->lane), 1e-4) || s->done != s->queued) sched_yield();
}

static void close_stream(Stream *s) {
    put(s, (Command){END, 0, 0, 0});
    pthread_join(s->thread, NULL);
    free(s->counters), free(s->ring), free(s);
}

/* Where byte `i` of the packed form lives, worked out the slow way. */
static char *byte_of(const View *view, size_t i) {
    if (view->swap) i ^= view->swap - 1;
    int64_t address = view->address + i % view->run;
    size_t index = i / view->run;
    for (int axis = view->ndim - 1; axis >= 0; index /= view->axes[axis--].count)
        address += (int64_t)(index % view->axes[axis].count) * view->axes[axis].stride;
    return (char *)address;
}

static View random_view(size_t *span, size_t *nbytes) {
    View view = {.ndim = rand() % 4, .swap = rand() % 3 ? 0 : 2 << rand() % 3};
    int64_t longest = view.ndim == 0 ? 600000 : rand() % 2 ? 1 : view.ndim == 1 ? 5000 : 40;
    view.run = (view.swap ? view.swap : 1 << rand() % 4) * (1 + rand() % longest / 4);
    *span = *nbytes = view.run;
    for (int axis = view.ndim - 1; axis >= 0; axis--) {
        int64_t count = 1 + rand() % (view.ndim == 1 ? 400000 / view.run : view.ndim == 2 ? 90 : 20);
        int64_t stride = *span + rand() % 9;
        if (rand() % 2) view.address += (count - 1) * stride, stride = -stride;
        view.axes[axis].count = count, view.axes[axis].stride = stride;
        *span += (count - 1) * llabs(stride), *nbytes *= count;
    }
    return view;
}

/* An upload that must not read early, then a download that follows it by the stream alone. */
static void round_trip(Stream *up, Stream *down) {
    size_t span, nbytes;
    View from = random_view(&span, &nbytes), to = from;
    char *source = malloc(span), *result = calloc(span, 1), *expected = calloc(span, 1);
    char *device = malloc(nbytes);
    from.address += (int64_t)source, to.address += (int64_t)result;
    _Atomic uint32_t filled = 0, uploaded = 0, landed = 0;

    put_wait(up, (uint64_t)&filled, 1, 0);
    if (rand() % 2) {
        feeder_start(up->feeder, &from, nbytes, (uint64_t)device, 1, &uploaded);
        int status, block = rand() % 2;
        do status = feeder_wait(up->feeder, feeder_started(up->feeder), block);
        while (status == FEEDER_BUSY && !block);
        assert(status == 0);
    } else {
        assert(lane_copy(up->lane, &from, nbytes, (uint64_t)device, 1) == 0);
        put_write(up, (uint64_t)&uploaded, 1, 0);
    }
    put_wait(down, (uint64_t)&uploaded, 1, 0);
    assert(lane_copy(down->lane, &to, nbytes, (uint64_t)device, 0) == 0);
    assert(lane_join(down->lane, lane_queued(down->lane), up) == 0);
    put_write(up, (uint64_t)&landed, 1, 0);
    for (size_t i = 0; i < span; i++) source[i] = 1 + (i * 2654435761u >> 13) % 255;
    filled = 1;
    if (rand() % 2) finish(down);
    while (!landed) sched_yield();

    for (size_t i = 0; i < nbytes; i++) {
        char *byte = byte_of(&from, i);
        assert(device[i] == *byte);
        expected[byte - source] = *byte;
    }
    assert(memcmp(result, expected, span) == 0);
    finish(up), finish(down);
    free(source), free(result), free(expected), free(device);
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 1;
    Engine *engine = engine_new(&(Driver){put_wait, put_write, put_copy}, 3);
    Stream *up = open_stream(engine, 1), *down = open_stream(engine, 0);
    up->feeder = feeder_new(&(FeederCalls){get_context, set_context, put_record}, up->lane, up);
    for (int i = 0; i < rounds; i++) round_trip(up, down);
    assert(feeder_started(up->feeder) > 0);
    feeder_free(up->feeder);

    /* As after a fault: the device never answers, and the engine still stops. */
    Stream *dead = calloc(1, sizeof *dead);
    void *counters = aligned_alloc(128, COUNTER_BYTES);
    Lane *lane = lane_new(engine, 0, dead, counters, up->ring, 1, 8192);
    assert(lane_copy(lane, &(View){.address = 8, .run = 8}, 8, 8, 0) == 0);
    engine_stop(engine);
    assert(!lane_help(lane, 1, 60));
    engine_free(engine);
    free(counters), free(dead);
    close_stream(up), close_stream(down);
    printf("%d round trips\n", rounds);
    return 0;
}
