/* Memory that is a nameless file's. The kernel writes such pages to disk when room is short, where
 * for anonymous ones it would kill. Failures set errno. */
#ifndef SPILL_FILE_H
#define SPILL_FILE_H

#include "inferpool.h"

/* Two mappings of one file, whose space on disk is reserved. No descriptor stays open. */
typedef struct SpillFile {
    uintptr_t start;
    size_t length;
    /* A copy-on-write mapping, unused until spill_file_make_private. 0 after that. */
    uintptr_t private_view;
} SpillFile;

/* INFERPOOL_ERROR_CONFIG, with a message, unless files can be made there and are safe to map. */
inferpool_status spill_file_check_folder(const char *folder);
/* `length` is whole pages. The file is a copy of `contents`, or zeros if that is NULL. */
bool spill_file_map(const char *folder, size_t length, size_t alignment, const void *contents,
                    SpillFile *file);
void spill_file_unmap(SpillFile file);
/* Puts `copy` at the file's addresses, in its place. */
bool spill_file_replace(SpillFile *file, SpillFile copy);
/* From now on a write goes to anonymous memory, so a fork treats the pages like any others. */
bool spill_file_make_private(SpillFile *file);

#endif
