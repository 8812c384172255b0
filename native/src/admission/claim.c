#include "admission/claim.h"

#include "base/bits.h"

/* A request that has shown its peak so far is expected to stay within this many times that. */
#define GROWTH 4
/* One operator can take several times as long as all before it, and allocates nothing meanwhile. */
#define IDLE_AFTER_AGES 3
#define LONGEST_PAUSE_NS (2 * SECOND)
#define LARGEST_FIRST_GUESS ((size_t)512 << 20)

size_t claim_expected_from_use(const Claim *claim, uint64_t now) {
    if (claim->stage != CLAIM_RUNNING || now >= claim->idle_ns)
        return claim->used;
    return larger(claim->used, smaller(claim->reserved, GROWTH * claim->peak));
}

size_t claim_expected(const Claim *claim, uint64_t now) {
    bool is_trusted = claim->stage == CLAIM_RUNNING && now < claim->trusted_until_ns;
    return is_trusted ? larger(claim->used, claim->reserved) : claim_expected_from_use(claim, now);
}

size_t claim_allowance(const Claim *claim, uint64_t now) {
    size_t expected = claim_expected(claim, now);
    /* Part of its reservation may have been lent, so a new peak has to be asked for. */
    return expected < claim->reserved ? smaller(expected, claim->peak) : expected;
}

Claim claim_granted(Claim claim, size_t reserved, bool is_trusted, uint64_t started_ns,
                    uint64_t now) {
    claim.stage = CLAIM_RUNNING;
    claim.reserved = reserved;
    claim.peak = larger(claim.peak, claim.least);
    claim.idle_ns = claim_idle_from(started_ns, now);
    if (is_trusted)
        claim.trusted_until_ns = now + TRUST_NS;
    return claim;
}

Claim claim_of_stopped_process(const Claim *claim) {
    return (Claim){claim->ticket, CLAIM_RUNNING, .used = claim->used};
}

uint64_t claim_idle_from(uint64_t started_ns, uint64_t now) {
    uint64_t pause = IDLE_AFTER_AGES * excess_over(now, started_ns);
    return now + smaller(larger(pause, TRUST_NS), LONGEST_PAUSE_NS);
}

size_t claim_first_guess(size_t room) {
    return smaller(room / 2, LARGEST_FIRST_GUESS);
}

size_t claim_next_reservation(const Claim *claim, size_t estimate, size_t least) {
    if (least <= claim->reserved)
        return claim->reserved;
    if (claim->flags & CLAIM_GUESSED)
        return larger(estimate, GROWTH * least);
    return least <= estimate ? estimate : least + least / 4;
}
