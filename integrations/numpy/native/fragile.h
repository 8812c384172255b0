/* The places in NumPy that crash when a request fails, and so must never see a refusal. They have
 * no symbols, so they are learned as return addresses by running them once. */
#ifndef INFERPOOL_NUMPY_FRAGILE_H
#define INFERPOOL_NUMPY_FRAGILE_H

#include <stdbool.h>

typedef enum fragile_lesson { LESSON_NONE, LESSON_ORDINARY, LESSON_FRAGILE } fragile_lesson;

/* Ordinary requests come first. Of a fragile one, this keeps the innermost caller that no ordinary
 * request passed through. */
void fragile_learn_caller(fragile_lesson lesson);
bool fragile_is_calling(void);

#endif
