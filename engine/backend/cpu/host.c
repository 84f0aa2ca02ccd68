// Holds the machine's cores and memory against this process's limits.
#include "engine/backend/cpu/host.h"

#include <math.h>
#include <sched.h>
#include <unistd.h>

#include "engine/backend/cpu/cgroup.h"

enum {
    MOST_CORES = 8192
}; // that Linux can be built for; it refuses a mask that is too short

// The kernel narrows the affinity mask to the group's cpuset, so that needs no reading.
int td_usable_cores(void)
{
    cpu_set_t allowed[MOST_CORES / CPU_SETSIZE];
    const long cores = sched_getaffinity(0, sizeof allowed, allowed) == 0
                           ? CPU_COUNT_S(sizeof allowed, allowed)
                           : sysconf(_SC_NPROCESSORS_ONLN);

    return (int)fmax(fmin((double)cores, ceil(td_cgroup_cores(""))), 1);
}

uint64_t td_usable_memory(void)
{
    const double physical = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);

    return (uint64_t)fmin(physical, td_cgroup_bytes(""));
}
