#include "admission/board.h"

#include "admission/stall.h"
#include "base/os.h"
#include "ledger/ledger.h"

#include <unistd.h>

/* A process with a waiting request posts every few milliseconds. */
#define HEAD_LIFE (500 * MILLISECOND)
/* For a process that is frozen, or stopped where /proc does not show it. */
#define CLAIM_LIFE (60 * SECOND)
/* Clocks are read before a post, and by different processors. */
#define CLOCK_SLACK (10 * SECOND)

/* A claim is one word, so that it is never seen in part: KiB, then requests, then company. */
#define COMPANY_BITS 2
#define COUNT_BITS 18
#define MOST_COUNT (((size_t)1 << COUNT_BITS) - 1)
#define MOST_BYTES (((size_t)1 << 54) - 1024)

typedef _Atomic uint64_t Word;

typedef struct Board {
    Word process, claim, running, admissions, posted_ns;
    Word head_ticket, head_claim; /* the ticket is 0 if none waits */
    struct {
        Word ticket, bytes, thread, automatic;
    } seats[MOST_SEATS];
} Board;

_Static_assert(sizeof(Board) <= sizeof(LedgerArea), "a board fits a slot");

/* For each slot whose process was found stopped, the time of its last post. */
static uint64_t stopped_at[LEDGER_SLOTS];

static uint64_t pack(size_t count, size_t bytes, Company company) {
    size_t kib = (smaller(bytes, MOST_BYTES) + 1023) >> 10;
    return (kib << COUNT_BITS | smaller(count, MOST_COUNT)) << COMPANY_BITS | company;
}

static size_t bytes_in(uint64_t claim) {
    return claim >> (COUNT_BITS + COMPANY_BITS) << 10;
}

static size_t count_in(uint64_t claim) {
    return claim >> COMPANY_BITS & MOST_COUNT;
}

static Company company_in(uint64_t claim) {
    return (Company)smaller(claim & ((1 << COMPANY_BITS) - 1), COMPANY_NONE);
}

static void put(Word *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_release);
}

static Board *next_other(LedgerMember *member) {
    while (ledger_next(member))
        if (!member->is_self)
            return (Board *)&member->slot->area;
    return NULL;
}

void board_post_claim(size_t running, size_t promised, Company company) {
    Board *board = (Board *)ledger_own_area();
    if (board)
        board->claim = pack(running, promised, company);
}

void board_post(const Crowd *own, uint64_t admissions, uint64_t now) {
    Board *board = (Board *)ledger_own_area();
    if (!board)
        return;
    for (size_t i = 0; i < own->seat_count; i++) {
        put(&board->seats[i].ticket, own->seats[i].ticket);
        put(&board->seats[i].bytes, own->seats[i].bytes);
        put(&board->seats[i].thread, (uint64_t)own->seats[i].thread);
        put(&board->seats[i].automatic, own->seats[i].automatic);
    }
    if (!board->process)
        put(&board->process, (uint64_t)getpid());
    put(&board->posted_ns, now);
    put(&board->running, own->running);
    put(&board->admissions, admissions);
    put(&board->head_claim, own->has_head ? pack(1, own->head.bytes, own->head.company) : 0);
    board->head_ticket = own->has_head ? own->head.ticket : 0;
    board_post_claim(own->running, own->promised, own->company);
}

static bool is_recent(uint64_t then, uint64_t now, uint64_t life) {
    return then > now ? then - now < CLOCK_SLACK : now - then < life;
}

static void read_head(const Board *board, Crowd *others) {
    uint64_t ticket = board->head_ticket, claim = board->head_claim;
    if (ticket && (!others->has_head || ticket < others->head.ticket)) {
        others->has_head = true;
        others->head = (Claim){ticket, bytes_in(claim), company_in(claim)};
    }
}

static void read_running(const Board *board, uint64_t claim, Crowd *others) {
    others->running += count_in(claim);
    if (company_in(claim) > others->company)
        others->company = company_in(claim);
    size_t seats = smaller(smaller(board->running, count_in(claim)), MOST_SEATS);
    for (size_t i = 0; i < seats && others->seat_count < MOST_SEATS; i++)
        others->seats[others->seat_count++] =
            (Seat){board->seats[i].ticket, smaller(board->seats[i].bytes, MOST_BYTES),
                   (pid_t)board->seats[i].thread, board->seats[i].automatic};
}

void board_read_others(Crowd *others, uint64_t now) {
    *others = (Crowd){0};
    LedgerMember member = {0};
    for (const Board *board; (board = next_other(&member));) {
        uint64_t claim = board->claim, posted = board->posted_ns;
        bool is_stopped = posted == stopped_at[member.next - 1];
        if (!is_stopped && is_recent(posted, now, HEAD_LIFE))
            read_head(board, others);
        if (!count_in(claim))
            continue;
        /* A stopped process keeps what it was promised, but nobody waits for it to finish. */
        others->promised += bytes_in(claim);
        if (!is_stopped && is_recent(posted, now, CLAIM_LIFE))
            read_running(board, claim, others);
    }
}

void board_inspect_others(void) {
    for (LedgerMember member = {0}; ledger_next_live(&member);) {
        const Board *board = (Board *)&member.slot->area;
        uint64_t posted = board->posted_ns;
        bool stopped = !member.is_self && (board->claim || board->head_ticket) &&
                       thread_is_stopped((pid_t)board->process);
        stopped_at[member.next - 1] = stopped ? posted : 0;
    }
}

Neighbours board_neighbours(void) {
    Neighbours all = {0};
    LedgerMember member = {0};
    for (const Board *board; (board = next_other(&member));) {
        all.admissions += board->admissions;
        all.running += smaller(board->running, MOST_COUNT);
        all.waiting |= board->head_ticket != 0;
    }
    return all;
}

bool board_others_run(uint64_t ticket) {
    LedgerMember member = {0};
    for (const Board *board; (board = next_other(&member));) {
        for (size_t i = 0; i < smaller(board->running, MOST_SEATS); i++)
            if (board->seats[i].ticket == ticket)
                return true;
    }
    return false;
}
