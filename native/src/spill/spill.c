#include "spill/spill.h"

#include "base/bits.h"
#include "base/cancellation.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/machine.h"
#include "base/os.h"
#include "ledger/spilled.h"
#include "spill/file.h"

#include <stdio.h>
#include <string.h>
#include <sysexits.h>
#include <time.h>
#include <unistd.h>

/* A block takes two mappings, and four during a fork. The kernel's default allows 65,530. */
#define MOST_BLOCKS 8192
/* A span is a block's start and length in one word, in units of 4 KiB. */
#define UNIT_SHIFT 12
#define LENGTH_BITS 28
#define LONGEST_FILE ((((size_t)1 << LENGTH_BITS) - 1) << UNIT_SHIFT)

typedef struct SpilledBlock {
    SpillFile file;
    SpillFile for_child; /* during a fork; its start is 0 if there is none */
    BlockInfo info;
} SpilledBlock;

struct SpillTable {
    _Atomic uint64_t spans[MOST_BLOCKS]; /* 0 for a free slot */
    SpilledBlock blocks[MOST_BLOCKS];
};

/* Making or removing a file can wait for the disk, so that is done with no lock. It counts as work,
 * which a fork waits for: a child must not inherit a file that is in no table. */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static atomic_size_t threads_at_work;
/* Guards the tables among the threads that are at work. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void begin_work(void) {
    mutex_lock(&gate, LOCK_SPILL_GATE);
    threads_at_work++;
    mutex_unlock(&gate, LOCK_SPILL_GATE);
}

static void end_work(void) {
    threads_at_work--;
}

void spill_pause(void) {
    DEFER_CANCELLATION();
    mutex_lock(&gate, LOCK_SPILL_GATE);
    while (threads_at_work)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
}

void spill_resume(void) {
    mutex_unlock(&gate, LOCK_SPILL_GATE);
}

inferpool_status spill_check(const Settings *settings) {
    return *settings->spill ? spill_file_check_folder(settings->spill) : INFERPOOL_OK;
}

void spill_configure(Spill *spill, const Settings *settings) {
    spill_pause();
    spill->is_on = *settings->spill;
    /* After spilling is turned off, a fork still needs a folder for the blocks that are left. */
    if (spill->is_on)
        memcpy(spill->folder, settings->spill, sizeof spill->folder);
    spill->limit = settings->spill_limit;
    spill_resume();
}

void spill_destroy(Spill *spill) {
    if (spill->table)
        os_unmap((uintptr_t)spill->table, sizeof *spill->table);
}

static uint64_t span_of(SpillFile file) {
    return file.start >> UNIT_SHIFT << LENGTH_BITS | file.length >> UNIT_SHIFT;
}

/* MOST_BLOCKS if no block holds the address. */
static size_t slot_around(const Spill *spill, uintptr_t address) {
    for (size_t slot = 0, used = spill->slots_used; slot < used; slot++) {
        uint64_t span = spill->table->spans[slot];
        if ((address >> UNIT_SHIFT) - (span >> LENGTH_BITS) < span % (1 << LENGTH_BITS))
            return slot;
    }
    return MOST_BLOCKS;
}

bool spill_find(const Spill *spill, uintptr_t address, BlockInfo *block) {
    size_t slot = slot_around(spill, address);
    if (slot < MOST_BLOCKS && block)
        *block = spill->table->blocks[slot].info;
    return slot < MOST_BLOCKS;
}

static SpilledBlock *block_at(const Spill *spill, uintptr_t address) {
    size_t slot = slot_around(spill, address);
    SpilledBlock *block = slot < MOST_BLOCKS ? &spill->table->blocks[slot] : NULL;
    return block && block->file.start == address ? block : NULL;
}

static void set_bytes(Spill *spill, size_t bytes) {
    spill->bytes = bytes;
    PageCounter *shown = spill->shown;
    if (shown)
        page_store(shown, bytes);
}

/* Returns false, with errno 0, if the group's files would pass the limit. */
static bool map_within_limit(const Spill *spill, size_t length, size_t alignment,
                             const void *contents, SpillFile *file) {
    /* One at a time, or two threads could each be refused for the other's claim. */
    mutex_lock(&lock, LOCK_SPILL);
    bool is_claimed = length <= LONGEST_FILE && spilled_claim(length, spill->limit);
    mutex_unlock(&lock, LOCK_SPILL);
    if (!is_claimed) {
        errno = 0;
        return false;
    }
    if (spill_file_map(spill->folder, length, alignment, contents, file))
        return true;
    KEEP_ERRNO();
    spilled_release(length);
    return false;
}

static void unmap_and_release(SpillFile file) {
    KEEP_ERRNO();
    spill_file_unmap(file);
    spilled_release(file.length);
}

/* A spare page follows the block, for its guard and since vector kernels read a little past it. */
static size_t file_length_for(size_t size) {
    return round_up(larger(size, 1), machine.page) + machine.page;
}

