/* A host with no Python, which holds a block until its input ends. */
#include <inferpool.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    inferpool_pool *pool;
    void *block;
    if (inferpool_default(&pool) || inferpool_allocate(pool, 6 << 20, 0, 0, &block))
        return 1;
    memset(block, 1, 6 << 20);
    if (puts("ready") < 0 || fflush(stdout))
        return 1;
    return getchar() != EOF;
}
