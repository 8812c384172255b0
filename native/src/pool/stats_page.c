/* The page is a file with no name, which a reader opens through /proc/PID/fd. That needs no right
 * to trace, and nothing outlives a kill or an exec. Plain file calls make it, since filters such as
 * systemd's ~@ipc kill a process for shmget and memfd_create. */
#include "pool/stats_page.h"

#include "admission/admission.h"
#include "base/cancellation.h"
#include "base/os.h"
#include "pool/registry.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Under the set-up lock. */
static inferpool_pool *shown_pool;
static int descriptor;
static struct stat identity;

static int new_file(void) {
    int file = open("/dev/shm", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0 && errno == EOPNOTSUPP) /* gVisor */
        file = memfd_create("inferpool", MFD_CLOEXEC);
    if (file < 0)
        return -1;
    int moved = fcntl(file, F_DUPFD_CLOEXEC, LOWEST_KEPT_DESCRIPTOR);
    close(file);
    return moved;
}

/* Accepts only a file in memory, and writes all of it. A store to the mapping could otherwise wait
 * for a disk or raise SIGBUS. Writing past `ulimit -f` would raise SIGXFSZ. */
static bool back_with_memory(int file) {
    static char zeros[STATS_PAGE_BYTES];
    struct statfs system;
    struct rlimit size;
    return fstatfs(file, &system) == 0 && system.f_type == TMPFS_MAGIC &&
           getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur >= STATS_PAGE_BYTES &&
           pwrite(file, zeros, STATS_PAGE_BYTES, 0) == STATS_PAGE_BYTES;
}

static StatsPage *new_page(void) {
    KEEP_ERRNO();
    DEFER_CANCELLATION();
    descriptor = new_file();
    if (descriptor < 0)
        return NULL;
    void *page =
        back_with_memory(descriptor) && fstat(descriptor, &identity) == 0
            ? mmap(NULL, STATS_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
            : MAP_FAILED;
    if (page != MAP_FAILED)
        return page;
    close(descriptor);
    return NULL;
}

static void drop_page(StatsPage *stats_page) {
    KEEP_ERRNO();
    munmap(stats_page, STATS_PAGE_BYTES);
    /* The program may have closed the descriptor, and opened a file of its own under the same
     * number. */
    struct stat now;
    if (fstat(descriptor, &now) == 0 && now.st_dev == identity.st_dev &&
        now.st_ino == identity.st_ino)
        close(descriptor);
}

static void point_at(inferpool_pool *pool, StatsPage *stats_page) {
    pool->budget.stats_page = stats_page;
    pool->spill.shown = stats_page ? &stats_page->spilled : NULL;
    pool->large.frames.ranges.shown = stats_page ? stats_page->large_ranges : NULL;
    pool->small.depot.ranges.shown = stats_page ? stats_page->small_ranges : NULL;
}

static void show_settings(const inferpool_pool *pool, StatsPage *stats_page) {
    budget_show_limits(&pool->budget);
    memcpy(stats_page->group, pool->settings.group, sizeof pool->settings.group);
    page_store(&stats_page->counts_requests, admission_is_on());
    budget_show(&pool->budget);
}

/* Points the pool at the page and fills that in. Call with the pool locked. */
static void fill_page(inferpool_pool *pool, StatsPage *stats_page) {
    point_at(pool, stats_page);
    if (!stats_page)
        return;
    inferpool_stats of_requests = {0};
    admission_add_stats(&pool->budget, &of_requests);
    page_store(&stats_page->refusals, pool->refusals + of_requests.refusals);
    page_store(&stats_page->spilled, pool->spill.bytes);
    page_store(&stats_page->large_live, pool->large.usage.live);
    for (size_t shard_index = 0; shard_index < SHARD_COUNT; shard_index++)
        page_store(&stats_page->shards[shard_index].small_live,
                   pool->small.shards[shard_index].live_published);
    for (size_t slot = 0; slot < MAX_RANGES; slot++) {
        page_store(&stats_page->large_ranges[slot], pool->large.frames.ranges.packed[slot]);
        page_store(&stats_page->small_ranges[slot], pool->small.depot.ranges.packed[slot]);
    }
    show_settings(pool, stats_page);
    memcpy(stats_page->hooked, pool->hooked, sizeof stats_page->hooked);
    stats_page->pid = (uint64_t)getpid();
    stats_page->version = STATS_PAGE_VERSION;
    stats_page->magic = STATS_PAGE_MAGIC;
}

void stats_page_open(inferpool_pool *pool) {
    StatsPage *stats_page = new_page();
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    budget_lock(&pool->budget);
    pool_lock(pool);
    shown_pool = pool;
    fill_page(pool, stats_page);
    pool_unlock(pool);
    budget_unlock(&pool->budget);
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}

void stats_page_show_settings(inferpool_pool *pool) {
    budget_lock(&pool->budget);
    if (pool->budget.stats_page)
        show_settings(pool, pool->budget.stats_page);
    budget_unlock(&pool->budget);
}

void stats_page_after_fork_in_child(void) {
    if (!shown_pool || !shown_pool->budget.stats_page)
        return;
    drop_page(shown_pool->budget.stats_page);
    fill_page(shown_pool, new_page());
}
