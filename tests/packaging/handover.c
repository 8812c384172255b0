/* Usage: handover SIZE. A block passes between threads through the pool alone, with no race. */
#include <inferpool.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static inferpool_pool *pool;
static int freed;

static void *write_and_free(void *block) {
    *(volatile char *)block = 1;
    inferpool_free(pool, block);
    __atomic_store_n(&freed, 1, __ATOMIC_RELAXED); /* orders nothing */
    return NULL;
}

int main(int count, char **arguments) {
    const char *const no_release_thread[] = {"release_after", "never", NULL};
    size_t size = count == 2 ? strtoull(arguments[1], NULL, 10) : 0;
    void *first, *second;
    pthread_t thread;
    if (inferpool_create(no_release_thread, &pool) ||
        inferpool_allocate(pool, size, 0, 0, &first) ||
        pthread_create(&thread, NULL, write_and_free, first))
        return 2;
    while (!__atomic_load_n(&freed, __ATOMIC_RELAXED))
        sleep(0);
    if (inferpool_allocate(pool, size, 0, 0, &second) || second != first)
        return 3;
    *(volatile char *)second = 2;
    return pthread_join(thread, NULL);
}
