// Keeps clients from the last descriptors that the process may have.
//
// A GPU's driver opens descriptors as it works, and if it finds none the device fails for good.
#ifndef TD_SERVER_DESCRIPTORS_H
#define TD_SERVER_DESCRIPTORS_H

#include <stdbool.h>

// Whether a descriptor that has just been opened is one of those.
bool td_descriptor_is_reserved(int descriptor);

// Whether the next to be opened would be none of them. `any` is any open descriptor.
bool td_clients_have_descriptors(int any);

// Leaves -1 in its place.
static inline int td_take_descriptor(int *place)
{
    const int descriptor = *place;

    *place = -1;
    return descriptor;
}

#endif
