/* Runs a program of either architecture: execute -0 NAME PROGRAM ARGUMENT...
 * That is how the emulator calls it for each execve, so an emulated test can start Python again,
 * with no handler registered in the kernel. Static, to ignore LD_PRELOAD. */
#include <elf.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_aarch64(const char *program) {
    Elf64_Ehdr header = {0};
    int file = open(program, O_RDONLY | O_CLOEXEC);
    return read(file, &header, sizeof header) > 0 && header.e_machine == EM_AARCH64;
}

/* LD_PRELOAD is meant for the program, and the emulator's own loader would complain of it. */
static void emulate(int count, char **arguments) {
    char *command[count + 3];
    int used = 0;
    command[used++] = EMULATOR;
    const char *preload = getenv("LD_PRELOAD");
    if (preload && asprintf(&command[used + 1], "LD_PRELOAD=%s", preload) > 0) {
        command[used] = "-E";
        used += 2;
        unsetenv("LD_PRELOAD");
    }
    memcpy(&command[used], &arguments[1], (size_t)count * sizeof *arguments);
    execv(command[0], command);
}

int main(int count, char **arguments) {
    if (count < 4) {
        return 2;
    }
    char *program = arguments[3];
    if (is_aarch64(program)) {
        emulate(count, arguments);
    } else {
        execv(program, &arguments[3]);
    }
    perror(program);
    return 127;
}
