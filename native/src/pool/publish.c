/* A pool's statistics in a file, so that the worker that is scraped can report its siblings.
 * The reaper writes it: that thread runs just when there are changes, and minds forks. */
#include "base/cancellation.h"
#include "base/error.h"
#include "pool/reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof((inferpool_private_snapshot){0}.live_by_tag) == MAX_TAGS * sizeof(uint64_t),
               "a snapshot has room for every tag");

void inferpool_private_take_snapshot(inferpool_pool *pool, inferpool_private_snapshot *snapshot) {
    *snapshot = (inferpool_private_snapshot){.stats.struct_size = sizeof snapshot->stats};
    inferpool_get_stats(pool, &snapshot->stats, snapshot->live_by_tag, MAX_TAGS);
    for (inferpool_tag tag = 0; tag_is_known(tag); tag++)
        (void)snprintf(snapshot->tag_names[tag], sizeof snapshot->tag_names[tag], "%s",
                       inferpool_tag_name(tag));
}

bool pool_publish(inferpool_pool *pool) {
    DEFER_CANCELLATION();
    inferpool_private_snapshot snapshot;
    inferpool_private_take_snapshot(pool, &snapshot);
    char path[sizeof pool->publish_folder + 32], draft[sizeof path + 8];
    (void)snprintf(path, sizeof path, "%s/inferpool_%d.stats", pool->publish_folder, getpid());
    (void)snprintf(draft, sizeof draft, "%s.draft", path);
    int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (file < 0)
        return false;
    bool written = write(file, &snapshot, sizeof snapshot) == (ssize_t)sizeof snapshot;
    close(file);
    return written && rename(draft, path) == 0;
}

inferpool_status inferpool_private_publish_to(inferpool_pool *pool, const char *folder) {
    if (strlen(folder) >= sizeof pool->publish_folder)
        return fail(INFERPOOL_ERROR_CONFIG, "the path '%.200s...' is too long", folder);
    pthread_mutex_lock(&registry_lock);
    (void)snprintf(pool->publish_folder, sizeof pool->publish_folder, "%s", folder);
    int error = pool_publish(pool) ? 0 : errno;
    if (error)
        pool->publish_folder[0] = '\0';
    else
        pool->needs_reaper = true;
    pthread_mutex_unlock(&registry_lock);
    if (error)
        return fail(INFERPOOL_ERROR_CONFIG, "cannot write statistics to '%.200s': %s", folder,
                    strerror(error));
    reaper_wake_for(pool);
    return INFERPOOL_OK;
}
