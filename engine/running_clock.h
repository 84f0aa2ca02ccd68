// The clock of every timeout that a client can meet. It stands still while the process is suspended
// by SIGSTOP, a frozen control group or a paused machine.
//
// The system has no such clock, and a frozen process is not told. So this one runs on a lease,
// which the owner renews several times a second, and stops where the lease ends.
#ifndef TD_ENGINE_RUNNING_CLOCK_H
#define TD_ENGINE_RUNNING_CLOCK_H

#include <stdint.h>

#define TD_ENDLESS_LEASE INT64_MAX // as the first is

int64_t td_running_microseconds(void); // on any thread

// Lets the clock run for that much longer. Only the engine's owner calls it.
void td_running_clock_lease(int64_t microseconds);

#endif
