// The kernel gives out the lowest free number, so the reserve is simply the highest numbers.
#include "server/net/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/core/base.h"

#define MOST_RESERVED 64

bool td_descriptor_is_reserved(int descriptor)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)descriptor >= limit.rlim_cur - TD_MIN(limit.rlim_cur / 8, MOST_RESERVED);
}

bool td_clients_have_descriptors(int any)
{
    const int next = fcntl(any, F_DUPFD_CLOEXEC, 0);

    if (next < 0) {
        return false;
    }
    close(next);
    return !td_descriptor_is_reserved(next);
}
