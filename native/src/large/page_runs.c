#include "large/page_runs.h"

#include "base/checkers.h"

/* Each move may cut a run in two. Runs of fewer pages than this are released and faulted in again,
 * which undoes that. */
#define FEWEST_PAGES_MOVED 4
#define MOST_BOUNDARIES 8

typedef struct Piece {
    Region *region;
    size_t index;
    BitRun pages;
} Piece;

static AddressRun piece_addresses(Piece piece) {
    size_t offset = piece.pages.first << machine.page_shift;
    return (AddressRun){frame_start(piece.region, piece.index) + offset, run_length(piece.pages)
                                                                             << machine.page_shift};
}

/* Prefers the shortest run that is long enough, or else the longest. When the same pages move back
 * and forth, that cuts no run. */
static bool fits_better(size_t length, size_t best, size_t wanted) {
    return best < wanted ? length > best : length >= wanted && length < best;
}

static void look_for_piece(Region *region, size_t index, size_t wanted, Piece *best) {
    uint64_t spare[PAGE_WORDS];
    if (!frame_spare_pages(region, index, spare))
        return;
    for (BitRun run = {0, 0}; bits_next_run(spare, machine.pages_per_frame, &run);) {
        run.end = bits_find(region->frames[index].boundaries, run.first + 1, run.end, true);
        if (fits_better(run_length(run), run_length(best->pages), wanted))
            *best = (Piece){region, index, run};
    }
}

/* Finds a run of spare pages that lie in one mapping. Among whole frames, the first with enough
 * will do. */
static Piece find_piece(const Frames *frames, bool in_split, size_t wanted) {
    Piece best = {0};
    FOR_EACH_REGION (region, frames) {
        const uint64_t *candidates = in_split ? region->split : region->whole;
        for (size_t end = region->writable; (end = bits_end_of_last(candidates, end));) {
            look_for_piece(region, --end, wanted, &best);
            if (in_split ? run_length(best.pages) == wanted : run_length(best.pages) >= wanted)
                return best;
        }
    }
    return best;
}

/* Frames that are split already go first, since a whole one loses its huge page. */
static Piece take_piece(Frames *frames, size_t wanted) {
    Piece piece = find_piece(frames, true, wanted);
    if (!piece.region) {
        piece = find_piece(frames, false, wanted);
        if (!piece.region || !frames_split(frames, piece.region, piece.index))
            return (Piece){0};
    }
    piece.pages.first = piece.pages.end - smaller(wanted, run_length(piece.pages));
    if (frame_charge(piece.region, piece.index) == machine.frame)
        os_split_huge_page(piece_addresses(piece).start);
    return piece;
}

static void set_backed(Piece piece, bool backed) {
    bits_put(piece.region->frames[piece.index].backed, piece.pages.first, piece.pages.end, backed);
}

/* After a call that replaced the mappings of a piece, or tried to. Returns false if it is lost. */
static bool note_new_mapping(Frames *frames, Piece piece, OsOutcome outcome) {
    frames_note_boundaries(piece.region, piece.index, piece.pages);
    if (outcome != OS_LOST)
        return true;
    if (covers_frame(piece.pages)) {
        frames_retire(frames, piece.region, (BitRun){piece.index, piece.index + 1});
    } else {
        AddressRun lost = piece_addresses(piece);
        checkers_forget(lost.start, lost.size);
        ranges_lose(&frames->ranges, lost);
    }
    return false;
}

static bool move_piece(Frames *frames, Piece from, Piece to) {
    OsOutcome outcome = frames_move_pages(frames, piece_addresses(from).start, piece_addresses(to));
    if (outcome == OS_DONE) {
        set_backed(from, false);
        set_backed(to, true);
        bit_put(to.region->pristine, to.index, false);
    }
    return note_new_mapping(frames, to, outcome);
}

static bool release_piece(Frames *frames, Piece piece, Credit *credit) {
    AddressRun spare = piece_addresses(piece);
    if (!os_release(spare.start, spare.size))
        return false;
    set_backed(piece, false);
    frames_refund(frames, spare.size);
    credit_add(credit, spare.size);
    return true;
}

/* Makes one mapping of pages that are about to be faulted in. */
static bool merge_mappings(Frames *frames, Piece piece) {
    const uint64_t *boundaries = piece.region->frames[piece.index].boundaries;
    if (bits_all(boundaries, piece.pages.first + 1, piece.pages.end, false) ||
        !ranges_can_lose(&frames->ranges))
        return true;
    AddressRun empty = piece_addresses(piece);
    return note_new_mapping(frames, piece, os_map_afresh(empty.start, empty.size));
}

static bool back_run(Frames *frames, Piece run, Credit *credit) {
    for (size_t paid; (paid = credit->left >> machine.page_shift) < run_length(run.pages);) {
        size_t lacking = run_length(run.pages) - paid;
        bool may_move = frames_can_add_mappings() && frames_can_move(frames);
        Piece from = may_move ? take_piece(frames, lacking) : (Piece){0};
        if (!from.region)
            break;
        size_t length = run_length(from.pages);
        if (length < FEWEST_PAGES_MOVED) {
            if (!release_piece(frames, from, credit))
                break;
            continue;
        }
        Piece to = {run.region, run.index, {run.pages.first, run.pages.first + length}};
        if (!move_piece(frames, from, to))
            return false;
        if (!bit_get(to.region->frames[to.index].backed, to.pages.first))
            break;
        run.pages.first += length;
    }
    return merge_mappings(frames, run);
}

bool runs_back_pages(Frames *frames, Region *region, size_t index, BitRun pages, Credit *credit) {
    const uint64_t *backed = region->frames[index].backed;
    for (BitRun run = {0, pages.first}; run.end < pages.end;) {
        run.first = bits_find(backed, run.end, pages.end, false);
        run.end = bits_find(backed, run.first, pages.end, true);
        if (!back_run(frames, (Piece){region, index, run}, credit))
            return false;
        size_t fresh = frame_unbacked_bytes(&region->frames[index], run);
        if (fresh <= credit->left && frames_charge(frames, credit, fresh))
            set_backed((Piece){region, index, run}, true);
    }
    return true;
}

bool runs_are_fragmented(const Frame *frame) {
    return frame_boundary_count(frame) > MOST_BOUNDARIES;
}

bool runs_reset_frame(Frames *frames, Region *region, size_t index, Credit *credit) {
    credit_add(credit, frames_release(frames, region, index, index + 1));
    return !frame_is_absent(region, index) ||
           merge_mappings(frames, (Piece){region, index, {0, machine.pages_per_frame}});
}

void runs_fence_off_loss(const Frames *frames, Span span) {
    const AddressRun *lost = ranges_lost_within(&frames->ranges, span.start, span.size);
    if (!lost || lost->size >= machine.frame)
        return;
    span_occupy((Span){span.region, lost->start, lost->size});
    span.region->fenced_bytes += lost->size;
}
