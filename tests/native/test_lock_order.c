/* The other tests run with the lock order asserted. This one shows that the assertion can fail. */
#include "harness.h"
#include "pool/pool.h"

#include <signal.h>
#include <sys/wait.h>

static void take_in_order(void *given) {
    inferpool_pool *pool = given;
    budget_lock(&pool->budget);
    pool_lock(pool);
}

static void take_the_budget_under_a_heap(void *given) {
    inferpool_pool *pool = given;
    large_lock(&pool->large);
    budget_lock(&pool->budget);
}

int main(void) {
    /* A fork takes the locks of both. */
    inferpool_pool *pool = PLAIN_POOL(), *other = PLAIN_POOL();
    EXPECT(run_in_child(take_in_order, pool) == 0);
    int status = run_in_child(take_the_budget_under_a_heap, pool);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    finish(other);
    finish(pool);
    return 0;
}
