/* Removing the flight recordings of processes that have ended, so that restarts cannot fill the
 * disk. Call under the recorder's lock. */
#ifndef TRACE_RETENTION_H
#define TRACE_RETENTION_H

/* Of the files named `path`.PID, keeps the latest 16 whose processes were killed and the latest 4
 * whose processes exited. `path` is absolute. Anything but such a recording is left alone. */
void retention_prune(const char *path);

#endif
