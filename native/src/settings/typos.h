#ifndef SETTINGS_TYPOS_H
#define SETTINGS_TYPOS_H

/* Prints a line for each variable that is near one of `known`, which ends in NULL. Names that are
 * not near pass in silence: Kubernetes injects some, such as INFERPOOL_PORT. */
void warn_of_typos(const char *const *known);

#endif
