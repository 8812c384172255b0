/* A library that allocates before the preloaded one has started, in forks, as a name service, and
 * after the preloaded one has ended. */
#include <grp.h>
#include <nss.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 1 << 20 };

void *early_block;
static void *held;

static void replace_block(void) {
    free(held);
    held = memset(malloc(SIZE), 1, SIZE);
}

__attribute__((constructor)) static void begin(void) {
    early_block = memset(aligned_alloc(64, SIZE), 4, SIZE);
    pthread_atfork(replace_block, replace_block, replace_block);
}

enum nss_status _nss_early_initgroups_dyn(const char *user, gid_t group, long *count,
                                          const long *room, gid_t **groups) {
    (void)user;
    replace_block();
    if (*count < *room)
        (*groups)[(*count)++] = group + 1;
    return NSS_STATUS_SUCCESS;
}

__attribute__((destructor)) static void end(void) {
    replace_block();
    replace_block();
}
