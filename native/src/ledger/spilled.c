#include "ledger/spilled.h"

#include "ledger/account.h"
#include "ledger/totals.h"

size_t spilled_in_group(void) {
    return account_spilled() + totals_read().others_spilled;
}

bool spilled_claim(size_t bytes, size_t limit) {
    account_add_spilled((ptrdiff_t)bytes);
    if (spilled_in_group() <= limit || (totals_drop_dead_members() && spilled_in_group() <= limit))
        return true;
    spilled_release(bytes);
    return false;
}

void spilled_release(size_t bytes) {
    account_add_spilled(-(ptrdiff_t)bytes);
}
