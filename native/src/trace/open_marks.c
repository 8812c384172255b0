#include "trace/open_marks.h"

#include <string.h>

/* A thread that has more marks open than this forgets the oldest. */
#define MAX_OPEN 16

static _Thread_local struct {
    uint64_t file;
    unsigned count;
    struct {
        uint32_t mark, site;
    } open[MAX_OPEN];
} marks;

static void remove_at(unsigned place) {
    marks.count--;
    memmove(marks.open + place, marks.open + place + 1, (marks.count - place) * sizeof *marks.open);
}

void open_marks_add(uint64_t mark, uint64_t file, uint32_t site) {
    if (marks.file != file)
        marks.count = 0;
    if (marks.count == MAX_OPEN)
        remove_at(0);
    marks.file = file;
    marks.open[marks.count].mark = (uint32_t)mark;
    marks.open[marks.count++].site = site;
}

void open_marks_remove(uint64_t mark) {
    for (unsigned place = marks.count; place-- > 0;)
        if (marks.open[place].mark == (uint32_t)mark)
            remove_at(place);
}

uint32_t open_marks_site(uint64_t file) {
    return marks.file == file && marks.count ? marks.open[marks.count - 1].site : 0;
}
