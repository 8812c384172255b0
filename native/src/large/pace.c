#include "large/pace.h"

#include "base/bits.h"
#include "base/os.h"

/* At this pace, placing each block anew takes about 3% of the time. */
#define NS_PER_FREE UINT64_C(16000)
/* A shorter burst does not count. */
#define LEAD_NS (256 * NS_PER_FREE)
#define SIZES_AVERAGED 16
/* A rare great block amid the traffic is placed with care. */
#define MOST_OF_USUAL_SIZE 4
#define LARGEST_HURRIED ((size_t)8 << 20)

size_t pace_note_miss(Pace *pace) {
    uint64_t now = os_now_ns(), earned = pace->frees * NS_PER_FREE;
    pace->missed_at_ns = now;
    pace->ahead_until_ns = smaller(larger(pace->ahead_until_ns + earned, now), now + 2 * LEAD_NS);
    pace->usual_size =
        (pace->usual_size * SIZES_AVERAGED + pace->freed_bytes) / (SIZES_AVERAGED + pace->frees);
    pace->frees = pace->freed_bytes = 0;
    if (pace->ahead_until_ns < now + LEAD_NS)
        return 0;
    return smaller(MOST_OF_USUAL_SIZE * pace->usual_size, LARGEST_HURRIED);
}

void pace_note_delay(Pace *pace) {
    if (pace->missed_at_ns)
        pace->ahead_until_ns += os_now_ns() - pace->missed_at_ns;
    pace->missed_at_ns = 0;
}
