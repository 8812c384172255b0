#include "failures.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { FAILURES_KEPT = 1024 };

typedef struct failure {
    pthread_t thread;
    size_t size;
    kit_place place;
    bool refused;
    char message[KIT_MESSAGE_BYTES];
} failure;

static failure ring[FAILURES_KEPT];
static size_t next_index;
/* No other lock is taken under it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void hold_lock_across_forks(void) {
    pthread_atfork(lock, unlock, unlock);
}

static failure *nth_latest(size_t n) {
    return &ring[(next_index - 1 - n) % FAILURES_KEPT];
}

void kit_record_failure(inferpool_status status, size_t size, const kit_place *place) {
    failure record = {.thread = pthread_self(), .size = size};
    if (place) {
        record.place = *place;
    }
    if (status == INFERPOOL_ERROR_LIMIT) {
        record.refused = true;
        snprintf(record.message, sizeof record.message, "%s", inferpool_last_error());
    }
    lock();
    ring[next_index++ % FAILURES_KEPT] = record;
    unlock();
}

static failure *latest_of_this_thread(void) {
    for (size_t n = 0; n < FAILURES_KEPT; n++) {
        if (pthread_equal(nth_latest(n)->thread, pthread_self())) {
            return nth_latest(n);
        }
    }
    return NULL;
}

bool kit_claim_refusal(size_t size, char message[KIT_MESSAGE_BYTES]) {
    bool refused = false;
    lock();
    failure *record = latest_of_this_thread();
    if (record && record->size == size) {
        refused = record->refused;
        memcpy(message, record->message, KIT_MESSAGE_BYTES);
        record->refused = false;
        record->place.frame = NULL;
        if (record == nth_latest(0)) {
            next_index--; /* reuse its place, so that it pushes no other failure out */
        }
    }
    unlock();
    return refused;
}

bool kit_refused_at(kit_place place, char message[KIT_MESSAGE_BYTES]) {
    bool refused = false;
    lock();
    for (size_t n = 0; n < FAILURES_KEPT; n++) {
        kit_place at = nth_latest(n)->place;
        if (at.frame == place.frame && at.code == place.code && at.line == place.line) {
            refused = nth_latest(n)->refused;
            memcpy(message, nth_latest(n)->message, KIT_MESSAGE_BYTES);
            break;
        }
    }
    unlock();
    return refused;
}

bool kit_refused_between(size_t least, size_t most, char message[KIT_MESSAGE_BYTES]) {
    bool refused = false;
    lock();
    for (size_t n = 0; n < FAILURES_KEPT && !refused; n++) {
        const failure *record = nth_latest(n);
        refused = record->refused && least <= record->size && record->size <= most;
        if (refused) {
            memcpy(message, record->message, KIT_MESSAGE_BYTES);
        }
    }
    unlock();
    return refused;
}
