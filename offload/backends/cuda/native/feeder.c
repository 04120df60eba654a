#include "feeder.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

struct Feeder {
    FeederCalls calls;
    Lane *lane;
    void *stream, *context;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    /* The mutex guards these. */
    uint64_t started, queued;
    int error, stopping;
    /* These describe the current copy, and belong to the thread until it has been queued. */
    View host;
    size_t nbytes;
    uint64_t device;
    int gated;
    void *event;
};

static int queue_copy(Feeder *f) {
    int error = f->calls.set_context(f->context);
    if (!error) error = lane_copy(f->lane, &f->host, f->nbytes, f->device, f->gated);
    return error ? error : f->calls.record(f->event, f->stream);
}

static void *feed(void *argument) {
    Feeder *f = argument;
    pthread_mutex_lock(&f->mutex);
    while (f->queued != f->started || !f->stopping) {
        if (f->queued == f->started) {
            pthread_cond_wait(&f->changed, &f->mutex);
            continue;
        }
        pthread_mutex_unlock(&f->mutex);
        int error = queue_copy(f);
        pthread_mutex_lock(&f->mutex);
        if (!f->error) f->error = error;
        f->queued++;
        pthread_cond_broadcast(&f->changed);
    }
    pthread_mutex_unlock(&f->mutex);
    return NULL;
}

static void destroy(Feeder *f) {
    pthread_cond_destroy(&f->changed);
    pthread_mutex_destroy(&f->mutex);
    free(f);
}

Feeder *feeder_new(const FeederCalls *calls, Lane *lane, void *stream) {
    Feeder *f = calloc(1, sizeof *f);
    if (!f) return NULL;
    f->calls = *calls, f->lane = lane, f->stream = stream;
    pthread_mutex_init(&f->mutex, NULL);
    pthread_cond_init(&f->changed, NULL);
    sigset_t interrupt, before; /* Ctrl-C belongs to the threads that run Python. */
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    pthread_sigmask(SIG_BLOCK, &interrupt, &before);
    int failed = calls->get_context(&f->context) || pthread_create(&f->thread, NULL, feed, f);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failed) return f;
    destroy(f);
    return NULL;
}

void feeder_free(Feeder *f) {
    pthread_mutex_lock(&f->mutex);
    f->stopping = 1;
    pthread_cond_broadcast(&f->changed);
    pthread_mutex_unlock(&f->mutex);
    pthread_join(f->thread, NULL);
    destroy(f);
}

void feeder_start(Feeder *f, const View *host, size_t nbytes, uint64_t device, int gated,
                  void *event) {
    pthread_mutex_lock(&f->mutex);
    memcpy(&f->host, host, offsetof(View, axes) + host->ndim * sizeof host->axes[0]);
    f->nbytes = nbytes, f->device = device, f->gated = gated, f->event = event;
    f->started++;
    pthread_mutex_unlock(&f->mutex);
    pthread_cond_broadcast(&f->changed);
}

int feeder_wait(Feeder *f, uint64_t number, int block) {
    pthread_mutex_lock(&f->mutex);
    while (block && f->queued < number) pthread_cond_wait(&f->changed, &f->mutex);
    int status = f->queued < number ? FEEDER_BUSY : f->error;
    pthread_mutex_unlock(&f->mutex);
    return status;
}

uint64_t feeder_started(Feeder *f) {
    pthread_mutex_lock(&f->mutex);
    uint64_t number = f->started;
    pthread_mutex_unlock(&f->mutex);
    return number;
}
