// Large blocks of host memory, and copies between them.
#include "engine/backend/cpu/host_memory.h"

#include <string.h>
#include <sys/mman.h>

#include "proto/core/base.h"

#define SHARE_BYTES ((size_t)256 << 10)

void *td_map_host_memory(size_t size)
{
    void *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (block == MAP_FAILED) {
        return NULL;
    }
    madvise(block, size, MADV_HUGEPAGE);
    return block;
}

void td_unmap_host_memory(void *block, size_t size)
{
    munmap(block, size);
}

typedef struct {
    char *to;
    const char *from;
    size_t size;
} copy;

static void copy_share(const void *context, int share, int member)
{
    const copy *job = context;
    const size_t offset = share * SHARE_BYTES;
    const size_t size = TD_MIN(job->size - offset, SHARE_BYTES);

    (void)member;
    if (job->from) {
        memcpy(job->to + offset, job->from + offset, size);
    } else {
        memset(job->to + offset, 0, size);
    }
}

void td_copy_with_team(td_team *team, void *to, const void *from, size_t size)
{
    if (size > 0) {
        td_team_run(team, (int)TD_DIVIDE_UP(size, SHARE_BYTES), copy_share,
                    &(copy){to, from, size});
    }
}
