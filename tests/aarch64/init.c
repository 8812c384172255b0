/* The guest's first process: runs each program in /tests, says how it ended, and powers off. */
#include <glob.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void attach(const char *kind, const char *folder) {
    mkdir(folder, 0777);
    if (mount(kind, folder, kind, 0, NULL) != 0) {
        perror(folder);
    }
}

int main(void) {
    attach("proc", "/proc");
    attach("sysfs", "/sys");
    attach("devtmpfs", "/dev");
    attach("tmpfs", "/dev/shm");
    attach("tmpfs", "/tmp");
    glob_t tests = {0};
    int failures = glob("/tests/*", 0, NULL, &tests) != 0;
    for (size_t i = 0; i < tests.gl_pathc; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(1200);
            execl(tests.gl_pathv[i], tests.gl_pathv[i], NULL);
            _exit(127);
        }
        int status = 0;
        while (wait(&status) != child) { /* orphans end here too */
        }
        dprintf(STDOUT_FILENO, "%s: %s\n", tests.gl_pathv[i], status ? "FAILED" : "ok");
        failures += status != 0;
    }
    dprintf(STDOUT_FILENO, "%d failed with pages of %d bytes\n", failures, getpagesize());
    return reboot(RB_POWER_OFF);
}
