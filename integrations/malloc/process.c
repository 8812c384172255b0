/* The calls that a program would find changed by the pool's threads and locks. */
#include "inferpool_host.h"
#include "libc.h"
#include "pooled.h"

#include <dlfcn.h>
#include <grp.h>
#include <sched.h>
#include <unistd.h>

/* libc's version of the enclosing function. */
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

#define WITHOUT_POOL_THREADS(name, parameters, arguments)                                          \
    EXPORTED int name parameters {                                                                 \
        __typeof__(name) *call = NEXT(name);                                                       \
        bool stopped = !pooled_is_interrupted() && inferpool_private_stop_threads();               \
        int result = call arguments;                                                               \
        if (stopped) {                                                                             \
            inferpool_private_resume_threads();                                                    \
        }                                                                                          \
        return result;                                                                             \
    }

/* The kernel refuses some namespaces to a process with two threads. */
WITHOUT_POOL_THREADS(unshare, (int flags), (flags))
WITHOUT_POOL_THREADS(setns, (int file, int kind), (file, kind))

/* glibc repeats these in every thread, and aborts if their capabilities give different results. */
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
WITHOUT_POOL_THREADS(initgroups, (const char *user, gid_t group), (user, group))
