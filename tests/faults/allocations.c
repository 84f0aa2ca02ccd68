// Stands between the daemon and the system's allocators, and fails its exit if it has leaked.
#define PCRE2_CODE_UNIT_WIDTH 8

#include <errno.h>
#include <pcre2.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/core/base.h"
#include "tests/faults/allocations.h"
#include "tests/faults/points.h"

#define EXIT_LEAKED 70

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
static _Atomic long live_blocks;
static _Atomic long live_pages;

bool td_is_refused(void)
{
    const bool off_loop = gettid() != getpid() && td_visit(TD_AT_OFF_LOOP);

    if (td_visit(TD_AT_ALLOCATION) || off_loop) {
        errno = ENOMEM;
        return true;
    }
    return false;
}

void *td_count_block(void *block, long change)
{
    atomic_fetch_add_explicit(&live_blocks, block ? change : 0, memory_order_relaxed);
    return block;
}

static void *count_pages(void *mapping, size_t gained, size_t lost)
{
    const long page = getpagesize();
    const long change = TD_DIVIDE_UP((long)gained, page) - TD_DIVIDE_UP((long)lost, page);

    atomic_fetch_add_explicit(&live_pages, mapping != MAP_FAILED ? change : 0,
                              memory_order_relaxed);
    return mapping;
}

WRAP(void *, malloc, (size_t size))
{
    return td_is_refused() ? NULL : td_count_block(__real_malloc(size), 1);
}

WRAP(void *, calloc, (size_t count, size_t size))
{
    return td_is_refused() ? NULL : td_count_block(__real_calloc(count, size), 1);
}

WRAP(void *, realloc, (void *block, size_t size))
{
    const bool is_new = !block;

    return td_is_refused() ? NULL : td_count_block(__real_realloc(block, size), is_new);
}

WRAP(int, posix_memalign, (void **block, size_t alignment, size_t size))
{
    const int code = td_is_refused() ? ENOMEM : __real_posix_memalign(block, alignment, size);

    td_count_block(code == 0 ? *block : NULL, 1);
    return code;
}

WRAP(void, free, (void *block))
{
    __real_free(td_count_block(block, -1));
}

// The daemon frees what libsystemd allocates here.
WRAP(int, sd_listen_fds_with_names, (int unset_environment, char ***names))
{
    const int count = __real_sd_listen_fds_with_names(unset_environment, names);

    td_count_block(*names, count + 1);
    return count;
}

WRAP(void *, mmap, (void *address, size_t size, int access, int flags, int file, off_t offset))
{
    if (td_is_refused()) {
        return MAP_FAILED;
    }
    return count_pages(__real_mmap(address, size, access, flags, file, offset), size, 0);
}

WRAP(void *, mmap64, (void *address, size_t size, int access, int flags, int file, off_t offset))
{
    return __wrap_mmap(address, size, access, flags, file, offset);
}

WRAP(void *, mremap, (void *address, size_t size, size_t new_size, int flags))
{
    if (td_is_refused()) {
        return MAP_FAILED;
    }
    return count_pages(__real_mremap(address, size, new_size, flags), new_size, size);
}

WRAP(int, munmap, (void *address, size_t size))
{
    return __real_munmap(count_pages(address, 0, size), size);
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument))
{
    return td_is_refused() ? EAGAIN : __real_pthread_create(thread, attributes, run, argument);
}

// A daemon that gives up on a stuck device does not return from main, and is not checked.
WRAP(int, main, (int argc, char **argv))
{
    const int code = __real_main(argc, argv);

    pcre2_jit_free_unused_memory(NULL);
    if (live_blocks != 0 || live_pages != 0) {
        fprintf(stderr, "leaked %ld blocks and %ld pages\n", live_blocks, live_pages);
        return EXIT_LEAKED;
    }
    return code;
}
// NOLINTEND(bugprone-reserved-identifier)
