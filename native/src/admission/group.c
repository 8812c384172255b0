#include "admission/group.h"

#include "admission/policy.h"
#include "base/bits.h"
#include "ledger/ledger.h"
#include "ledger/siblings.h"

#include <string.h>

#define CLAIMS_IN_PROCESS 48
#define CLAIM_WORDS (sizeof(Claim) / sizeof(uint64_t))
/* Any process of the user can write the ledger. Capped like this, no sum of figures overflows. */
#define LARGEST_FIGURE ((size_t)1 << 50)
/* A process may be stopped while it writes, so in the end a mixed reading has to do. */
#define MOST_READINGS 64

typedef _Atomic uint64_t Word;

typedef struct Published {
    Word edits; /* odd while the rest is being written */
    Word published_ns, held, count, has_waiters;
    Word claims[CLAIMS_IN_PROCESS * CLAIM_WORDS];
} Published;

_Static_assert(sizeof(Published) <= sizeof(LedgerArea), "the claims fit a slot");

/* One slot's claims, on their way into or out of it. */
static Claim claims[CLAIMS_IN_PROCESS];

void claim_list_add(ClaimList *list, const Claim *claim) {
    if (list->count < list->capacity) {
        list->claims[list->count++] = *claim;
        return;
    }
    Claim *rest = &list->claims[list->capacity - 1];
    rest->stage = CLAIM_RUNNING;
    rest->least = 0;
    rest->flags &= claim->flags & CLAIM_GUESSED;
    rest->reserved += claim->reserved;
    rest->used += claim->used;
    rest->peak += claim->peak;
    rest->trusted_until_ns = larger(rest->trusted_until_ns, claim->trusted_until_ns);
    rest->idle_ns = larger(rest->idle_ns, claim->idle_ns);
}

static void put(Word *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_release);
}

void group_publish(const Claim *all, size_t count, size_t held, uint64_t now) {
    Published *own = (Published *)ledger_own_area();
    if (!own)
        return;
    ClaimList list = {claims, 0, CLAIMS_IN_PROCESS};
    for (size_t i = 0; i < count; i++)
        claim_list_add(&list, &all[i]);
    uint64_t edits = own->edits | 1, words[CLAIM_WORDS];
    bool has_waiters = false;
    put(&own->edits, edits);
    for (size_t i = 0; i < list.count; i++) {
        has_waiters |= claims[i].stage != CLAIM_RUNNING;
        memcpy(words, &claims[i], sizeof words);
        for (size_t word = 0; word < CLAIM_WORDS; word++)
            put(&own->claims[i * CLAIM_WORDS + word], words[word]);
    }
    put(&own->published_ns, now);
    put(&own->held, held);
    put(&own->count, list.count);
    put(&own->has_waiters, has_waiters);
    own->edits = edits + 1;
}

static const Published *next_other(LedgerMember *member) {
    while (ledger_next(member))
        if (!member->is_self)
            return (const Published *)&member->slot->area;
    return NULL;
}

static size_t read_claims(const Published *other) {
    uint64_t words[CLAIM_WORDS];
    for (int reading = 1;; reading++) {
        uint64_t edits = other->edits;
        size_t count = smaller(other->count, CLAIMS_IN_PROCESS);
        for (size_t i = 0; i < count; i++) {
            for (size_t word = 0; word < CLAIM_WORDS; word++)
                words[word] = other->claims[i * CLAIM_WORDS + word];
            memcpy(&claims[i], words, sizeof words);
        }
        if ((edits % 2 == 0 && other->edits == edits) || reading == MOST_READINGS)
            return count;
    }
}

static void cap_figures(Claim *claim) {
    uint64_t *figures[] = {&claim->reserved, &claim->used, &claim->peak, &claim->wanted,
                           &claim->least};
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        *figures[i] = smaller(*figures[i], LARGEST_FIGURE);
}

size_t group_read(ClaimList *list, uint64_t now) {
    size_t held = 0;
    LedgerMember member = {0};
    for (const Published *other; (other = next_other(&member));) {
        size_t count = read_claims(other), cache = siblings_withheld_bytes(member.slot);
        /* A process that waits publishes at every poll. One that does not has been stopped. */
        bool is_stopped = excess_over(now, other->published_ns) > GRACE_NS;
        for (Claim *claim = claims; claim < claims + count; claim++) {
            cap_figures(claim);
            if (is_stopped && claim->stage != CLAIM_RUNNING)
                *claim = claim_of_stopped_process(claim);
            claim->least = is_stopped ? 0 : claim->least;
            /* Its requests will use that cache, so it is not held on top of what they reserve. */
            claim->used = larger(claim->used, smaller(cache, claim->reserved));
            cache = excess_over(cache, claim->used);
            claim_list_add(list, claim);
        }
        held += smaller(larger(other->held, cache), LARGEST_FIGURE);
    }
    return held;
}

bool group_has_waiters(void) {
    LedgerMember member = {0};
    for (const Published *other; (other = next_other(&member));)
        if (other->has_waiters)
            return true;
    return false;
}
