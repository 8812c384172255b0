/* The message for a request that has failed: what happened, and what to change. */
#include "admission/queue.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct Clause {
    char text[160];
} Clause;

static Clause describe_room(const RoomDetails *details) {
    Clause room = {""};
    (void)snprintf(
        room.text, sizeof room.text,
        "The limit leaves requests %s, beside the %s that this process holds outside them",
        format_size(details->room).text, format_size(details->baseline).text);
    return room;
}

static Clause describe_holders(const RoomDetails *details) {
    Clause holders = {""};
    int used = 0;
    if (details->others)
        used = snprintf(holders.text, sizeof holders.text, "; %zu other %s taken %s of it",
                        details->others, details->others == 1 ? "request has" : "requests have",
                        format_size(details->claimed).text);
    if (details->held)
        (void)snprintf(holders.text + used, sizeof holders.text - (size_t)used,
                       "; requests' inputs and results take %s", format_size(details->held).text);
    return holders;
}

static inferpool_status fail_as_too_large(const char *name, const Refusal *verdict) {
    /* Gaps between blocks count against the limit too, so the need may look as if it fitted. */
    size_t room = verdict->details.room;
    return fail(
        INFERPOOL_ERROR_LIMIT,
        "refused the request '%s' (too large: it needs %s %s). %s. %s, or raise the limit%s", name,
        verdict->needed > room ? "at least" : "more than",
        format_size(larger(verdict->needed, room)).text, describe_room(&verdict->details).text,
        room ? "Send less at once" : "Make the idle service smaller",
        queue.budget->spills ? "" : SPILL_HINT);
}

static inferpool_status fail_as_busy(const Entry *entry, const Refusal *verdict) {
    Clause cause = {"other requests hold the room"}, need = {""};
    const char *remedy = "raise the limit or serve fewer requests at once";
    if (verdict->cause == CAUSE_TIMEOUT) {
        (void)snprintf(cause.text, sizeof cause.text, "it waited %" PRIu64 " ms for room",
                       entry->waited_ns / MILLISECOND);
        remedy = "raise the limit or INFERPOOL_WAIT";
    } else if (!verdict->details.others) {
        cause = (Clause){"earlier results, other inputs or a stopped worker hold the room"};
        remedy = "free results sooner or raise the limit";
    }
    if (verdict->needed)
        (void)snprintf(need.text, sizeof need.text, "It needs %s %s. ",
                       verdict->cause == CAUSE_TIMEOUT ? "about" : "at least",
                       format_size(verdict->needed).text);
    return fail(INFERPOOL_ERROR_BUSY,
                "refused the request '%s' (busy: %s). %s%s%s. Try again; if this is frequent, %s",
                entry->spec.name, cause.text, need.text, describe_room(&verdict->details).text,
                describe_holders(&verdict->details).text, remedy);
}

inferpool_status inferpool_private_request_verdict(const Request *request) {
    const Entry *entry = &request->entry;
    if (entry->verdict.cause == CAUSE_NONE)
        return INFERPOOL_OK;
    return entry->verdict.cause == CAUSE_TOO_LARGE
               ? fail_as_too_large(entry->spec.name, &entry->verdict)
               : fail_as_busy(entry, &entry->verdict);
}
