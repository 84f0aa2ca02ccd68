// Waiting for another thread without going to sleep.
#ifndef TD_CPU_SPIN_H
#define TD_CPU_SPIN_H

#include <sched.h>

// One round of a spin. The last of each `period` offers the core to a thread that may be the one
// awaited.
static inline void td_spin(unsigned round, unsigned period)
{
    if (round % period == period - 1) {
        sched_yield();
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
