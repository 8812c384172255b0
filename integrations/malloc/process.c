/* Wrappers for the calls of libc's that the pool's threads and locks would otherwise break. */
#include "inferpool_host.h"
#include "libc.h"
#include "next.h"
#include "pool/interruptions.h"
#include "pooled.h"

#include <dlfcn.h>
#include <grp.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* The function of this name that the wrapper hides: libc's, or another preloaded library's. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static _Atomic(void *) next;                                                               \
        if (!next) {                                                                               \
            next = dlsym(RTLD_NEXT, #name);                                                        \
        }                                                                                          \
        (__typeof__(name) *)next;                                                                  \
    })

/* What pthread_atfork calls. Other handlers allocate, so the pool's must be the first to be
 * registered: they then take their locks last and drop them first. */
EXPORTED int __register_atfork(void (*before)(void), void (*in_parent)(void),
                               void (*in_child)(void), void *library) {
    inferpool_private_guard_forks();
    return NEXT(__register_atfork)(before, in_parent, in_child, library);
}

void _IO_list_lock(void);
void _IO_list_unlock(void);
void _IO_list_resetlock(void);

/* A fork takes the lock of all streams. Its holder may be waiting for a stream whose user is in
 * malloc, so it comes before the pool's locks, as it does before those of glibc's own malloc. */
bool inferpool_private_malloc_before_fork(void) {
    if (!pooled_pause()) {
        return false;
    }
    _IO_list_lock();
    return true;
}

void inferpool_private_malloc_after_fork(bool in_child) {
    in_child ? _IO_list_resetlock() : _IO_list_unlock();
    pooled_resume();
}

/* _Fork, from glibc 2.34 on, takes no lock and runs no handler. The variable says whether fork
 * itself would take locks. */
extern pid_t _Fork(void) __attribute__((weak, visibility("default")));
extern char __libc_single_threaded __attribute__((weak, visibility("default")));

/* Once a thread has been started, as the pool's is, glibc's fork takes malloc's locks. A signal
 * handler that has interrupted malloc would then wait for its own thread. */
EXPORTED pid_t fork(void) {
    return is_in_next && _Fork && !__libc_single_threaded ? _Fork() : NEXT(fork)();
}

/* Starting a thread waits for any dlopen under way, and that waits for dl_iterate_phdr to return.
 * So the core's threads are not started from one of its callbacks, but afterwards. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    bool is_under_way, has_put_off_thread;
} iteration;

bool inferpool_private_malloc_puts_off_thread(void) {
    iteration.has_put_off_thread |= iteration.is_under_way;
    return iteration.is_under_way;
}

EXPORTED int dl_iterate_phdr(int (*callback)(struct dl_phdr_info *, size_t, void *), void *data) {
    bool is_nested = iteration.is_under_way;
    iteration.is_under_way = true;
    int result = NEXT(dl_iterate_phdr)(callback, data);
    iteration.is_under_way = is_nested;
    if (!is_nested && iteration.has_put_off_thread && pooled_pause()) {
        iteration.has_put_off_thread = false;
        inferpool_private_start_threads();
        pooled_resume();
    }
    return result;
}

#define WITHOUT_POOL_THREADS(name, parameters, arguments)                                          \
    EXPORTED int name parameters {                                                                 \
        __typeof__(name) *call = NEXT(name);                                                       \
        bool paused = pooled_pause();                                                              \
        bool stopped = paused && inferpool_private_stop_threads();                                 \
        int result = call arguments;                                                               \
        if (stopped) {                                                                             \
            inferpool_private_resume_threads();                                                    \
        }                                                                                          \
        if (paused) {                                                                              \
            pooled_resume();                                                                       \
        }                                                                                          \
        return result;                                                                             \
    }

/* The kernel refuses some namespaces to a process with two threads. */
WITHOUT_POOL_THREADS(unshare, (int flags), (flags))
WITHOUT_POOL_THREADS(setns, (int file, int kind), (file, kind))

/* glibc repeats these calls in every thread, and aborts the process if one thread fails where
 * another succeeds, as when the program has dropped capabilities in its own thread only. */
WITHOUT_POOL_THREADS(setuid, (uid_t user), (user))
WITHOUT_POOL_THREADS(seteuid, (uid_t effective), (effective))
WITHOUT_POOL_THREADS(setreuid, (uid_t real, uid_t effective), (real, effective))
WITHOUT_POOL_THREADS(setresuid, (uid_t real, uid_t effective, uid_t saved),
                     (real, effective, saved))
WITHOUT_POOL_THREADS(setgid, (gid_t group), (group))
WITHOUT_POOL_THREADS(setegid, (gid_t effective), (effective))
WITHOUT_POOL_THREADS(setregid, (gid_t real, gid_t effective), (real, effective))
WITHOUT_POOL_THREADS(setresgid, (gid_t real, gid_t effective, gid_t saved),
                     (real, effective, saved))
WITHOUT_POOL_THREADS(setgroups, (size_t count, const gid_t *groups), (count, groups))

/* glibc's initgroups would bypass the setgroups wrapper above, so it is rebuilt from its parts. The
 * look-up runs with no lock held, since a name service may allocate and take long. */
EXPORTED int initgroups(const char *user, gid_t group) {
    gid_t *groups = NULL;
    int found = -1;
    for (int room = 0, wanted = 64; found < 0 && wanted > room;) {
        room = wanted;
        free(groups);
        groups = malloc((size_t)room * sizeof *groups);
        found = groups ? getgrouplist(user, group, groups, &wanted) : -1;
    }
    int result = found < 0 ? -1 : setgroups(found < NGROUPS_MAX ? found : NGROUPS_MAX, groups);
    free(groups);
    return result;
}
