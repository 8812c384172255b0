/* What the package's integrations tell the pool, beyond blocks. */
#include "base/cancellation.h"
#include "inferpool_host.h"
#include "inferpool_trace.h"
#include "pool/cache.h"
#include "pool/default.h"
#include "pool/libc_trim.h"
#include "pool/publish.h"
#include "pool/registry.h"
#include "pool/release_thread.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A model that is loaded this soon after another was dropped is taken to replace it. */
#define SWAP_NS (10 * SECOND)
#define SETTLING_NS (2 * SECOND)
/* Libraries make a few small tensors as they are imported, and that must start no thread. */
#define IMPORT_TIME_BYTES ((size_t)512 << 10)

static _Atomic uint64_t swapping_until_ns;

/* The trim is put off for two seconds, since another model may be loaded into the very memory that
 * it would give back. */
static void trim_once_settled(inferpool_pool *pool, bool or_on_growth) {
    if (release_thread_is_held())
        return;
    libc_trim_put_off(os_now_ns() + SETTLING_NS, or_on_growth);
    release_thread_wake_for(pool);
}

void inferpool_private_weights_arriving(inferpool_pool *pool) {
    pool->budget.is_loading = true;
}

void inferpool_private_model_loading(inferpool_pool *pool) {
    libc_trim_set_loading(true);
    inferpool_private_weights_arriving(pool);
    trim_once_settled(pool, false);
}

void inferpool_private_model_loaded(inferpool_pool *pool) {
    libc_trim_set_loading(false);
    trim_once_settled(pool, os_now_ns() >= swapping_until_ns);
}

void inferpool_private_model_dropped(inferpool_pool *pool) {
    if (!release_thread_is_held())
        swapping_until_ns = os_now_ns() + SWAP_NS;
    trim_once_settled(pool, false);
}

void inferpool_private_begin_probe(void) {
    release_thread_hold();
}

static void leave_unwatched(inferpool_pool *pool, size_t live_bytes) {
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    if (!pool->watched && !*pool->publish_folder)
        pool->unwatched_bytes = larger(pool->unwatched_bytes, live_bytes);
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}

void inferpool_private_end_probe(inferpool_pool *pool) {
    if (!pool->watched)
        pool_drop_cache(pool);
    leave_unwatched(pool, IMPORT_TIME_BYTES);
    release_thread_let_go();
}

inferpool_status inferpool_private_default_for_malloc(inferpool_pool **pool) {
    DEFER_CANCELLATION();
    TRY(pool_find_default(false, pool));
    leave_unwatched(*pool, ORDINARY_MALLOC_BYTES);
    return INFERPOOL_OK;
}

void inferpool_private_start_threads(void) {
    KEEP_ERRNO();
    inferpool_private_trace_resume();
    inferpool_pool *pool;
    if (pool_find_default(false, &pool) == INFERPOOL_OK)
        release_thread_watch(pool);
}

inferpool_status inferpool_private_publish_to(inferpool_pool *pool, const char *folder) {
    if (strlen(folder) >= sizeof pool->publish_folder)
        return fail(INFERPOOL_ERROR_CONFIG, "the path '%.200s...' is too long", folder);
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    (void)snprintf(pool->publish_folder, sizeof pool->publish_folder, "%s", folder);
    int error = pool_publish(pool) ? 0 : errno;
    if (error)
        pool->publish_folder[0] = '\0';
    else
        pool->needs_release_thread = true;
    pool->next_visit_ns = 0;
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
    if (error)
        return fail(INFERPOOL_ERROR_CONFIG, "cannot write statistics to '%.200s': %s", folder,
                    strerror(error));
    release_thread_wake_for(pool);
    return INFERPOOL_OK;
}
