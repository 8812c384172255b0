/* The layout of a ledger's file. Any change takes a new LEDGER_VERSION. */
#ifndef BUDGET_LEDGER_FORMAT_H
#define BUDGET_LEDGER_FORMAT_H

#include "base/atomics.h"

#include <stdint.h>

#define LEDGER_MAGIC UINT64_C(0x726764656c706669) /* "ifpledgr" */
#define LEDGER_VERSION 1
#define LEDGER_SLOTS 256
#define LEDGER_AREA_WORDS 512

/* Admission's part of a slot. */
typedef struct LedgerArea {
    _Atomic uint64_t words[LEDGER_AREA_WORDS];
} LedgerArea;

/* The budget's part. Only its owner writes it, but for the last three fields. */
typedef struct LedgerAccount {
    _Atomic uint64_t bid;        /* room that it is trying to reserve */
    _Atomic uint64_t claimed;    /* charged or reserved */
    _Atomic uint64_t untouched;  /* at least the part of that which the kernel has yet to charge */
    _Atomic uint64_t overdrawn;  /* the part that is held past a limit */
    _Atomic uint64_t cached;     /* the part that no block uses, as last noted */
    _Atomic uint64_t standing;   /* the part that is live outside any request */
    _Atomic uint64_t inherited;  /* the part that came with a fork */
    _Atomic uint64_t benefactor; /* the token of the process that it came from */
    _Atomic uint64_t listening;  /* a thread of the owner's answers the doorbell */
    _Atomic uint64_t answers;    /* how often it has */
    _Atomic uint64_t asked;      /* bytes that siblings want it to give back */
    _Atomic uint64_t ignored;    /* one more than `answers` when a sibling gave up waiting */
    _Atomic uint32_t doorbell;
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
} LedgerHeader;

typedef struct Ledger {
    LedgerHeader header;
    LedgerSlot slots[LEDGER_SLOTS];
} Ledger;

#endif
