// Remembers failed loads for a while.
#include "engine/catalog/failures.h"

#include "engine/clock.h"
#include "engine/files/file.h"
#include "proto/core/alloc.h"

// The cause may lie outside the files, as a failing disk does.
#define MEMORY_MICROSECONDS 30000000

void td_failures_free(td_failures *failures)
{
    td_free(failures->items);
}

void td_failures_add(td_failures *failures, td_stamp stamp, const td_error *error)
{
    const int64_t now = td_microseconds();
    size_t place = 0;

    while (place < failures->count && failures->items[place].expires_at > now) {
        place++;
    }
    if (stamp != TD_NO_STAMP && !td_may_pass(error->status) &&
        td_reserve(&failures->items, &failures->capacity, place + 1, sizeof(td_failure))) {
        failures->items[place] = (td_failure){stamp, now + MEMORY_MICROSECONDS, *error};
        failures->count = TD_MAX(failures->count, place + 1);
    }
}

const td_error *td_failures_find(const td_failures *failures, td_stamp stamp)
{
    const int64_t now = td_microseconds();

    for (size_t i = 0; i < failures->count; i++) {
        if (failures->items[i].stamp == stamp && failures->items[i].expires_at > now) {
            return &failures->items[i].error;
        }
    }
    return NULL;
}
