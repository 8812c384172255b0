/* A library whose look-ups depend on who makes them. It is built twice, with two values of NUMBER.
 */
#include <dlfcn.h>

int number(void) {
    return NUMBER;
}

int number_in(void *scope) {
    int (*found)(void) = (int (*)(void))dlsym(scope, "number");
    return found ? found() : 0;
}
