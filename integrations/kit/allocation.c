#include "allocation.h"

const char *kit_open_account(kit_account *account, const char *runtime) {
    if (!account->pool && (inferpool_tag_named(runtime, &account->tag) != INFERPOOL_OK ||
                           inferpool_default(&account->pool) != INFERPOOL_OK)) {
        return inferpool_last_error();
    }
    return NULL;
}

inferpool_status kit_reallocate(const kit_account *account, size_t size, kit_survives *survives,
                                void **block) {
    inferpool_status status = inferpool_reallocate_with(account->pool, size, 0, block);
    if (status != INFERPOOL_ERROR_LIMIT ||
        (size > inferpool_usable_size(account->pool, *block) && survives())) {
        return status;
    }
    return inferpool_reallocate_with(account->pool, size, INFERPOOL_OVERDRAW, block);
}
