/* What the kernel says about this machine, asked once. */
#ifndef BASE_MACHINE_H
#define BASE_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_PAGES_PER_FRAME 512

typedef struct MachineFacts {
    size_t page, page_shift;
    size_t frame, frame_shift; /* the unit in which memory is moved: a huge page, if they suit */
    size_t pages_per_frame;
    size_t physical;
    size_t largest_block;
    size_t max_mappings;
    const char *huge_page_mode;
    bool huge_pages, huge_pages_always;
    bool page_moves;
} MachineFacts;

/* Valid once machine_probe has returned, as it has wherever a pool exists. */
extern MachineFacts machine;

void machine_probe(void);
/* Whether `ulimit -d` is set, which counts writable addresses whether or not they are used. */
bool machine_limits_data(void);
/* `wanted`, or less under `ulimit -v`, so that the rest of the program keeps its share. */
size_t machine_address_share(size_t wanted, size_t parts_of_limit);

#endif
