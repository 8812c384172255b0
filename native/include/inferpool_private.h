/* What the package's own binding and shims need beyond inferpool.h. Not installed, not stable. */
#ifndef INFERPOOL_PRIVATE_H
#define INFERPOOL_PRIVATE_H

#include "inferpool.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define INFERPOOL_PRIVATE_MAX_TAGS 32
#define INFERPOOL_PRIVATE_SETTING_COUNT 21
/* An inferpool_option: the runtime's own allocator would ask for huge pages for this block. */
#define INFERPOOL_PRIVATE_HUGE 256

/* The text of a setting in force and where it came from. */
typedef struct inferpool_private_setting {
    char name[32];
    char value[512];
    char source[16]; /* "default", "environment" or "argument" */
} inferpool_private_setting;

/* Lists the default pool's settings, or those that it would have if it were made now. */
inferpool_status inferpool_private_get_settings(inferpool_private_setting *settings);
/* Parses the variables and `settings` without making a pool. */
inferpool_status inferpool_private_validate(const char *const *settings);
/* `label` names the value in the error message. */
inferpool_status inferpool_private_parse_size(const char *label, const char *text, uint64_t *bytes);
bool inferpool_private_parse_switch(const char *text, bool *on);
void inferpool_private_tidy(const char *text, char *tidied, size_t size);
/* Whether text that starts "inferpool: refused " is a message that this process has lately made. */
bool inferpool_private_has_refused(const char *message);
/* The capacity of a new tensor, as a factor of its size; 0 means the largest seen so far. */
double inferpool_private_oversize(inferpool_pool *pool);

typedef struct inferpool_private_snapshot {
    inferpool_stats stats;
    uint64_t live_by_tag[32];
    char tag_names[32][32];
} inferpool_private_snapshot;

void inferpool_private_take_snapshot(inferpool_pool *pool, inferpool_private_snapshot *snapshot);

/* A call has been served in pieces. It shows in the default pool's statistics. */
void inferpool_private_count_split(void);

/* For metrics and `inferpool top`. The names are read back with a space between them. */
void inferpool_private_set_hooked(inferpool_pool *pool, const char *runtime, bool hooked);
void inferpool_private_get_hooked(inferpool_pool *pool, char *names, size_t size);

typedef struct inferpool_private_publication {
    inferpool_private_snapshot snapshot;
    char hooked[256];
} inferpool_private_publication;

/* From now on keeps a publication in FOLDER/inferpool_PID.stats, in forked children too. */
inferpool_status inferpool_private_publish_to(inferpool_pool *pool, const char *folder);

/* Another process's default pool, as its stats page shows it. */
typedef struct inferpool_private_worker_stats {
    uint64_t pid; /* in its own namespace */
    uint64_t live_bytes, held_bytes, overdrawn_bytes, spilled_bytes;
    uint64_t limit_bytes, shared_limit_bytes;
    uint64_t memory_bytes;                  /* INFERPOOL_MEMORY, or INFERPOOL_NO_LIMIT */
    uint64_t footprint_bytes, footprint_ns; /* its latest reading of what the group holds */
    char group[72];
    bool counts_requests;
    uint64_t requests_running, requests_waiting, refusals;
    uint64_t ranges[128][2]; /* where its blocks lie: starts and ends, some of them empty */
    char hooked[256];
} inferpool_private_worker_stats;

typedef enum inferpool_private_page_status {
    INFERPOOL_PRIVATE_PAGE_READ,
    INFERPOOL_PRIVATE_NO_STATS_PAGE,
    INFERPOOL_PRIVATE_OTHER_VERSION, /* with this and the next, only `pid` is set */
    INFERPOOL_PRIVATE_GARBLED
} inferpool_private_page_status;

inferpool_private_page_status
inferpool_private_read_stats_page(int file, inferpool_private_worker_stats *seen);

/* The level with the least room among a process's cgroup, its ancestors and the machine. */
typedef struct inferpool_private_container {
    uint64_t limit_bytes, used_bytes;
    uint64_t identity; /* of the nearest cgroup that has a limit */
    bool is_machine;
} inferpool_private_container;

bool inferpool_private_get_container(int pid, inferpool_private_container *container);

typedef struct inferpool_private_system {
    uint64_t page_bytes;
    uint64_t frame_bytes;
    uint64_t physical_bytes;
    uint64_t cgroup_limit_bytes; /* or INFERPOOL_NO_LIMIT */
    char huge_page_mode[16];     /* "always", "madvise", "never" or "unavailable" */
    bool huge_pages;
    bool page_moves;
} inferpool_private_system;

void inferpool_private_get_system(inferpool_private_system *system);

/* The path of the default pool's ledger, or why it has none, or "". */
void inferpool_private_describe_ledger(char *text, size_t size);

/* Lets the pool use the container's margin until this process's next request. model_loading
 * implies it. */
void inferpool_private_weights_arriving(inferpool_pool *pool);
/* Runtimes load weights through malloc, so these tell the pool when to trim libc's heap. The thread
 * that calls model_loading must call model_loaded too, even if the load fails. */
void inferpool_private_model_loading(inferpool_pool *pool);
void inferpool_private_model_loaded(inferpool_pool *pool);
void inferpool_private_model_dropped(inferpool_pool *pool);
/* Weights that this process has mapped from the store, or unmapped if negative. */
void inferpool_private_count_stored_weights(int64_t bytes);
/* Around a hook's test allocations, which must leave neither a thread nor a cache behind. */
void inferpool_private_begin_probe(void);
void inferpool_private_end_probe(inferpool_pool *pool);

typedef struct inferpool_private_replayed {
    uint64_t arrival_ns, duration_ns, need;
    uint64_t follows; /* 1 if it is the next request of the thread that made the one before it */
    uint64_t is_automatic;
    uint64_t waited_ns; /* the result */
} inferpool_private_replayed;

typedef struct inferpool_private_replay {
    inferpool_private_replayed *requests; /* by thread, and the threads by their first arrival */
    size_t count, room;
    uint64_t timeout_ns, longest_wait_ns;
    /* The results. The replay stops at the first request that fails, or waits too long. */
    bool is_served;
    size_t peak_bytes;
} inferpool_private_replay;

/* Predicts how long requests would wait for `room`, by the rules of admission. */
inferpool_status inferpool_private_replay_requests(inferpool_private_replay *given);

typedef struct inferpool_private_lock_times {
    uint64_t holds, total_ns, longest_ns;
} inferpool_private_lock_times;

/* For benchmarks: how the large heap's lock was held since the last call. The first call starts
 * the clock, which then runs for the pool's life. */
void inferpool_private_time_lock(inferpool_pool *pool, inferpool_private_lock_times *times);

/* For tests: refuse the `nth` allocation from now as if at the limit (0: none). With `persist`,
 * refuse every later one too. */
void inferpool_private_refuse_nth(inferpool_pool *pool, uint64_t nth, bool persist);
/* For tests: look for the cgroup's files under `root` instead of "/". */
void inferpool_private_set_cgroup_root(const char *root);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
