#include "admission/turns.h"

void crowd_add(Crowd *crowd, Seat seat, Company company) {
    crowd->running++;
    crowd->promised += seat.bytes;
    if (company > crowd->company)
        crowd->company = company;
    if (crowd->seat_count < MOST_SEATS)
        crowd->seats[crowd->seat_count++] = seat;
}

static bool is_all_automatic(const Crowd *crowd) {
    for (size_t i = 0; i < crowd->seat_count; i++)
        if (!crowd->seats[i].automatic)
            return false;
    return true;
}

bool scene_is_all_automatic(const Scene *scene) {
    return is_all_automatic(&scene->own) && is_all_automatic(&scene->others);
}

bool turn_fits(const Scene *scene, Claim claim) {
    const Crowd *own = &scene->own, *others = &scene->others;
    /* An estimate never turns a request away: with nobody to wait for, it may try. */
    if (!own->running && !others->running)
        return true;
    if (claim.company == COMPANY_NONE || others->company == COMPANY_NONE)
        return false;
    if (own->running && (claim.company != COMPANY_ANY || own->company != COMPANY_ANY ||
                         own->promised + claim.bytes > scene->room.own))
        return false;
    return own->promised + others->promised + claim.bytes <= scene->room.group;
}

static bool head_is_own(const Scene *scene) {
    return !scene->others.has_head || scene->own.head.ticket <= scene->others.head.ticket;
}

Claim turn_head(const Scene *scene) {
    return head_is_own(scene) ? scene->own.head : scene->others.head;
}

/* The largest sum of some of the sizes that is no more than `bound`. */
static size_t fullest_within(const size_t *sizes, size_t count, size_t bound) {
    size_t fullest = 0, sum = 0;
    /* In Gray code, each subset differs from the last by one member. */
    for (uint64_t step = 1; step < UINT64_C(1) << count; step++) {
        size_t member = lowest_bit(step);
        sum = (step ^ step >> 1) >> member & 1 ? sum + sizes[member] : sum - sizes[member];
        if (sum <= bound)
            fullest = larger(fullest, sum);
    }
    return fullest;
}

/* Nobody knows which requests will end first. Whichever are left when the head could start, a
 * request that passed it must fit beside them and the head. */
static size_t bound_within(size_t room, size_t head, const Crowd *first, const Crowd *second) {
    if (room == NO_CEILING)
        return SIZE_MAX;
    size_t sizes[MOST_SEATS], count = 0;
    if (head > room || first->running + second->running > MOST_SEATS)
        return 0;
    for (size_t i = 0; i < first->seat_count && count < MOST_SEATS; i++)
        sizes[count++] = first->seats[i].bytes;
    for (size_t i = 0; i < second->seat_count && count < MOST_SEATS; i++)
        sizes[count++] = second->seats[i].bytes;
    return room - head - fullest_within(sizes, count, room - head) + 1;
}

size_t turn_passing_bound(const Scene *scene) {
    static const Crowd nobody;
    Claim head = turn_head(scene);
    if (head.company == COMPANY_NONE || (head_is_own(scene) && head.company != COMPANY_ANY))
        return 0;
    size_t bound = bound_within(scene->room.group, head.bytes, &scene->own, &scene->others);
    if (!head_is_own(scene))
        return bound;
    return smaller(bound, bound_within(scene->room.own, head.bytes, &scene->own, &nobody));
}
