/* Usage: misuse KIND SIZE. Makes one deliberate mistake with a block of that size. */
#include <inferpool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments) {
    inferpool_pool *pool;
    void *block;
    size_t size = count == 3 ? strtoull(arguments[2], NULL, 10) : 0;
    if (!size || inferpool_default(&pool) || inferpool_allocate(pool, size, 0, 0, &block)) {
        fprintf(stderr, "%s\n", inferpool_last_error());
        return 2;
    }
    const char *kind = arguments[1];
    volatile unsigned char *bytes = memset(block, 1, size);
    if (strcmp(kind, "overrun") == 0)
        bytes[size] = 1;
    if (strcmp(kind, "interior") == 0)
        return (int)inferpool_free(pool, (char *)block + 64);
    if (strcmp(kind, "foreign") == 0)
        return (int)inferpool_free(pool, &size);
    inferpool_free(pool, block);
    if (strcmp(kind, "double") == 0)
        return (int)inferpool_free(pool, block);
    if (strcmp(kind, "use-after-free") == 0)
        printf("%d\n", bytes[size / 2]);
    return (int)inferpool_check(pool);
}
