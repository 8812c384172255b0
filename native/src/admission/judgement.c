#include "admission/judgement.h"

#include "admission/crowding.h"
#include "admission/gate.h"

/* A guess: an automatic request's size counts elements, which are mostly floats. */
static size_t inputs_of_the_waiting(void) {
    double bytes = 0;
    for (const Request *each = gate.waiting.first; each; each = each->next)
        bytes += each->order.automatic ? each->order.shape.size * sizeof(float) : 0;
    return bytes < (double)gauge_baseline() ? (size_t)bytes : gauge_baseline();
}

/* Requests hold inputs before they start and results after they end, so one that runs alone in a
 * crowd may lack room that it would otherwise have. */
static bool may_fit_later(const Request *request, size_t needed, size_t room) {
    bool has_fitted =
        request->estimate.certainty >= NEED_INFERRED && needed <= request->claim.bytes;
    if (has_fitted && (request->has_waited || gate.waiting.first))
        return true;
    size_t inputs = inputs_of_the_waiting();
    return inputs > room / 8 && excess_over(needed, room) <= inputs;
}

static Stage judge_refusal(Request *request, uint64_t now) {
    Scene scene;
    gate_survey(&scene, now);
    request->grounds = gate_grounds(&scene, request->claim.bytes);
    Grounds *grounds = &request->grounds;
    grounds->had_started = true;
    grounds->running_here--;
    grounds->promised -= request->claim.bytes;
    grounds->busy = crowding_refusals().busy != request->busy_refusals;
    if (grounds->busy) {
        for (const Request *each = gate.running.first; each; each = each->next)
            needs_note_crowding(&each->order);
        if (!request->order.rerun)
            needs_note_suspect(&request->order);
        return INFERPOOL_PRIVATE_BUSY;
    }
    grounds->needed = 0;
    if (request->had_company)
        return INFERPOOL_PRIVATE_TOO_LARGE;
    /* What is live even now was not its own doing. */
    size_t not_its_own = larger(request->live_at_start, gauge_live());
    size_t needed = excess_over(crowding_refusals().reach, not_its_own);
    if (may_fit_later(request, needed, grounds->room)) {
        grounds->busy = true;
        grounds->needed = larger(needed, request->claim.bytes);
        return INFERPOOL_PRIVATE_BUSY;
    }
    /* Rounding and gaps count against the limit too. */
    if (needed <= grounds->room && grounds->room - needed < grounds->room / 16)
        needed = grounds->room + 1;
    grounds->needed = needed;
    needs_note_excess(&request->order, needed, now);
    return INFERPOOL_PRIVATE_TOO_LARGE;
}

Stage judgement_conclude(Request *request, RequestEnding ending, uint64_t now) {
    if (ending == INFERPOOL_PRIVATE_SERVED && !request->parts) {
        gate.ended_ns = now;
        gate.ended_on = request->thread;
        gauge_learn(request);
        needs_note_served(&request->order);
    }
    /* The refusal may be another pool's, or another process's. */
    if (ending != INFERPOOL_PRIVATE_REFUSED || crowding_refusals().all == request->refusals)
        return INFERPOOL_PRIVATE_OVER;
    Stage verdict = judge_refusal(request, now);
    if (verdict == INFERPOOL_PRIVATE_BUSY && request->order.rerun && !request->is_rerun &&
        !request->parts)
        return INFERPOOL_PRIVATE_WAITING;
    ++*(verdict == INFERPOOL_PRIVATE_BUSY ? &gate.totals.busy : &gate.totals.too_large);
    return verdict;
}
