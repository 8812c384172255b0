/* What the Python package asks with no pool at hand. */
#include "base/error.h"
#include "base/machine.h"
#include "budget/cgroup.h"
#include "ledger/ledger.h"
#include "spill/spill.h"

#include <stdio.h>

inferpool_status inferpool_private_validate(const char *const *pairs) {
    Settings loaded;
    TRY(settings_load(&loaded, pairs, cgroup_available_memory));
    return spill_check(&loaded);
}

inferpool_status inferpool_private_parse_size(const char *label, const char *text,
                                              uint64_t *bytes) {
    return settings_parse_size(label, text, cgroup_available_memory, bytes);
}

void inferpool_private_get_system(inferpool_private_system *system) {
    Cgroup group;
    machine_probe();
    cgroup_locate(&group);
    *system = (inferpool_private_system){.page_bytes = machine.page,
                                         .frame_bytes = machine.frame,
                                         .physical_bytes = machine.physical,
                                         .cgroup_limit_bytes = cgroup_limit(&group),
                                         .huge_pages = machine.huge_pages,
                                         .page_moves = machine.page_moves};
    (void)snprintf(system->huge_page_mode, sizeof system->huge_page_mode, "%s",
                   machine.huge_page_mode);
}

void inferpool_private_describe_ledger(char *text, size_t size) {
    (void)snprintf(text, size, "%s", ledger_describe().text);
}
