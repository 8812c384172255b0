/* Hosts that differ from plain Linux, each simulated in a child that has yet to probe the machine.
 */
#include "harness.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DONTUNMAP 4

/* As UCX replaces it: the target address is dropped, so the pages land anywhere. */
void *mremap(void *from, size_t size, size_t new_size, int flags, ...) {
    return (void *)syscall(SYS_mremap, from, size, new_size, flags & 1);
}

/* Answers a system call with `verdict` if its fourth argument has one of `flags`, or always. */
static void filter(unsigned number, unsigned flags, unsigned verdict) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[3])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 0, flags != 0),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

/* Returns how many bytes were moved. */
static uint64_t churn(inferpool_pool *pool) {
    Workload workload = {.pool = pool, .random = 5, .largest = 8 * MIB};
    for (int step = 0; step < 600; step++)
        workload_step(&workload);
    workload_verify(&workload);
    workload_free_all(&workload);
    uint64_t moved = stats_of(pool).moved_bytes;
    inferpool_trim(pool);
    finish(pool);
    return moved;
}

static void beside_ucx(void *unused) {
    (void)unused;
    EXPECT(churn(PLAIN_POOL()) > 0 || !system_facts().page_moves);
}

static void under_a_filter_that_kills(void *unused) {
    (void)unused;
    filter(SYS_mincore, 0, SECCOMP_RET_KILL_PROCESS);
    filter(SYS_munlock, 0, SECCOMP_RET_KILL_PROCESS);
    churn(POOL("limit", "auto"));
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* A container with 100 MiB of room beyond the margin, and no memory.stat. */
static void under_gvisor(void *folder) {
    filter(SYS_mremap, DONTUNMAP, SECCOMP_RET_ERRNO | EINVAL);
    filter(SYS_mincore, 0, SECCOMP_RET_KILL_PROCESS); /* its answer would be worthless */
    EXPECT(chdir(folder) == 0 && mkdir("proc", 0700) == 0 && mkdir("proc/self", 0700) == 0);
    EXPECT(mkdir("memory", 0700) == 0);
    write_file("proc/self/cgroup", "6:memory:/\n");
    /* An image of many layers has a line that is longer than any buffer. */
    static char mounts[10000];
    (void)snprintf(mounts, sizeof mounts, "8 7 0:8 / / rw - overlay none lowerdir=%09000d\n%s", 0,
                   "9 8 0:9 / /memory rw - cgroup none rw,memory\n");
    write_file("proc/self/mountinfo", mounts);
    write_file("memory/memory.limit_in_bytes", "419430400\n");
    write_file("memory/memory.usage_in_bytes", "293601280\n");
    inferpool_private_set_cgroup_root(folder);

    inferpool_pool *pool = POOL("limit", "auto");
    EXPECT(!system_facts().page_moves && stats_of(pool).limit_bytes == 400 * MIB);
    char *untouched = allocate(pool, 60 * MIB);
    EXPECT(is_refused(pool, 60 * MIB));
    memset(untouched, 1, 60 * MIB); /* now the usage has it, though these files stay as they are */
    inferpool_free(pool, allocate(pool, 60 * MIB));
    inferpool_free(pool, untouched);
    finish(pool);
    EXPECT(churn(PLAIN_POOL()) == 0);
}

/* A process has addresses for 4,096 regions of the full size. */
static void with_many_pools(void *unused) {
    (void)unused;
    enum { POOLS = 5000 };
    static inferpool_pool *pools[POOLS];
    static char *blocks[POOLS];
    size_t mappings = mapping_count();
    for (size_t i = 0; i < POOLS; i++) {
        pools[i] = POOL("huge_pages", "off");
        blocks[i] = allocate(pools[i], MIB);
        inferpool_release(pools[i]);
    }
    for (size_t i = 0; i < POOLS; i++)
        EXPECT_OK(inferpool_free(pools[i], blocks[i]));
    EXPECT(!inferpool_owns(pools[0], blocks[0]) && stats_of(pools[0]).resident_bytes == 0);
    EXPECT(mapping_count() <= mappings + 2 * (size_t)POOLS);
    inferpool_free(pools[0], allocate_touched(pools[0], 100));
    inferpool_free(pools[0], allocate_touched(pools[0], MIB));
    EXPECT_OK(inferpool_check(pools[0]));
}

int main(void) {
    char folder[] = "/tmp/inferpool-test-XXXXXX", command[64];
    EXPECT(mkdtemp(folder));
    EXPECT(run_in_child(beside_ucx, NULL) == 0);
    EXPECT(run_in_child(under_a_filter_that_kills, NULL) == 0);
    EXPECT(run_in_child(under_gvisor, folder) == 0);
    EXPECT(run_in_child(with_many_pools, NULL) == 0);
    (void)snprintf(command, sizeof command, "rm -r %s", folder);
    return system(command); /* NOLINT(bugprone-command-processor) */
}