static SpillFailure describe_failure(const Spill *spill) {
    SpillFailure failure;
    if (errno)
        (void)snprintf(failure.text, sizeof failure.text, "%s", strerror(errno));
    else
        (void)snprintf(failure.text, sizeof failure.text,
                       "INFERPOOL_SPILL_LIMIT is %s, and %s is taken",
                       format_size(spill->limit).text, format_size(spilled_in_group()).text);
    return failure;
}

/* Returns false, with errno set, if the table has no room. */
static bool add_block(Spill *spill, SpilledBlock block) {
    if (!spill->table)
        spill->table = os_map(sizeof *spill->table);
    if (!spill->table)
        return false;
    size_t slot = 0;
    while (slot < spill->slots_used && spill->table->spans[slot])
        slot++;
    if (slot == MOST_BLOCKS) {
        errno = EMFILE;
        return false;
    }
    spill->table->blocks[slot] = block;
    spill->table->spans[slot] = span_of(block.file);
    raise_to(&spill->slots_used, slot + 1);
    set_bytes(spill, spill->bytes + block.file.length);
    spill->live += block.info.size;
    spill->allocations++;
    return true;
}

static SpillFile remove_block(Spill *spill, const SpilledBlock *block) {
    spill->table->spans[block - spill->table->blocks] = 0;
    while (spill->slots_used && !spill->table->spans[spill->slots_used - 1])
        spill->slots_used--;
    spill->live -= block->info.size;
    spill->frees++;
    set_bytes(spill, spill->bytes - block->file.length);
    return block->file;
}

static bool allocate(Spill *spill, const BlockSpec *spec, size_t wanted, NewBlock *made) {
    SpillFile file;
    if (!(wanted > spec->size &&
          map_within_limit(spill, file_length_for(wanted), spec->alignment, NULL, &file)) &&
        !map_within_limit(spill, file_length_for(spec->size), spec->alignment, NULL, &file))
        return false;
    *made = (NewBlock){.start = file.start, .capacity = file.length - machine.page};
    BlockInfo info = {file.start, spec->size, made->capacity, spec->tag, spec->guarded};
    mutex_lock(&lock, LOCK_SPILL);
    bool is_added = add_block(spill, (SpilledBlock){file, .info = info});
    mutex_unlock(&lock, LOCK_SPILL);
    if (!is_added)
        unmap_and_release(file);
    return is_added;
}

bool spill_allocate(Spill *spill, const BlockSpec *spec, size_t wanted, NewBlock *made,
                    SpillFailure *failure) {
    KEEP_ERRNO();
    begin_work();
    bool is_made = allocate(spill, spec, wanted, made);
    if (!is_made)
        *failure = describe_failure(spill);
    end_work();
    return is_made;
}

bool spill_resize(Spill *spill, uintptr_t address, size_t size) {
    begin_work();
    mutex_lock(&lock, LOCK_SPILL);
    SpilledBlock *block = block_at(spill, address);
    if (block) {
        spill->live += size - block->info.size;
        block->info.size = size;
    }
    mutex_unlock(&lock, LOCK_SPILL);
    end_work();
    return block;
}

bool spill_free(Spill *spill, uintptr_t address) {
    begin_work();
    mutex_lock(&lock, LOCK_SPILL);
    const SpilledBlock *block = block_at(spill, address);
    /* It leaves the table before its addresses go, since libc may hand them out next. */
    SpillFile file = block ? remove_block(spill, block) : (SpillFile){0};
    mutex_unlock(&lock, LOCK_SPILL);
    if (block)
        unmap_and_release(file);
    end_work();
    return block;
}

/* A block that a fork would share with the child as it is, or NULL. */
static SpilledBlock *shared_block(const Spill *spill, size_t slot) {
    SpilledBlock *block = &spill->table->blocks[slot];
    return spill->table->spans[slot] && block->file.private_view ? block : NULL;
}

void spill_before_fork(Spill *spill) {
    KEEP_ERRNO();
    for (size_t slot = 0; slot < spill->slots_used; slot++) {
        SpilledBlock *block = shared_block(spill, slot);
        /* With no room for a copy, both processes pay in memory for the pages that they write. */
        if (block && !map_within_limit(spill, block->file.length, 0, (void *)block->file.start,
                                       &block->for_child))
            spill_file_make_private(&block->file);
    }
}

void spill_after_fork(Spill *spill, bool in_child) {
    KEEP_ERRNO();
    for (size_t slot = 0; slot < spill->slots_used; slot++) {
        SpilledBlock *block = shared_block(spill, slot);
        if (!block)
            continue;
        SpillFile copy = block->for_child;
        block->for_child = (SpillFile){0};
        if (!in_child && copy.start)
            unmap_and_release(copy);
        if (!in_child)
            continue;
        if (!copy.start || !spill_file_replace(&block->file, copy)) {
            print_line("a forked child ends, since the system has no memory for its own copy of "
                       "a spilled block");
            _exit(EX_OSERR);
        }
        spilled_release(copy.length);
    }
}
