/* Tags: the names, such as "numpy", under which blocks are counted. */
#ifndef BASE_TAGS_H
#define BASE_TAGS_H

#include "inferpool_private.h"

#define MAX_TAGS INFERPOOL_PRIVATE_MAX_TAGS

bool tag_is_known(inferpool_tag tag);

#endif
