/* Keeps 20 MiB in libc's heap and 8 MiB in one block, while threads allocate and the main one
 * forks. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_int stopping;

static void *churn(void *unused) {
    for (size_t step = 0; step < 20000 || !stopping; step++) {
        free(malloc(step % 2 ? 100 : 100000 + step % 64 * 4096));
        if (step % 200 == 0)
            usleep(1000);
    }
    return unused;
}

int main(void) {
    pthread_t threads[3];
    for (int chunk = 0; chunk < 5120; chunk++)
        memset(malloc(4080), 1, 4080);
    memset(malloc(8 << 20), 1, 8 << 20);
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (int round = 0; round < 10; round++) {
        usleep(40000);
        if (!fork())
            _exit(0);
        wait(NULL);
    }
    stopping = 1;
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}
