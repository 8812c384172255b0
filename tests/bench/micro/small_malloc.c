/* Prints the least processor time, in ns, that a small malloc and its free took in any batch. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 100, PAIRS = 20000, MOST_LIVE = 256 };

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

/* The number of live blocks is a power of two. Their sizes go up from the one given. */
int main(int count, char **words) {
    static void *blocks[MOST_LIVE];
    size_t size = count > 2 ? strtoul(words[1], NULL, 10) : 0;
    size_t mask = count > 2 ? (strtoul(words[2], NULL, 10) - 1) % MOST_LIVE : 0;
    void *pooled = malloc(1 << 20);
    double least = 1e9;
    for (int batch = 0; batch < BATCHES; batch++) {
        double started = now_ns();
        for (size_t pair = 0; pair < PAIRS; pair++) {
            free(blocks[pair & mask]);
            blocks[pair & mask] = malloc(size + (pair & mask));
        }
        double each = (now_ns() - started) / PAIRS;
        least = each < least ? each : least;
    }
    free(pooled);
    printf("%f\n", least);
}
