/* The layout of a ledger's file. Any change takes a new LEDGER_VERSION. */
#ifndef LEDGER_LEDGER_FORMAT_H
#define LEDGER_LEDGER_FORMAT_H

#include "base/atomics.h"

#include <stdint.h>

#define LEDGER_MAGIC UINT64_C(0x726764656c706669) /* "ifpledgr" */
#define LEDGER_VERSION 2
#define LEDGER_SLOTS 256
#define LEDGER_AREA_WORDS 512

/* Admission's part of a slot. */
typedef struct LedgerArea {
    _Atomic uint64_t words[LEDGER_AREA_WORDS];
} LedgerArea;

/* The budget's part. Figures are bytes. */
typedef struct LedgerAccount {
    /* Written by its owner alone. */
    _Atomic uint64_t edits;     /* rises with each change of the figures */
    _Atomic uint64_t claimed;   /* held or reserved */
    _Atomic uint64_t untouched; /* at least the part of that which the kernel has yet to charge */
    _Atomic uint64_t held;      /* resident and overdrawn */
    _Atomic uint64_t overdrawn; /* the part of that which is past a limit */
    _Atomic uint64_t spilled;   /* on disk, and no part of the others */
    _Atomic uint64_t cached;    /* not live, as last noted */
    _Atomic uint64_t baseline;  /* live outside any request, as last noted */
    _Atomic uint64_t inherited; /* shared with the process that it was forked from */
    _Atomic uint64_t writable;  /* the part of that which may yet be copied */
    _Atomic uint64_t shared_with_children;         /* shared with its children */
    _Atomic uint64_t identity, parent_id;          /* of the owner, and of that process */
    _Atomic uint64_t pid, root_pid, pid_namespace; /* see base/process_tree.h */
    _Atomic uint64_t listening;                    /* whether a thread answers the wake futex */
    _Atomic uint64_t answered;                     /* the latest ticket that it has dealt with */
    _Atomic uint64_t given;                        /* in all its answers together */

    /* Written by siblings too. */
    _Atomic uint64_t bid;     /* room that the owner is trying to reserve */
    _Atomic uint64_t asked;   /* the ticket of the latest sibling to need room */
    _Atomic uint64_t wanted;  /* the most that one of them needs */
    _Atomic uint64_t wished;  /* the most that one of them would like, in whole frames */
    _Atomic uint64_t ignored; /* one more than `answered` when a sibling gave up waiting */
    _Atomic uint32_t wake_futex;
} LedgerAccount;

typedef struct LedgerSlot {
    _Alignas(CACHE_LINE) _Atomic uint64_t token; /* new for each owner; 0 while there is none */
    LedgerAccount account;
    _Alignas(CACHE_LINE) LedgerArea area;
} LedgerSlot;

typedef struct LedgerHeader {
    _Atomic uint64_t magic, version;
    _Atomic uint64_t slots_used; /* later ones have no pages, and must not be touched */
    _Atomic uint64_t tickets;
    _Atomic uint32_t changes;
    _Atomic uint32_t notices; /* a bit for each message that a member has printed */
} LedgerHeader;

typedef struct Ledger {
    LedgerHeader header;
    LedgerSlot slots[LEDGER_SLOTS];
} Ledger;

#endif
