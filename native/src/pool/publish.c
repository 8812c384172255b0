#include "pool/publish.h"

#include "base/cancellation.h"

#include <fcntl.h>
#include <stdio.h>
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
