/* inferpool: a CPU memory pool for inference runtimes.
 *
 * Every function is safe to call from any thread, and in both processes after fork().
 * None may be called from a signal handler. */
#ifndef INFERPOOL_H
#define INFERPOOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct inferpool_pool inferpool_pool;

typedef enum inferpool_status {
    INFERPOOL_OK = 0,
    INFERPOOL_ERROR_LIMIT = 1,     /* the block does not fit under the pool's limit */
    INFERPOOL_ERROR_NO_MEMORY = 2, /* the system refused */
    INFERPOOL_ERROR_ARGUMENT = 3,  /* a bad size, alignment, tag or pointer */
    INFERPOOL_ERROR_CONFIG = 4,    /* a bad setting */
    INFERPOOL_ERROR_CORRUPT = 5,   /* inferpool_check found a fault */
    INFERPOOL_ERROR_BUSY = 6 /* from inferpool_request_*: it may fit once other requests end */
} inferpool_status;

/* One line on this thread's latest failure, valid until its next. */
const char *inferpool_last_error(void);

/* Pools. `settings` is NULL or name, value pairs ending in NULL: {"limit", "2GiB", NULL}.
 * They override the INFERPOOL_* variables and are spelled like them. */

/* The pool that the runtime hooks share. It is made on first use and never destroyed. */
inferpool_status inferpool_default(inferpool_pool **pool);
inferpool_status inferpool_create(const char *const *settings, inferpool_pool **pool);
/* Changes the given settings, all or none. A NULL pool is the default pool. */
inferpool_status inferpool_configure(inferpool_pool *pool, const char *const *settings);
/* A new pool has one reference. Dropping the last destroys the pool, unless blocks are live:
 * then it stays for good, and they can still be used and freed. A call that may overlap the
 * last release needs a reference of its own. */
void inferpool_retain(inferpool_pool *pool);
void inferpool_release(inferpool_pool *pool);

/* Tags say who holds a block. A name has the same tag in every pool. */
typedef uint32_t inferpool_tag;
#define INFERPOOL_UNTAGGED 0

inferpool_status inferpool_tag_named(const char *name, inferpool_tag *tag);
/* NULL past the last tag. */
const char *inferpool_tag_name(inferpool_tag tag);

/* Blocks. `alignment` is 0 or a power of two; every block is 64-byte aligned at least.
 * A size of 0 gives a distinct block. On failure `*block` is left as it was. */

inferpool_status inferpool_allocate(inferpool_pool *pool, size_t size, size_t alignment,
                                    inferpool_tag tag, void **block);
inferpool_status inferpool_allocate_zeroed(inferpool_pool *pool, size_t size, size_t alignment,
                                           inferpool_tag tag, void **block);
/* Also reports how many bytes the caller may use. */
inferpool_status inferpool_allocate_at_least(inferpool_pool *pool, size_t size, size_t alignment,
                                             inferpool_tag tag, void **block, size_t *capacity);
/* Keeps the tag and the leading bytes, up to the smaller of the old capacity and `size`.
 * A block that moves is 64-byte aligned. A failure leaves the block intact. */
inferpool_status inferpool_reallocate(inferpool_pool *pool, size_t size, void **block);

typedef enum inferpool_option {
    INFERPOOL_ZEROED = 1,  /* for a new block */
    INFERPOOL_OVERDRAW = 2 /* serve it past the limit: for callers that cannot survive a refusal */
} inferpool_option;

/* The same calls with a sum of options. `capacity` may be NULL. What is held past the limit counts
 * in `overdrawn_bytes`. Until that is freed, every allocation without INFERPOOL_OVERDRAW is
 * refused. */
inferpool_status inferpool_allocate_with(inferpool_pool *pool, size_t size, size_t alignment,
                                         inferpool_tag tag, unsigned options, void **block,
                                         size_t *capacity);
inferpool_status inferpool_reallocate_with(inferpool_pool *pool, size_t size, unsigned options,
                                           void **block);

