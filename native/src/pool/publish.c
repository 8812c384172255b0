#include "pool/publish.h"

#include "base/cancellation.h"
#include "pool/registry.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof((inferpool_private_snapshot){0}.live_by_tag) == MAX_TAGS * sizeof(uint64_t),
               "a snapshot has room for every tag");
_Static_assert(sizeof((inferpool_pool){0}.hooked) == sizeof((StatsPage){0}.hooked) &&
                   sizeof((inferpool_pool){0}.hooked) ==
                       sizeof((inferpool_private_publication){0}.hooked),
               "the names are copied whole");

void inferpool_private_take_snapshot(inferpool_pool *pool, inferpool_private_snapshot *snapshot) {
    *snapshot = (inferpool_private_snapshot){.stats.struct_size = sizeof snapshot->stats};
    inferpool_get_stats(pool, &snapshot->stats, snapshot->live_by_tag, MAX_TAGS);
    for (inferpool_tag tag = 0; tag_is_known(tag); tag++)
        (void)snprintf(snapshot->tag_names[tag], sizeof snapshot->tag_names[tag], "%s",
                       inferpool_tag_name(tag));
}

bool pool_publish(inferpool_pool *pool) {
    DEFER_CANCELLATION();
    inferpool_private_publication now;
    inferpool_private_take_snapshot(pool, &now.snapshot);
    memcpy(now.hooked, pool->hooked, sizeof now.hooked);
    char path[sizeof pool->publish_folder + 32], draft[sizeof path + 8];
    (void)snprintf(path, sizeof path, "%s/inferpool_%d.stats", pool->publish_folder, getpid());
    (void)snprintf(draft, sizeof draft, "%s.draft", path);
    int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (file < 0)
        return false;
    bool written = write(file, &now, sizeof now) == (ssize_t)sizeof now;
    close(file);
    return written && rename(draft, path) == 0;
}

static void append_name(char *names, size_t size, const char *name) {
    size_t length = strlen(names);
    (void)snprintf(names + length, size - length, "%s%s", length ? " " : "", name);
}

void inferpool_private_set_hooked(inferpool_pool *pool, const char *runtime, bool hooked) {
    char before[sizeof pool->hooked], *rest = before, *names = pool->hooked;
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    memcpy(before, names, sizeof before);
    memset(names, 0, sizeof before);
    for (const char *name; (name = strsep(&rest, " "));)
        if (*name && strcmp(name, runtime) != 0)
            append_name(names, sizeof before, name);
    if (hooked)
        append_name(names, sizeof before, runtime);
    if (pool->budget.stats_page)
        memcpy(pool->budget.stats_page->hooked, names, sizeof before);
    if (*pool->publish_folder)
        pool_publish(pool);
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}

void inferpool_private_get_hooked(inferpool_pool *pool, char *names, size_t size) {
    mutex_lock(&registry_lock, LOCK_REGISTRY);
    (void)snprintf(names, size, "%s", pool->hooked);
    mutex_unlock(&registry_lock, LOCK_REGISTRY);
}
