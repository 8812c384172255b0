/* Asking the default pool for a runtime's blocks. A refusal is passed on only to a caller that is
 * known to survive it; any other is served past the limit. */
#ifndef INFERPOOL_KIT_ALLOCATION_H
#define INFERPOOL_KIT_ALLOCATION_H

#include "inferpool.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kit_account {
    inferpool_pool *pool;
    inferpool_tag tag;
} kit_account;

/* Does nothing to an open account. Returns NULL, or the reason why it cannot. */
const char *kit_open_account(kit_account *account, const char *runtime);

/* Whether whoever made the current allocation survives a refusal. Asked only when one is due. */
typedef bool kit_survives(void);

/* `capacity` may be NULL. */
static inline inferpool_status kit_allocate(const kit_account *account, size_t size,
                                            size_t alignment, unsigned options,
                                            kit_survives *survives, void **block,
                                            size_t *capacity) {
    inferpool_status status = inferpool_allocate_with(account->pool, size, alignment, account->tag,
                                                      options, block, capacity);
    if (status != INFERPOOL_ERROR_LIMIT || survives()) {
        return status;
    }
    return inferpool_allocate_with(account->pool, size, alignment, account->tag,
                                   options | INFERPOOL_OVERDRAW, block, capacity);
}

/* A block that shrinks is never refused: its owner may have dropped the tail already. */
inferpool_status kit_reallocate(const kit_account *account, size_t size, kit_survives *survives,
                                void **block);

#ifdef __cplusplus
}
#endif
#endif