/* NULL is ignored. A double, interior or foreign free changes nothing, prints one line on
 * standard error and returns INFERPOOL_ERROR_ARGUMENT. */
inferpool_status inferpool_free(inferpool_pool *pool, void *block);
/* The capacity of a live block, or 0 for any other pointer. */
size_t inferpool_usable_size(inferpool_pool *pool, const void *block);
/* Whether the address lies in the pool's ranges. Takes no lock. */
bool inferpool_owns(const inferpool_pool *pool, const void *address);

/* Requests. Under a limit on the default pool, a unit of work waits until what it needs is there.
 * The need is learned for each `name`, as a function of `size`: any measure of the work, or 0.
 * INFERPOOL_ERROR_BUSY means that it may fit later, and INFERPOOL_ERROR_LIMIT that it is too large.
 * A request on a thread that has one under way is part of that one. */

typedef struct inferpool_request inferpool_request;

/* Waits for INFERPOOL_WAIT at most. `*request` may be NULL even after success. */
inferpool_status inferpool_request_begin(const char *name, uint64_t size,
                                         inferpool_request **request);
/* From any thread. `outcome` is how the work went: INFERPOOL_ERROR_LIMIT if it was refused a block.
 * Returns `outcome`, or INFERPOOL_ERROR_BUSY if other requests may have been the cause. */
inferpool_status inferpool_request_end(inferpool_request *request, inferpool_status outcome);
/* Both, around `work`. If that is refused as busy, it is called again when there is more room. */
inferpool_status inferpool_request_run(const char *name, uint64_t size,
                                       inferpool_status (*work)(void *context), void *context);

/* Statistics and maintenance. */

#define INFERPOOL_NO_LIMIT UINT64_MAX

typedef struct inferpool_stats {
    uint64_t struct_size;    /* set to sizeof(inferpool_stats) before the call */
    uint64_t live_bytes;     /* the sizes that were asked for */
    uint64_t capacity_bytes; /* the sizes that were handed out */
    uint64_t resident_bytes; /* capacity plus cache: the most that the kernel holds for blocks */
    uint64_t cached_bytes;
    uint64_t peak_live_bytes;
    uint64_t peak_resident_bytes;
    uint64_t limit_bytes; /* or INFERPOOL_NO_LIMIT */
    uint64_t allocations;
    uint64_t frees;
    uint64_t moved_bytes;
    uint64_t released_bytes;
    uint64_t refusals;
    uint64_t overdrawn_bytes; /* held past the limit now, and no part of resident_bytes */
    uint64_t requests_running;
    uint64_t requests_waiting;
    uint64_t waited_ns; /* by all requests whose wait has ended */
    uint64_t reruns;
    uint64_t busy_refusals; /* requests that failed as busy */
    uint64_t too_large_refusals;
    /* The default pools of all the processes in the group, this one included. 0 outside a group. */
    uint64_t group_processes;
    uint64_t group_resident_bytes; /* what a fork shares counts once */
    uint64_t group_cached_bytes;   /* resident but not live, as each last noted */
    uint64_t group_overdrawn_bytes;
    uint64_t shared_limit_bytes; /* or INFERPOOL_NO_LIMIT */
    uint64_t splits;             /* calls that were served in pieces */
    uint64_t spilled_bytes;      /* on disk now, and no part of the other sizes */
} inferpool_stats;

/* `live_by_tag` may be NULL; else it receives the live bytes of tags 0 to `tag_count` - 1. */
inferpool_status inferpool_get_stats(inferpool_pool *pool, inferpool_stats *stats,
                                     uint64_t *live_by_tag, size_t tag_count);
void inferpool_reset_peak(inferpool_pool *pool);
/* Gives the cache back to the kernel, pre-allocation aside, and returns how many bytes. */
size_t inferpool_trim(inferpool_pool *pool);
/* Verifies all of the pool's bookkeeping. Other calls wait meanwhile. */
inferpool_status inferpool_check(inferpool_pool *pool);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
