// Large blocks of host memory, and copies between them.
#ifndef TD_BACKEND_CPU_HOST_MEMORY_H
#define TD_BACKEND_CPU_HOST_MEMORY_H

#include <stddef.h>

#include "kernels/cpu/team.h"

// Zeros, or NULL. Unlike the heap's memory, it goes back to the system as soon as it is unmapped.
void *td_map_host_memory(size_t size);
void td_unmap_host_memory(void *block, size_t size);

// One core cannot fill the memory bus, so the team shares a large copy. With no `from`, it zeroes.
void td_copy_with_team(td_team *team, void *to, const void *from, size_t size);

#endif
