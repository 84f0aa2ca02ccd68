// What the stand-ins for allocators share. deploy/make/faults.mk lists the functions they replace.
#ifndef TD_FAULTS_ALLOCATIONS_H
#define TD_FAULTS_ALLOCATIONS_H

#include <stdbool.h>

// Begins the function that the linker puts in the place of `name`.
#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters

// Whether the allocation that is about to be made is to fail.
bool td_is_refused(void);

// Adds `change` to the count of live blocks, unless `block` is NULL. Returns `block`.
void *td_count_block(void *block, long change);

#endif
