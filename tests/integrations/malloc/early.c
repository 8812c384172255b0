/* A library that allocates before the preloaded one has started, in forks, and after it has ended.
 */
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

__attribute__((destructor)) static void end(void) {
    replace_block();
    replace_block();
}
