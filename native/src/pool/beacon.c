/* The page is a file with no name, which a reader opens through /proc/PID/fd. That needs no right
 * to trace, and nothing outlives a kill or an exec. Plain file calls make it, since filters such as
 * systemd's ~@ipc kill a process for shmget and memfd_create. */
#include "pool/beacon.h"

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

/* A store could wait for a disk, or raise SIGBUS on a page that a full file system never gave.
 * A write past the limit on files raises SIGXFSZ. */
static bool back_with_memory(int file) {
    static char zeros[BEACON_BYTES];
    struct statfs system;
    struct rlimit size;
    return fstatfs(file, &system) == 0 && system.f_type == TMPFS_MAGIC &&
           getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur >= BEACON_BYTES &&
           pwrite(file, zeros, BEACON_BYTES, 0) == BEACON_BYTES;
}

static Beacon *new_page(void) {
    KEEP_ERRNO();
    DEFER_CANCELLATION();
    descriptor = new_file();
    if (descriptor < 0)
        return NULL;
    void *page = back_with_memory(descriptor) && fstat(descriptor, &identity) == 0
                     ? mmap(NULL, BEACON_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
                     : MAP_FAILED;
    if (page != MAP_FAILED)
        return page;
    close(descriptor);
    return NULL;
}

static void drop_page(Beacon *beacon) {
    KEEP_ERRNO();
    munmap(beacon, BEACON_BYTES);
    /* The program may have closed it, and given the number to a file of its own. */
    struct stat now;
    if (fstat(descriptor, &now) == 0 && now.st_dev == identity.st_dev &&
        now.st_ino == identity.st_ino)
        close(descriptor);
}

static void point_at(inferpool_pool *pool, Beacon *beacon) {
    pool->budget.beacon = beacon;
    pool->large.frames.ranges.shown = beacon ? beacon->large_ranges : NULL;
    pool->small.depot.ranges.shown = beacon ? beacon->small_ranges : NULL;
}

static void show_settings(const inferpool_pool *pool, Beacon *beacon) {
    show(&beacon->limit, budget_limit(&pool->budget));
    show(&beacon->shared_limit, pool->budget.limits.shared);
    show(&beacon->counts_requests, admission_is_on());
    budget_show(&pool->budget);
}

/* With the pool locked. */
static void light(inferpool_pool *pool, Beacon *beacon) {
    point_at(pool, beacon);
    if (!beacon)
        return;
    inferpool_stats at_the_door = {0};
    admission_add_stats(&pool->budget, &at_the_door);
    show(&beacon->refusals, pool->refusals + at_the_door.refusals);
    show(&beacon->large_live, pool->large.usage.live);
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        show(&beacon->lanes[lane].small_live, pool->small.shards[lane].live_published);
    for (size_t slot = 0; slot < MAX_RANGES; slot++) {
        show(&beacon->large_ranges[slot], pool->large.frames.ranges.packed[slot]);
        show(&beacon->small_ranges[slot], pool->small.depot.ranges.packed[slot]);
    }
    show_settings(pool, beacon);
    memcpy(beacon->hooked, pool->hooked, sizeof beacon->hooked);
    beacon->pid = (uint64_t)getpid();
    beacon->version = BEACON_VERSION;
    beacon->magic = BEACON_MAGIC;
}

void beacon_open(inferpool_pool *pool) {
    Beacon *beacon = new_page();
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    budget_lock(&pool->budget);
    pool_lock(pool);
    shown_pool = pool;
    light(pool, beacon);
    pool_unlock(pool);
    budget_unlock(&pool->budget);
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}

void beacon_show_settings(inferpool_pool *pool) {
    budget_lock(&pool->budget);
    if (pool->budget.beacon)
        show_settings(pool, pool->budget.beacon);
    budget_unlock(&pool->budget);
}

void beacon_after_fork_in_child(void) {
    if (!shown_pool || !shown_pool->budget.beacon)
        return;
    drop_page(shown_pool->budget.beacon);
    light(shown_pool, new_page());
}
