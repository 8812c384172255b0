#include "trace/history.h"

#include "base/bits.h"
#include "base/os.h"
#include "trace/log.h"

static Digest digest;
static uint64_t due_ns;

static void begin_second(void) {
    digest = (Digest){.least_live = UINT64_MAX,
                      .least_outside = UINT64_MAX,
                      .allocated = digest.allocated,
                      .imports = digest.imports};
    due_ns = log_time() + SECOND;
}

void history_reset(void) {
    digest = (Digest){0};
    begin_second();
}

void history_see_live(size_t least, size_t most) {
    digest.least_live = smaller(digest.least_live, least);
    digest.most_live = larger(digest.most_live, most);
}

void history_see_allocation(size_t bytes) {
    digest.allocated += bytes;
}

void history_see_import(void) {
    digest.imports++;
}

void history_see_sample(size_t live, size_t resident, ProcessMemory process) {
    history_see_live(live, live);
    digest.resident = larger(digest.resident, resident);
    digest.process = larger(digest.process, process.resident);
    digest.least_outside = smaller(digest.least_outside, excess_over(process.anonymous, resident));
    if (log_time() < due_ns)
        return;
    digest.time = log_time();
    log_add_digest(&digest);
    begin_second();
}
