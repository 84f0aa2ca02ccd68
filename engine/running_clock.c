// The monotonic clock, less the time that passed with no lease.
#include "engine/running_clock.h"

#include <stdatomic.h>

#include "engine/clock.h"
#include "proto/core/base.h"

// They are written in this order and read in the other, so that no reading jumps ahead.
static _Atomic int64_t time_suspended;
static _Atomic int64_t lease_end = TD_ENDLESS_LEASE;

static int64_t running_time(int64_t monotonic)
{
    const int64_t end = lease_end;
    const int64_t time = monotonic - time_suspended;

    return TD_MIN(time, end);
}

int64_t td_running_microseconds(void)
{
    return running_time(td_microseconds());
}

void td_running_clock_lease(int64_t microseconds)
{
    const int64_t monotonic = td_microseconds();
    const int64_t now = running_time(monotonic);

    time_suspended = monotonic - now;
    lease_end = microseconds == TD_ENDLESS_LEASE ? TD_ENDLESS_LEASE : now + microseconds;
}
